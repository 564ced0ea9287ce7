// Keeps clocks, timers and the process id right across the snapshot.
//
// Node's monotonic clock stands still from the snapshot to the call, as it would while a machine
// sleeps. So timers from start-up do not all fire at once, and the event loop can read that clock
// without making a result depend on the time. What shows the time of the call is replaced here.
"use strict";

const timers = require("node:timers");
const { performance } = require("node:perf_hooks");

const { observe } = require("./seeds.js");
const { addon, calls } = require("./system.js");

const { now } = Date;
const SECOND = 1_000_000_000n;

/** The timers that start-up has set, or null once it is over. @type {NodeJS.Timeout[] | null} */
let earlyTimers = [];

/** @type {NodeJS.Timeout[]} */
let released = [];

/** @type {number | undefined} */
let timeOrigin;

function bigint() {
  observe("clock");
  // This counts as a reading of the clock, and advances it.
  now();
  return addon.uptime();
}

/** @param {[number, number]} [since] @returns {[number, number]} */
function hrtime([seconds, nanoseconds] = [0, 0]) {
  const time = bigint() - BigInt(seconds) * SECOND - BigInt(nanoseconds);
  return [Number(time / SECOND), Number(time % SECOND)];
}

/** @param {"setTimeout" | "setInterval"} name */
function noteTimers(name) {
  const original = timers[name];
  const noting = (/** @type {unknown[]} */ ...given) => {
    const timer = Reflect.apply(original, undefined, given);
    earlyTimers?.push(timer);
    return timer;
  };
  Object.defineProperties(noting, Object.getOwnPropertyDescriptors(original));
  for (const owner of [timers, globalThis]) Reflect.set(owner, name, noting);
}

/** @param {boolean} hasHandler */
function install(hasHandler) {
  addon.call(calls.STEADY_CLOCK);
  process.hrtime = Object.assign(hrtime, { bigint });
  Object.defineProperty(process, "pid", { get: () => (observe("clock"), addon.pid()) });
  Object.defineProperty(Object.getPrototypeOf(performance), "timeOrigin", {
    get() {
      // A value from start-up is not kept, since it would be wrong in a call.
      if (observe("clock")) return now() - performance.now();
      return (timeOrigin ??= now() - performance.now());
    },
  });
  if (hasHandler) {
    noteTimers("setTimeout");
    noteTimers("setInterval");
  }
}

/** A timer from start-up, such as a cache's, must not keep every call from ending. */
function endStartUp() {
  released = (earlyTimers ?? []).filter((timer) => timer.hasRef());
  released.forEach((timer) => timer.unref());
  earlyTimers = null;
}

/** Has the event loop wait for those timers after all. Returns whether there are any. */
function awaitEarlyTimers() {
  return released.splice(0).map((timer) => timer.ref()).length > 0;
}

module.exports = { awaitEarlyTimers, endStartUp, install };
