// Durable runs: their list, and the page of one.

import { get, request, search } from "./api.js";
import { actions, filterRow, pageLink } from "./controls.js";
import { fill, h } from "./dom.js";
import { duration, number } from "./format.js";
import { live } from "./live.js";
import { logCard } from "./logs.js";
import { drawOutputs } from "./outputs.js";
import {
  card,
  empty,
  facts,
  heading,
  nameLink,
  problemCard,
  stateBadge,
  table,
  time,
  traceLink,
} from "./parts.js";

/** @import { Visit } from "./main.js" */
/** @import { DurableRun } from "./wire.js" */

/** @param {DurableRun} run */
function took({ created, ended, trigger }) {
  return (
    ended && trigger !== "record" && duration((Date.parse(ended) - Date.parse(created)) / 1000)
  );
}

/** @param {DurableRun} run */
function origin({ trigger }) {
  return trigger === "record" ? "a recorded failure" : (trigger ?? "request");
}

/** @param {Visit} visit */
export async function durablePage({ query, signal }) {
  const load = async () => {
    const [name, before] = ["name", "before"].map((key) => query.get(key));
    if (name && /^[0-9a-f]{32}$/.test(name)) return { runs: [await get("runs", name)] };
    return get(
      `runs${search({ limit: "50", name, before, unfinished: query.has("unfinished") ? "true" : null })}`,
    );
  };
  const list = await live(signal, load, ({ runs, next }) => [
    h("div", { class: "card" }, drawList(runs)),
    next && pageLink("Older runs", query, { before: next }),
  ]);
  const filters = filterRow(
    query,
    [
      ["name", "Name or id"],
      ["unfinished", "Only unfinished", true],
    ],
    list.refresh,
  );
  return [
    heading("Durable runs", "These are on disk, and outlive the worker."),
    filters,
    list.element,
  ];
}

/** @param {DurableRun[]} runs */
function drawList(runs) {
  const advice = "Start one with the header `Prefer: respond-async`, a schedule or a queue.";
  if (runs.length === 0) return empty("No such durable runs", advice);
  return table(runs, [
    ["Name", ({ id, name }) => nameLink(name, `#/durable/${encodeURIComponent(id)}`), "first"],
    ["Id", ({ id }) => h("code", {}, id), "muted wide"],
    ["State", (run) => stateBadge(run)],
    ["Started by", origin, "grow wide"],
    ["Steps", ({ steps }) => number(steps), "number wide"],
    ["Took", took, "number"],
    ["Accepted", ({ created }) => time(created), "number muted wide"],
  ]);
}

/** @param {Visit} visit */
export async function durableRunPage({ name: id, signal }) {
  const path = `v1/runs/${encodeURIComponent(id)}`;
  const changes = actions(() => view.refresh());
  const cancel = changes.ask(
    "Cancel",
    "Cancel this run? Nothing that it has done is undone.",
    async () => {
      const { state } = await (await request(path, { method: "DELETE" })).json();
      return state === "cancelled" ? "It is cancelled." : `It had ${state} already.`;
    },
  );
  const signals = signalForm(path, changes.perform);
  let [hasEnded, trace] = [false, id];
  const draw = (/** @type {DurableRun} */ run) => {
    hasEnded = run.ended !== undefined;
    if (run.trigger === "record") trace = run.error?.trace ?? id;
    signals.update(run);
    const list = facts([
      ["Accepted", time(run.created)],
      ["Took", took(run)],
      ["Steps", number(run.steps)],
      ["Waits for", run.awaiting?.join(", ")],
      [run.awaiting ? "At most until" : "Wakes", run.wakes && time(run.wakes)],
      ["Retries", run.retries?.toString()],
      ["Started by", origin(run)],
      ["To replay it", h("code", {}, `dandelion replay ${run.id}`)],
    ]);
    const tools = h(
      "div",
      { class: "tools row" },
      traceLink(trace, "Latest timeline"),
      !hasEnded && cancel,
    );
    return [
      heading(run.name, ["Durable run ", h("code", {}, run.id)], stateBadge(run), tools),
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
  return [view.element, changes.element, signals.element, await logCard({ trace }, signal)];
}

/**
 * It is kept apart from what is drawn anew, so that nothing typed is lost.
 * @param {string} path
 * @param {(work: () => Promise<string>) => unknown} perform
 */
function signalForm(path, perform) {
  const name = h("input", { required: true, list: "awaited", spellcheck: "false" });
  const awaited = h("datalist", { id: "awaited" });
  const data = h("textarea", { rows: 2, spellcheck: "false" });
  const form = h(
    "form",
    { class: "body stack" },
    h("label", { class: "field" }, "Name", name, awaited),
    h("label", { class: "field" }, "Data", data),
    h("div", {}, h("button", { class: "primary" }, "Send")),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    perform(async () => {
      await request(`${path}/signals/${encodeURIComponent(name.value)}`, {
        method: "POST",
        body: data.value,
      });
      return `Sent the signal ${name.value}.`;
    });
  });
  const element = card("Signal", form);
  element.hidden = true;
  const update = (/** @type {DurableRun} */ { awaiting = [], ended }) => {
    element.hidden = ended !== undefined;
    name.defaultValue = awaiting[0] ?? "";
    fill(
      awaited,
      awaiting.map((value) => h("option", { value })),
    );
  };
  return { element, update };
}
