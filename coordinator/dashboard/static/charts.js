// Line charts and sparklines. Both stretch a 100 by 100 drawing to their box, so their labels are ordinary text.

import { h } from "./dom.js";
import { clock } from "./format.js";

export const STRETCH = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

// Draws a chart of `lines`, each with a name and values. `pointer` is the mouse's x from 0 to 1, or null.
export function chart({ title, lines, format, top }, times, pointer) {
  const ceiling = top ?? roundUp(Math.max(...lines.flatMap((line) => line.values)));
  const xs = positions(times);
  const at = pointer === null ? times.length - 1 : xs.findIndex((x) => x >= 100 * pointer);
  const legend = lines.map((line, index) =>
    h("span", { class: `legend tone-${index}` }, line.name, h("b", {}, format(line.values[at]))),
  );
  const drawing = h(
    "svg",
    { ...STRETCH, class: "plot" },
    h("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    lines.map((line, index) => h("g", { class: `tone-${index}` }, curve(xs, line.values, ceiling, lines.length === 1))),
    pointer !== null && at >= 0 && h("path", { class: "cursor", d: `M${xs[at]} 0V100` }),
  );
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), legend),
    h("div", { class: "y-axis" }, [ceiling, ceiling / 2, 0].map((value) => h("span", {}, format(value)))),
    drawing,
    h("div", { class: "x-axis" }, at >= 0 && [times[0], times[at]].map((time) => h("span", {}, clock(time)))),
  );
}

export function sparkline(times, values) {
  return h("svg", { ...STRETCH, class: "spark" }, curve(positions(times), values, 1.15 * Math.max(1, ...values), true));
}

function positions(times) {
  return times.map((time) => round((100 * (time - times[0])) / (times.at(-1) - times[0] || 1)));
}

function curve(xs, values, ceiling, filled) {
  const runs = [[]];
  values.forEach((value, index) => {
    if (value === null) runs.push([]);
    else runs.at(-1).push([xs[index], round(100 - (100 * value) / ceiling)]);
  });
  const drawn = runs.filter((run) => run.length > 1);
  const line = (run) => `M${run.join("L")}`;
  return [
    filled && h("path", { class: "area", d: drawn.map((run) => `${line(run)}V100H${run[0][0]}Z`).join("") }),
    h("path", { class: "line", d: drawn.map(line).join("") }),
  ];
}

function round(value) {
  return Math.round(10 * value) / 10;
}

export function roundUp(value) {
  if (!(value > 2)) return 2;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}
