// Turns a handler's result into output sets.
"use strict";

const { isAnyArrayBuffer } = require("node:util").types;

const { Item } = require("./dandelion/item.js");
const { Mistake, listed } = require("./errors.js");
const { addon, calls } = require("./system.js");
const { isResponse, toMessage } = require("./web.js");

/** @typedef {import("./types").Output} Output */

const { stringify } = JSON;

/** The longest string that the addon takes. */
const MAX_TEXT = 1024;

/** Outputs are read where they are when the call ends, so these must not be collected.
 * @type {Uint8Array[]} */
const kept = [];

/** @param {unknown} value */
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/** @param {Output} output @param {unknown} value */
function toJson({ name }, value) {
  const kind = kindOf(value);
  if (kind === "Response") {
    throw new Mistake(
      `\`handler\` returned a Response as an item of \`${name}\`; return just one, for an output ` +
        'that is set by `outputs = ["response"]`',
    );
  }
  // `stringify` would write `{}` for a Map or a Promise.
  if (kind !== "Object" && kind !== "Array" && kind !== "Null" && !Object(value).toJSON) {
    throw new Mistake(
      `\`handler\` returned a value of the type \`${kind}\` as an item of \`${name}\`; return a ` +
        "string, bytes, a number, a boolean, a plain object, an Item, or an array of those",
    );
  }
  try {
    return stringify(value) ?? "null";
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new Mistake(`\`handler\` returned an object that is not JSON: ${error.message}`);
  }
}

/** @param {Output} output @param {unknown} value @param {string} ending Follows a JSON value. */
function encode(output, value, ending) {
  if (typeof value === "string") return value;
  if (typeof value === "number" || typeof value === "boolean" || typeof value === "bigint") {
    return `${value}${ending}`;
  }
  if (value instanceof Uint8Array) return value;
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
  return isAnyArrayBuffer(value) ? new Uint8Array(value) : toJson(output, value) + ending;
}

/** @param {Output} output @param {unknown} value @param {string} ending */
function putItem(output, value, ending) {
  let key, name;
  if (value instanceof Item) {
    key = value.key;
    const isKey = key === undefined || (typeof key === "number" && key === key >>> 0);
    if (typeof value.name !== "string" || !isKey) {
      throw new Mistake(
        `\`handler\` returned an Item with the name ${String(value.name).slice(0, 80)} and the key ` +
          `${String(key).slice(0, 80)}; a name is a string, and a key is an integer from 0 to ${2 ** 32 - 1}`,
      );
    }
    [name, value, ending] = [Buffer.from(value.name), value.data, ""];
  }
  let data = encode(output, value, ending);
  if (typeof data === "string" && data.length > MAX_TEXT) data = Buffer.from(data);
  if (typeof data !== "string") kept.push(data);
  addon.output(output.set, data, key, name);
}

/** @param {Output} output @param {unknown} value */
function putSet(output, value) {
  if (value === undefined || value === null) return;
  if (!Array.isArray(value)) return putItem(output, value, "");
  // Even an empty array takes the place of what was printed.
  addon.call(calls.OUTPUT, output.set);
  // The items of `stdout` are read end to end, and JSON values would run together there.
  const ending = output.name === "stdout" ? "\n" : "";
  for (let index = 0; index < value.length; index++) putItem(output, value[index], ending);
}

/** @param {Output[]} outputs @param {unknown} result */
function putResult(outputs, result) {
  if (outputs.length === 1) return putSet(outputs[0], result);
  const names = outputs.map(({ name }) => name);
  const isObject = kindOf(result) === "Object" && !(result instanceof Item);
  const members = /** @type {Record<string, unknown>} */ (result);
  const stray = isObject ? Object.keys(members).find((name) => !names.includes(name)) : undefined;
  if (!isObject || stray !== undefined) {
    const what = isObject
      ? `the property \`${stray}\``
      : `a value of the type \`${kindOf(result)}\``;
    throw new Mistake(
      `\`handler\` returned ${what}, but the function's outputs are ${listed(names)}; ` +
        "return an object with a property for each",
    );
  }
  for (const output of outputs) putSet(output, members[output.name]);
}

/** If `result` has a `Response` for the output `response`, gives a promise of it with that read.
 * @param {Output[]} outputs @param {any} result */
function withMessage(outputs, result) {
  if (outputs.length === 1) {
    return outputs[0].name === "response" && isResponse(result) ? toMessage(result) : null;
  }
  if (!isResponse(result.response)) return null;
  return toMessage(result.response).then((response) => ({ ...result, response }));
}

module.exports = { putResult, withMessage };
