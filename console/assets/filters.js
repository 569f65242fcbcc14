// A form whose fields are parameters of the view.

import { h } from "./dom.js";
import { dateTime } from "./format.js";
import { currentQuery, go, here, href } from "./route.js";

/** @typedef {{name: string, label: string, hint?: string, options?: string[], type?: "time" | "number"}} Field */

/** @param {Field} field @param {string} value @returns {HTMLInputElement | HTMLSelectElement} */
function control({ name, hint, options, type }, value) {
  const id = `filter-${name}`;
  if (options) {
    const all = [...new Set(["", ...options, value])];
    const items = all.map((each) => h("option", { value: each, selected: each === value }, each || "any"));
    return h("select", { id, name }, items);
  }
  if (type === "time") {
    const local = Number.isNaN(new Date(Number(value)).getTime()) || !value ? "" : dateTime(Number(value));
    return h("input", { id, name, type: "datetime-local", step: 1, value: local.replace(" ", "T") });
  }
  return h("input", { id, name, value, type, placeholder: hint, autocomplete: "off", spellcheck: "false" });
}

/** @param {HTMLInputElement | HTMLSelectElement} input @returns {string | number} */
function valueOf({ name, type, value }) {
  if (type !== "datetime-local" || !value) return value.trim();
  // A time that is written to the second stands for all of that second.
  return new Date(value).getTime() + (name === "until" ? 999 : 0);
}

/** @param {Field[]} fields @returns {HTMLElement} */
export function filters(fields) {
  const query = currentQuery();
  const controls = fields.map((field) => control(field, query[field.name] ?? ""));
  const labels = fields.map(({ label, type }, index) => h("label", { class: type }, label, controls[index]));
  const isSet = Object.keys(query).some((name) => name !== "at");
  const clear = isSet && h("a", { class: "button", href: href(location.pathname) }, "Clear");
  const form = h("form", { class: "filters" }, labels, h("button", { id: "filter" }, "Filter"), clear);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    go(here({ ...Object.fromEntries(controls.map((input) => [input.name, valueOf(input)])), page: null }));
  });
  return form;
}
