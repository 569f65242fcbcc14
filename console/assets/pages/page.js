// The frame of a page: a heading and controls that stay, above content that is drawn again.

/** @import { Page } from "../../types.js" */
/** @import { Child } from "../dom.js" */
import { h, patch } from "../dom.js";

/**
 * @param {{section: string, title?: string, heading?: Child, tools?: Child, form?: Child}} frame
 * @param {(signal: AbortSignal, now: number) => Promise<Child>} draw `now` is the time that is being looked at
 * @returns {Page}
 */
export function page({ section, title = section, heading = title, tools, form }, draw) {
  const content = h("div", { class: "stack" });
  const top = h("div", { class: "heading" }, h("h1", {}, heading), h("div", { class: "aside" }, tools));
  return {
    section,
    title,
    content,
    element: h("div", { class: "stack" }, top, form, content),
    refresh: async (signal, now) => patch(content, await draw(signal, now)),
  };
}
