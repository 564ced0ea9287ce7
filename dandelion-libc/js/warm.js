// Runs the path of a call before the snapshot, with handlers of our own. Whatever V8 and the dynamic
// linker would do on first use is otherwise done again in every call.
"use strict";

const crypto = require("node:crypto");
const { readFileSync, readdirSync, statSync } = require("node:fs");
const { readFile } = require("node:fs/promises");

const { makeCall } = require("./call.js");
const { exitCode } = require("./errors.js");
const { muted } = require("./streams.js");
const { NO_SET } = require("./system.js");

/** V8 gives a function its inline caches after about eight runs. */
const ROUNDS = 20;

/** The parts of Node that most handlers use, as far as they leave no trace. */
async function warmUpNode() {
  for (let round = 0; round < ROUNDS; round++) {
    muted(() => {
      console.log("text");
      console.log("text", round, { list: [0.5, "text"], nothing: null });
      console.error("%s", "text");
      process.stdout.write(Buffer.from("bytes"));
    });
    await new Promise((resolve) => process.once("beforeExit", () => setImmediate(resolve)));
    process.listenerCount("exit");
    exitCode();
    Buffer.concat([Buffer.from("dGV4dA", "base64"), Buffer.alloc(1)]).toString();
    crypto.createHash("sha256").update(crypto.randomUUID()).digest("hex");
    Math.random();
    await new Promise((resolve) => setTimeout(resolve));
  }
  new TextDecoder().decode(new TextEncoder().encode(new Date(0).toISOString()));
  new URL("http://localhost/?a=b").searchParams.get("a");
  Buffer.from("text").subarray(1).toString("base64");
  readdirSync(__dirname);
  statSync(__filename).isFile();
  readFileSync(__filename);
  await readFile(__filename, "utf8");
}

/** Makes calls by `plan`, which is changed and put back, since V8 learns the shapes of objects.
 * @param {import("./types").Plan} plan */
async function rehearse(plan) {
  const { handler, parameters, outputs, end } = plan;
  const sets = [...parameters, ...outputs].map((it) => ({ it, set: it.set }));
  // Every other form takes the one item of `NO_SET`.
  const forms = parameters.map(({ parameter }) => ({ parameter, form: parameter.form }));
  const choosy = forms.filter(({ form }) => form === "boolean" || form === "request");
  sets.forEach(({ it }) => (it.set = NO_SET));
  choosy.forEach(({ parameter }) => (parameter.form = "text"));
  for (let round = 0; round < ROUNDS; round++) {
    for (const value of [`round ${round}`, round, { round }, [round], Buffer.from("bytes")]) {
      const result =
        outputs.length === 1 ? value : Object.fromEntries(outputs.map(({ name }) => [name, value]));
      for (plan.handler of [() => result, async () => result]) {
        await new Promise((resolve) => {
          plan.end = () => resolve(undefined);
          makeCall(plan);
        });
      }
    }
  }
  sets.forEach(({ it, set }) => (it.set = set));
  choosy.forEach(({ parameter, form }) => (parameter.form = form));
  Object.assign(plan, { handler, end });
}

/** V8 compiles a regular expression when it has been used, and shares the code among equal ones
 * until the next collection but one. @param {string[]} literals */
function compilePatterns(literals) {
  for (const literal of literals) {
    const end = literal.lastIndexOf("/");
    try {
      const pattern = new RegExp(literal.slice(1, end), literal.slice(end + 1));
      for (const text of ["a", "a", "\u0100", "\u0100"]) text.search(pattern);
    } catch {
      // The worker has taken a division for one.
    }
  }
}

module.exports = { compilePatterns, rehearse, warmUpNode };
