// Requests to the worker, with the token. Paths are relative, so a proxy may add a prefix.

/** @import { Problem } from "./wire.js" */

const TOKEN = "dandelion-token";

/** After this long, a request counts as slow, and the worker's health check has as long again. */
const SLOW_MS = 4000;

/** Fires `refused` when the worker wants another token. */
export const access = new EventTarget();

/** Fires `change` when `slowRequests` has changed. */
export const activity = new EventTarget();

/** How many requests are slow, although the worker is alive. */
export let slowRequests = 0;

export class Failure extends Error {
  /**
   * @param {number} status 0 if there was no reply.
   * @param {Problem} problem
   */
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.problem = problem;
  }

  /** @param {unknown} error */
  static of(error) {
    if (error instanceof Failure) return error;
    return new Failure(0, { code: "console", detail: `the console failed: ${error}` });
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * Sends a request, which may take however long while the worker passes its health check. Its own
 * error then says more than a time-out could.
 * @param {string} path
 * @param {RequestInit} options
 */
async function watched(path, options) {
  const hung = new AbortController();
  let isOver = false;
  let isSlow = false;
  const count = (/** @type {number} */ change) => {
    slowRequests += change;
    activity.dispatchEvent(new Event("change"));
  };
  const timer = setInterval(async () => {
    const check = fetch("healthz", { cache: "no-store", signal: AbortSignal.timeout(SLOW_MS) });
    if (!(await check.catch(() => null))) hung.abort();
    else if (!isOver && !isSlow) count(Number((isSlow = true)));
  }, SLOW_MS);
  try {
    return await fetch(path, { ...options, signal: hung.signal });
  } catch (error) {
    if (!hung.signal.aborted) throw error;
    const detail = "the worker takes connections but does not answer; it may be stopped or frozen";
    throw new Failure(0, { code: "unreachable", detail });
  } finally {
    isOver = true;
    clearInterval(timer);
    if (isSlow) count(-1);
  }
}

/**
 * Throws a `Failure` unless the status is 2xx. Only its own `signal` ends a request that has one.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options = {}) {
  const headers = new Headers(options.headers);
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const send = options.signal ? fetch : watched;
  const reply = await send(path, { ...options, headers, cache: "no-store" }).catch((error) => {
    if (error instanceof Failure) throw error;
    const detail = "the worker does not answer; check that it is running";
    throw new Failure(0, { code: "unreachable", detail });
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && token === sessionStorage.getItem(TOKEN)) {
    access.dispatchEvent(new Event("refused"));
  }
  const problem = await reply.json().catch(() => null);
  const fallback = { code: `HTTP ${reply.status}`, detail: "this reply is not the worker's own" };
  throw new Failure(reply.status, typeof problem?.detail === "string" ? problem : fallback);
}

/**
 * The JSON at `v1/COLLECTION` or `v1/COLLECTION/NAME`.
 * @param {string} collection It may end in a query if there is no name.
 * @param {string} [name]
 */
export async function get(collection, name) {
  const member = name === undefined ? "" : `/${encodeURIComponent(name)}`;
  return (await request(`v1/${collection}${member}`)).json();
}

/**
 * A query without the parameters that are empty.
 * @param {Record<string, string | null | undefined>} parameters
 */
export function search(parameters) {
  const given = Object.entries(parameters).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return `?${new URLSearchParams(given)}`;
}

/**
 * For `catch`: turns a 404 into null.
 * @param {unknown} error
 */
export function nullIfNotFound(error) {
  if (Failure.of(error).status === 404) return null;
  throw error;
}
