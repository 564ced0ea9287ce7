// Prepares Node's own HTTP clients, in a function with `calls`.
//
// The library OS is the other end of every socket, and ends TLS with a certificate of its own. The
// worker then makes the request, and checks the real server's certificate.
"use strict";

const { readFileSync } = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const { beginCall } = require("./seeds.js");
const { addon } = require("./system.js");

const ROOTS = "/etc/ssl/certs/ca-certificates.crt";

/** The library OS answers requests to this host itself. */
const REHEARSAL = "rehearsal.dandelion.invalid";

/** V8 gives a function its inline caches after about eight runs. */
const ROUNDS = 3;

/** @param {tls.SecureContextOptions} [options] */
const hasIdentity = (options) => [options?.cert, options?.pfx].some((it) => it?.length);

/** Has every TLS client trust the library OS's root, in place of Node's roots or its own. */
function trustOurRoot() {
  const { connect, createSecureContext } = tls;
  const secureContext = createSecureContext({ ca: readFileSync(ROOTS) });
  /** The contexts that hold a certificate. @type {WeakSet<tls.SecureContext>} */
  const identities = new WeakSet();
  tls.createSecureContext = (options) => {
    const context = createSecureContext(options);
    if (hasIdentity(options)) identities.add(context);
    return context;
  };
  tls.connect = (/** @type {any[]} */ ...given) => {
    // The options may follow a port and a host, and a callback may follow them.
    const callback = typeof given.at(-1) === "function" ? given.splice(-1) : [];
    const isOptions = typeof given.at(-1) === "object";
    const options = isOptions ? { ...given.pop() } : {};
    if (hasIdentity(options) || identities.has(options.secureContext)) {
      const message =
        "a function cannot use a client certificate, since the worker makes its TLS connections; " +
        "remove `cert` or `pfx`, and authenticate with a header";
      throw Object.assign(new Error(message), { code: "ERR_DANDELION_CLIENT_CERTIFICATE" });
    }
    return Reflect.apply(connect, tls, [...given, { ...options, secureContext }, ...callback]);
  };
}

function watchSockets() {
  const { connect, _destroy } = net.Socket.prototype;
  /** A request of the top level is made in each call. @this {net.Socket} */
  net.Socket.prototype.connect = function (/** @type {unknown[]} */ ...given) {
    beginCall(true);
    return Reflect.apply(connect, this, given);
  };
  /** @param {NodeJS.ErrnoException | null} error */
  net.Socket.prototype._destroy = function (error, done) {
    const reason = error?.errno ? addon.reason(-error.errno) : "";
    if (error && reason) {
      const message = `${error.message}: ${reason}`;
      error.stack = error.stack?.replace(error.message, () => message);
      error.message = message;
    }
    _destroy.call(this, error, done);
  };
}

/** @param {typeof http | typeof https} client @param {string} url @param {string} method */
function request(client, url, method) {
  return new Promise((resolve, reject) => {
    const headers = { "content-type": "application/json" };
    client
      .request(url, { method, headers }, (response) =>
        response.on("data", () => {}).on("end", resolve),
      )
      .on("error", reject)
      .end(method === "GET" ? undefined : "{}");
  });
}

/** Loads the clients and runs them, which each call would otherwise have to do. */
async function rehearse() {
  for (let round = 0; round < ROUNDS; round++) {
    for (const [scheme, client] of Object.entries({ http, https })) {
      const url = `${scheme}://${REHEARSAL}/path?round=${round}`;
      await request(client, url, "GET");
      await request(client, url, "POST");
      // A flag can turn off `fetch`, or the WebAssembly that it needs.
      if (!("fetch" in globalThis && "WebAssembly" in globalThis)) continue;
      const headers = { "content-type": "application/json" };
      await (await fetch(url)).text();
      await (await fetch(url, { method: "POST", headers, body: "{}" })).json();
    }
  }
}

function install() {
  trustOurRoot();
  watchSockets();
}

module.exports = { install, rehearse };
