// Requests to the worker, with the token. Paths are relative, so a proxy may add a prefix.

/** @import { Problem } from "./wire.js" */

const TOKEN = "dandelion-token";
const TIMEOUT_MS = 15_000;

/** Fires `refused` when the worker wants another token. */
export const access = new EventTarget();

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
 * Throws a `Failure` unless the status is 2xx.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options = { signal: AbortSignal.timeout(TIMEOUT_MS) }) {
  const headers = new Headers(options.headers);
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const reply = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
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
 * For `catch`: turns a 404 into null.
 * @param {unknown} error
 */
export function nullIfNotFound(error) {
  if (Failure.of(error).status === 404) return null;
  throw error;
}
