// The list of recent runs.

import { get, search } from "./api.js";
import { filterRow, pageLink } from "./controls.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { live } from "./live.js";
import { empty, heading, nameLink, prose, stateBadge, table, time } from "./parts.js";

/** @import { Visit } from "./main.js" */
/** @import { Summary } from "./wire.js" */

/** @type {[string, string][]} */
const DURATIONS = [
  ["", "Any duration"],
  ["10ms", "Over 10 ms"],
  ["100ms", "Over 100 ms"],
  ["1s", "Over 1 s"],
  ["10s", "Over 10 s"],
];

/** @param {Visit} visit */
export async function runsPage({ query, signal }) {
  const following = h("input", { type: "checkbox", checked: true });
  const load = async () => {
    const [name, slower, before] = ["name", "slower", "before"].map((key) => query.get(key));
    if (name && /^([0-9a-f]{16}){1,2}$/.test(name)) return { traces: [await get("traces", name)] };
    return get(
      `traces${search({ name, slower, before, failed: query.has("failed") ? "true" : null })}`,
    );
  };
  const none = empty(
    "No such runs lately",
    "The list starts with the worker. An older one is found by its id.",
  );
  const list = await live(
    signal,
    load,
    ({ traces, next }) => [
      h("div", { class: "card" }, runTable(traces, none)),
      next && pageLink("Older runs", query, { before: next }),
    ],
    () => !following.checked,
  );
  const filters = filterRow(
    query,
    [
      ["name", "Name or id"],
      ["slower", "Duration", DURATIONS],
      ["failed", "Only failures", true],
    ],
    list.refresh,
  );
  filters.append(h("label", { class: "check" }, following, "Live"));
  const note =
    "This worker's, the latest first. Up to ten runs a second of each name get a timeline.";
  return [heading("Runs", note), filters, list.element];
}

/**
 * @param {Summary[]} runs
 * @param {HTMLElement} none What to show if there are none.
 */
export function runTable(runs, none) {
  if (runs.length === 0) return none;
  const longest = Math.max(...runs.map(({ seconds }) => seconds));
  return table(runs, [
    ["Name", ({ id, name }) => nameLink(name, `#/runs/${encodeURIComponent(id)}`), "first"],
    ["Id", ({ id }) => h("code", {}, id), "muted wider"],
    ["Result", (it) => stateBadge(it, it.error?.code)],
    ["Cause", ({ error }) => error && prose(error.detail), "grow clip muted wide"],
    ["Calls", (it) => (it.has_timeline ? number(it.call_count) : "–"), "number wide"],
    [
      "Took",
      ({ seconds }) => [
        duration(seconds),
        h("i", { class: "meter wider", "--share": seconds / longest }),
      ],
      "number",
    ],
    ["Started", ({ started }) => time(started), "number muted wide"],
  ]);
}
