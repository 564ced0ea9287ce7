// Runs the path of a call before the snapshot, with handlers of our own. Whatever V8 and the dynamic
// linker would do on first use is otherwise done again in every call.
"use strict";

const { Console } = require("node:console");
const crypto = require("node:crypto");
const { access } = require("node:fs/promises");
const { Writable } = require("node:stream");

const { makeCall } = require("./call.js");
const { NO_SET } = require("./system.js");

/** V8 gives a function its inline caches after about eight runs. */
const ROUNDS = 20;

/** @type {import("./types").Form[]} */
const FORMS = ["text", "number", "json", "bytes", "item"];

/** Standard output, the console, the thread pool and generators, as far as they leave no trace. */
async function warmUpNode() {
  const sink = new Console(new Writable({ write: (_chunk, _encoding, done) => done() }));
  for (let round = 0; round < ROUNDS; round++) {
    sink.log("text", round, { list: [0.5, "text"], nothing: null });
    sink.error("%s", "text");
    process.stdout.write("");
    process.stderr.write("");
    crypto.randomUUID();
    Math.random();
  }
  crypto.createHash("sha256").update("text").digest("hex");
  new TextDecoder().decode(new TextEncoder().encode(new Date(0).toISOString()));
  await access("/");
  await new Promise((resolve) => setImmediate(resolve));
}

/** Makes calls that have the shape of those of `plan`. @param {import("./types").Plan} plan */
async function rehearse(plan) {
  const parameters = plan.parameters.map(({ parameter }) => {
    const form = FORMS.includes(parameter.form) ? parameter.form : "text";
    return { parameter: { ...parameter, form }, set: NO_SET };
  });
  const outputs = plan.outputs.map(({ name }) => ({ name, set: NO_SET }));
  for (let round = 0; round < ROUNDS; round++) {
    for (const value of [`round ${round}`, { round, text: "text" }, [round], Buffer.from("bytes")]) {
      const result =
        outputs.length === 1 ? value : Object.fromEntries(outputs.map(({ name }) => [name, value]));
      for (const handler of [() => result, async () => result]) {
        await new Promise((end) => {
          makeCall({ ...plan, handler, parameters, outputs, end: () => end(undefined) });
        });
      }
    }
  }
}

module.exports = { rehearse, warmUpNode };
