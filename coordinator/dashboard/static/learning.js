// Shows whether a job's nets are improving: its trainer's figures, its Elo by rows and by GPU-hours, and its gates.

import { STRETCH, roundUp } from "./charts.js";
import { h } from "./dom.js";
import { count, percent, short, signed } from "./format.js";
import { gateTable } from "./tables.js";

export function learning(job, now) {
  const curve = job.elo_curve;
  const allowed = job.rating_share === null ? "" : `, and may take ${percent(job.rating_share)}`;
  const cost = `Rating has taken ${percent(job.rating_share_used)} of the GPU time${allowed}.`;
  const charts = () => [eloChart("Elo by rows", job, "rows"), eloChart("Elo by GPU-hours", job, "gpu_hours")];
  const anchor = job.anchor ? ` The dashed line is ${job.anchor.name}, at ${words(job.anchor)}.` : "";
  return h(
    "section",
    { class: "card learning", "data-key": job.name },
    h("h2", {}, `${job.trainer ? "Training" : "Strength"} of ${job.name}`),
    job.trainer && trainerFigures(job),
    curve.length > 0 && [
      h("div", { class: "curves" }, charts()),
      h("p", { class: "empty" }, `Above ${curve[0].name}, with one standard error.${anchor} ${cost}`),
    ],
    job.gates.length > 0 && h("div", { class: "scroll" }, gateTable(job.gates, now)),
  );
}

const words = (net) => `${signed(net.elo)} ± ${count(net.elo_error)}`;

function trainerFigures({ trainer, training }) {
  const fixed = (value, digits) => value?.toFixed(digits) ?? "–";
  const figure = (label, value, more) =>
    h("dl", { class: "tile" }, h("dt", {}, label), h("dd", {}, value), h("dd", { class: "detail" }, more));
  const hasNet = trainer.nets > 0;
  const age = hasNet && `${fixed(trainer.data_age_seconds / 60, 1)} min, of ${short(trainer.window_rows)} rows`;
  return h(
    "div",
    { class: "trainer" },
    figure("Nets trained", count(trainer.nets), trainer.net),
    figure("Samples/s", count(trainer.samples_per_s), `${short(trainer.samples)} in all`),
    figure("Policy loss", fixed(trainer.policy_loss, 3), ""),
    figure("Value loss", fixed(trainer.value_loss, 3), ""),
    figure("Age of the data", hasNet ? `${fixed(trainer.data_age_nets, 1)} nets` : "–", age),
    figure("Waiting", trainer.waiting ?? "neither", training),
  );
}

function eloChart(title, { elo_curve: curve, anchor }, field) {
  const last = curve.at(-1);
  const highest = Math.max(0, anchor?.elo ?? 0, ...curve.map((net) => net.elo + net.elo_error));
  const lowest = Math.min(0, anchor?.elo ?? 0, ...curve.map((net) => net.elo - net.elo_error));
  const [top, bottom] = [roundUp(highest), lowest < 0 ? -roundUp(-lowest) : 0];
  const end = Math.max(0, ...curve.map((net) => net[field]));
  const x = (net) => ((100 * net[field]) / (end || 1)).toFixed(2);
  const y = (elo) => ((100 * (top - elo)) / (top - bottom)).toFixed(2);
  const point = (net) =>
    h(
      "g",
      { class: "rated" },
      h("title", {}, `${net.name}: ${words(net)}, from ${count(net.games)} games`),
      h("path", { class: "error-bar", d: `M${x(net)} ${y(net.elo - net.elo_error)}V${y(net.elo + net.elo_error)}` }),
      h("path", { class: "dot", d: `M${x(net)} ${y(net.elo)}h0` }),
    );
  const legend = h("span", { class: "legend tone-0" }, last.name, " ", h("b", {}, words(last)));
  const drawing = h(
    "svg",
    { ...STRETCH, class: "plot tone-0" },
    h("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    anchor && h("path", { class: "anchor", d: `M0 ${y(anchor.elo)}H100` }),
    h("path", { class: "line", d: `M${curve.map((net) => `${x(net)} ${y(net.elo)}`).join("L")}` }),
    curve.map(point),
  );
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("h2", {}, title), legend),
    h("div", { class: "y-axis" }, [top, (top + bottom) / 2, bottom].map((value) => h("span", {}, short(value)))),
    drawing,
    h("div", { class: "x-axis" }, [0, end / 2, end].map((value) => h("span", {}, short(value)))),
  );
}
