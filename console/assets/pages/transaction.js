// One transaction step by step, and a refusal beside the transaction that won.

/** @import { Detail, Page, Refusal, Step } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { ask } from "../api.js";
import { h } from "../dom.js";
import { count, counted, dateTime, duration, keyText } from "../format.js";
import { author, badge, card, facts, link, nodeLink, note, objectLink, pager } from "../parts.js";
import { revisionLink, sentence, table } from "../parts.js";
import { currentQuery, href, objectHref } from "../route.js";
import { page } from "./page.js";

/** @param {Detail} detail @returns {HTMLElement} */
function overview(detail) {
  const { revision, plannedOn, roundSeconds, groups, refused } = detail;
  const missed = revision - 1 - (plannedOn ?? 0);
  const staleness = missed > 0 ? `, and missed ${counted(missed, "transaction")}` : ", which was the latest";
  const sides = [link(href("/", { at: revision - 1 }), "before"), " and ", link(href("/", { at: revision }), "after")];
  return facts([
    ["Author", [author(detail), ` (${detail.role})`]],
    ["Time", dateTime(detail.time)],
    ["Planned on", plannedOn !== null && ["revision ", revisionLink(plannedOn), staleness]],
    ["Decided in", roundSeconds !== null && duration(roundSeconds)],
    ["Groups", `${count(groups - refused)} committed, ${count(refused)} refused`],
    ["The cell", sides],
  ]);
}

/** @param {Refusal} refusal @param {Child} action @returns {HTMLElement} */
function refusalBox({ rule, message, shortfall }, action) {
  const amounts = shortfall && `Needed ${shortfall.needed} ${shortfall.resource}, and ${shortfall.free} was free. `;
  const heading = h("b", {}, `Refused by the rule ${rule}. `);
  return h("div", { class: "refusal" }, h("p", {}, heading, amounts, h("br"), message), action);
}

/** @param {Step} step @returns {Child} */
function edits({ edits: all, moreEdits }) {
  /** @param {"del" | "ins"} tag @param {string | null} text */
  const side = (tag, text) => (text === null ? h("span", { class: "absent" }, "none") : h(tag, {}, text));
  const rows = table(
    ["Field", "Before", "After"],
    all.map(({ field, before, after }) => [field, field, side("del", before), side("ins", after)]),
    null,
  );
  const rest = moreEdits > 0 && note(`And ${counted(moreEdits, "more field")}.`);
  return all.length > 0 && h("div", { class: "edits" }, rows, rest);
}

/** @param {Detail} detail @param {boolean} linksToWinner @returns {HTMLElement} */
function steps({ revision, steps: all }, linksToWinner) {
  const items = all.map((step, index) => {
    const { action, object, node, stop, scores, refusal, group } = step;
    const lastSeen = action === "delete" ? { at: revision - 1 } : {};
    const subject = object ? link(objectHref(object, lastSeen), keyText(object)) : "an object that does not exist";
    const reason = stop && [
      ` (${stop.reason}`,
      stop.beneficiary && " for ",
      stop.beneficiary &&
        (stop.beneficiary.name === "(hidden)" ? "a pod of another namespace" : objectLink(stop.beneficiary)),
      ")",
    ];
    const line = h(
      "p",
      {},
      badge(refusal ? "refused" : "committed", action),
      " ",
      subject,
      node && [" on ", nodeLink(node)],
      reason,
    );
    const url = href(`/transactions/${revision}/conflict/${group}`);
    const winner =
      linksToWinner && refusal?.winner && h("a", { class: "button contest", href: url }, "See the winner →");
    const endsGroup = all[index + 1]?.group !== group;
    return h(
      "li",
      {},
      line,
      scores && note(`Scores: ${scores}`),
      edits(step),
      endsGroup && refusal && refusalBox(refusal, winner),
    );
  });
  return items.length ? h("ol", { class: "steps" }, items) : note("It changed nothing.");
}

/** @param {string} revision @returns {Page} */
export function transaction(revision) {
  /** @param {number} step @param {string} text */
  const turn = (step, text) =>
    h("a", { class: "button", href: href(`/transactions/${Number(revision) + step}`) }, text);
  const tools = [Number(revision) > 1 && turn(-1, "← Earlier"), turn(1, "Later →")];
  // What is in the journal never changes, so the slider has no say here.
  const query = { ...currentQuery(), at: null, revision };
  /** @type {Detail | undefined} */
  let detail;
  return page({ section: "Transactions", title: `Transaction ${revision}`, tools }, async (signal) => {
    detail ??= await ask("transaction", query, signal);
    return [
      card(detail.summary, badge(detail.verdict), overview(detail)),
      card(counted(detail.total, "step"), null, steps(detail, true), pager(detail)),
    ];
  });
}

/** @param {string} role @param {Detail} detail @returns {HTMLElement} */
function side(role, detail) {
  const title = [badge(role === "Won" ? "committed" : "refused", role), " Transaction ", revisionLink(detail.revision)];
  const section = card(title, null, overview(detail), steps(detail, false));
  section.id = role.toLowerCase();
  return section;
}

/** @param {Detail} loser @param {Detail} winner @returns {HTMLElement} */
function order(loser, winner) {
  const wasSeen = loser.plannedOn === null || loser.plannedOn >= winner.revision;
  /** @type {[number | null, Child[]][]} */
  const events = [
    [loser.plannedOn, [author(loser), " read the cell"]],
    [winner.revision, [author(winner), " committed"]],
    [loser.revision, [author(loser), " was refused"]],
  ];
  const items = events
    .flatMap(([revision, words]) => (revision === null ? [] : [{ revision, words }]))
    .sort((a, b) => a.revision - b.revision)
    .map(({ revision, words }) => h("li", {}, revisionLink(revision), h("span", {}, ...words)));
  const race = `A race: ${winner.author} committed after ${loser.author} had read the cell.`;
  const known =
    loser.plannedOn === null
      ? `${winner.author} was there first.`
      : `No race: ${loser.author} could have seen the winner when it decided.`;
  return card("In order", wasSeen ? known : race, h("ol", { class: "order" }, items));
}

/** @param {string} revision @param {string} group @returns {Page} */
export function conflict(revision, group) {
  return page({ section: "Transactions", title: `Conflict in transaction ${revision}` }, async (signal) => {
    const { loser, winner } = await ask("conflict", { revision, group }, signal);
    if ("unavailable" in winner) {
      return h(
        "div",
        { class: "columns" },
        side("Lost", loser),
        card("The winner", null, note(sentence(winner.unavailable))),
      );
    }
    return [order(loser, winner), h("div", { class: "columns" }, side("Lost", loser), side("Won", winner))];
  });
}
