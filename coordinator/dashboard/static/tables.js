// The tables of jobs, of nodes, and of one node's workers. On a narrow screen each row becomes a card.

import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { count, deviceName, duration, outOf, percent, plural } from "./format.js";
import { deviceTrend, nodeHistory, nodeTrend, opened } from "./history.js";

const TONES = {
  running: "good", playing: "good", alive: "good", finished: "info", passed: "good", failed: "bad",
  draining: "warn", drained: "warn", paused: "warn", capped: "warn", stale: "bad", dead: "bad", "set-aside": "bad", silent: "bad",
};
const MAX_BOTS = 8;
const LONG_FIGURE = /\S{11}/; // too long for one column of a card
const TROUBLES = { silent: "worker silent", failed: "worker failed", "set-aside": "device set aside" };

export const badge = (text, tone = TONES[text] ?? "plain") => h("span", { class: `badge ${tone}` }, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const currentWorkers = (node) => node.workers.filter((worker) => worker.phase !== "stopped");
export const nodeState = ({ state, trouble }) =>
  trouble && state === "alive" ? (TROUBLES[trouble] ?? trouble) : state;

const head = (...content) => h("th", { scope: "row" }, content);
const cell = (kind, ...content) => h("td", { class: kind }, content);
const number = (figure, ...more) => cell(LONG_FIGURE.test(figure) ? "number wide" : "number", figure, more);
const name = (text) => h("span", { class: "name" }, text);
const small = (text) => text && h("small", {}, text);
const note = (text) => text && h("small", { class: "note" }, text);
const bar = (share, tone) => h("progress", { class: `tone-${tone}`, max: 1, value: share.toFixed(3) });
const gauge = (share, tone) => cell("gauge", share === null ? "–" : [bar(share, tone), percent(share)]);
const limit = ({ limit, slow, reason = "" }) =>
  h("td", { class: "limit", title: reason }, slow || limit === "upload" ? badge(limit, "bad") : (limit ?? "–"));

// `columns` maps each heading to a function that draws an item's cell. A leading # marks a numeric column.
function table(columns, rows) {
  const headings = Object.keys(columns).map((text) =>
    h("th", { scope: "col", class: text.startsWith("#") ? "number" : "" }, text.replace("#", "")),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
}

function row(columns, item, attributes) {
  const cells = Object.entries(columns).map(([heading, draw]) => {
    const drawn = draw(item);
    return h(drawn.tag, { ...drawn.attributes, "data-label": heading.replace("#", "") }, drawn.children);
  });
  return h("tr", attributes, cells);
}

export function jobTable(jobs, now) {
  const isOver = (job) => job.state === "finished" || job.state === "cancelled";
  const whileOpen = (draw) => (job) => (isOver(job) ? number("") : draw(job));
  const stored = (done, wanted, spooled) =>
    number(outOf(done, wanted), spooled > 0 && small(`+${count(spooled)} to commit`));
  const net = (job) => [
    (job.net || !isOver(job)) && name(job.net || "–"),
    job.net && small(`${duration(now - job.net_announced_at)} old`),
    job.next_net && small(`loading ${job.next_net}`),
  ];
  const scores = (bots) =>
    bots.slice(0, MAX_BOTS).map((bot) => small(`${bot.name}: ${bot.points} of ${count(bot.games)}`));
  const columns = {
    Job: (job) => head(name(job.name), note(job.note)),
    State: (job) => cell("state", badge(job.starting ? "starting" : job.state, job.problem ? "bad" : undefined)),
    Progress: (job) =>
      cell(
        "gauge wide",
        job.progress !== null && [bar(job.progress, 0), percent(Math.floor(100 * job.progress) / 100)],
        small(job.outlook),
      ),
    "#Games": (job) => stored(job.games, job.games_wanted, job.spool_games),
    "#Rows": (job) => (job.bots.length ? number("–") : stored(job.rows, job.rows_wanted, job.spool_rows)),
    "#In play": whileOpen(({ live_games, saved_games }) =>
      number(count(live_games - saved_games), saved_games > 0 && small(`${count(saved_games)} saved`)),
    ),
    "#Workers": whileOpen((job) => number(outOf(job.workers, job.gpu_limit))),
    "#Evals/s": whileOpen((job) => number(count(job.evals_per_s))),
    Net: (job) => cell("net wide", job.bots.length ? scores(job.bots) : net(job)),
  };
  const latestEndsFirst = [...jobs.filter((job) => !isOver(job)), ...jobs.filter(isOver).reverse()];
  return table(columns, latestEndsFirst.map((job) => row(columns, job, { class: "job", "data-key": job.name })));
}

export function gateTable(gates, now) {
  const columns = {
    Candidate: (gate) => head(name(gate.candidate), note(gate.problem)),
    Verdict: (gate) => cell("state", badge(gate.verdict)),
    Against: (gate) => cell("wide", name(gate.baseline)),
    "#Score": (gate) => number(`${gate.points} to ${gate.games - gate.points}`),
    "#Needs": (gate) => number(Number((gate.required_share * gate.games_wanted).toFixed(1))),
    "#Games": (gate) => number(outOf(gate.games, gate.games_wanted)),
    "#When": (gate) => number(`${duration(now - gate.time)} ago`),
  };
  return table(columns, gates.map((gate) => row(columns, gate, { class: "gate", "data-key": gate.job })).reverse());
}

export function nodeTable(nodes, now) {
  const hardware = (node) => (node.gpus ? `${node.gpus} × ${node.accelerator || "GPU"}` : plural(node.cores, "core"));
  const columns = {
    Node: (node) =>
      head(
        h("button", { "aria-expanded": opened.has(node.name) }, name(node.name)),
        node.trouble ? note(node.note) : small(node.note || hardware(node)),
      ),
    State: (node) => cell("state", badge(nodeState(node), node.trouble ? "bad" : undefined)),
    "Limited by": limit,
    "#Playing": (node) => number(outOf(node.playing, node.gpus)),
    "#Evals/s": (node) => number(count(node.evals_per_s)),
    Trend: (node) => cell("trend", sparkline(nodeTrend(node.name))),
    "Device busy": (node) => gauge(node.device_busy, 0),
    "Host busy": (node) => gauge(node.host_busy, 1),
    "#Batch fill": (node) => number(percent(node.batch_fill)),
    "#Spool rows": (node) => number(count(node.spool_rows)),
  };
  const rows = nodes.map((node) => [
    row(columns, node, {
      class: `node ${node.state} ${node.slow ? "slow" : ""} ${node.trouble ? "troubled" : ""}`,
      "data-node": node.name,
      "data-key": `node ${node.name}`,
    }),
    opened.has(node.name) &&
      h(
        "tr",
        { class: "opened", "data-key": `workers ${node.name}` },
        h("td", { colspan: Object.keys(columns).length }, h("div", {}, workerTable(node, now), nodeHistory(node.name))),
      ),
  ]);
  return table(columns, rows);
}

const load = ({ gpu_load, gpu_watts }) =>
  number(percent(gpu_load), gpu_watts !== null && small(`${count(gpu_watts)} W`));

// A busy GPU is normally at its power cap, so only the other throttles stand out.
const temperature = ({ gpu_celsius, gpu_throttle }) =>
  cell(
    "number health",
    gpu_celsius === null ? "–" : `${count(gpu_celsius)} °C`,
    gpu_throttle && h("small", { class: gpu_throttle === "power cap" ? "" : "warn" }, `throttle: ${gpu_throttle}`),
  );

const eccErrors = ({ gpu_corrected_errors: corrected, gpu_uncorrected_errors: uncorrected }) =>
  cell(
    "number health",
    uncorrected > 0 && h("b", { class: "bad" }, `${count(uncorrected)} uncorrected`),
    !uncorrected && !corrected && count(uncorrected ?? corrected),
    corrected > 0 && small(`${count(corrected)} corrected`),
  );

function workerTable(node, now) {
  const workers = currentWorkers(node);
  if (!workers.length) return empty("No worker is on this node.");
  const anyHas = (...fields) => workers.some((worker) => fields.some((field) => (worker[field] ?? "") !== ""));
  const columns = {
    Device: (worker) => h("th", { scope: "row", title: worker.device }, deviceName(worker.gpu), small(worker.backend)),
    Phase: (worker) => cell("state", badge(worker.phase, worker.stalled ? "bad" : undefined)),
    Limit: limit,
    Job: (worker) => cell("wide", name(worker.job), small(worker.net)),
    "#Evals/s": (worker) =>
      number(count(worker.evals_per_s), worker.pace !== null && small(`${percent(worker.pace)} of peers`)),
    Trend: (worker) => cell("trend", sparkline(deviceTrend(node.name, worker.gpu))),
    "Device busy": (worker) => gauge(worker.device_busy, 0),
    "Host busy": (worker) => gauge(worker.host_busy, 1),
    "#Fill": (worker) => number(percent(worker.batch_fill)),
    ...(anyHas("gpu_load", "gpu_watts") && { "#Load": load }),
    ...(anyHas("gpu_celsius", "gpu_throttle") && { "#Temp.": temperature }),
    ...(anyHas("gpu_corrected_errors", "gpu_uncorrected_errors") && { "#ECC errors": eccErrors }),
    "#In play": (worker) => number(count(worker.live_games)),
    "#Commit": ({ last_commit_at }) => number(last_commit_at === null ? "–" : `${duration(now - last_commit_at)} ago`),
    "#Restarts": (worker) => number(count(worker.restarts)),
  };
  const kind = ({ slow, phase }) => `worker ${slow ? "slow" : ""} ${slow || phase === "silent" ? "troubled" : ""}`;
  return table(columns, workers.map((worker) => row(columns, worker, { class: kind(worker) })));
}
