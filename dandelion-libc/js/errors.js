// Shows errors as Node would, but with none of our frames.
"use strict";

const { writeSync } = require("node:fs");
const { inspect } = require("node:util");

const { addon } = require("./system.js");

/** A frame of ours, or of what loads and schedules the script. `inspect` may end it with a brace. */
const HIDDEN = new RegExp(
  String.raw`\n +at .*(?:${__dirname}/|node:internal/(?:main|modules|process|timers|vm)\b|` +
    String.raw`node:(?:diagnostics_channel|vm):).*?( \{|,)?$`,
  "gm",
);

/** A mistake that has a place in the script, although none of its code threw it. */
class Mistake extends TypeError {}

/** @param {string} text */
const withoutOurFrames = (text) => text.replace(HIDDEN, "$1");

/** Where the handler is defined. */
let place = "";

/** @param {string} path @param {number} line */
function setPlace(path, line) {
  place = `${path}:${line}`;
}

/** @param {unknown} error */
function describe(error) {
  if (error instanceof Mistake) return `TypeError: ${error.message}\n    at ${place}`;
  return withoutOurFrames(error instanceof Error ? inspect(error) : `Uncaught ${inspect(error)}`);
}

const exitCode = () => Number(process.exitCode ?? 0);

/** Ends with `code`, or else with `process.exitCode`, after the listeners for `exit`.
 * @param {number} [code] @returns {never} */
function exit(code) {
  if (process.listenerCount("exit") > 0) process.exit(code ?? process.exitCode);
  return addon.exit(code ?? exitCode());
}

/** @param {unknown} error @returns {never} */
function fail(error) {
  writeSync(2, `${describe(error)}\n`);
  return exit(1);
}

/** @param {string[]} names */
const listed = (names) => names.map((name) => `\`${name}\``).join(", ") || "none";

module.exports = { Mistake, describe, exit, exitCode, fail, listed, setPlace, withoutOurFrames };
