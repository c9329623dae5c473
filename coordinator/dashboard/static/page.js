// Polls the coordinator and draws the page. The server makes every judgement, such as which worker is slow.

import { board } from "./boards.js";
import { h, part, patch } from "./dom.js";
import { eventList } from "./events.js";
import { fetchJson } from "./fetching.js";
import { clock, count, deviceName, percent, plural, short } from "./format.js";
import { drawHistory, followHistory, opened, pastEvents, refreshHistory } from "./history.js";
import { learning } from "./learning.js";
import { badge, currentWorkers, empty, jobTable, nodeState, nodeTable } from "./tables.js";

const POLL_MILLISECONDS = 2000;
const MAX_TROUBLES = 3;

let status = null;
let isCutOff = false;

async function refresh() {
  const latest = await fetchJson("api/status").catch(() => null);
  [status, isCutOff] = [latest ?? status, !latest];
  draw();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

function draw() {
  const shown = status ? ` This is what it saw at ${clock(status.time)}.` : "";
  const silence = `The coordinator does not answer: it has ended, or is out of reach.${shown}`;
  const notices = isCutOff ? [silence] : status.notices;
  patch(part("notices"), notices.map((text) => h("p", { class: "notice" }, text)));
  patch(part("state"), isCutOff ? badge("no answer", "bad") : badge(status.coordinator));
  document.body.classList.toggle("outdated", isCutOff || ["stale", "stopped"].includes(status.coordinator));
  if (!status) return;
  document.body.classList.toggle("no-store", !status.store_reachable);
  patch(part("store"), status.store);
  patch(part("troubles"), !isCutOff && troubles(status.nodes));
  patch(part("totals"), tiles(isStarting() ? {} : status.totals));
  patch(part("jobs"), jobs());
  const tested = status.jobs.filter((job) => job.gates.length || job.elo_curve.length || job.trainer);
  patch(part("learning"), tested.map((job) => learning(job, status.time)));
  patch(part("boards"), status.boards.length ? status.boards.map(board) : nothing("No game is in play."));
  drawPast();
}

// Draws all that shows any history.
function drawPast() {
  drawHistory();
  if (!status) return;
  const events = [...pastEvents(), ...status.events];
  patch(part("events"), events.length ? eventList(events) : empty("Nothing yet."));
  drawNodes();
}

const isStarting = () => status.coordinator === "starting";
const nothing = (text) => empty(isStarting() ? "–" : text);

// Returns a notice of the nodes in trouble, for the top of the page, since their table can be far down.
function troubles(nodes) {
  const troubled = nodes.filter((node) => node.trouble);
  const what = (node) => (troubled.length === 1 ? node.note : nodeState(node));
  const named = troubled.slice(0, MAX_TROUBLES).map((node) => `${node.name} (${what(node)})`);
  const more = troubled.length > named.length ? ` and ${count(troubled.length - named.length)} more` : "";
  const link = h("a", { href: "#nodes" }, `${plural(troubled.length, "node")} in trouble`);
  return troubled.length > 0 && h("p", { class: "notice" }, link, `: ${named.join(", ")}${more}`);
}

// Returns the tiles of fleet totals. A figure that `totals` lacks shows as a dash.
function tiles(totals) {
  const tile = (label, value, more, isBad = false) =>
    h(
      "dl",
      { class: "card tile" },
      h("dt", {}, label),
      h("dd", {}, value),
      h("dd", { class: isBad ? "detail note" : "detail" }, !isStarting() && more),
    );
  const silent = totals.silent ? `${count(totals.silent)} silent` : "";
  const awaited = totals.workers_waiting ? `${count(totals.workers_waiting)} more wanted` : "";
  const [inPlay, matches] = [`${count(totals.live_games)} in play`, plural(totals.match_games, "match game")];
  const gpus = totals.gpus ? `of ${plural(totals.gpus, "GPU")}` : "";
  return [
    tile("Evaluations/s", count(totals.evals_per_s), `${count(totals.moves_per_s)} moves/s`),
    tile("Rows stored", count(totals.rows), totals.rows_per_hour ? `about ${short(totals.rows_per_hour)} an hour` : ""),
    totals.match_games
      ? tile("Selfplay games stored", count(totals.games - totals.match_games), [inPlay, h("br", {}), matches])
      : tile("Games stored", count(totals.games), inPlay),
    tile("Workers playing", count(totals.playing), silent || awaited || gpus, totals.silent > 0),
    tile("Nodes", count(totals.nodes), `${count(totals.slow_nodes)} slow`, totals.slow_nodes > 0),
    tile("Batch fill", percent(totals.batch_fill), plural(totals.restarts, "worker restart")),
  ];
}

function jobs() {
  if (isStarting() || !(status.jobs.length || status.hint)) return nothing("No jobs.");
  const unlisted = status.totals.unlisted_jobs;
  return [
    status.hint && h("p", { class: "empty" }, "No submitted job is open. Add one: ", h("code", {}, status.hint)),
    status.jobs.length > 0 && jobTable(status.jobs, status.time),
    unlisted > 0 && empty(`The totals also count ${plural(unlisted, "older job")}.`),
  ];
}

// Returns the text that the filter searches for a node.
function factsOf(node) {
  const ofWorker = ({ job, phase, gpu, device, backend, net }) => [job, phase, deviceName(gpu), device, backend, net];
  const own = [node.name, node.state, nodeState(node), node.trouble, node.accelerator, node.limit, node.slow && "slow"];
  return [...own, ...currentWorkers(node).flatMap(ofWorker)].filter(Boolean).join(" ").toLowerCase();
}

function drawNodes() {
  // "GPU 3" is one term.
  const terms = part("filter").value.toLowerCase().match(/gpu \d+|\S+/g) ?? [];
  const matching = status.nodes.filter((node) => !isStarting() && terms.every((term) => factsOf(node).includes(term)));
  const wanted = status.totals.workers_waiting;
  const none = wanted ? `No nodes yet. The autoscaler is asked for ${plural(wanted, "worker")}.` : "No nodes.";
  const why = status.nodes.length ? "No node matches the filter." : none;
  patch(part("nodes"), matching.length ? nodeTable(matching, status.time) : nothing(why));
}

part("nodes").addEventListener("click", ({ target }) => {
  const name = target.closest("tr.node")?.dataset.node;
  if (name === undefined) return;
  if (!opened.delete(name)) opened.add(name);
  drawNodes();
  refreshHistory();
});
part("filter").addEventListener("input", () => status && drawNodes());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
followHistory(drawPast);
poll();
