// Ends start-up before the script reads anything that it could seed a generator with.
//
// JavaScript has no class for generators, so there is no finding one in the snapshot to seed it
// again. Instead the snapshot is taken just before such a read, and each call goes on from there.
"use strict";

const crypto = require("node:crypto");
const { readFileSync } = require("node:fs");
const { fileURLToPath } = require("node:url");
const threads = require("node:worker_threads");

const { addon, calls } = require("./system.js");

/** The clock stands for the process id too. @typedef {"random" | "clock"} Source */

/** While they are imported, these only name private properties, or time their own work. */
const HARMLESS_IMPORTS =
  /\/node_modules\/(core-js(-pure)?|lodash(-es|\.\w+)?|react-dom)\/(?!node_m)/;

/** These read the clock only for logs and timings. `avvio` loads Fastify's plugins. */
const TIMEKEEPERS = /\/node_modules\/(avvio|pino)\/(?!node_m)/;

const GENERATOR_WORDS = /seed|random|rng|entropy/i;

/** Takes the snapshot. It is null except while the script is loaded for all calls.
 * @type {((isToWait: boolean) => void) | null} */
let endStartUp = null;

/** How many calls of `shared` have not finished. */
let sharing = 0;

/** The traps of each proxy, which are removed so that calls do not pay for them.
 * @type {ProxyHandler<Function>[]} */
const allTraps = [];

/** @type {Map<string, boolean>} */
const mentions = new Map();

/** The file of each frame that is not ours, back to the import that is in progress. */
function callers() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { stackTraceLimit: Infinity });
  Error.prepareStackTrace = (_, frames) => frames.map((it) => it.getFileName());
  const stack = /** @type {(string | null)[]} */ (/** @type {unknown} */ (new Error().stack));
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  const files = stack.flatMap((it) => (it && !it.startsWith(__dirname) ? [it] : []));
  const loader = files.findIndex((it) => it.startsWith("node:internal/modules/"));
  return loader < 0 ? files : files.slice(0, loader);
}

/** @param {string} file */
function mayHoldGenerator(file) {
  if (!mentions.has(file)) {
    try {
      const text = readFileSync(file.startsWith("file:") ? fileURLToPath(file) : file, "latin1");
      mentions.set(file, GENERATOR_WORDS.test(text));
    } catch {
      return true;
    }
  }
  return mentions.get(file);
}

const isWarmingUp = () => addon.call(calls.SERVER) === 1;

/** @param {Source} source */
function isHarmless(source) {
  const all = callers();
  if (source === "clock" && (all[0]?.startsWith("node:") || TIMEKEEPERS.test(all[0]))) return true;
  const files = all.filter((it) => !it.startsWith("node:"));
  const isHarmlessFile = (/** @type {string} */ file) =>
    HARMLESS_IMPORTS.test(file) ||
    (source === "clock" &&
      (isWarmingUp() || file.includes("/node_modules/")) &&
      !mayHoldGenerator(file));
  return files.length > 0 && files.every(isHarmlessFile);
}

/** Comes before each read. Returns whether the script is still loading for all calls.
 * @param {Source} source */
function observe(source) {
  if (endStartUp && sharing === 0 && !isHarmless(source)) beginCall(false);
  return endStartUp !== null;
}

/** Takes the snapshot now, if the script is still loading for all calls. @param {boolean} isToWait */
function beginCall(isToWait) {
  const end = endStartUp;
  // The calls of a warm-up request are refused, so it does not wait.
  if (!end || (isToWait && isWarmingUp())) return;
  stop();
  end(isToWait);
}

/** @param {object} owner @param {string} name @param {Source} source */
function watch(owner, name, source) {
  const original = Reflect.get(owner, name);
  /** @type {ProxyHandler<Function>} */
  const traps = {
    apply(target, self, given) {
      observe(source);
      return Reflect.apply(target, self, given);
    },
    construct(target, given, kind) {
      if (name !== "Date" || given.length === 0) observe(source);
      return Reflect.construct(target, given, kind);
    },
  };
  allTraps.push(traps);
  const value = new Proxy(original, traps);
  Object.defineProperty(owner, name, { value });
  if (original.prototype?.constructor === original) original.prototype.constructor = value;
}

/** `shared` of the package `dandelion`. @param {() => unknown} work */
function shared(work) {
  let result;
  sharing++;
  try {
    result = work();
  } finally {
    if (result instanceof Promise) result = result.finally(() => sharing--);
    else sharing--;
  }
  return result;
}

/** random.js and time.js call `observe` for what is not watched here. */
function install() {
  const draws = ["Bytes", "Fill", "FillSync", "Int", "UUID", "UUIDv7"].map((it) => `random${it}`);
  for (const name of [...draws, "pseudoRandomBytes", "prng", "rng"]) {
    if (name in crypto) watch(crypto, name, "random");
  }
  for (const name of ["getRandomValues", "randomUUID"]) {
    watch(Object.getPrototypeOf(crypto.webcrypto), name, "random");
  }
  // A thread has generators of its own.
  watch(threads, "Worker", "random");
  watch(Date, "now", "clock");
  watch(globalThis, "Date", "clock");
  Object.defineProperty(globalThis, Symbol.for("dandelion.shared"), { value: shared });
}

/** Has `end` called before the first read that is not harmless. @param {(isToWait: boolean) => void} end */
function start(end) {
  endStartUp = end;
}

function stop() {
  endStartUp = null;
  mentions.clear();
  for (const traps of allTraps.splice(0)) {
    delete traps.apply;
    delete traps.construct;
  }
}

module.exports = { beginCall, install, observe, start, stop };
