// Works out where a run's time went.

/** @import { Call, Trace } from "./wire.js" */

/**
 * Whether the call was cancelled, as when another call has failed.
 * @param {Call} call
 */
export function wasStopped({ error, is_unfinished }) {
  return is_unfinished && error !== null;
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
  let last = failedCall(trace);
  while (last && last.parent !== null) last = trace.calls[last.parent];
  const path = last ? [last] : [];
  const outer = trace.calls.filter(({ parent }) => parent === null);
  for (const call of outer.sort((a, b) => b.end - a.end)) {
    if (call !== last && (path.length === 0 || call.end <= path[0].ready)) path.unshift(call);
  }
  return path;
}

/**
 * The waits of a function that makes calls, each with the call that ended it. A sleep has none.
 * @param {Trace} trace
 * @param {Call} call
 */
export function waitsOf({ calls }, call) {
  const own =
    call.waits.length > 0
      ? calls.filter(({ parent }) => parent !== null && calls[parent] === call)
      : [];
  own.sort((a, b) => a.end - b.end);
  return call.waits.map(([from, to]) => ({
    from,
    to,
    cause: own.findLast(({ end }) => from < end && end <= to),
  }));
}

/**
 * The seconds along `path` in each phase, and the phase of one step that took the most.
 * @param {Trace} trace
 * @param {Call[]} path
 */
export function breakDown(trace, path) {
  const phases = { waiting: 0, compute: 0, io: 0, cached: 0, asleep: 0, other: 0, rest: 0 };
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
    let own = call.end - call.start;
    for (const { from, to, cause } of waitsOf(trace, call)) {
      charge(cause ?? call, cause?.kind ?? "asleep", to - from);
      own -= to - from;
    }
    charge(call, call.kind, Math.max(own, 0));
  }
  const left = trace.calls.length < trace.call_count ? "rest" : "other";
  phases[left] = Math.max(trace.seconds - Object.values(phases).reduce((a, b) => a + b), 0);
  /** @type {Cost} */
  const other = { phase: left, seconds: phases[left] };
  const largest = [...costs.values()].reduce((a, b) => (b.seconds > a.seconds ? b : a), other);
  return { phases, largest };
}
