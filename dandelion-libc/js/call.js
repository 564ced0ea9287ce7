// One call of a handler. This is all that runs between the snapshot and the exit.
"use strict";

const { fail } = require("./errors.js");
const { argument } = require("./inputs.js");
const { putResult, withMessage } = require("./results.js");

/** @typedef {import("./types").Plan} Plan */

/** Whether the handler has returned a promise that has not been settled. */
let isPending = false;

/** @param {Plan} plan @param {unknown} result */
function finish(plan, result) {
  isPending = false;
  // A handler without a result may have begun to print or to write files, so the event loop runs on.
  if (result === undefined || result === null) return;
  const later = withMessage(plan.outputs, result);
  if (later) return void finishLater(plan, later);
  putResult(plan.outputs, result);
  plan.end();
}

/** @param {Plan} plan @param {unknown} promise */
async function finishLater(plan, promise) {
  try {
    isPending = true;
    finish(plan, await promise);
  } catch (error) {
    fail(error);
  }
}

/** @param {Plan} plan */
function makeCall(plan) {
  try {
    const { handler, parameters } = plan;
    const values = [];
    for (let index = 0; index < parameters.length; index++) {
      values[index] = argument(parameters[index].parameter, parameters[index].set);
    }
    const result = plan.takesObject ? handler(byName(parameters, values)) : handler(...values);
    const { then } = /** @type {{ then?: unknown }} */ (result ?? {});
    if (typeof then === "function") finishLater(plan, result);
    else finish(plan, result);
  } catch (error) {
    fail(error);
  }
}

/** @param {Plan["parameters"]} parameters @param {unknown[]} values */
function byName(parameters, values) {
  /** @type {Record<string, unknown>} */
  const inputs = {};
  for (let index = 0; index < values.length; index++) {
    inputs[parameters[index].parameter.name] = values[index];
  }
  return inputs;
}

module.exports = { makeCall, isPending: () => isPending };
