// The list of events.

import { h } from "./dom.js";
import { clock } from "./format.js";

// Lists each event once, newest first. As on the server, a gate's verdict is known by its time alone.
export function eventList(events) {
  const distinct = new Map(events.map((it) => [JSON.stringify([it.time, it.kind, it.kind !== "gate" && it.text]), it]));
  const item = ({ time, level, text }) => h("li", { class: level }, h("time", {}, clock(time)), h("span", {}, text));
  return h("ol", { class: "events" }, [...distinct.values()].sort((a, b) => a.time - b.time).reverse().map(item));
}
