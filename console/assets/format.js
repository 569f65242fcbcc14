// Numbers and times as people read them. Times are in the browser's zone.

/** @import { Key } from "../types.js" */

const NUMBER = new Intl.NumberFormat("en");
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value @returns {string} */
export function count(value) {
  return NUMBER.format(value);
}

/** @param {number} value @returns {string} */
export function rounded(value) {
  return ROUNDED.format(value);
}

/** @param {number} value @param {string} noun @returns {string} */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} thousandths @returns {string} 0% and 100% are exact */
export function percent(thousandths) {
  return `${thousandths > 0 && thousandths < 10 ? thousandths / 10 : Math.floor(thousandths / 10)}%`;
}

/** @param {number} seconds @returns {string} */
export function duration(seconds) {
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

/** @param {number} time @param {number} now @returns {string} */
export function age(time, now) {
  return duration(Math.max(1, Math.floor((now - time) / 1000)));
}

/** @param {number} time @returns {string} like 2026-01-02 14:05:00 */
export function dateTime(time) {
  const local = time - new Date(time).getTimezoneOffset() * 60000;
  return new Date(local).toISOString().slice(0, 19).replace("T", " ");
}

/** @param {number} time @returns {string} with the date unless it is today's */
export function clock(time) {
  const text = dateTime(time);
  return text.startsWith(dateTime(Date.now()).slice(0, 10)) ? text.slice(11) : text;
}

/** @param {Key} key @returns {string} */
export function keyText({ kind, namespace, name }) {
  return `${kind.toLowerCase()}/${name}${namespace && namespace !== "default" ? ` in ${namespace}` : ""}`;
}
