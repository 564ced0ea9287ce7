// What Node runs in place of the script. It loads the script before the snapshot, and then runs it
// as a handler or as a program.
"use strict";

const { getHeapCodeStatistics, setFlagsFromString } = require("node:v8");

// What V8 compiles in a call is lost with the call, so it is all compiled at once, and kept.
setFlagsFromString("--no-lazy");
setFlagsFromString("--no-flush-bytecode");
// Nor must a batch of functions that start-up has made hot be left for each call to compile.
setFlagsFromString("--no-baseline-batch-compilation");

const { readFileSync, writeSync } = require("node:fs");
const Module = require("node:module");
const { constants } = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");

const { addon, calls, hasCalls, isServer, outputNames } = require("./system.js");
const { isPending, makeCall } = require("./call.js");
const {
  Mistake,
  describe,
  exit,
  fail,
  listed,
  setPlace,
  withoutOurFrames,
} = require("./errors.js");
const { bind } = require("./inputs.js");
const random = require("./random.js");
const seeds = require("./seeds.js");
const streams = require("./streams.js");
const time = require("./time.js");
const { compilePatterns, rehearse, warmUpNode } = require("./warm.js");

/** @type {import("./types").Outline} */
const outline = JSON.parse(readFileSync("/app/.dandelion-script", "utf8"));
// A server is a program, whatever it exports.
if (isServer) outline.handler = outline.mistake = null;
const file = outline.compiled ?? outline.path;
const isModule = outline.isModule || file.endsWith(".mjs");

const lambda = "DANDELION_LAMBDA" in process.env ? require("./lambda.js") : null;
if (lambda) Object.assign(outline, { handler: lambda.outline, mistake: null });

const onlyChecks = "DANDELION_CHECK_ONLY" in process.env;
delete process.env.DANDELION_CHECK_ONLY;

/** @type {"warming up" | "loading" | "running"} */
let phase = "warming up";

/** Whether Node is to print the error that is on its way. */
let isLeftToNode = false;

/** @param {unknown} error */
function refuse(error) {
  // Only Node knows where the mistake in an ES module is, and it says so only when it ends.
  if (error instanceof SyntaxError && error.stack?.startsWith("SyntaxError")) {
    error.stack = `${withoutOurFrames(error.stack)}\n    at ${outline.path}`;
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
    if (event === "beforeExit") whenIdle(isHeard);
    if (event === "exit") addon.exit(Number(process.exitCode ?? given[0]));
    return isHeard;
  }
  Reflect.set(process, "emit", emitting);
}

/** The event loop has run dry. @param {boolean} isHeard Whether a listener may have revived it. */
function whenIdle(isHeard) {
  if (phase === "loading") {
    refuse(new Mistake("the top level awaits a promise that nothing can settle"));
  } else if (isPending()) {
    if (lambda?.finishWhenIdle() || time.awaitEarlyTimers()) setImmediate(() => {});
    else fail(new Mistake("`handler` returned a promise that nothing can settle"));
  } else if (!isHeard) {
    exit();
  }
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
  const named = (/** @type {any} */ it) => it?.handler ?? (lambda ? it?.lambdaHandler : undefined);
  const places = [named(exported), named(exported?.default), exported?.default, exported];
  const handler = places.find((it) => it !== undefined);
  if (typeof handler === "function") return lambda ? lambda.adapt(handler) : handler;
  throw new Mistake(
    places[0] === undefined
      ? `the script exports ${listed(Object.keys(exported ?? {}))}, and no \`handler\`; export one`
      : "the export `handler` is not a function; rename it",
  );
}

/** Runs the script until it waits for a connection, and has answered its warm-up requests.
 * @param {() => void} halfway Comes in the middle of those. */
function startServer(halfway) {
  phase = "running";
  // Or a collection that the warm-up has begun would be finished in every call.
  setFlagsFromString("--no-incremental-marking");
  return new Promise((resolve) => {
    process.on("SIGPWR", () => (addon.call(calls.SERVER) === 1 ? halfway() : resolve(undefined)));
    addon.call(calls.SERVER, constants.signals.SIGPWR);
    setImmediate(() => Module.runMain(file));
  });
}

/** Returns what collects garbage. */
function makeCollector() {
  setFlagsFromString("--expose-gc");
  const gc = vm.runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return (onlyYoung = false) => {
    // An object leaves the young generation at its second collection.
    if (onlyYoung) [1, 2].forEach(() => gc({ type: "minor" }));
    else gc();
    // This walks the heap, so V8 finishes sweeping, which it would otherwise leave to each call.
    getHeapCodeStatistics();
  };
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
  if (mistake || (onlyChecks && !handler && !isServer)) await parse();
  if (mistake) throw new Mistake(mistake.message);

  const collect = makeCollector();
  let isWarm = false;
  const settle = () => {
    if (onlyChecks) return;
    collect(isWarm);
    compilePatterns(outline.patterns);
    setFlagsFromString("--baseline-batch-compilation");
  };
  /** @type {import("./types").Plan | null} */
  const plan = handler && {
    handler: () => {},
    takesObject: handler.takesObject,
    parameters: bind(handler.parameters, handler.takesObject),
    outputs: outputNames.map((name, set) => ({ name, set })),
    end: exit,
  };
  if (!onlyChecks) await warmUpNode();
  if (!onlyChecks && hasCalls) {
    require("./requests.js").rehearse();
    await require("./network.js").rehearse();
  }
  const takesRequest = plan?.parameters.some(({ parameter }) => parameter.form === "request");
  // Lambda's adapters for Hono and the like use those classes too.
  if (!onlyChecks && plan && (lambda || takesRequest || outputNames.includes("response"))) {
    await require("./web.js").rehearse();
  }
  if (!onlyChecks && plan) await rehearse(plan);
  phase = "loading";
  random.forgetSeed();
  const isShared = addon.call(calls.STARTING) === 1;
  if (!plan && !isServer) {
    seeds.stop();
    settle();
    return () => Module.runMain(file);
  }
  let isInCall = false;
  seeds.start((isToWait) => {
    // A check that is cut short by a wait would keep calls from sharing any of start-up.
    if (onlyChecks && isToWait) addon.exit(0);
    isInCall = true;
    settle();
    // The rest of the script is loaded in each call, which needs little of it compiled.
    setFlagsFromString("--lazy");
    addon.call(calls.FORGET);
    addon.call(calls.READY);
  });
  if (!plan) {
    // A full collection drops the shapes of a request's objects, and the code that was compiled for them.
    await startServer(() => (collect(), (isWarm = true)));
    seeds.stop();
    if (!isInCall) settle();
    // The library OS takes the snapshot when the event loop next waits.
    return () => {};
  }
  plan.handler = await loadHandler();
  // The clock only jumps once every thread waits, so this finishes the work that the script has begun.
  // In a function with `calls` it would really wait, unless start-up is shared.
  if (!isInCall && (isShared || !hasCalls)) await sleep(100);
  seeds.stop();
  if (!isInCall) settle();
  return () => {
    addon.call(calls.READY);
    makeCall(plan);
  };
}

process.argv[1] = file;
process.execArgv = [];
if (outline.compiled) process.setSourceMapsEnabled(true);
streams.install();
random.install();
time.install(outline.handler !== null);
seeds.install();
if (hasCalls) require("./network.js").install();
takeOverExit();

load().then((begin) => {
  phase = "running";
  if (onlyChecks) addon.exit(0);
  // Outside this promise, so that the script's ticks and microtasks keep their usual order.
  setImmediate(() => {
    random.forgetSeed();
    time.endStartUp();
    addon.call(calls.FORGET);
    begin();
  });
}, refuse);
