// Items, and the values that they can be made from.
"use strict";

const { isAnyArrayBuffer } = require("node:util").types;

class Item {
  /** @param {{ name?: string, key?: number, data?: unknown }} [fields] */
  constructor({ name = "", key, data = Buffer.alloc(0) } = {}) {
    this.name = name;
    this.key = key;
    this.data = data;
  }

  get text() {
    return toBytes(this.data).toString();
  }

  json() {
    return JSON.parse(this.text);
  }
}

/** @param {unknown} value */
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/** Refuses what `stringify` would drop, or write as `{}`. @param {unknown} value */
function toJson(value) {
  const kind = kindOf(value);
  const isPlain = ["Object", "Array", "Null", "String", "Number", "Boolean"].includes(kind);
  if (isPlain || Object(value).toJSON) return JSON.stringify(value) ?? "null";
  throw new TypeError(
    `a value of the type \`${kind}\` cannot be sent; ` +
      "pass a string, a number, a boolean, a plain object or an array",
  );
}

/** @param {unknown} value @returns {Buffer} */
function toBytes(value) {
  if (ArrayBuffer.isView(value)) {
    return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  }
  if (isAnyArrayBuffer(value)) return Buffer.from(value);
  const isText = ["string", "number", "boolean", "bigint"].includes(typeof value);
  return Buffer.from(isText ? `${value}` : toJson(value));
}

/** @param {unknown} value */
function toFields(value) {
  if (!(value instanceof Item)) return { name: "", key: undefined, data: toBytes(value) };
  const { name, key, data } = value;
  const isKey = key === undefined || (typeof key === "number" && key === key >>> 0);
  if (typeof name !== "string" || !isKey) {
    throw new TypeError(
      `an Item has the name ${String(name).slice(0, 80)} and the key ${String(key).slice(0, 80)}; ` +
        `a name is a string, and a key is an integer from 0 to ${2 ** 32 - 1}`,
    );
  }
  return { name, key, data: toBytes(data) };
}

/** @param {unknown} value */
function toSet(value) {
  if (value === undefined || value === null) return [];
  return Array.isArray(value) ? Array.from(value, toFields) : [toFields(value)];
}

module.exports = { Item, toBytes, toJson, toSet };
