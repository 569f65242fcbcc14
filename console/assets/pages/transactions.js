// The stream of transactions, the newest first.

/** @import { Answers, Page, Row, Unavailable } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { ask } from "../api.js";
import { h } from "../dom.js";
import { filters } from "../filters.js";
import { clock } from "../format.js";
import { author, badge, note, revisionLink, sentence, table } from "../parts.js";
import { currentQuery, here, href } from "../route.js";
import { page } from "./page.js";

const MAX_ROWS = 50;

/** @param {Row} row @returns {Child} */
function contestLink({ revision, contest }) {
  if (!contest) return null;
  const url = href(`/transactions/${revision}/conflict/${contest.group}`);
  return h("a", { class: "button contest", href: url }, `Lost to ${contest.winner.author} →`);
}

/**
 * @param {{rows: Row[]} | Unavailable} answer @param {string} ifEmpty
 * @param {{object?: string, isBrief?: boolean}} options `object` is the one whose steps matter
 * @returns {HTMLElement}
 */
export function transactionTable(answer, ifEmpty, { object, isBrief } = {}) {
  if ("unavailable" in answer) return note(sentence(answer.unavailable));
  /** @template T @param {T} part @returns {T[]} */
  const unlessBrief = (part) => (isBrief ? [] : [part]);
  return table(
    ["Revision", "Time", "Author", ...unlessBrief("Verdict"), "What", "#Winner"],
    answer.rows.map((row) => [
      row.revision,
      revisionLink(row.revision, object),
      h("time", {}, clock(row.time)),
      author(row),
      ...unlessBrief(badge(row.verdict)),
      h("span", { class: isBrief ? "summary brief" : "summary", title: isBrief && row.summary }, row.summary),
      contestLink(row),
    ]),
    ifEmpty,
  );
}

/** @returns {Page} */
export function transactions() {
  const query = currentQuery();
  const form = filters([
    { name: "author", label: "Author", hint: "batch" },
    { name: "object", label: "Object", hint: "pod/web" },
    { name: "node", label: "Node" },
    { name: "namespace", label: "Namespace" },
    { name: "rule", label: "Rule", hint: "capacity" },
    { name: "verdict", label: "Verdict", options: ["committed", "refused"] },
    { name: "statuses", label: "Statuses", options: ["hidden"] },
    { name: "first", label: "From revision", type: "number" },
    { name: "last", label: "To revision", type: "number" },
    { name: "since", label: "Since", type: "time" },
    { name: "until", label: "Until", type: "time" },
  ]);
  const hold = h("button", { id: "hold", "aria-pressed": "false" }, "Pause");
  hold.addEventListener("click", () => (hold.ariaPressed = `${hold.ariaPressed !== "true"}`));
  /** @type {Answers["transactions"] | undefined} */
  let known;

  return page({ section: "Transactions", form, tools: !query.at && !query.last && hold }, async (signal) => {
    if (!known || hold.ariaPressed !== "true") {
      const newer = await ask("transactions", { ...query, after: known?.through }, signal);
      // A revision that falls is of a cell that was restored.
      if (known && newer.through < known.through) location.reload();
      const rows = [...newer.rows, ...(known?.rows ?? [])];
      const hasMore = newer.hasMore || rows.length > MAX_ROWS || Boolean(known?.hasMore);
      known = { rows: rows.slice(0, MAX_ROWS), hasMore, through: newer.through };
    }
    const oldest = known.hasMore && known.rows.at(-1);
    const turns = [
      Boolean(query.last) && h("a", { class: "button", href: here({ last: null }) }, "Newest"),
      oldest && h("a", { class: "button", id: "older", href: here({ last: oldest.revision - 1 }) }, "Older"),
    ];
    const rows = transactionTable(known, "No transaction matches.", { object: query.object });
    return h("section", { class: "card stream" }, rows, h("nav", { class: "pager", "aria-label": "Pages" }, turns));
  });
}
