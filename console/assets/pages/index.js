// From a path to its page.

/** @import { Page } from "../../types.js" */
import { note } from "../parts.js";
import { cell } from "./cell.js";
import { find, nodes, pods, workloads } from "./lists.js";
import { object } from "./object.js";
import { page } from "./page.js";
import { schedulers } from "./schedulers.js";
import { store } from "./store.js";
import { conflict, transaction } from "./transaction.js";
import { transactions } from "./transactions.js";

/** @type {[RegExp, (...parts: string[]) => Page][]} */
const ROUTES = [
  [/^\/$/, cell],
  [/^\/transactions$/, transactions],
  [/^\/transactions\/(\d+)$/, transaction],
  [/^\/transactions\/(\d+)\/conflict\/(\d+)$/, conflict],
  [/^\/schedulers$/, schedulers],
  [/^\/workloads$/, workloads],
  [/^\/pods$/, pods],
  [/^\/nodes$/, nodes],
  [/^\/objects\/([^/]+)\/([^/]+)$/, (kind, name) => object({ kind, name })],
  [/^\/objects\/([^/]+)\/([^/]+)\/([^/]+)$/, (kind, namespace, name) => object({ kind, namespace, name })],
  [/^\/store$/, store],
  [/^\/find$/, find],
];

/** @param {string} part @returns {string} */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {string} path @returns {Page} */
export function pageAt(path) {
  for (const [pattern, make] of ROUTES) {
    const match = pattern.exec(path);
    if (match) return make(...match.slice(1).map(decoded));
  }
  return page({ section: "", title: "No such page" }, async () =>
    note(`Nothing is at ${path}. Choose a section above.`),
  );
}
