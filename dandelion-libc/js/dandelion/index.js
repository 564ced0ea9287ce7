// What a JavaScript function can import from Dandelion. It also works under plain Node.
"use strict";

class Item {
  /** @param {{ name?: string, key?: number, data?: unknown }} [fields] */
  constructor({ name = "", key, data = Buffer.alloc(0) } = {}) {
    this.name = name;
    this.key = key;
    this.data = data;
  }
}

/** @param {() => unknown} work */
function shared(work) {
  const run = Reflect.get(globalThis, Symbol.for("dandelion.shared"));
  return run ? run(work) : work();
}

exports.Item = Item;
exports.shared = shared;
