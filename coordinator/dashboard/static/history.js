// The page's past: the range, the fleet's charts, the heat map, and each node's own chart.

import { chart, markLegend, readout, stepAt } from "./charts.js";
import { h, part, patch } from "./dom.js";
import { eventList } from "./events.js";
import { fetchJson } from "./fetching.js";
import { count, deviceName, duration, percent, plural, short } from "./format.js";
import { MEASURES, heatMap } from "./heat.js";

const RANGES = { "15 min": 900, "1 h": 3600, "6 h": 21600, "24 h": 86400, "7 days": 604800, "30 days": 2592000 };
const MAX_OPENED = 63; // their names must fit in a URL
const MAX_PAUSE_SECONDS = 60;
const NOTHING = { evals_per_s: [], rows: [], device_busy: [], host_busy: [] };

export const opened = new Set(); // the nodes whose rows are open in the table
const address = new URLSearchParams(location.hash.slice(1)); // the view, so that a link to the page shares it
let past = { times: [], step_seconds: 0, fleet: NOTHING, nodes: [], marks: [], events: [], notices: [] };
let byName = new Map();
let problem = "";
let pointer = null;
let pointed = null; // the name of the heat map's row under the pointer
let timer = null;
let latestRequest = 0;
let onChange = () => {};

const range = () => Object.values(RANGES).find((seconds) => seconds === Number(address.get("range"))) ?? 900;
const until = () => Math.max(0, Number(address.get("until")) || 0) || null;
const hasPeers = (series) => series.summary.pace !== null;
const usualMeasure = () => (past.nodes.some(hasPeers) ? "pace" : "evals");
const measure = () => (Object.hasOwn(MEASURES, address.get("by")) ? address.get("by") : usualMeasure());

export const pastEvents = () => past.events;
export const nodeTrend = (name) => byName.get(name)?.evals_per_s;
export const deviceTrend = (name, gpu) => byName.get(name)?.devices.find((device) => device.name === gpu)?.evals_per_s;

// Reads the history now and from then on, and calls `redraw` whenever it or the view changes.
export function followHistory(redraw) {
  onChange = redraw;
  refreshHistory();
}

// The history is fetched apart from the status, so that a store that hangs does not hide the present.
export async function refreshHistory() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const query = new URLSearchParams(until() ? { since: until() - range(), until: until() } : { since: `${range()}s` });
  for (const name of [...[...opened].slice(-MAX_OPENED), ...address.getAll("node").slice(-1)]) query.append("node", name);
  const answer = document.hidden ? past : await fetchJson(`api/history?${query}`).catch(() => null);
  if (request !== latestRequest) return;
  past = answer ?? past;
  byName = new Map(past.nodes.map((node) => [node.name, node]));
  problem = answer ? "" : "The history cannot be read at the moment.";
  const pause = answer && past.nodes.length ? Math.min(past.step_seconds / 2, MAX_PAUSE_SECONDS) : 2;
  timer = setTimeout(refreshHistory, 1000 * pause);
  onChange();
}

export function drawHistory() {
  patch(part("range"), controls());
  const line = (name, field) => ({ name, values: past.fleet[field] });
  const charts = [
    { title: "Evaluations per second", format: short, lines: [line("", "evals_per_s")] },
    { title: "Rows made", format: short, lines: [line("", "rows")] },
    { title: "Busy", format: percent, top: 1, lines: [line("device", "device_busy"), line("host", "host_busy")] },
  ];
  patch(part("charts"), charts.map((each) => chart(each, past, pointer)));
  const choose = ([by, { name }]) => button(name, { by }, by === measure());
  patch(part("measures"), past.nodes.length > 0 && Object.entries(MEASURES).map(choose));
  const notices = [problem, ...past.notices].filter(Boolean).map((text) => h("p", { class: "empty" }, text));
  patch(part("heat"), notices, past.nodes.length ? fleetMap() : h("p", { class: "empty" }, "No node is recorded in this range."));
}

// Returns a button that sets these keys of the view. An empty value removes its key.
function button(text, view, isPressed, more = {}) {
  const pressed = isPressed === null ? {} : { "aria-pressed": isPressed };
  return h("button", { "data-view": new URLSearchParams(view).toString(), ...pressed, ...more }, text);
}

function controls() {
  const end = until() ?? past.until ?? Date.now() / 1000;
  const later = end + range() / 2;
  const choose = ([name, seconds]) => button(name, { range: seconds }, seconds === range());
  return [
    h("div", { class: "choices" }, Object.entries(RANGES).map(choose)),
    h(
      "div",
      { class: "choices" },
      button("Earlier", { until: Math.round(end - range() / 2) }, null),
      button("Later", { until: later < Date.now() / 1000 ? Math.round(later) : "" }, null, until() ? {} : { disabled: "" }),
      button("Now", { until: "" }, !until()),
    ),
    h("p", { class: "keys" }, markLegend()),
  ];
}

function fleetMap() {
  const chosen = address.get("node");
  const label = ({ name }) => button(name, { node: name === chosen ? "" : name }, name === chosen);
  const at = stepAt(past, pointer);
  const node = byName.get(pointed);
  const hint = "Nodes with the most trouble come first. Choose one for its chart and its events.";
  const words = () => [node.name, `${count(node.evals_per_s[at])} evals/s`, ...stepWords(node, at)];
  const unlisted = `Nodes with less trouble that are left out: ${count(past.unlisted_nodes)}.`;
  return [
    heatMap(past.nodes, past, { measure: measure(), label, chosen, pointer }),
    h("p", { class: "readout" }, node && at !== null ? readout(past, at, words()) : hint),
    past.unlisted_nodes > 0 && h("p", { class: "empty" }, unlisted),
    chosen !== null && nodeHistory(chosen),
  ];
}

function stepWords({ pace, trouble, limit, celsius, throttled }, at) {
  return [
    trouble[at],
    pace[at] !== null && `its slowest worker at ${percent(pace[at])} of its peers`,
    limit[at] && `limited by ${limit[at]}`,
    (celsius[at] ?? null) !== null && `${count(celsius[at])} °C`,
    throttled[at] > 0 && `throttled ${percent(throttled[at])} of the time`,
  ];
}

function summaryWords({ summary }) {
  const spans = { slow: summary.slow_seconds, silent: summary.silent_seconds, throttled: summary.throttled_seconds };
  const counts = {
    failure: summary.failures,
    "uncorrectable ECC error": summary.uncorrected_errors,
    "corrected ECC error": summary.corrected_errors,
  };
  return [
    `${count(summary.evals_per_s)} evals/s on average`,
    ...Object.entries(spans).map(([state, seconds]) => seconds > 0 && `${state} for ${duration(seconds)}`),
    summary.limit && `limited by ${summary.limit}`,
    summary.max_celsius !== null && `up to ${count(summary.max_celsius)} °C`,
    ...Object.entries(counts).map(([what, number]) => number > 0 && plural(number, what)),
  ];
}

// Returns a node's chart beside its peers' median, with its devices and its events.
export function nodeHistory(name) {
  const node = byName.get(name);
  if (!node) return !problem && h("p", { class: "node-history empty" }, `Nothing is recorded of ${name} in this range.`);
  if (!node.limit.length) return null; // its details have yet to arrive
  const lines = [{ name: "evals/s", values: node.evals_per_s }];
  if (hasPeers(node)) lines.push({ name: "at its peers' median", values: node.peers_evals_per_s });
  const say = (at) => stepWords(node, at);
  const label = (device) => h("span", { title: summaryWords(device).filter(Boolean).join(", ") }, deviceName(device.name));
  return h(
    "div",
    { class: "node-history" },
    chart({ title: name, lines, format: short, exact: count, say, kind: "" }, past, pointer),
    h("p", { class: "summary" }, `In this range: ${summaryWords(node).filter(Boolean).join(", ")}.`),
    node.devices.length > 1 && heatMap(node.devices, past, { measure: measure(), label, pointer }),
    node.events.length > 0 && eventList(node.events),
  );
}

document.addEventListener("click", ({ target }) => {
  const chosen = target.closest("[data-view]") ?? target.closest(".heat-row")?.querySelector("[data-view]");
  if (!chosen) return;
  for (const [key, value] of new URLSearchParams(chosen.dataset.view)) {
    if (value) address.set(key, value);
    else address.delete(key);
  }
  history.replaceState(null, "", `#${address}`);
  onChange();
  refreshHistory();
});
for (const kind of ["pointermove", "pointerdown"]) {
  document.addEventListener(kind, ({ target, clientX }) => {
    const box = target.closest?.(".timed")?.getBoundingClientRect();
    const before = [stepAt(past, pointer), pointed].join();
    pointer = box ? (clientX - box.left) / box.width : null;
    pointed = target.closest?.("#heat > .heat .heat-row")?.dataset.name ?? null;
    if ([stepAt(past, pointer), pointed].join() !== before) onChange();
  });
}
document.addEventListener("visibilitychange", () => document.hidden || refreshHistory());
