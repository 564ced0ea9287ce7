// What Node runs in place of the script. It loads the script before the snapshot, and then runs it
// as a handler or as a program.
"use strict";

const { setFlagsFromString } = require("node:v8");

// What V8 compiles in a call is lost with the call, so it is all compiled at once, and kept.
setFlagsFromString("--no-lazy");
setFlagsFromString("--no-flush-bytecode");

const { readFileSync, writeSync } = require("node:fs");
const Module = require("node:module");
const { setTimeout: sleep } = require("node:timers/promises");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");

const { addon, calls, outputNames } = require("./system.js");
const { isPending, makeCall } = require("./call.js");
const { Mistake, describe, exit, fail, listed, setPlace, withoutOurFrames } = require("./errors.js");
const { bind } = require("./inputs.js");
const random = require("./random.js");
const time = require("./time.js");
const { rehearse, warmUpNode } = require("./warm.js");

/** @type {import("./types").Outline} */
const outline = JSON.parse(readFileSync("/app/.dandelion-script", "utf8"));
const file = outline.compiled ?? outline.path;
const isModule = outline.isModule || file.endsWith(".mjs");

const onlyChecks = "DANDELION_CHECK_ONLY" in process.env;
delete process.env.DANDELION_CHECK_ONLY;

/** Whether the script is being loaded. */
let isLoading = true;

/** Whether Node is to print the error that is on its way. */
let isLeftToNode = false;

/** @param {unknown} error */
function refuse(error) {
  // Only Node knows where the mistake in an ES module is, and it says so only when it ends.
  if (error instanceof SyntaxError && error.stack?.startsWith("SyntaxError")) {
    error.stack = withoutOurFrames(error.stack);
    isLeftToNode = true;
    throw error;
  }
  writeSync(2, `${describe(error)}\n`);
  addon.call(calls.REFUSE);
}

/** Takes over uncaught errors, and skips Node's shutdown, which writes to most of its pages. */
function takeOverExit() {
  const emit = /** @type {(...given: unknown[]) => boolean} */ (process.emit);
  /** @this {unknown} @param {string} event @param {unknown[]} given */
  function emitting(event, ...given) {
    const isHeard = emit.call(this, event, ...given);
    if (isLeftToNode) return isHeard;
    if (event === "uncaughtException" && !isHeard) fail(given[0]);
    if (event === "exit") addon.exit(Number(process.exitCode ?? given[0]));
    return isHeard;
  }
  Reflect.set(process, "emit", emitting);
  process.on("beforeExit", () => {
    if (isLoading) refuse(new Mistake("the top level awaits a promise that nothing can settle"));
    if (!isPending()) return;
    if (time.awaitEarlyTimers()) setImmediate(() => {});
    else fail(new Mistake("`handler` returned a promise that nothing can settle"));
  });
}

/** Parses the script and the ES modules that it imports, and runs none of them. */
async function parse() {
  if (!isModule && /\.c?js$/.test(file)) {
    const text = readFileSync(file, "utf8").replace(/^#!/, "//");
    vm.compileFunction(text, ["exports", "require", "module"], { filename: file });
    return;
  }
  const imports = `import "data:text/javascript,throw 0"; import "${pathToFileURL(file)}";`;
  await import(`data:text/javascript,${encodeURIComponent(imports)}`).catch((error) => {
    if (error !== 0) throw error;
  });
}

/** @returns {Promise<import("./types").Handler>} */
async function loadHandler() {
  const exported = isModule ? await import(pathToFileURL(file).href) : require(file);
  const places = [exported?.handler, exported?.default?.handler, exported?.default, exported];
  const handler = places.find((it) => it !== undefined);
  if (typeof handler === "function") return handler;
  throw new Mistake(
    places[0] === undefined
      ? `the script exports ${listed(Object.keys(exported ?? {}))}, and no \`handler\`; export one`
      : "the export `handler` is not a function; rename it",
  );
}

function collectGarbage() {
  setFlagsFromString("--expose-gc");
  const collect = vm.runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return collect;
}

/** Returns what begins the call. @returns {Promise<() => void>} */
async function load() {
  const { handler, mistake } = outline;
  setPlace(outline.path, (mistake ?? handler)?.line ?? 1);
  if (/\.[cm]?ts$/.test(file) && !Reflect.get(process.features, "typescript")) {
    throw new Mistake(
      `Node ${process.version} cannot run TypeScript; deploy the script with the command line, ` +
        "which compiles it, or use Node 22.18 or later",
    );
  }
  if (mistake || (onlyChecks && !handler)) await parse();
  if (mistake) throw new Mistake(mistake.message);

  const collect = collectGarbage();
  /** @type {import("./types").Plan | null} */
  const plan = handler && {
    handler: () => {},
    takesObject: handler.takesObject,
    parameters: bind(handler.parameters, handler.takesObject),
    outputs: outputNames.map((name, set) => ({ name, set })),
    end: exit,
  };
  if (!onlyChecks) await warmUpNode();
  if (!onlyChecks && plan) await rehearse(plan);
  random.forgetSeed();
  addon.call(calls.STARTING);
  if (!plan) {
    collect();
    return () => Module.runMain(file);
  }
  plan.handler = await loadHandler();
  // The clock only jumps once every thread waits, so this finishes the work that the script has begun.
  await sleep(100);
  if (!onlyChecks) collect();
  return () => {
    addon.call(calls.READY);
    makeCall(plan);
  };
}

process.argv[1] = file;
process.execArgv = [];
if (outline.compiled) process.setSourceMapsEnabled(true);
random.install();
time.install(outline.handler !== null);
takeOverExit();

let hasPool = false;
if (onlyChecks) random.watchForPools(() => (hasPool = true));

load().then((begin) => {
  isLoading = false;
  // The worker then sees that no two start-ups are alike.
  if (hasPool) writeSync(2, `\nseeded with ${Math.random()}`);
  if (onlyChecks) addon.exit(0);
  // Outside this promise, so that the script's ticks and microtasks keep their usual order.
  setImmediate(() => {
    random.forgetSeed();
    time.endStartUp();
    addon.call(calls.FORGET);
    begin();
  });
}, refuse);
