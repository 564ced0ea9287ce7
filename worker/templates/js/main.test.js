// A handler is an ordinary function, so `npm test` can call it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { handler } from "./main.js";

test("it greets by name", () => {
  assert.equal(handler("Ada"), "Hello, Ada!\n");
});
