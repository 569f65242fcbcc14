// The pieces that pages are made of.

/** @import { Key, Paged, Stamp, Usage } from "../types.js" */
/** @import { Child } from "./dom.js" */
import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { clock, count, keyText, percent } from "./format.js";
import { currentQuery, here, href, objectHref } from "./route.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["committed", "running", "ready", "active", "leader"],
  warning: ["partial", "waiting", "starting", "stopping", "cordoned", "paused", "learner", "candidate"],
  bad: ["refused", "failed", "down", "stuck", "panicking", "notrunning", "unreachable"],
};

/** @param {string} state @param {string} text @returns {HTMLElement} */
export function badge(state, text = state) {
  const tone = Object.keys(TONES).find((each) => TONES[each]?.includes(state.toLowerCase()));
  return h("span", { class: `badge ${tone ?? ""}` }, text);
}

/** @param {string} url @param {Child[]} children @returns {HTMLElement} */
export function link(url, ...children) {
  return h("a", { href: url }, ...children);
}

/** @param {Key} key @param {string} text @returns {HTMLElement} */
export function objectLink(key, text = keyText(key)) {
  return link(objectHref(key), text);
}

/** @param {string} name @returns {HTMLElement} */
export function nodeLink(name) {
  return objectLink({ kind: "Node", name }, name);
}

/** @param {number} revision @param {string} object the steps to show first @returns {HTMLElement} */
export function revisionLink(revision, object = "") {
  return h("a", { class: "revision", href: href(`/transactions/${revision}`, { object }) }, revision);
}

/** @param {string} name @returns {HTMLElement} */
export function swatch(name) {
  return h("span", { class: "swatch", style: `background: var(${colourOf(name)})` });
}

/** @param {{author: string, role: string}} who @returns {HTMLElement} */
export function author({ author: name, role }) {
  const url = href("/transactions", { author: `${role}/${name}` });
  const mark = role === "scheduler" ? swatch(name) : h("span", { class: "swatch hollow" });
  return h("a", { class: "author", href: url, title: role }, mark, name);
}

/** @param {Stamp} stamp @returns {HTMLElement} */
export function written(stamp) {
  return h("span", {}, "by ", author(stamp), " in ", revisionLink(stamp.revision), ` at ${clock(stamp.time)}`);
}

/** @param {Child} title @param {Child} aside @param {Child[]} children @returns {HTMLElement} */
export function card(title, aside, ...children) {
  const heading = h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside));
  return h("section", { class: "card" }, heading, ...children);
}

/** @param {Child[]} children @returns {HTMLElement} */
export function note(...children) {
  return h("p", { class: "note" }, ...children);
}

/** @param {string} text a phrase of the store's @returns {string} */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

/**
 * A heading that starts with `#` is of a column of numbers.
 * @param {string[]} headings @param {[key: string | number, ...cells: Child[]][]} rows @param {Child} ifEmpty
 * @returns {HTMLElement}
 */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return note(ifEmpty);
  /** @param {number} column */
  const style = (column) => ({ class: headings[column]?.startsWith("#") && "number" });
  const head = headings.map((text, column) => h("th", { scope: "col", ...style(column) }, text.replace(/^#/, "")));
  const body = rows.map(([key, ...cells]) =>
    h("tr", { "data-key": key }, ...cells.map((cell, column) => h("td", style(column), cell))),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** @param {[string, Child][]} pairs those with nothing to say are left out @returns {HTMLElement} */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl", {}, ...known.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]));
}

/** @param {number} thousandths @returns {HTMLElement} */
export function bar(thousandths) {
  return h("span", { class: "bar" }, h("span", { style: `width: ${thousandths / 10}%` }));
}

/** @param {Usage | undefined} usage @returns {Child} */
export function gauge(usage) {
  if (!usage) return null;
  const amounts = h("span", {}, `${usage.used} of ${usage.offered}`);
  return h("span", { class: "gauge", title: percent(usage.share) }, bar(usage.share), amounts);
}

/**
 * Links that set one parameter of this view.
 * @param {string} label @param {string} name @param {[value: string, text: string][]} options @returns {HTMLElement}
 */
export function choices(label, name, options, byDefault = "") {
  const chosen = currentQuery()[name] ?? byDefault;
  const links = options.map(([value, text]) => {
    const url = here({ [name]: value, page: null });
    return h("a", { href: url, id: `${name}-${value}`, "aria-current": value === chosen && "true" }, text);
  });
  return h("div", { class: "choices", role: "group", "aria-label": label }, links);
}

/** @param {Paged} paged @returns {Child} */
export function pager({ total, pageRows }) {
  const [page, pages] = [Number(currentQuery().page ?? 1), Math.ceil(total / pageRows)];
  if (pages <= 1 && page <= 1) return null;
  /** @param {number} to @param {string} text */
  const turn = (to, text) => h("a", { class: "button", id: text, href: here({ page: to }) }, text);
  const place = h("span", {}, `Page ${count(page)} of ${count(pages)}`);
  const back = page > 1 && turn(Math.max(1, Math.min(page - 1, pages)), "Previous");
  return h("nav", { class: "pager", "aria-label": "Pages" }, place, back, page < pages && turn(page + 1, "Next"));
}
