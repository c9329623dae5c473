// Line charts and sparklines. Both stretch a 100 by 100 drawing to their box, so their labels are ordinary text.

import { h } from "./dom.js";
import { clock, tick } from "./format.js";

export const STRETCH = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
const MARKS = { net: "new net", change: "job changed", start: "restart", retraction: "retraction" };

// Draws a chart of `lines`, each with a name and a value for each step of the history `past`. `pointer` is the mouse's
// x from 0 to 1, or null. `say` returns more words about a step.
export function chart({ title, lines, format, top, exact = format, say = () => [], kind = "card" }, past, pointer) {
  const ceiling = top ?? roundUp(Math.max(...lines.flatMap((line) => line.values)));
  const at = stepAt(past, pointer) ?? lines[0].values.findLastIndex((value) => value !== null);
  const legend = lines.map((line, index) =>
    h("span", { class: `legend tone-${index}` }, line.name, h("b", {}, exact(line.values[at]))),
  );
  const drawing = h(
    "svg",
    { ...STRETCH, class: "plot timed" },
    h("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    lines.map((line, index) => h("g", { class: `tone-${index}` }, curve(line.values, ceiling, lines.length === 1))).reverse(),
    cursor(past, pointer),
  );
  return h(
    "figure",
    { class: `chart ${kind}` },
    h("figcaption", {}, h("h2", {}, title), legend),
    h("div", { class: "y-axis" }, [ceiling, ceiling / 2, 0].map((value) => h("span", {}, format(value)))),
    drawing,
    timeAxis(past),
    h("p", { class: "readout" }, at >= 0 && readout(past, at, say(at))),
  );
}

export function stepAt({ times }, pointer) {
  return pointer === null ? null : Math.max(0, Math.min(times.length - 1, Math.floor(pointer * times.length)));
}

export function cursor(past, pointer) {
  return pointer !== null && h("path", { class: "cursor", d: `M${middle(stepAt(past, pointer), past.times.length)} 0V100` });
}

// Returns the time of a step, with these words and those of its marks.
export function readout(past, at, words) {
  const marks = past.marks.filter(({ index }) => index === at);
  const texts = marks.map(({ text, count }) => (count > 1 ? `${text}, and ${count - 1} more like it` : text));
  return [h("time", {}, clock(past.times[at])), [...words, ...texts].filter(Boolean).map((text) => ` · ${text}`)];
}

// Returns the times under a drawing, with a row of marks for each kind of event.
export function timeAxis({ times, step_seconds, marks }) {
  const kinds = Object.keys(MARKS).filter((kind) => marks.some((mark) => mark.kind === kind));
  const dot = ({ index, kind, text }) => {
    const d = `M${middle(index, times.length)} ${round((100 * (kinds.indexOf(kind) + 0.5)) / kinds.length)}h0`;
    return h("path", { class: `mark ${kind}`, d }, h("title", {}, text));
  };
  const ticks = [0, 0.5, 1].map((share) => times[0] + share * times.length * step_seconds);
  return [
    kinds.length > 0 && h("svg", { ...STRETCH, class: `marks timed rows-${kinds.length}` }, marks.map(dot)),
    h("div", { class: "x-axis" }, times.length > 0 && ticks.map((time) => h("span", {}, tick(time, step_seconds)))),
  ];
}

export function markLegend() {
  return Object.entries(MARKS).map(([kind, words]) => h("span", { class: `key mark ${kind}` }, words));
}

export function sparkline(values = []) {
  return h("svg", { ...STRETCH, class: "spark" }, curve(values, 1.15 * Math.max(1, ...values), true));
}

const middle = (index, steps) => round((100 * (index + 0.5)) / steps);

function curve(values, ceiling, filled) {
  const runs = [[]];
  values.forEach((value, index) => {
    if (value === null) runs.push([]);
    else runs.at(-1).push([middle(index, values.length), round(100 - (100 * value) / ceiling)]);
  });
  // A run reaches the edges of its first and last steps, so that a single value shows too.
  const beside = ([x, y], side) => [round(x + (50 * side) / values.length), y];
  const drawn = runs.filter((run) => run.length).map((run) => [beside(run[0], -1), ...run, beside(run.at(-1), 1)]);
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
