// Keeps calls from sharing random values, although they all start from one snapshot.
//
// Each generator is replaced before the script can capture it, with one that keeps nothing from
// start-up. A call that draws nothing pays nothing. addon.c does the same for OpenSSL.
"use strict";

const crypto = require("node:crypto");
const vm = require("node:vm");

const { observe } = require("./seeds.js");
const { addon } = require("./system.js");

/** The most values that `crypto.randomInt` chooses from. */
const MAX_RANGE = 2 ** 48 - 1;

const state = new Int32Array(4);
const stateBytes = new Uint8Array(state.buffer);
let isSeeded = false;

/** Takes a step of the generator SFC32. */
function next() {
  const b = state[1];
  const c = state[2];
  const result = (state[0] + b + state[3]++) | 0;
  state[0] = b ^ (b >>> 9);
  state[1] = c + (c << 3);
  state[2] = ((c << 21) | (c >>> 11)) + result;
  return result;
}

const random = () => {
  if (!isSeeded) {
    // While the script is loading, every draw comes through here.
    isSeeded = !observe("random");
    addon.fillRandom(stateBytes);
  }
  return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
};

/** Has the next draw seed `Math.random` again. */
function forgetSeed() {
  isSeeded = false;
}

/** Sets a method, even one that is read-only. @param {object} owner @param {string} name @param {Function} value */
function replace(owner, name, value) {
  Object.defineProperty(value, "name", { value: name });
  Object.defineProperty(owner, name, { value });
}

/** V8 would seed a new context from a generator in the snapshot. */
function replaceInContexts() {
  const { runInContext } = vm.Script.prototype;
  const setter = new vm.Script("(random) => { Math.random = random; }");
  const seen = new WeakSet();
  vm.Script.prototype.runInContext = function (context, options) {
    if (vm.isContext(context) && !seen.has(context)) {
      seen.add(context);
      runInContext.call(setter, context)(random);
    }
    return runInContext.call(this, context, options);
  };
}

function replaceUuids() {
  const fresh = { disableEntropyCache: true };
  for (const name of ["randomUUID", "randomUUIDv7"].filter((it) => it in crypto)) {
    const original = Reflect.get(crypto, name);
    replace(crypto, name, () => original(fresh));
  }
  const { randomUUID } = crypto;
  replace(Object.getPrototypeOf(crypto.webcrypto), "randomUUID", () => randomUUID());
}

function replaceIntegers() {
  const original = crypto.randomInt;
  const bytes = Buffer.from(new ArrayBuffer(6));
  replace(crypto, "randomInt", (/** @type {any[]} */ ...given) => {
    const hasMin = given[1] !== undefined && typeof given[1] !== "function";
    const [min, max, callback] = hasMin ? given : [0, ...given];
    const range = Number.isSafeInteger(min) && Number.isSafeInteger(max) ? max - min : 0;
    if (
      range < 1 ||
      range > MAX_RANGE ||
      (callback !== undefined && typeof callback !== "function")
    ) {
      // Node throws the error.
      return Reflect.apply(original, crypto, given);
    }
    let drawn;
    do {
      addon.fillRandom(bytes);
      drawn = bytes.readUIntLE(0, 6);
    } while (drawn >= 2 ** 48 - (2 ** 48 % range));
    const value = min + (drawn % range);
    return callback ? process.nextTick(callback, undefined, value) : value;
  });
}

function install() {
  Math.random = random;
  replaceInContexts();
  replaceUuids();
  replaceIntegers();
}

module.exports = { forgetSeed, install };
