// Calls other functions: through the runtime in a function, and through mocks under plain Node.
"use strict";

const { existsSync } = require("node:fs");
const { createRequire } = require("node:module");

const { Item, toSet } = require("./item.js");

/** @typedef {import("../types").Fields} Fields */

/** It is found by its path, so that a worker thread and a bundled copy of this package have it too. */
const RUNTIME = "/usr/lib/dandelion/js/requests.js";

const isFunction = existsSync(RUNTIME);

/** @type {import("../types").Send | undefined} */
let send;

/** The mocks of each callee. The last one answers. @type {Map<string, Mock[]>} */
const mocks = new Map();

class CallError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message, stderr = "") {
    super(message);
    this.code = code;
    this.stderr = stderr;
  }
}
CallError.prototype.name = "CallError";

/** @param {Fields[]} set */
const toItems = (set) => set.map(({ name, key = 0, data }) => new Item({ name, key, data }));

/** @param {{ signal?: AbortSignal }} options @param {string} name @param {unknown[]} inputs
 * @returns {Promise<any>} */
async function callWith({ signal }, name, ...inputs) {
  if (typeof name !== "string") throw new TypeError("a call needs the callee's name, as a string");
  signal?.throwIfAborted();
  const sets = inputs.map(toSet);
  if (isFunction) send ??= createRequire(RUNTIME)(RUNTIME).send;
  const reply = await (send ?? answer)(name, sets, signal);
  if (!Array.isArray(reply)) throw new CallError(reply.code, reply.message, reply.stderr);
  return reply.length === 1 ? toItems(reply[0]) : reply.map(toItems);
}

/** @param {string} name @param {unknown[]} inputs */
const call = (name, ...inputs) => callWith({}, name, ...inputs);

class Mock {
  /** The inputs of each call that it has answered. @type {unknown[]} */
  calls = [];

  /** @param {string} name @param {unknown} reply */
  constructor(name, reply) {
    this.name = name;
    this.reply = reply;
  }

  restore() {
    mocks.set(this.name, mocks.get(this.name)?.filter((it) => it !== this) ?? []);
  }
}
if (Symbol.dispose) Reflect.set(Mock.prototype, Symbol.dispose, Mock.prototype.restore);

/** @param {string} name @param {unknown} [reply] */
function mock(name, reply) {
  if (isFunction) {
    throw new Error("mocks are for unit tests; in a function, use those of `dandelion test`");
  }
  const made = new Mock(name, reply);
  mocks.set(name, [...(mocks.get(name) ?? []), made]);
  return made;
}

/** @type {import("../types").Send} */
async function answer(name, sets, signal) {
  const found = mocks.get(name)?.at(-1);
  if (!found) {
    // Not a `CallError`, which the code under test may well handle.
    throw new Error(
      `there is no worker to call \`${name}\`; run the script with \`dandelion run\`, ` +
        `or answer the call with \`testing.mock(${JSON.stringify(name)}, ...)\``,
    );
  }
  const [{ reply }, inputs] = [found, sets.map(toItems)];
  found.calls.push(inputs);
  if (reply instanceof Error) throw reply;
  const result = await new Promise((resolve, reject) => {
    signal?.addEventListener("abort", () => reject(signal.reason), { once: true });
    Promise.resolve(typeof reply === "function" ? reply(...inputs) : reply).then(resolve, reject);
  });
  return Array.isArray(result) && result.some(Array.isArray) ? result.map(toSet) : [toSet(result)];
}

module.exports = { CallError, call, callWith, mock };
