// Works out where a run's time went.

/** @import { Call, Trace } from "./wire.js" */

/**
 * Whether the call was cancelled, as when another call has failed.
 * @param {Call} call
 */
export function wasStopped({ error }) {
  return error?.startsWith("it was called off") ?? false;
}

/**
 * The call that made the run fail.
 * @param {Trace} trace
 */
export function failedCall({ calls, error }) {
  const failed = calls.filter((call) => call.error !== null && !wasStopped(call));
  return failed.findLast(
    (it) => it.function === error?.function && it.line === (error.line ?? null),
  );
}

/**
 * The calls that the run's end waited for, in order. A trace has no edges, so each call is taken to
 * have waited for the one that ended last before it was ready.
 * @param {Trace} trace
 */
export function criticalPath(trace) {
  const last = failedCall(trace);
  const path = last ? [last] : [];
  for (const call of trace.calls.toSorted((a, b) => b.end - a.end)) {
    if (call !== last && (path.length === 0 || call.end <= path[0].ready)) path.unshift(call);
  }
  return path;
}

/**
 * The seconds along `path` in each phase, and the phase of one step that took the most.
 * @param {Trace} trace
 * @param {Call[]} path
 */
export function breakDown({ seconds }, path) {
  const phases = { waiting: 0, compute: 0, io: 0, cached: 0, other: 0 };
  /** @typedef {{phase: keyof typeof phases, seconds: number, call?: Call}} Cost */
  /** @type {Map<string, Cost>} */
  const costs = new Map();
  /** @type {(call: Call, phase: keyof typeof phases, spent: number) => void} */
  const charge = (call, phase, spent) => {
    const key = [phase, call.function, call.composition, call.line].join();
    costs.set(key, { phase, call, seconds: (costs.get(key)?.seconds ?? 0) + spent });
    phases[phase] += spent;
  };
  for (const call of path) {
    charge(call, "waiting", call.start - call.ready);
    charge(call, call.kind, call.end - call.start);
  }
  phases.other = Math.max(seconds - Object.values(phases).reduce((a, b) => a + b), 0);
  /** @type {Cost} */
  const other = { phase: "other", seconds: phases.other };
  const largest = [...costs.values()].reduce((a, b) => (b.seconds > a.seconds ? b : a), other);
  return { phases, largest };
}
