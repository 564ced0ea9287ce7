// Turns input sets into a handler's arguments.
"use strict";

const { isUtf8 } = require("node:buffer");

const { Item } = require("./dandelion/item.js");
const { Mistake, listed } = require("./errors.js");
const { addon, inputNames } = require("./system.js");
const { toRequest } = require("./web.js");

/** @typedef {import("./types").Parameter} Parameter */

const { parse } = JSON;
const DECIMAL = /^\s*[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?\s*$/i;
const INTEGER = /^\s*[+-]?\d+\s*$/;

/** What an item must hold for each form that can refuse one. @type {Record<string, string>} */
const EXPECTED = {
  text: "UTF-8 text",
  number: "a number",
  bigint: "an integer",
  boolean: "`true` or `false`",
  json: "JSON",
  request: "an HTTP request",
};

/** @param {number} set @param {number} index */
function text(set, index) {
  const decoded = addon.text(set, index);
  if (decoded === undefined) throw new RangeError("it is too long for a string");
  if (decoded.includes("\uFFFD") && !isUtf8(addon.bytes(set, index))) {
    throw new RangeError("it has other bytes");
  }
  return decoded;
}

/** @param {string} given @returns {never} */
function reject(given) {
  throw new RangeError(`it is ${JSON.stringify(given.slice(0, 80))}`);
}

/** @param {import("./types").Form} form @param {number} set @param {number} index */
function decode(form, set, index) {
  if (form === "bytes") return addon.bytes(set, index);
  if (form === "request") return toRequest(addon.bytes(set, index));
  if (form === "item") {
    const [name, key] = [addon.name(set, index), addon.key(set, index)];
    return new Item({ name, key, data: addon.bytes(set, index) });
  }
  const given = text(set, index);
  if (form === "text") return given;
  if (form === "json") return parse(given);
  if (form === "number") return DECIMAL.test(given) ? Number(given) : reject(given);
  if (form === "bigint") return INTEGER.test(given) ? BigInt(given) : reject(given);
  const word = given.trim();
  return word === "true" || (word === "false" ? false : reject(given));
}

/** @param {Parameter} parameter @param {number} set @param {number} index */
function valueOf({ name, form, isList }, set, index) {
  try {
    return decode(form, set, index);
  } catch (error) {
    if (!(error instanceof Error && form in EXPECTED)) throw error;
    throw new Mistake(
      `\`${isList ? `${name}[${index}]` : name}\` is not ${EXPECTED[form]} ` +
        `(${error.message.slice(0, 200)}); correct the input, or give it the type ` +
        `\`${form === "text" ? "Buffer" : "string"}${isList ? "[]" : ""}\``,
    );
  }
}

/** @param {Parameter} parameter @param {number} set @returns {unknown} */
function argument(parameter, set) {
  const count = addon.count(set);
  if (count === 0 && parameter.isOptional) return undefined;
  if (parameter.isList) {
    const values = [];
    for (let index = 0; index < count; index++) values.push(valueOf(parameter, set, index));
    return values;
  }
  if (count === 1) return valueOf(parameter, set, 0);
  const fix = count > 0 ? "call the function in a `for each`" : "give it a default";
  throw new Mistake(
    `\`${parameter.name}\` takes exactly one item, and was given ${count}; ` +
      `give it an array type such as \`string[]\`, or ${fix}`,
  );
}

/** Finds each parameter's input. @param {Parameter[] | null} given @param {boolean} takesObject */
function bind(given, takesObject) {
  /** @type {Parameter[]} */
  const parameters =
    given ?? inputNames.map((name) => ({ name, form: "text", isList: false, isOptional: false }));
  const names = parameters.map(({ name }) => name);
  const isByName = names.every((name) => inputNames.includes(name));
  if (takesObject ? !isByName : names.length !== inputNames.length) {
    throw new Mistake(
      `the parameters of \`handler\` are ${listed(names)}, but the function's inputs are ` +
        `${listed(inputNames)}; make them agree, or leave \`inputs\` out`,
    );
  }
  return parameters.map((parameter, index) => {
    const set = isByName ? inputNames.indexOf(parameter.name) : index;
    // A route would fill any other input from the query, where a caller could forge a request.
    if (parameter.form === "request" && inputNames[set] !== "request") {
      throw new Mistake(
        `a Request comes in the input \`request\`; rename \`${inputNames[set]}\` to that`,
      );
    }
    return { parameter, set };
  });
}

module.exports = { argument, bind };
