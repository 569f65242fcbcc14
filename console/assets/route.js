// The URL is all the state that a view has. Every link keeps the moment that is being looked at.

/** @import { Key, Query } from "../types.js" */
import { queryString } from "./api.js";

/** @returns {Record<string, string>} */
export function currentQuery() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

/** @param {string} path @param {Query} query @returns {string} */
export function href(path, query = {}) {
  return path + queryString({ at: currentQuery().at, ...query });
}

/** @param {Query} changes @returns {string} this view, with other parameters */
export function here(changes) {
  return location.pathname + queryString({ ...currentQuery(), ...changes });
}

/** @param {Key} key @returns {string[]} */
export function keyParts({ kind, namespace, name }) {
  return namespace ? [kind, namespace, name] : [kind, name];
}

/** @param {Key} key @param {Query} query @returns {string} */
export function objectHref(key, query = {}) {
  return href(`/objects/${keyParts(key).map(encodeURIComponent).join("/")}`, query);
}

/** @param {string} url @param {"pushState" | "replaceState"} how */
export function go(url, how = "pushState") {
  history[how](null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}
