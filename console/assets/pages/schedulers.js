// How each scheduler is doing, and who loses to whom.

/** @import { Page, Standing, Stats } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { ask } from "../api.js";
import { h } from "../dom.js";
import { count, duration, rounded } from "../format.js";
import { author, badge, bar, card, choices, link, note, sentence, table } from "../parts.js";
import { currentQuery, href } from "../route.js";
import { chart } from "./chart.js";
import { page } from "./page.js";

const MAX_RANKED = 8;
/** @type {[string, string][]} */
const PERIODS = [
  ["300", "5 minutes"],
  ["", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
];

/** @param {string} name @returns {HTMLElement} */
function scheduler(name) {
  return author({ author: name, role: "scheduler" });
}

/** @param {Standing[]} standings @param {Stats["schedulers"]} records @returns {Child[]} */
function roster(standings, records) {
  const names = [...new Set([...standings, ...records].map(({ name }) => name))].sort();
  const rows = table(
    [
      "Scheduler",
      "Status",
      "#Instances",
      "#Waiting",
      "#Placed",
      "#Commits",
      "#Conflicts",
      "#Conflict fraction",
      "#Busyness",
      "#Mean wait",
    ],
    names.map((name) => {
      const [now, total] = [standings.find((it) => it.name === name), records.find((it) => it.name === name)?.total];
      return [
        name,
        scheduler(name),
        now && badge(now.state),
        now && count(now.instances),
        now && link(href("/pods", { scheduler: name, state: "waiting" }), count(now.waiting)),
        ...[total?.placements, total?.commits, total?.conflicts].map((value) => count(value ?? 0)),
        total?.conflictFraction.toFixed(3),
        total && `${(100 * total.busyness).toFixed(2)}%`,
        typeof total?.waitSeconds === "number" && duration(total.waitSeconds),
      ];
    }),
    "No scheduler is running, and none has decided anything in this period.",
  );
  const problems = standings.flatMap(({ name, problems }) =>
    problems.map((text) => h("p", { class: "warning" }, h("b", {}, `${name}: `), text)),
  );
  return [rows, problems];
}

/** @param {Stats} stats @returns {HTMLElement} */
function charts(stats) {
  /** @param {string} label @param {"placements" | "conflicts"} field */
  const rate = (label, field) =>
    card(
      label,
      null,
      chart(stats, label, (it) => (it?.[field] ?? 0) / stats.stepSeconds, rounded),
    );
  const wait = card(
    "Mean wait for a first try",
    null,
    chart(stats, "Mean wait", (it) => it?.waitSeconds ?? null, duration),
  );
  return h(
    "div",
    { class: "columns three" },
    rate("Pods placed a second", "placements"),
    rate("Conflicts a second", "conflicts"),
    wait,
  );
}

/** @param {Stats} stats @returns {HTMLElement} */
function matrix({ schedulers: all, since }) {
  const losses = all.flatMap(({ lostTo }) => lostTo);
  if (!losses.length) return note("Nobody lost to anybody in this period.");
  const winners = [...new Set([...all.map(({ name }) => name), ...losses.map(([name]) => name)])];
  const most = Math.max(...losses.map(([, times]) => times));
  const rows = all.map(({ name, lostTo }) => {
    const cells = winners.map((winner) => {
      const times = lostTo.find(([own]) => own === winner)?.[1];
      if (!times) return h("td", {}, h("span", { class: "absent" }, "0"));
      const url = href("/transactions", { author: `scheduler/${name}`, verdict: "refused", since });
      const style = `background: color-mix(in srgb, var(--bad) ${Math.round(8 + (37 * times) / most)}%, transparent)`;
      return h("td", {}, h("a", { href: url, style, title: `${name} lost to ${winner}` }, count(times)));
    });
    return h("tr", {}, h("th", { scope: "row" }, scheduler(name)), cells);
  });
  const head = h(
    "tr",
    {},
    h("th", {}, "Loser ↓  Winner →"),
    winners.map((name) => h("th", { scope: "col" }, name)),
  );
  return h("div", { class: "scroll" }, h("table", { class: "matrix" }, h("thead", {}, head), h("tbody", {}, rows)));
}

/** @param {"Node" | "Rule"} heading @param {[string, number][]} counts @param {number} since @returns {HTMLElement} */
function ranking(heading, counts, since) {
  const ranked = counts.toSorted((a, b) => b[1] - a[1]).slice(0, MAX_RANKED);
  return table(
    [heading, "", "#Conflicts"],
    ranked.map(([name, times]) => [
      name,
      link(href("/transactions", { [heading.toLowerCase()]: name, verdict: "refused", since }), name),
      bar((1000 * times) / (ranked[0]?.[1] ?? 1)),
      count(times),
    ]),
    "No conflicts in this period.",
  );
}

/** @returns {Page} */
export function schedulers() {
  return page({ section: "Schedulers", tools: choices("Period", "seconds", PERIODS) }, async (signal) => {
    const { stats, standings } = await ask("schedulers", currentQuery(), signal);
    const rows = roster("unavailable" in standings ? [] : standings, "unavailable" in stats ? [] : stats.schedulers);
    if ("unavailable" in stats) {
      return h(
        "section",
        { class: "card" },
        "unavailable" in standings ? null : rows[0],
        note(sentence(stats.unavailable)),
      );
    }
    const contests = [
      card("Who loses to whom", null, matrix(stats)),
      card("Most contended nodes", null, ranking("Node", stats.byNode, stats.since)),
      card("Rules that refused", null, ranking("Rule", stats.byRule, stats.since)),
    ];
    return [h("section", { class: "card" }, ...rows), charts(stats), h("div", { class: "columns three" }, contests)];
  });
}
