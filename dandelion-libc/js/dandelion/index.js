// What a JavaScript function can import from Dandelion. It also works under plain Node.
"use strict";

const { CallError, call, callWith, mock } = require("./calls.js");
const { Item } = require("./item.js");
const { Book, Queue, objects, state, waitForSignal } = require("./services.js");

/** @param {() => unknown} work */
function shared(work) {
  const run = Reflect.get(globalThis, Symbol.for("dandelion.shared"));
  return run ? run(work) : work();
}

// An ES module can import by name only what is assigned in this way.
exports.Book = Book;
exports.CallError = CallError;
exports.Error = CallError;
exports.Item = Item;
exports.Queue = Queue;
exports.call = call;
exports.callWith = callWith;
exports.objects = objects;
exports.shared = shared;
exports.state = state;
exports.testing = { mock };
exports.waitForSignal = waitForSignal;
