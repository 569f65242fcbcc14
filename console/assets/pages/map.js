// The map of nodes. A few are labelled tiles; more are squares on a canvas, which shrink until 50,000 fit on a screen.

/** @import { CellAnswer, Tile } from "../../types.js" */
import { colourOf } from "../colours.js";
import { h, patch } from "../dom.js";
import { counted, percent } from "../format.js";
import { go, objectHref } from "../route.js";

const MAX_LABELLED = 48;
const HEIGHT = 330;
const [MIN_SIDE, MAX_SIDE] = [3, 44];
/** A smaller square has one colour, that of whoever took most, and shows its fullness by its strength. */
const MIN_LAYERED_SIDE = 9;

/** @typedef {{name: string, state: string, fullness: number, layers: {author: string, share: number}[]}} Spot */

/** @param {Tile} tile @param {CellAnswer["authors"]} authors @returns {Spot} */
function spotOf([name, state, fullness, ...pairs], authors) {
  const layers = [];
  for (let index = 0; index < pairs.length; index += 2) {
    layers.push({ author: authors[pairs[index] ?? 0]?.author ?? "", share: pairs[index + 1] ?? 0 });
  }
  return { name, state, fullness, layers: layers.sort((a, b) => (a.author < b.author ? -1 : 1)) };
}

/** @param {Spot} spot @returns {string} */
function mainAuthor({ layers }) {
  return layers.reduce((most, layer) => (layer.share > most.share ? layer : most), { author: "", share: -1 }).author;
}

/** @param {Spot} spot @returns {string} */
function describe({ name, state, fullness, layers }) {
  const shares = layers.map(({ author, share }) => `${author} ${percent(share)}`).join(", ");
  return `${name}${state === "ready" ? "" : ` (${state})`}: ${percent(fullness)} full${shares && `; ${shares}`}`;
}

/** @param {Spot} spot @returns {string} */
function hrefOf({ name }) {
  return objectHref({ kind: "Node", name });
}

/** @param {Spot} spot @returns {HTMLElement} */
function labelled(spot) {
  const layers = spot.layers.map(({ author, share }) =>
    h("span", { style: `height: ${share / 10}%; background: var(${colourOf(author)})` }),
  );
  const figure = h("b", {}, spot.state === "ready" ? percent(spot.fullness) : spot.state);
  const caption = h("span", { class: "caption" }, h("span", {}, spot.name), figure);
  const marks = { class: `tile ${spot.state}`, href: hrefOf(spot), title: describe(spot), "data-key": spot.name };
  return h("a", marks, h("span", { class: "tank" }, layers), caption);
}

/** @param {Spot[]} spots @param {string | undefined} order @returns {Spot[]} */
function sorted(spots, order) {
  if (order === "fullness") return spots.sort((a, b) => b.fullness - a.fullness);
  if (order !== "scheduler") return spots;
  const groups = Map.groupBy(sorted(spots, "fullness"), mainAuthor);
  return [...groups].sort(([a], [b]) => (b === "" || (a !== "" && a < b) ? -1 : 1)).flatMap(([, group]) => group);
}

/**
 * @param {CanvasRenderingContext2D} pen @param {Spot} spot @param {number} x @param {number} y @param {number} side
 * @param {(variable: string) => string} colour
 */
function paintSpot(pen, spot, x, y, side, colour) {
  const size = side - Math.min(3, Math.round(side / 10));
  pen.globalAlpha = 1;
  pen.fillStyle = colour("--empty");
  pen.fillRect(x, y, size, size);
  if (side < MIN_LAYERED_SIDE) {
    if (spot.state === "ready" && !spot.layers.length) return;
    const trouble = spot.state === "down" ? "--bad" : "--text";
    pen.fillStyle = colour(spot.state === "ready" ? colourOf(mainAuthor(spot)) : trouble);
    pen.globalAlpha = spot.state === "ready" ? 0.15 + (0.85 * spot.fullness) / 1000 : 1;
    return pen.fillRect(x, y, size, size);
  }
  let top = y + size;
  for (const { author, share } of spot.layers) {
    const height = Math.min(top - y, (size * share) / 1000);
    pen.fillStyle = colour(colourOf(author));
    pen.fillRect(x, (top -= height), size, height);
  }
  if (spot.state === "ready") return;
  [pen.strokeStyle, pen.lineWidth] = [colour(spot.state === "down" ? "--bad" : "--text"), 2];
  pen.strokeRect(x + 1, y + 1, size - 2, size - 2);
}

/** @returns {{element: HTMLElement, show: (cell: CellAnswer, order: string | undefined) => void}} */
export function map() {
  const tiles = h("div", { class: "tiles" });
  const canvas = h("canvas", { id: "map", tabindex: 0, role: "application" });
  const [cursor, caption] = [h("span", { class: "cursor", hidden: true }), h("p", { class: "note", role: "status" })];
  const squares = h("div", { class: "squares", hidden: true }, canvas, cursor, caption);
  /** @type {Spot[]} */
  let spots = [];
  let [side, columns, chosen] = [MAX_SIDE, 1, -1];

  /** @param {number} index */
  function choose(index) {
    const spot = spots[index];
    [chosen, cursor.hidden] = [spot ? index : -1, !spot];
    patch(caption, spot ? describe(spot) : "Point at a node, or move over the map with the arrow keys.");
    const [left, top] = [(index % columns) * side, Math.floor(index / columns) * side];
    cursor.style.cssText = `left: ${left - 1}px; top: ${top - 1}px; width: ${side}px; height: ${side}px`;
  }

  function paint() {
    const [width, pen] = [squares.clientWidth, canvas.getContext("2d")];
    if (!width || !pen) return;
    side = Math.max(MIN_SIDE, Math.min(MAX_SIDE, Math.floor(Math.sqrt((width * HEIGHT) / spots.length))));
    columns = Math.max(1, Math.floor(width / side));
    const height = Math.ceil(spots.length / columns) * side;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    canvas.style.height = `${height}px`;
    pen.scale(devicePixelRatio, devicePixelRatio);
    // Only as a property's value is a variable resolved to the colour of the theme.
    const known = new Map();
    /** @param {string} variable @returns {string} */
    const colour = (variable) => {
      if (!known.has(variable)) {
        canvas.style.color = `var(${variable})`;
        known.set(variable, getComputedStyle(canvas).color);
      }
      return known.get(variable);
    };
    spots.forEach((spot, at) =>
      paintSpot(pen, spot, (at % columns) * side, Math.floor(at / columns) * side, side, colour),
    );
    choose(chosen);
  }

  function open() {
    const spot = spots[chosen];
    if (spot) go(hrefOf(spot));
  }

  /** @param {MouseEvent} event */
  function point({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / side);
    choose(column < columns ? Math.floor(offsetY / side) * columns + column : -1);
  }

  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("click", open);
  canvas.addEventListener("keydown", (event) => {
    /** @type {Record<string, number>} */
    const moves = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -Infinity,
      End: Infinity,
    };
    const move = moves[event.key];
    if (event.key === "Enter") open();
    if (move === undefined) return;
    event.preventDefault();
    choose(Math.max(0, Math.min(spots.length - 1, chosen < 0 && Number.isFinite(move) ? 0 : chosen + move)));
  });
  // Painting sets the height, so it waits for the next frame.
  new ResizeObserver(() => requestAnimationFrame(paint)).observe(caption);

  /** @param {CellAnswer} cell @param {string | undefined} order */
  function show({ nodes, authors }, order) {
    spots = sorted(
      nodes.map((tile) => spotOf(tile, authors)),
      order,
    );
    squares.hidden = spots.length <= MAX_LABELLED;
    canvas.ariaLabel = `Map of ${counted(spots.length, "node")}. Arrow keys choose one, and Enter opens it.`;
    patch(tiles, squares.hidden && spots.map(labelled));
    paint();
  }
  return { element: h("div", { class: "map" }, tiles, squares), show };
}
