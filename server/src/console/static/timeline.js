// A run's calls against time. Each row opens to show the rest of what is known.

import { wasStopped } from "./critical.js";
import { h } from "./dom.js";
import { count, duration, roundUp, size } from "./format.js";
import { badge, facts, prose, standardError, targetUrl } from "./parts.js";

/** @import { Call, Trace } from "./wire.js" */

/**
 * @param {Trace} trace
 * @param {Call[]} path The calls to stress.
 */
export function drawTimeline({ calls, seconds }, path) {
  const span = Math.max(seconds, 1e-6, ...calls.map(({ end }) => end));
  const step = roundUp(span / 6);
  const ticks = Array.from({ length: Math.ceil(span / step - 0.15) }, (_, at) =>
    h("span", { "--from": (at * step) / span }, duration(at * step)),
  );
  const head = h(
    "div",
    { class: "timeline-row scale", "aria-hidden": "true" },
    h("span", {}, "Call"),
    h("span", { class: "wide" }, "Ran on"),
    h("span", { class: "ticks" }, ticks),
    h("span", { class: "number" }, "Took"),
    h("span", { class: "number wide" }, "In → out"),
  );
  const rows = [...calls]
    .sort((a, b) => a.ready - b.ready || a.start - b.start)
    .map((call) => row(call, span, path.includes(call)));
  return h("div", { class: "timeline", "--step": step / span }, head, rows);
}

/**
 * @param {Call} call
 * @param {number} span
 * @param {boolean} isCritical
 */
function row(call, span, isCritical) {
  const { kind, line, ready, start, end, error, waits, parent } = call;
  const edges = [start, ...waits.flat(), end];
  const pieces = Array.from({ length: waits.length + 1 }, (_, at) => edges.slice(2 * at));
  /** @type {(tone: string, from: number, to: number) => HTMLElement} */
  const bar = (tone, from, to) =>
    h("i", { class: tone, "--from": from / span, "--share": (to - from) / span });
  const name = h(
    "span",
    { class: parent === null ? "callee" : "callee inner" },
    h("span", { class: "name", title: call.function }, call.function),
    line !== null && h("span", { class: "muted wide" }, `:${line}`),
    h("span", { class: "wide" }, statusBadge(call)),
  );
  const summary = h(
    "summary",
    { class: isCritical ? "timeline-row critical" : "timeline-row" },
    name,
    h("span", { class: "wide" }, place(call)),
    h(
      "span",
      { class: "track" },
      bar("waiting", ready, start),
      pieces.map(([from, to]) =>
        bar(error === null ? kind : wasStopped(call) ? "other" : "failed", from, to),
      ),
      waits.map(([from, to]) => bar("asleep", from, to)),
    ),
    h("span", { class: "number" }, duration(end - ready)),
    h("span", { class: "number muted wide" }, `${size(call.bytes_in)} → ${size(call.bytes_out)}`),
  );
  return h("details", {}, summary, callDetails(call));
}

/** @param {Call} call */
function statusBadge(call) {
  if (wasStopped(call)) return badge("stopped");
  if (call.is_unfinished) return badge("goes on", "busy");
  return call.error === null ? call.stderr && badge("stderr") : badge("failed", "bad");
}

/** @param {Call} call */
function place({ kind, backend, worker }) {
  if (kind === "cached") return badge("cache hit", "good");
  return badge(kind === "io" ? "I/O" : `${backend ?? "–"}${worker ? " ↗" : ""}`);
}

/** @param {Call} call */
function callDetails(call) {
  const { composition, line, ready, start, end, error, stderr, waits } = call;
  const paused = waits.reduce((sum, [from, to]) => sum + to - from, 0);
  const list = facts([
    ["Ready at", duration(ready)],
    ["Waited", duration(start - ready)],
    [call.kind === "io" ? "I/O" : "Ran", duration(Math.max(end - start - paused, 0))],
    ["Its own waits", waits.length > 0 && `${count(waits.length, "wait")}, ${duration(paused)}`],
    ["Ran on", place(call)],
    ["Other worker", call.worker],
    ["In", size(call.bytes_in)],
    ["Out", size(call.bytes_out)],
    [
      "Called from",
      composition && h("a", { href: targetUrl(composition, line) }, `${composition}:${line}`),
    ],
    ["Asked for", call.asked.join(", ")],
  ]);
  const cause = error && h("p", { class: wasStopped(call) ? "muted" : "error-text" }, prose(error));
  return h("div", { class: "call-details stack" }, list, cause, stderr && standardError(stderr));
}
