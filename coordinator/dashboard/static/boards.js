// Draws a game in play as an SVG board, with one unit between lines.

import { h } from "./dom.js";
import { deviceName } from "./format.js";

const COLOURS = { X: "black", O: "white" };

export function board({ rows, moves, node, gpu, job }) {
  const [width, height] = [rows[0].length, rows.length];
  const across = rows.map((_, y) => `M0 ${y}H${width - 1}`);
  const down = [...rows[0]].map((_, x) => `M${x} 0V${height - 1}`);
  const stones = rows.map((row, cy) =>
    [...row].map((point, cx) => point in COLOURS && h("circle", { cx, cy, r: 0.46, class: COLOURS[point] })),
  );
  const where = `${job} on ${node}, ${deviceName(gpu)}`;
  return h(
    "figure",
    { class: "board", title: where },
    h(
      "svg",
      { viewBox: `-0.8 -0.8 ${width + 0.6} ${height + 0.6}`, role: "img", "aria-label": `A game of ${where}` },
      h("rect", { x: -0.8, y: -0.8, width: width + 0.6, height: height + 0.6, rx: width / 45 }),
      h("path", { d: [...across, ...down].join("") }),
      stones,
    ),
    h("figcaption", {}, `${width}×${height}, move ${moves}`),
  );
}
