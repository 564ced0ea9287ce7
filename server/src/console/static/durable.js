// Durable runs: their list, and the page of one.

import { get } from "./api.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { live } from "./live.js";
import { drawOutputs } from "./outputs.js";
import { badge, card, empty, facts, heading, problemCard, table, time } from "./parts.js";

/** @import { Visit } from "./main.js" */
/** @import { DurableRun } from "./wire.js" */

/** @param {DurableRun} run */
function stateBadge({ state }) {
  /** @type {Record<string, "good" | "bad" | "busy">} */
  const tones = { succeeded: "good", failed: "bad", running: "busy" };
  return badge(state, tones[state]);
}

/** @param {DurableRun} run */
function took({ created, ended }) {
  return ended && duration((Date.parse(ended) - Date.parse(created)) / 1000);
}

/** @param {Visit} visit */
export async function durablePage({ query, signal }) {
  const before = query.get("before");
  const load = () => get(`runs?${new URLSearchParams({ limit: "50", ...(before && { before }) })}`);
  const list = await live(signal, load, drawList);
  return [heading("Durable runs", "These are on disk, and outlive the worker."), list.element];
}

/** @param {{runs: DurableRun[], next: string | null}} page */
function drawList({ runs, next }) {
  const link = (/** @type {DurableRun} */ { id, name }) =>
    h("a", { class: "name", href: `#/durable/${encodeURIComponent(id)}` }, name);
  const advice = "Start one with the header `Prefer: respond-async`, a schedule or a queue.";
  const body =
    runs.length === 0
      ? empty("No durable runs", advice)
      : table(runs, [
          ["Name", link, "first"],
          ["State", stateBadge],
          ["Started by", ({ trigger }) => trigger ?? "request", "grow wide"],
          ["Steps", ({ steps }) => number(steps), "number wide"],
          ["Took", took, "number"],
          ["Accepted", ({ created }) => time(created), "number muted"],
        ]);
  const older =
    next && h("a", { href: `#/durable?before=${encodeURIComponent(next)}` }, "Older runs");
  return [h("div", { class: "card" }, body), older];
}

/** @param {Visit} visit */
export async function durableRunPage({ name: id, signal }) {
  let hasEnded = false;
  const draw = (/** @type {DurableRun} */ run) => {
    hasEnded = run.ended !== undefined;
    const list = facts([
      ["Accepted", time(run.created)],
      ["Took", took(run)],
      ["Steps", number(run.steps)],
      ["Waits for", run.awaiting?.join(", ")],
      ["Started by", run.trigger ?? "request"],
    ]);
    const href = `#/runs?name=${encodeURIComponent(run.name)}`;
    const timelines = h("a", { class: "tools", href }, "Recent timelines");
    return [
      heading(run.name, ["Durable run ", h("code", {}, run.id)], stateBadge(run), timelines),
      h("div", { class: "card" }, h("div", { class: "body" }, list)),
      run.error && problemCard(run.error),
      run.outputs && card("Outputs", h("div", { class: "body stack" }, drawOutputs(run.outputs))),
    ];
  };
  const view = await live(
    signal,
    () => get("runs", id),
    draw,
    () => hasEnded,
  );
  return [view.element];
}
