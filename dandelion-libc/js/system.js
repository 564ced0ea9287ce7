// The library OS, as the other modules see it.
"use strict";

const { join } = require("node:path");

const loaded = { exports: {} };
process.dlopen(loaded, join(__dirname, "addon.node"));
const addon = /** @type {import("./types").Addon} */ (loaded.exports);

/** The places of system calls in calls.h. */
const calls = {
  OUTPUT: 3,
  STARTING: 4,
  READY: 5,
  FORGET: 6,
  REFUSE: 7,
  STEADY_CLOCK: 10,
  CALL: 11,
  SERVER: 15,
};

/** Whether the function has `calls`. If not, even an empty request is refused with `EPERM`. */
const hasCalls = addon.call(calls.CALL) !== -1;

/** Whether it has `server`. */
const isServer = addon.call(calls.SERVER) !== -1;

/** A set that exists only for warming up. As an input it has one item, and as an output it is lost. */
const NO_SET = -1;

/** @param {0 | 1} side */
function setNames(side) {
  const names = [];
  for (let name; (name = addon.setName(side, names.length)) !== undefined;) names.push(name);
  return names;
}

module.exports = {
  addon,
  calls,
  hasCalls,
  isServer,
  NO_SET,
  inputNames: setNames(0),
  outputNames: setNames(1),
};
