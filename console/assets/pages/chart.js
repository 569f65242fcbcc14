// One figure of each scheduler over time.

/** @import { Activity, Stats } from "../../types.js" */
import { colourOf } from "../colours.js";
import { svg } from "../dom.js";
import { clock } from "../format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [420, 190, 58, 10, 10, 24];

/** @param {number} most @returns {number} a round number, whose half is one too */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  return power * ([1, 2, 4, 6, 8].find((factor) => factor * power >= most) ?? 10);
}

/**
 * @param {Stats} stats @param {string} label
 * @param {(activity: Activity | undefined) => number | null} measure null leaves a gap
 * @param {(value: number) => string} format
 * @returns {SVGElement}
 */
export function chart({ since, until, stepSeconds, schedulers }, label, measure, format) {
  const step = stepSeconds * 1000;
  const first = since - (since % step);
  const times = Array.from({ length: Math.floor((until - first) / step) + 1 }, (_, index) => first + index * step);
  const series = schedulers.map(({ name, steps }) => {
    const byTime = new Map(steps);
    return { name, values: times.map((time) => measure(byTime.get(time))) };
  });
  const top = ceiling(Math.max(0, ...series.flatMap(({ values }) => values.map((value) => value ?? 0))));
  const pitch = (WIDTH - LEFT - RIGHT) / times.length;
  /** @param {number} index */
  const x = (index) => LEFT + (index + 0.5) * pitch;
  /** @param {number} value */
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * value) / top;

  const grid = [0, top / 2, top].map((value) => [
    svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const ends = [
    svg("text", { x: LEFT, y: HEIGHT - 5 }, clock(since)),
    svg("text", { x: WIDTH - RIGHT, y: HEIGHT - 5, "text-anchor": "end" }, clock(until)),
  ];
  const lines = series.map(({ name, values }) => {
    const colour = `var(${colourOf(name)})`;
    const points = values.flatMap((value, index) => (value === null ? [] : [{ value, index }]));
    const path = points.map(
      ({ value, index }) => `${(values[index - 1] ?? null) === null ? "M" : "L"}${x(index)} ${y(value)}`,
    );
    const dots = points.filter(({ value }) => value > 0 || measure(undefined) === null);
    return [
      svg("path", { d: path.join(""), stroke: colour }),
      ...dots.map(({ value, index }) => svg("circle", { cx: x(index), cy: y(value), r: 2.2, fill: colour })),
    ];
  });
  const columns = times.map((time, index) => {
    const figures = series.flatMap(({ name, values }) => (values[index] ? [`${name}: ${format(values[index])}`] : []));
    const area = { x: x(index) - pitch / 2, y: TOP, width: pitch, height: HEIGHT - TOP - BOTTOM };
    return svg("rect", area, svg("title", {}, [clock(time), ...figures].join("\n")));
  });
  const frame = { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label };
  return svg("svg", frame, grid, ends, lines, columns);
}
