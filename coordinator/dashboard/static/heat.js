// A heat map of nodes or devices against time. All its rows share one scale.

import { STRETCH, cursor, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { short } from "./format.js";

const SHADES = 8;

// Each measure gives a step's share of the scale, or null if it has none, and the labels of the scale's ends.
export const MEASURES = {
  pace: {
    name: "Speed against peers",
    scale: () => ({ share: (series, at) => series.pace[at], ends: ["0%", "100%"] }),
  },
  evals: {
    name: "Evaluations/s",
    scale(rows) {
      const top = Math.max(1, ...rows.map((series) => Math.max(...series.evals_per_s)));
      return { share: (series, at) => series.evals_per_s[at] / top, ends: ["0", short(top)] };
    },
  },
};

// `label` draws a row's name. The row `chosen` is highlighted.
export function heatMap(rows, past, { measure, label, chosen, pointer }) {
  const { share, ends } = MEASURES[measure].scale(rows);
  const row = (series) =>
    h(
      "div",
      { class: `heat-row ${series.name === chosen ? "chosen" : ""}`, "data-key": series.name, "data-name": series.name },
      label(series),
      h("svg", { ...STRETCH, class: "timed" }, strip(series, share), cursor(past, pointer)),
    );
  const shades = Array.from({ length: SHADES }, (_, shade) => h("i", { class: `shade-${shade}` }));
  return h(
    "div",
    { class: `heat by-${measure}` },
    h("div", { class: "heat-rows" }, rows.map(row)),
    h("div", { class: "heat-axis" }, timeAxis(past)),
    h(
      "p",
      { class: "keys" },
      h("span", { class: "scale" }, ends[0], shades, ends[1]),
      measure === "pace" && h("span", { class: "key no-peers" }, "no peers"),
      h("span", { class: "key trouble" }, "slow, silent or failed"),
    ),
  );
}

// Draws one path for each colour, and not one element for each step, so that hundreds of rows stay quick.
function strip(series, share) {
  const shade = (at) => {
    if (series.evals_per_s[at] === null) return null;
    const value = share(series, at);
    return value === null ? "no-peers" : `shade-${Math.min(SHADES - 1, Math.floor(value * SHADES))}`;
  };
  const steps = series.evals_per_s.length;
  const trouble = (at) => series.trouble[at] && "trouble";
  return [...bands(steps, shade, 0), ...bands(steps, trouble, 70)].map(([kind, d]) => h("path", { class: kind, d }));
}

// Returns the outlines of the runs of steps that have each kind, from `top` down.
function bands(steps, kindOf, top) {
  const outlines = new Map();
  const x = (at) => ((100 * at) / steps).toFixed(2);
  for (let first = 0, end = 1; first < steps; first = end++) {
    const kind = kindOf(first);
    while (end < steps && kindOf(end) === kind) end++;
    if (kind) outlines.set(kind, `${outlines.get(kind) ?? ""}M${x(first)} ${top}H${x(end)}V100H${x(first)}Z`);
  }
  return outlines;
}
