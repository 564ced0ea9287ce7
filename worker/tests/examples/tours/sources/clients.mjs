// Uses Node's own clients, with nothing of Dandelion's, on server.cjs.
import { deepStrictEqual as same, match, rejects, throws } from "node:assert";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { rootCertificates } from "node:tls";

/** @param {string} origin @param {typeof http | typeof https} client */
async function visit(origin, client) {
  const body = Buffer.alloc(300_000, "é\0");
  const options = { method: "POST", headers: { sent: "yes" } };
  const echo = await fetch(`${origin}/moved`, { ...options, body: new Blob([body]) });
  same([echo.status, echo.url, echo.headers.get("seen")], [201, `${origin}/echo`, "yes"]);
  same(Buffer.from(await echo.arrayBuffer()), body);
  const get = async (path) => (await fetch(origin + path)).text();
  same(await get("/zipped"), "unzipped");
  same(await Promise.all(["/meet", "/meet", "/meet"].map(get)), ["met", "met", "met"]);
  const signal = AbortSignal.timeout(20);
  await rejects(fetch(`${origin}/never`, { signal }), { name: "TimeoutError" });

  const request = client.request(`${origin}/echo`, { ...options, ca: rootCertificates[0] });
  request.write("in ");
  const [response] = await once(request.end("pieces"), "response");
  same([response.headers["set-cookie"], await text(response)], [["a=1", "b=2"], "in pieces"]);

  // The server is there, but by this address it is not allowed.
  const refused = origin.replace("localhost", "127.0.0.1");
  match((await fetch(refused).catch((it) => it)).cause.message, /ECONNREFUSED.*--allow-host/);
  await rejects(once(client.get(refused), "response"), /--allow-host/);
}

/** @param {string} url The two ports. */
export async function handler(url) {
  const [plain, secure] = url.split(",");
  await visit(`http://localhost:${plain}`, http);
  await visit(`https://localhost:${secure}`, https);
  const options = { host: "localhost", port: secure, cert: "mine", key: "mine" };
  throws(() => https.get(options), /cannot use a client certificate/);
  return "done";
}
