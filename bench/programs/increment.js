// Adds one to a number. As a script it is a server, which all requests share.
"use strict";

/** @param {string} number */
function handler(number) {
  return String(Number(number) + 1);
}

module.exports = { handler };

if (require.main === module) {
  const server = require("node:http").createServer((request, response) => {
    let body = "";
    request.on("data", (piece) => (body += piece));
    request.on("end", () => response.end(handler(body)));
  });
  server.listen(Number(process.env.PORT), "127.0.0.1");
}
