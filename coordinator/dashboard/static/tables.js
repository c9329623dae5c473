// The tables of jobs, of nodes, and of one node's workers.

import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { count, deviceName, duration, outOf, percent, plural } from "./format.js";

const TONES = {
  running: "good", playing: "good", alive: "good", finished: "info",
  draining: "warn", paused: "warn", capped: "warn", stale: "bad", dead: "bad", "set-aside": "bad",
};

export const badge = (text, tone = TONES[text] ?? "plain") => h("span", { class: `badge ${tone}` }, text);
export const empty = (text) => h("p", { class: "empty" }, text);

const cell = (...content) => h("td", {}, content);
const number = (text) => h("td", { class: "number" }, text);
const name = (text) => h("span", { class: "name", title: text }, text);
const small = (text) => text && h("small", { title: text }, text);
const note = (text) => text && h("small", { class: "note", title: text }, text);
const bar = (share, tone) => h("progress", { class: `tone-${tone}`, max: 1, value: share.toFixed(3) });
const gauge = (share, tone) => h("td", { class: "gauge" }, share === null ? "–" : [bar(share, tone), percent(share)]);
const limit = ({ limit, slow, reason = "" }) =>
  h("td", { class: "limit", title: reason }, slow || limit === "upload" ? badge(limit, "bad") : (limit ?? "–"));

// A heading that starts with # stands over numbers.
function table(headings, rows) {
  const head = headings.map((text) =>
    h("th", { scope: "col", class: text.startsWith("#") ? "number" : "" }, text.replace("#", "")),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

export function jobTable(jobs, now) {
  if (!jobs.length) return empty("No jobs. Add one with katafleet job submit.");
  const row = (job) =>
    h(
      "tr",
      { class: "job" },
      h("th", { scope: "row" }, name(job.name), note(job.note)),
      cell(badge(job.state)),
      h(
        "td",
        { class: "gauge wide" },
        job.progress !== null && [bar(job.progress, 0), percent(Math.floor(100 * job.progress) / 100)],
        small(job.outlook),
      ),
      number(outOf(job.games, job.games_wanted)),
      number(outOf(job.rows, job.rows_wanted)),
      number(count(job.live_games)),
      number(outOf(job.workers, job.gpu_limit)),
      number(count(job.evals_per_s)),
      cell(name(job.net || "–"), job.net && small(`${duration(now - job.net_announced_at)} old`)),
    );
  const headings = ["Job", "State", "Progress", "#Games", "#Rows", "#In play", "#Workers", "#Evals/s", "Net"];
  return table(headings, jobs.map(row));
}

export function nodeTable(nodes, opened, history, now) {
  const headings = ["Node", "State", "Limited by", "#Playing", "#Evals/s", "Trend", "Device busy", "Host busy"];
  const rows = nodes.map((node) => {
    const isOpen = opened.has(node.name);
    const hardware = node.gpus ? `${node.gpus} × ${node.accelerator || "GPU"}` : plural(node.cores, "core");
    const toggle = h("button", { "aria-expanded": isOpen }, name(node.name));
    const row = h(
      "tr",
      { class: `node ${node.state} ${node.slow ? "slow" : ""}`, "data-node": node.name },
      h("th", { scope: "row" }, toggle, note(node.note) || small(hardware)),
      cell(node.slow ? badge("slow", "bad") : badge(node.state)),
      limit(node),
      number(outOf(node.playing, node.gpus)),
      number(count(node.evals_per_s)),
      cell(sparkline(history.times, history.values("node", node.name))),
      gauge(node.device_busy, 0),
      gauge(node.host_busy, 1),
      number(percent(node.batch_fill)),
      number(count(node.spool_rows)),
    );
    if (!isOpen) return row;
    return [row, h("tr", { class: "opened" }, h("td", { colspan: 10 }, h("div", {}, workerTable(node, history, now))))];
  });
  return table([...headings, "#Batch fill", "#Spool rows"], rows);
}

function workerTable(node, history, now) {
  if (!node.workers.length) return empty("No worker is on this node.");
  const hasSensors = node.workers.some((worker) => worker.gpu_load !== null || worker.gpu_watts !== null);
  const row = (worker) =>
    h(
      "tr",
      { class: `worker ${worker.slow ? "slow" : ""}` },
      h("th", { scope: "row", title: worker.device }, deviceName(worker.gpu), small(worker.backend)),
      cell(badge(worker.phase)),
      limit(worker),
      cell(name(worker.job), small(worker.net)),
      number([count(worker.evals_per_s), worker.pace !== null && small(`${percent(worker.pace)} of peers`)]),
      cell(sparkline(history.times, history.values("worker", node.name, worker.gpu, worker.job))),
      gauge(worker.device_busy, 0),
      gauge(worker.host_busy, 1),
      number(percent(worker.batch_fill)),
      hasSensors &&
        number([percent(worker.gpu_load), worker.gpu_watts !== null && small(`${count(worker.gpu_watts)} W`)]),
      number(count(worker.live_games)),
      number(worker.last_commit_at === null ? "–" : `${duration(now - worker.last_commit_at)} ago`),
      number(count(worker.restarts)),
    );
  const headings = ["Device", "Phase", "Limit", "Job", "#Evals/s", "Trend", "Device busy", "Host busy", "#Fill"];
  const more = [...(hasSensors ? ["#Load"] : []), "#In play", "#Commit", "#Restarts"];
  return table([...headings, ...more], node.workers.map(row));
}
