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

exports.Item = Item;
