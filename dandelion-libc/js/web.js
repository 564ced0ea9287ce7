// Converts between HTTP messages and the standard classes `Request` and `Response`.
"use strict";

const REQUEST_LINE = /^(?:(\S+) +)?(https?:\/\/[^ ]+)(?: +HTTP\/[\d.]+)?$/;

/** Reads a request in the form that `system_HTTP` takes, which may be only a URL. @param {Buffer} message */
function toRequest(message) {
  const end = /\n\r?\n/.exec(message.toString("latin1", 0, 1 << 20));
  const head = message.toString("latin1", 0, end?.index);
  const [first, ...lines] = head.replace(/^[ \r\n]+/, "").split("\n");
  const line = REQUEST_LINE.exec(Buffer.from(first, "latin1").toString().trim());
  if (!line) throw new RangeError("it does not start with a line like `GET http://localhost/path`");
  const [, method = "GET", url] = line;
  const headers = lines
    .filter((it) => it.trim())
    .map((it) => [it.split(":", 1)[0], it.slice(it.indexOf(":") + 1)]);
  const body = message.subarray(end ? end.index + end[0].length : message.length);
  const hasBody = body.length > 0 && method !== "GET" && method !== "HEAD";
  return new Request(url, { method, headers, body: hasBody ? body : null });
}

/** It goes by the tag, since naming the class would load it. @param {any} value @returns {value is Response} */
const isResponse = (value) => value?.[Symbol.toStringTag] === "Response";

/** `Headers` has already refused line breaks. @param {Response} response */
async function toMessage(response) {
  const { status, headers, url } = response;
  // `fetch` has decoded the body of such a response, and left its headers as they were.
  const stale =
    url && headers.has("content-encoding") ? ["content-encoding", "content-length"] : [];
  let head = `HTTP/1.1 ${status} ${require("node:http").STATUS_CODES[status] ?? ""}\r\n`;
  for (const [name, value] of headers) {
    if (!stale.includes(name)) head += `${name}: ${value}\r\n`;
  }
  const body = Buffer.from(await response.arrayBuffer());
  return Buffer.concat([Buffer.from(`${head}\r\n`, "latin1"), body]);
}

/** Loads those classes and runs them, which each call would otherwise have to do. */
async function rehearse() {
  for (let round = 0; round < 10; round++) {
    const request = (/** @type {string} */ method) =>
      toRequest(
        Buffer.from(`${method} http://localhost/?a=b HTTP/1.1\r\nhost: localhost\r\n\r\n{}`),
      );
    await toMessage(Response.json(await request("POST").json()));
    await toMessage(new Response(await request("POST").text(), { headers: { a: "b" } }));
    await toMessage(new Response(request("GET").headers.get("host"), { status: 201 }));
  }
}

module.exports = { isResponse, rehearse, toMessage, toRequest };
