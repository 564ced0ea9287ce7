// Samples `/metrics`, and turns the differences into rates and latencies.

import { request } from "./api.js";
import { repeat } from "./live.js";

/** How far back samples are kept. */
export const HISTORY_SECONDS = 120;

/** These count the runs of all names, where others have only the busiest. */
export const RUNS = "run_duration_seconds_count";
export const FAILURES = "errors_total";

/**
 * The values of each metric, by the one label that tells its series apart (or by "").
 * @typedef {{at: number, metrics: Map<string, Map<string, number>>}} Sample
 */

/**
 * Keeps only the series of `tenant` and of the worker, as the default tenant is sent everybody's.
 * @param {string} text
 * @param {string} tenant
 */
function parse(text, tenant) {
  /** @type {Sample["metrics"]} */
  const metrics = new Map();
  for (const [, metric, list, value] of text.matchAll(/^dandelion_(\w+)(?:\{(.*)\})? (\S+)$/gm)) {
    const pairs = [...(list ?? "").matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
    const labels = new Map(pairs.map(([, name, label]) => [name, label]));
    if ((labels.get("tenant") ?? tenant) !== tenant) continue;
    labels.delete("tenant");
    const [label = ""] = labels.values();
    metrics.set(metric, (metrics.get(metric) ?? new Map()).set(label, Number(value)));
  }
  return metrics;
}

/**
 * Samples until `signal` aborts. The function that it gives returns the samples, oldest first, or
 * throws why the last one is missing.
 * @param {string} tenant
 * @param {AbortSignal} signal
 */
export async function watchMetrics(tenant, signal) {
  /** @type {Sample[]} */
  let samples = [];
  /** @type {unknown} */
  let failure;
  await repeat(signal, async () => {
    try {
      const metrics = parse(await (await request("metrics?fine=true")).text(), tenant);
      const sample = { at: performance.now() / 1000, metrics };
      // A count that fell means that the worker has restarted.
      const runs = total(sample, RUNS);
      const recent = samples.filter(
        (old) => old.at >= sample.at - HISTORY_SECONDS && total(old, RUNS) <= runs,
      );
      samples = [...recent, sample];
      failure = undefined;
    } catch (error) {
      failure = error;
    }
  });
  return () => {
    if (failure) throw failure;
    return samples;
  };
}

/**
 * @param {Sample} sample
 * @param {string} metric
 * @returns {Map<string, number>}
 */
export function series(sample, metric) {
  return sample.metrics.get(metric) ?? new Map();
}

/**
 * The value of one series, or the sum of all.
 * @param {Sample} sample
 * @param {string} metric
 * @param {string} [label]
 */
export function total(sample, metric, label) {
  const values = series(sample, metric);
  if (label !== undefined) return values.get(label) ?? 0;
  return [...values.values()].reduce((sum, value) => sum + value, 0);
}

/**
 * How fast a counter grew, per second; null if no time has passed.
 * @param {Sample} from
 * @param {Sample} to
 * @param {string} metric
 * @param {string} [label]
 */
export function rate(from, to, metric, label) {
  const growth = Math.max(total(to, metric, label) - total(from, metric, label), 0);
  return to.at > from.at ? growth / (to.at - from.at) : null;
}

/**
 * An estimate of the time that a `share` of the runs between two samples stayed under; null if
 * there were none.
 * @param {Sample | null} from Null for the worker's start.
 * @param {Sample} to
 * @param {number} share
 */
export function quantile(from, to, share) {
  const metric = "run_duration_seconds_bucket";
  const buckets = [...series(to, metric)].map(([bound, runs]) => ({
    bound: Number(bound),
    runs: runs - (from ? total(from, metric, bound) : 0),
  }));
  const wanted = share * (buckets.at(-1)?.runs ?? 0);
  if (wanted <= 0) return null;
  const at = buckets.findIndex(({ runs }) => runs >= wanted);
  const [low, high] = [buckets[at - 1] ?? { bound: 0, runs: 0 }, buckets[at]];
  if (!Number.isFinite(high.bound)) return low.bound;
  // A bucket is an eighth wide, so its middle is within a sixteenth.
  return (low.bound + high.bound) / 2;
}
