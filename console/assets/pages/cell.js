// The cell at a glance: totals, the map, what waits and the latest refusals.

/** @import { CellAnswer, Page, Tile } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { ask, optional } from "../api.js";
import { h, patch } from "../dom.js";
import { age, count, counted, percent } from "../format.js";
import { bar, card, choices, link, note, objectLink, swatch, table } from "../parts.js";
import { currentQuery, href } from "../route.js";
import { map } from "./map.js";
import { page } from "./page.js";
import { transactionTable } from "./transactions.js";

const REFUSALS_SHOWN = 5;
/** More than this many nodes, in order of name, are only noise. */
const MAX_BY_NAME = 5000;
/** @type {[string, string][]} */
const ORDERS = [
  ["name", "By name"],
  ["fullness", "By fullness"],
  ["scheduler", "By scheduler"],
];

/** @param {string} label @param {string} url @param {string} figure @param {Child[]} details @returns {HTMLElement} */
function total(label, url, figure, ...details) {
  const parts = [h("span", { class: "label" }, label), h("b", {}, figure), h("span", { class: "detail" }, ...details)];
  return h("a", { class: "card total", href: url, "data-key": label }, parts);
}

/** @param {Tile[]} nodes @returns {string} */
function health(nodes) {
  const troubles = ["down", "cordoned"].flatMap((state) => {
    const affected = nodes.filter((tile) => tile[1] === state).length;
    return affected ? [`${count(affected)} ${state}`] : [];
  });
  return troubles.join(", ") || (nodes.length ? "all ready" : "none yet");
}

/** @param {CellAnswer} cell @param {number} now @returns {Child[]} */
function totals({ nodes, authors, waiting, queues, resources }, now) {
  const placed = authors.reduce((sum, { pods }) => sum + pods, 0);
  const longest = queues[0] ? `the oldest for ${age(queues[0].since, now)}` : "nothing waits";
  const full = nodes.filter((tile) => tile[2] === 1000).length;
  return [
    total("Nodes", href("/nodes"), count(nodes.length), health(nodes)),
    total("Pods placed", href("/pods"), count(placed), `${counted(full, "node")} full`),
    total("Pods waiting", href("/pods", { state: "waiting" }), count(waiting), longest),
    resources
      .filter(({ name }) => name !== "pods")
      .map(({ name, used, offered, share }) =>
        total(name, href("/", { by: name }), percent(share), bar(share), `${used} of ${offered}`),
      ),
  ];
}

/** @param {CellAnswer} cell @returns {Child[]} */
function legend({ authors, nodes }) {
  const placers = authors
    .toSorted((a, b) => (a.author < b.author ? -1 : 1))
    .map(({ author, role, pods }) =>
      link(
        href("/transactions", { author: `${role}/${author}` }),
        swatch(author),
        `${author} `,
        h("b", {}, count(pods)),
      ),
    );
  const states = ["down", "cordoned"].filter((state) => nodes.some((tile) => tile[1] === state));
  return [
    placers,
    states.map((state) => link(href("/nodes", { state }), h("span", { class: `swatch ${state}` }), state)),
  ];
}

/** @param {CellAnswer} cell @param {number} now @returns {HTMLElement} */
function waitingCard({ queues }, now) {
  const rows = table(
    ["Pod", "#Others like it", "#Waited"],
    queues.map(({ pod, alike, since }) => [JSON.stringify(pod), objectLink(pod), count(alike), age(since, now)]),
    "No pod is waiting.",
  );
  return card("Waiting longest", link(href("/pods", { state: "waiting" }), "All waiting"), rows);
}

/** @returns {Page} */
export function cell() {
  const { order, ...query } = currentQuery();
  const [top, bottom] = [h("div", { class: "totals" }), h("div", { class: "columns uneven" })];
  const [tools, key, picture] = [h("div", { class: "aside" }), h("div", { class: "legend" }), map()];
  const frame = page({ section: "Cell" }, async () => null);
  const whole = [top, card("Nodes by fullness", tools, key, picture.element), bottom];

  /** @type {Page["refresh"]} */
  async function refresh(signal, now) {
    const [answer, refusals] = await Promise.all([
      ask("cell", query, signal),
      optional(ask("transactions", { at: query.at, verdict: "refused", limit: REFUSALS_SHOWN }, signal)),
    ]);
    if (!frame.content.contains(top)) frame.content.replaceChildren(...whole);
    patch(top, ...totals(answer, now));
    /** @type {[string, string][]} */
    const resources = answer.resources.map(({ name }) => [name, name]);
    const usual = answer.nodes.length > MAX_BY_NAME ? "scheduler" : "name";
    const measure = choices("Resource", "by", [["", "Fullest resource"], ...resources]);
    patch(tools, answer.nodes.length > 0 && [measure, choices("Order", "order", ORDERS, usual)]);
    const advice = note("No nodes yet. Start ", h("code", {}, "omega agent"), " on a machine, or apply fake nodes.");
    const limit = answer.isPartial && note("Every namespace counts here. The waiting pods are only yours.");
    patch(key, answer.nodes.length ? null : advice, ...legend(answer), limit);
    picture.show(answer, order ?? usual);
    const all = link(href("/transactions", { verdict: "refused" }), "All refusals");
    const refused = transactionTable(refusals, "Nothing has been refused.", { isBrief: true });
    patch(bottom, card("Latest refusals", all, refused), waitingCard(answer, now));
  }
  return { ...frame, refresh };
}
