// The time slider. It runs over revisions and not over hours, so that a busy second can be stepped through.

/** @import { Status } from "../types.js" */
import { ask, Failure } from "./api.js";
import { h } from "./dom.js";
import { clock, count, dateTime } from "./format.js";
import { currentQuery, go, here } from "./route.js";

const SETTLE_MS = 120;
const JUMP_TIMEOUT_MS = 10000;

/** @returns {{element: HTMLElement, show: (status: Status) => void}} */
export function slider() {
  const range = h("input", { type: "range", id: "slider", "aria-label": "Revision shown", min: 0, max: 0 });
  const [start, moment] = [h("span", { class: "start" }), h("span", { class: "moment" })];
  const time = h("input", { type: "datetime-local", step: 1, "aria-label": "Time to go to", required: true });
  const jump = h("form", {}, time, h("button", {}, "Go"));
  const live = h("button", { id: "live", class: "primary" }, "Back to now");
  const element = h("footer", { "aria-label": "Time" }, start, range, moment, jump, live);
  let [settling, isHeld] = [0, false];

  range.addEventListener("pointerdown", () => (isHeld = true));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isHeld = false));
  range.addEventListener("input", () => {
    moment.textContent = `Revision ${count(range.valueAsNumber)}`;
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = 0;
      // One drag is one step of the browser's history.
      const how = currentQuery().at ? "replaceState" : "pushState";
      go(here({ at: range.value === range.max ? null : range.value }), how);
    }, SETTLE_MS);
  });
  live.addEventListener("click", () => {
    go(here({ at: null }));
    range.focus();
  });
  time.addEventListener("input", () => time.setCustomValidity(""));
  jump.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      const end = new Date(time.value).getTime() + 999;
      go(here({ at: (await ask("status", { time: end }, AbortSignal.timeout(JUMP_TIMEOUT_MS))).at }));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      time.setCustomValidity(error.message);
      time.reportValidity();
    }
  });

  /** @param {Status} status */
  function show({ oldest, newest, oldestTime, at, time: then }) {
    if (settling || isHeld) return;
    const isEmpty = oldest > newest;
    [range.min, range.max, range.disabled] = [`${Math.min(oldest, newest)}`, `${newest}`, isEmpty];
    range.value = `${at ?? newest}`;
    start.textContent = isEmpty ? "No history yet" : clock(oldestTime);
    const text = at === null ? `Now, revision ${count(newest)}` : `As of revision ${count(at)}, ${clock(then)}`;
    moment.textContent = range.ariaValueText = text;
    live.disabled = !currentQuery().at;
    element.classList.toggle("past", at !== null);
    if (!jump.contains(document.activeElement)) {
      time.value = dateTime(then).replace(" ", "T");
      time.setCustomValidity("");
    }
  }
  return { element, show };
}
