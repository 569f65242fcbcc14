// One object: why it is where it is, its pods, its logs, its history and its manifest.

/** @import { Answers, Key, Page, Story } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { ask, optional } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, card, choices, facts, gauge, link, nodeLink, note, objectLink } from "../parts.js";
import { pager, sentence, written } from "../parts.js";
import { currentQuery, href, keyParts } from "../route.js";
import { podTable } from "./lists.js";
import { page } from "./page.js";
import { transactionTable } from "./transactions.js";

const HISTORY_ROWS = 20;

/** @param {[string, string][]} pairs @returns {Child} */
function tags(pairs) {
  return pairs.length > 0 && pairs.map(([name, value]) => h("code", { class: "tag" }, `${name}=${value}`));
}

/** @param {Answers["object"]} answer @returns {HTMLElement} */
function overview({ object, pod, node, summary, isPartial }) {
  if (!object) {
    return card("Not in the cell", null, note("It does not exist at this moment. Its history is below."));
  }
  /** @type {[string, Child][]} */
  const resources = (node?.resources ?? []).map((usage) => [usage.name, gauge(usage)]);
  const state = pod ?? node;
  const list = facts([
    ["Pods", summary],
    ["Node", pod?.node && nodeLink(pod.node)],
    ["Requests", pod?.requests],
    ["Scheduler", pod?.scheduler],
    ...resources,
    ["Taints", node?.taints.join(", ")],
    ["Owner", object.owner && objectLink(object.owner)],
    ["Labels", tags(object.labels)],
    ["Annotations", tags(object.annotations)],
    ["Created", written(object.created)],
    ["Edited", object.edited.revision !== object.created.revision && written(object.edited)],
    ["Placed", pod?.placed && written(pod.placed)],
  ]);
  const limit = Boolean(node) && isPartial && note("Every namespace counts here. Only your pods are listed.");
  return card("Overview", state && badge(state.state, state.status), list, limit);
}

/** @param {Story} story @returns {HTMLElement} */
function why({ key, headline, isWaiting, facts: lines, standsFor }) {
  const others = standsFor > 1 && [objectLink(key), ` and ${count(standsFor - 1)} like it`];
  const details = facts(lines.map(([label, texts]) => [label, texts.map((text) => h("div", {}, text))]));
  return card(isWaiting ? "Why it waits" : "How it got here", others, h("p", { class: "headline" }, headline), details);
}

/** @param {Answers["object"]} answer @param {AbortSignal} signal @returns {Promise<Child>} */
async function logs({ object, logs: source }, signal) {
  if (!object || !source) return null;
  if ("unavailable" in source) return card("Logs", null, note(sentence(source.unavailable)));
  const { container = source.containers[0], run, at } = currentQuery();
  const log = await ask("logs", { pod: object.uid, container, run }, signal);
  /** @type {[string, string][]} */
  const names = source.containers.map((name, index) => [index ? name : "", name]);
  const runs = choices("Run", "run", [
    ["", "This run"],
    ["previous", "The run before"],
  ]);
  const tools = [names.length > 1 && choices("Container", "container", names), runs];
  if ("unavailable" in log) return card("Logs", tools, note(sentence(log.unavailable)));
  // Every control character but tab and newline becomes its picture.
  const text = log.text.replace(/\r\n/g, "\n").replace(/[^\P{Cc}\t\n]/gu, (character) => {
    const code = character.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : "\ufffd";
  });
  const output = text
    ? h("div", { class: "log", tabindex: 0 }, h("pre", { id: "log" }, text))
    : note("It has printed nothing.");
  const cut = log.isCut && note("This is the end of the log. ", h("code", {}, "omega logs"), " prints all of it.");
  return card("Logs", tools, Boolean(at) && note("Logs are not in the journal, so these are as of now."), cut, output);
}

/** @param {Key} key @returns {Page} */
export function object(key) {
  const section = key.kind === "Pod" ? "Pods" : key.kind === "Node" ? "Nodes" : "Workloads";
  const kind = h("small", {}, key.namespace ? `${key.kind} in ${key.namespace}` : key.kind);
  const [{ at, page: number }, path] = [currentQuery(), keyParts(key).join("/")];
  const about = key.kind === "Node" ? { node: key.name } : { object: path };

  return page({ section, title: key.name, heading: [key.name, kind] }, async (signal, now) => {
    const [answer, history] = await Promise.all([
      ask("object", { ...key, at }, signal),
      optional(ask("transactions", { ...about, at, limit: HISTORY_ROWS }, signal)),
    ]);
    const holds = answer.node ? { node: key.name } : answer.summary && { owner: answer.object?.uid };
    const [pods, log] = await Promise.all([
      holds && ask("pods", { ...holds, at, page: number }, signal),
      logs(answer, signal),
    ]);
    const events = transactionTable(history, "The journal has nothing about it.", {
      object: "object" in about ? path : "",
    });
    const manifest =
      answer.object &&
      h("details", { class: "card" }, h("summary", {}, "Manifest"), h("pre", {}, answer.object.manifest));
    return h(
      "div",
      { class: "stack" },
      h("div", { class: "columns" }, overview(answer), answer.why.map(why)),
      log,
      pods ? card(`Pods (${count(pods.total)})`, null, podTable(pods.rows, now), pager(pods)) : null,
      card("History", link(href("/transactions", about), "All of it"), events),
      manifest,
    );
  });
}
