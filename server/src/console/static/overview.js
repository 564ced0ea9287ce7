// The first page: rates, latencies and the latest failures.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, number, percent, size } from "./format.js";
import { live } from "./live.js";
import { FAILURES, RUNS, quantile, rate, series, total } from "./metrics.js";
import { card, empty, heading, table, targetLink } from "./parts.js";
import { runTable } from "./runs.js";

/** @import { Visit } from "./main.js" */
/** @import { Sample } from "./metrics.js" */

const RECENT_SECONDS = 10;
const MAX_NAMES = 20;

/**
 * @param {Visit} visit
 * @param {() => Sample[]} samples
 */
export async function overviewPage({ signal }, samples) {
  const figures = await live(signal, samples, (all) => {
    const now = all[all.length - 1];
    const then = all.slice(0, -1).find(({ at }) => at >= now.at - RECENT_SECONDS) ?? now;
    return [tiles(then, now), charts(all), card("Busiest", names(then, now))];
  });
  const failures = await live(
    signal,
    () => get("traces?failed=true&limit=5"),
    ({ traces }) => runTable(traces, empty("No recent failures", "A run that fails shows here.")),
  );
  return [
    heading("Overview", `Rates are over the last ${RECENT_SECONDS} seconds.`),
    figures.element,
    card(
      "Latest failures",
      failures.element,
      h("a", { href: "#/runs?failed=true" }, "All failures"),
    ),
  ];
}

/**
 * @param {number | null} value
 * @param {(value: number) => string} format
 */
function known(value, format) {
  return value === null ? "–" : format(value);
}

/**
 * @param {Sample} then
 * @param {Sample} now
 */
function tiles(then, now) {
  const failing = rate(then, now, FAILURES);
  const since = quantile(then, now, 0.5) === null ? null : then;
  const [median, tail] = [0.5, 0.99].map((share) => known(quantile(since, now, share), duration));
  const engines = total(now, "engines");
  const use = rate(then, now, "engine_seconds_total");
  const entries = [
    ["Runs a second", known(rate(then, now, RUNS), number), `${number(total(now, RUNS))} in all`],
    [
      "Failures a second",
      known(failing, number),
      `${number(total(now, FAILURES))} in all`,
      failing ? "bad" : "",
    ],
    [since ? "Median latency" : "Median since start", median, `99% within ${tail}`],
    [
      "Engine use",
      known(use, (seconds) => percent(Math.min(seconds / Math.max(engines, 1), 1))),
      `of ${count(engines, "engine")}`,
    ],
    [
      "Under way",
      number(total(now, "runs_in_flight")),
      `holding ${size(total(now, "data_bytes"))} of ${size(total(now, "data_limit_bytes"))}`,
    ],
  ];
  const boxes = entries.map(([term, value, note, tone = ""]) =>
    h(
      "div",
      { class: `card ${tone}` },
      h("dt", {}, term),
      h("dd", { class: "value" }, value),
      h("dd", {}, note),
    ),
  );
  return h("dl", { class: "tiles" }, boxes);
}

/** @param {Sample[]} all */
function charts(all) {
  /**
   * @param {string} label
   * @param {string} tone
   * @param {(from: Sample, to: Sample) => number | null} measure
   */
  const line = (label, tone, measure) => {
    const now = all[all.length - 1].at;
    const points = all
      .slice(1)
      .map((to, at) => ({ age: now - to.at, value: measure(all[at], to) }));
    return { label, tone, points };
  };
  const rates = [
    line("All", "compute", (from, to) => rate(from, to, RUNS)),
    line("Failed", "failed", (from, to) => rate(from, to, FAILURES)),
  ];
  const latencies = [
    line("Median", "compute", (from, to) => quantile(from, to, 0.5)),
    line("99th percentile", "waiting", (from, to) => quantile(from, to, 0.99)),
  ];
  const both = [
    chart("Rate", rates, (it) => `${number(it)}/s`),
    chart("Latency", latencies, duration),
  ];
  return h("div", { class: "pair" }, both);
}

/**
 * @param {Sample} then
 * @param {Sample} now
 */
function names(then, now) {
  const rows = [...series(now, "runs_total")]
    .filter(([, runs]) => runs > 0)
    .map(([name, runs]) => ({ name, runs, pace: rate(then, now, "runs_total", name) }))
    .sort((a, b) => (b.pace ?? 0) - (a.pace ?? 0) || b.runs - a.runs);
  if (rows.length === 0) {
    return empty(
      "Nothing has run yet",
      "Invoke something from the catalog, or with `dandelion invoke`.",
    );
  }
  return table(rows.slice(0, MAX_NAMES), [
    ["Name", ({ name }) => targetLink(name)],
    ["A second", ({ pace }) => known(pace, number), "number"],
    ["Runs", ({ runs }) => number(runs), "number"],
    ["Failed", ({ name }) => failuresLink(name, total(now, "run_failures_total", name)), "number"],
    ["Mean time", (it) => duration(total(now, "run_seconds_total", it.name) / it.runs), "number"],
  ]);
}

/**
 * @param {string} name
 * @param {number} failures
 */
function failuresLink(name, failures) {
  const href = `#/runs?failed=true&name=${encodeURIComponent(name)}`;
  return failures ? h("a", { class: "error-text", href }, number(failures)) : "0";
}
