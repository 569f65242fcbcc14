// Gives each scheduler a colour of the palette in style.css, and the same one on every page.

const COLOURS = 8;
const given = new Map([
  ["batch", 0],
  ["service", 1],
]);

/** @param {string} name @returns {string} the name of a CSS variable */
export function colourOf(name) {
  let colour = given.get(name);
  if (colour === undefined) {
    const start = [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0);
    const turn = Array.from({ length: COLOURS }, (_, step) => (start + step) % COLOURS);
    colour = turn.find((each) => ![...given.values()].includes(each)) ?? start % COLOURS;
    given.set(name, colour);
  }
  return `--series-${colour}`;
}
