// Gives each scheduler a colour of the palette in style.css, and the same one on every page and every visit.

const COLOURS = 8;
const STORAGE = "omega-colours";
/** The palette repeats, so more are not worth keeping. */
const MAX_KEPT = 64;

const names = (localStorage.getItem(STORAGE) ?? "batch/service").split("/");

/** @param {string} name @returns {string} the name of a CSS variable */
export function colourOf(name) {
  if (!names.includes(name)) {
    names.push(name);
    localStorage.setItem(STORAGE, names.slice(0, MAX_KEPT).join("/"));
  }
  return `--series-${names.indexOf(name) % COLOURS}`;
}
