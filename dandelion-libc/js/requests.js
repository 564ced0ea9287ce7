// Sends the calls that a script makes with the package `dandelion`. abi/src/message.rs has the encoding.
"use strict";

const { beginCall } = require("./seeds.js");
const { addon } = require("./system.js");

/** @typedef {import("./types").Fields} Fields */

const ITEM_HEADER = 16;

/** Why a call may fail without a reply, by `errno`. @type {Record<number, [string, string]>} */
const REFUSALS = {
  1: ["invalid_request", "this function has no `calls`; name it in that setting"],
  12: ["out_of_memory", "there is no room for it; pass less, or raise `memory`"],
  24: ["limit_exceeded", "too many calls and files are open; make fewer at once"],
  27: ["too_large", "its inputs are 4 GiB or more; pass less"],
};

/** Gives null if the message is too long. @param {string} name @param {Fields[][]} sets */
function encode(name, sets) {
  let size = 8 + Buffer.byteLength(name) + 4 * sets.length;
  for (const set of sets) {
    for (const item of set) size += ITEM_HEADER + Buffer.byteLength(item.name) + item.data.length;
  }
  if (size >= 2 ** 32) return null;
  const message = Buffer.allocUnsafe(size);
  let at = message.writeUInt32LE(Buffer.byteLength(name), 0);
  at = message.writeUInt32LE(sets.length, at + message.write(name, at));
  for (const set of sets) {
    at = message.writeUInt32LE(set.length, at);
    for (const item of set) {
      at = message.writeUInt32LE(Buffer.byteLength(item.name), at);
      at = message.writeUInt32LE(item.data.length, at);
      at = message.writeUInt32LE(Number(item.key !== undefined), at);
      at = message.writeUInt32LE(item.key ?? 0, at);
      at += message.write(item.name, at);
      at += item.data.copy(message, at);
    }
  }
  return message;
}

/** @param {Buffer} message @returns {import("./types").Reply} */
function decode(message) {
  let at = 0;
  const number = () => message.readUInt32LE((at += 4) - 4);
  const bytes = (/** @type {number} */ size) => message.subarray(at, (at += size));
  const item = () => {
    const [nameSize, size, , key] = [number(), number(), number(), number()];
    return { name: bytes(nameSize).toString(), key, data: bytes(size) };
  };
  const code = bytes(number()).toString();
  const sets = Array.from({ length: number() }, () => Array.from({ length: number() }, item));
  return code ? { code, message: `${sets[0][0].data}`, stderr: `${sets[0][1].data}` } : sets;
}

/** @param {string} name @param {number} errno */
function refusal(name, errno) {
  const [code, reason] = REFUSALS[errno] ?? ["internal", `its descriptor has error ${errno}`];
  return { code, message: `cannot call \`${name}\`: ${reason}`, stderr: "" };
}

/** @type {import("./types").Send} */
function send(name, sets, signal) {
  beginCall(true);
  return new Promise((resolve, reject) => {
    const request = encode(name, sets);
    if (!request) return resolve(refusal(name, 27));
    const id = addon.start(request, (reply) => {
      signal?.removeEventListener("abort", cancel);
      resolve(typeof reply === "number" ? refusal(name, -reply) : decode(reply));
    });
    // It would be a part of every continuation until it is collected.
    request.fill(0);
    if (id < 0) return resolve(refusal(name, -id));
    signal?.addEventListener("abort", cancel, { once: true });

    function cancel() {
      addon.cancel(id);
      reject(signal?.reason);
    }
  });
}

/** Runs all of that but the system calls, so that V8 has learnt it before the snapshot. */
function rehearse() {
  for (let round = 0; round < 20; round++) {
    decode(encode("", [[{ name: "", key: 0, data: Buffer.from("text") }]]) ?? Buffer.of());
  }
}

module.exports = { rehearse, send };
