// Lists of pods, nodes and workloads, and the search of all three.

/** @import { Answers, Page, Usage } from "../../types.js" */
/** @import { Child } from "../dom.js" */
/** @import { Field } from "../filters.js" */
import { ask, optional } from "../api.js";
import { h } from "../dom.js";
import { filters } from "../filters.js";
import { age, count } from "../format.js";
import { author, badge, card, choices, gauge, link, nodeLink, note, objectLink } from "../parts.js";
import { pager, revisionLink, sentence, table } from "../parts.js";
import { currentQuery, href } from "../route.js";
import { page } from "./page.js";

const MAX_FOUND = 10;
/** @type {Field[]} */
const COMMON = [
  { name: "name", label: "Name contains" },
  { name: "labels", label: "Labels", hint: "app=web,tier!=db" },
];
const NAMESPACE = { name: "namespace", label: "Namespace" };

/** @param {Answers["pods"]["rows"]} rows @param {number} now @returns {HTMLElement} */
export function podTable(rows, now) {
  return table(
    ["Name", "Namespace", "Status", "Requests", "Scheduler", "Node", "Placed in", "#Restarts", "#Age"],
    rows.map((pod) => [
      JSON.stringify(pod.key),
      objectLink(pod.key, pod.key.name),
      pod.key.namespace,
      badge(pod.state, pod.status),
      pod.requests,
      author({ author: pod.scheduler, role: "scheduler" }),
      pod.node && nodeLink(pod.node),
      pod.placed && revisionLink(pod.placed.revision, `Pod/${pod.key.namespace}/${pod.key.name}`),
      pod.restarts,
      age(pod.created, now),
    ]),
    "No pods.",
  );
}

/** @param {Answers["nodes"]["rows"]} rows @param {number} now @returns {HTMLElement} */
function nodeTable(rows, now) {
  const names = [...new Set(rows.flatMap(({ resources }) => resources.map(({ name }) => name)))];
  /** @param {Usage[]} resources */
  const gauges = (resources) => names.map((name) => gauge(resources.find((usage) => usage.name === name)));
  return table(
    ["Name", "Status", ...names, "Taints", "#Age"],
    rows.map(({ key, state, status, resources, taints, created }) => [
      key.name,
      nodeLink(key.name),
      badge(state, status),
      ...gauges(resources),
      taints.join(", "),
      age(created, now),
    ]),
    "No nodes.",
  );
}

/** @param {Answers["workloads"]["rows"]} rows @param {number} now @returns {HTMLElement} */
function workloadTable(rows, now) {
  return table(
    ["Name", "Kind", "Namespace", "Progress", "#Pods placed", "#Pods waiting", "#Age"],
    rows.map(({ key, progress, placed, waiting, created }) => [
      JSON.stringify(key),
      objectLink(key, key.name),
      key.kind,
      key.namespace,
      progress,
      count(placed),
      waiting ? badge("waiting", count(waiting)) : 0,
      age(created, now),
    ]),
    "No workloads.",
  );
}

/** @param {[string, number][]} states @returns {HTMLElement} */
function stateChoices(states) {
  const all = states.reduce((sum, [, rows]) => sum + rows, 0);
  /** @type {[string, string][]} */
  const options = states.map(([state, rows]) => [state, `${state} ${count(rows)}`]);
  return h("header", {}, choices("State", "state", [["", `all ${count(all)}`], ...options]));
}

/** @returns {Page} */
export function pods() {
  const form = filters([
    ...COMMON,
    NAMESPACE,
    { name: "scheduler", label: "Scheduler" },
    { name: "node", label: "Node" },
  ]);
  return page({ section: "Pods", form }, async (signal, now) => {
    const answer = await ask("pods", currentQuery(), signal);
    return h("section", { class: "card" }, stateChoices(answer.states), podTable(answer.rows, now), pager(answer));
  });
}

/** @returns {Page} */
export function nodes() {
  return page({ section: "Nodes", form: filters(COMMON) }, async (signal, now) => {
    const answer = await ask("nodes", currentQuery(), signal);
    return h("section", { class: "card" }, stateChoices(answer.states), nodeTable(answer.rows, now), pager(answer));
  });
}

/** @returns {Page} */
export function workloads() {
  return page({ section: "Workloads", form: filters([...COMMON, NAMESPACE]) }, async (signal, now) => {
    const answer = await ask("workloads", currentQuery(), signal);
    return h("section", { class: "card" }, workloadTable(answer.rows, now), pager(answer));
  });
}

/** @returns {Page} */
export function find() {
  const { name = "", at } = currentQuery();
  return page({ section: "", title: `Find “${name}”` }, async (signal, now) => {
    /**
     * @template {"pods" | "nodes" | "workloads"} L
     * @param {L} list @param {(rows: Answers[L]["rows"], now: number) => Child} draw @returns {Promise<Child>}
     */
    async function found(list, draw) {
      const answer = await optional(ask(list, { name, at }, signal));
      if ("unavailable" in answer) return note(sentence(answer.unavailable));
      const all = answer.total > MAX_FOUND && link(href(`/${list}`, { name }), `All ${count(answer.total)}`);
      return card(sentence(list).slice(0, -1), all, draw(answer.rows.slice(0, MAX_FOUND), now));
    }
    const lists = await Promise.all([
      found("workloads", workloadTable),
      found("pods", podTable),
      found("nodes", nodeTable),
    ]);
    const revision = /^\d+$/.test(name) && [link(href(`/transactions/${name}`), `Open transaction ${name}`), ". "];
    const deleted = link(href("/transactions", { object: `Pod/${name}` }), "Look in the journal");
    return h(
      "div",
      { class: "stack" },
      note(revision, deleted, " for a pod of exactly this name that has gone."),
      ...lists,
    );
  });
}
