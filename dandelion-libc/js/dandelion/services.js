// Shared state, objects and signals. index.d.ts names the I/O function that each of these calls.
"use strict";

const { call, callWith } = require("./calls.js");
const { Item, toJson } = require("./item.js");

/** @typedef {InstanceType<typeof Item>} Received */

/** A name in a list, where the worker would take a line break for the start of another.
 * @param {string} name */
function line(name) {
  if (typeof name === "string" && name.trim() && !name.includes("\n")) return name;
  const shown = JSON.stringify(String(name).slice(0, 80));
  throw new TypeError(`${shown} cannot be a name; a name is one line of text that is not blank`);
}

/** @param {string | Iterable<string>} names */
const lines = (names) => Array.from(typeof names === "string" ? [names] : names, line);

/** An array is one item of JSON here, and not a set. @param {unknown} data */
const one = (data) => (data instanceof Item ? data : new Item({ data: data ?? null }));

/** @param {string | number} time A number is milliseconds. */
const span = (time) => (typeof time === "string" ? time : `${Math.max(0, Math.round(time))}ms`);

/** @param {Received[]} set */
const numberIn = (set) => Number(set[0].text);

const state = {
  /** @param {string} name @param {unknown} [fallback] */
  async get(name, fallback = null) {
    return (await call("system_JSONGet", line(name)))[0].json() ?? fallback;
  },

  /** @param {Iterable<string>} names */
  async getMany(names) {
    /** @type {Received[]} */
    const values = await call("system_JSONGet", lines(names));
    return Object.fromEntries(values.map((it) => [it.name, it.json()]));
  },

  /** @param {string} name @param {unknown} value */
  async set(name, value) {
    await call("system_JSONSet", line(name), toJson(value));
  },

  /** @param {Record<string, unknown> | Map<string, unknown>} values */
  async setMany(values) {
    const entries = values instanceof Map ? [...values] : Object.entries(values);
    const texts = entries.map(([, value]) => toJson(value));
    await call("system_JSONSet", lines(entries.map(([name]) => name)), texts);
  },

  /** @param {string} name */
  delete: (name) => state.set(name, null),

  /** @param {string} name @param {number | bigint} by */
  async increment(name, by = 1, { field = "" } = {}) {
    const [{ text }] = await call("system_JSONIncrement", name, field, by);
    return typeof by === "bigint" ? BigInt(text) : Number(text);
  },

  async names(prefix = "") {
    return (await call("system_JSONList", prefix)).map((/** @type {Received} */ it) => it.text);
  },

  /** @param {string} step @param {Iterable<string>} names @param {unknown} [given] */
  async transact(step, names, given) {
    return call("system_Transact", step, lines(names), given);
  },
};

const objects = {
  /** @param {unknown} data */
  async put(data) {
    return (await call("system_Store", one(data)))[0].text.trim();
  },

  /** @param {string} id */
  async get(id) {
    return (await call("system_Load", line(id.trim())))[0].data;
  },
};

class Book {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {unknown} record @param {Iterable<string>} tags */
  async append(record, tags = []) {
    return numberIn(await call("system_LogAppend", this.name, one(record), lines(tags)));
  }

  /** @param {unknown} record @param {number} last @param {Iterable<string>} tags */
  async appendIf(record, last, tags = []) {
    const positions = await call("system_LogAppendIf", this.name, one(record), lines(tags), last);
    return positions.length > 0 ? numberIn(positions) : null;
  }

  /** @param {number} position */
  read(position) {
    return this.#find("system_LogRead", position);
  }

  async *records({ tag = "", after = 0 } = {}) {
    for (let it; (it = await this.#find("system_LogNext", tag, after));) {
      after = it.position;
      yield it;
    }
  }

  /** @param {{ tag?: string, before?: number }} [options] */
  last({ tag = "", before } = {}) {
    return this.#find("system_LogPrevious", tag, before);
  }

  async tail(tag = "") {
    return numberIn(await call("system_LogTail", this.name, tag));
  }

  /** @param {number} before */
  async trim(before) {
    await call("system_LogTrim", this.name, before);
  }

  /** @param {string} callee @param {unknown[]} inputs */
  async #find(callee, ...inputs) {
    const [[record], positions] = await call(callee, this.name, ...inputs);
    return record ? Object.assign(record, { position: numberIn(positions) }) : null;
  }
}

class Queue {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {unknown[]} messages */
  async push(...messages) {
    await call("system_QueuePush", this.name, messages.map(one));
  }

  /** @param {{ count?: number, lease?: string | number, deliveries?: number }} [options] */
  async pop({ count = 1, lease = "30s", deliveries = 5 } = {}) {
    const options = `count=${count} lease=${span(lease)} deliveries=${deliveries}`;
    /** @type {Received[][]} */
    const [messages, receipts] = await call("system_QueuePop", this.name, options);
    return messages.map((it, index) => Object.assign(it, { receipt: receipts[index].text }));
  }

  /** @param {{ receipt: string } | string} message */
  async ack(message) {
    const receipt = typeof message === "string" ? message : message.receipt;
    return numberIn(await call("system_QueueAck", this.name, line(receipt.trim()))) === 1;
  }
}

/** @param {string} name @param {{ timeout?: string | number, signal?: AbortSignal }} [options] */
async function waitForSignal(name, { timeout = "", signal } = {}) {
  return (await callWith({ signal }, "system_Await", name, span(timeout)))[0] ?? null;
}

module.exports = { Book, Queue, objects, state, waitForSignal };
