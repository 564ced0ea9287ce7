// Calls a handler as AWS Lambda does, in a function with the setting `lambda`.
"use strict";

const crypto = require("node:crypto");

const { Mistake } = require("./errors.js");

/** @typedef {(error?: unknown, result?: unknown) => void} Callback */

const timeout = Number(process.env.DANDELION_LAMBDA);
delete process.env.DANDELION_LAMBDA;

/** To call.js it is a handler that takes a list of strings, and returns a string.
 * @type {import("./types").Outline["handler"]} */
const outline = {
  line: 1,
  takesObject: false,
  parameters: [{ name: "event", form: "text", isList: true, isOptional: false }],
};

/** Ends the call once the event loop has run dry. @type {(() => void) | null} */
let onIdle = null;

/** It reads the clock and random bytes only when asked, so that a result can be cached.
 * @param {Callback} done */
function makeContext(done) {
  const { AWS_LAMBDA_FUNCTION_NAME: name, AWS_REGION: region = "local" } = process.env;
  let [id, deadline] = ["", 0];
  return {
    functionName: name,
    functionVersion: process.env.AWS_LAMBDA_FUNCTION_VERSION,
    memoryLimitInMB: process.env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
    invokedFunctionArn: `arn:aws:lambda:${region}:000000000000:function:${name}`,
    logGroupName: `/aws/lambda/${name}`,
    logStreamName: process.env.AWS_LAMBDA_FUNCTION_VERSION,
    identity: undefined,
    clientContext: undefined,
    callbackWaitsForEmptyEventLoop: true,
    get awsRequestId() {
      return (id ||= crypto.randomUUID());
    },
    getRemainingTimeInMillis() {
      deadline ||= performance.now() + timeout;
      return Math.max(0, Math.round(deadline - performance.now()));
    },
    done,
    succeed: (/** @type {unknown} */ result) => done(null, result),
    fail: (/** @type {unknown} */ error) => done(error ?? "the handler has failed"),
  };
}

/** @param {string[]} events */
function parse(events) {
  if (events.length > 1) {
    throw new Mistake(
      `it takes one event, and was given ${events.length}; call it in a \`for each\``,
    );
  }
  try {
    return JSON.parse(events[0] || "{}");
  } catch (error) {
    throw new Mistake(`the event is not JSON (${Object(error).message}); correct the input`);
  }
}

/** @param {import("./types").Handler} handler @param {unknown} event */
function run(handler, event) {
  return new Promise((resolve, reject) => {
    /** @type {Callback} */
    const done = (error, result) =>
      error === undefined || error === null ? resolve(result) : reject(error);
    const context = makeContext(done);
    let isCalledBack = false;
    /** @type {Callback} */
    const callback = (error, result) => {
      if (isCalledBack) return;
      isCalledBack = true;
      if (context.callbackWaitsForEmptyEventLoop && !error) onIdle = () => done(error, result);
      else done(error, result);
    };
    const returned = handler(event, context, callback);
    if (typeof Object(returned).then === "function") {
      Promise.resolve(returned).then(resolve, reject);
    } else if (!isCalledBack) {
      // It may yet call back, and what it has returned, such as a timer, is then no result.
      onIdle = () => resolve(handler.length < 3 ? returned : null);
    }
  });
}

/** @param {import("./types").Handler} handler @returns {import("./types").Handler} */
function adapt(handler) {
  return async (events) => {
    const result = await run(handler, parse(/** @type {string[]} */ (events)));
    return JSON.stringify(result) ?? "null";
  };
}

/** The event loop has run dry. Returns whether that gives the handler its result. */
function finishWhenIdle() {
  const finish = onIdle;
  onIdle = null;
  finish?.();
  return finish !== null;
}

module.exports = { adapt, finishWhenIdle, outline };
