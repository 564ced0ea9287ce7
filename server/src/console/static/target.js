// The page of one function or composition.

import { get, nullIfNotFound } from "./api.js";
import { appLink } from "./apps.js";
import { backendBadge, signature } from "./catalog.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { drawGraph } from "./graph.js";
import { invokeCard } from "./invoke.js";
import { live } from "./live.js";
import { logCard } from "./logs.js";
import { badge, card, empty, facts, heading, prose, targetUrl } from "./parts.js";
import { runTable } from "./runs.js";

/** @import { Visit } from "./main.js" */
/** @import { CompositionView, FunctionView, Graph } from "./wire.js" */

const MAX_LINES = 5000;

/** @param {Visit} visit */
export async function targetPage({ name, query, signal }) {
  const ports = await get("ports", name);
  /** @type {CompositionView | null} */
  const composition = await get("compositions", name).catch(nullIfNotFound);
  /** @type {FunctionView | null} */
  const view = composition ? null : await get("functions", name).catch(nullIfNotFound);
  const runs = await live(
    signal,
    () => get(`traces?limit=8&name=${encodeURIComponent(name)}`),
    ({ traces }) => runTable(traces, empty("No recent runs", "Invoke it, and the run shows here.")),
  );
  const form = invokeCard(name, ports, runs.refresh, signal);
  const app = (composition ?? view)?.app;
  const body = composition
    ? h(
        "div",
        { class: "pair" },
        graphCard(await get("graphs", name), composition),
        h("div", { class: "stack" }, sourceCard(composition, Number(query.get("line"))), form),
      )
    : h("div", { class: "stack" }, view && settingsCard(view), form);
  const all = h("a", { href: `#/runs?name=${encodeURIComponent(name)}` }, "All its runs");
  const kind = badge(composition ? "composition" : "function");
  return [
    heading(
      name,
      signature(ports),
      kind,
      app && h("span", { class: "tools" }, "App ", appLink(app)),
    ),
    body,
    card("Recent runs", runs.element, all),
    await logCard({ name }, signal),
  ];
}

/**
 * @param {Graph} graph
 * @param {CompositionView} composition
 */
function graphCard(graph, { calls }) {
  const figure = drawGraph(graph, calls) ?? empty("Too large to draw", "Use `dandelion graph`.");
  return card("Graph", h("div", { class: "graph scroll" }, figure));
}

/**
 * @param {CompositionView} composition
 * @param {number} marked The line to point at.
 */
function sourceCard({ text, settings, memoize }, marked) {
  const lines = text.trimEnd().split(/\r?\n/);
  const items = lines
    .slice(0, MAX_LINES)
    .map((line, at) => h("li", { class: at + 1 === marked && "marked" }, line));
  const pairs = Object.entries({ ...settings, ...(memoize && { memoize: "true" }) });
  const cut = lines.length > MAX_LINES && h("span", { class: "muted" }, `First ${MAX_LINES} lines`);
  const source = h("ol", { class: "source", tabindex: 0 }, items);
  return card("Text", [source, pairs.length > 0 && h("div", { class: "body" }, facts(pairs))], cut);
}

/**
 * One name of a function's `calls`, with the comma before it.
 * @param {string} name
 * @param {number} at
 */
function callee(name, at) {
  const shown = name.startsWith("system_") ? name : h("a", { href: targetUrl(name) }, name);
  return at === 0 ? [shown] : [", ", shown];
}

/** @param {FunctionView} view */
function settingsCard(view) {
  const list = facts([
    ["Backend", backendBadge(view)],
    ["Runtime", view.runtime],
    ["Memory", view.memory],
    ["Time-out", view.timeout],
    ["Size", size(view.size)],
    ["Calls", view.calls.length > 0 && h("span", {}, view.calls.flatMap(callee))],
    ["Results", view.memoize && "cached"],
    ["Clock and randomness", view.deterministic && "deterministic"],
    ["Recorded", view.record],
    ["Arguments", view.args.length > 0 && h("code", {}, JSON.stringify(view.args))],
    ["Note", view.note && prose(view.note)],
  ]);
  return card("Settings", h("div", { class: "body" }, list));
}
