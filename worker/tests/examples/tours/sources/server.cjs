// Serves HTTP and HTTPS on loopback, and prints the two ports.
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { buffer } = require("node:stream/consumers");
const { gzipSync } = require("node:zlib");

const waiting = [];

async function answer(request, response) {
  const body = await buffer(request);
  if (request.url === "/moved") {
    response.writeHead(307, { location: "/echo" }).end();
  } else if (request.url === "/zipped") {
    response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync("unzipped"));
  } else if (request.url === "/meet") {
    if (waiting.push(response) === 3) waiting.splice(0).forEach((it) => it.end("met"));
  } else if (request.url === "/echo") {
    response.writeHead(201, { "set-cookie": ["a=1", "b=2"], seen: `${request.headers.sent}` });
    response.end(body);
  }
}

const identity = { cert: readFileSync("cert"), key: readFileSync("key") };
const servers = [require("http").createServer(answer), require("https").createServer(identity, answer)];
Promise.all(servers.map((it) => once(it.listen(0, "127.0.0.1"), "listening"))).then(() =>
  console.log(servers.map((it) => it.address().port).join()),
);
