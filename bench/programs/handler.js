// A small handler, like that of handler.py. As a script it serves one request.
"use strict";

const WORD = /[a-z]+/g;

/** @param {string} request */
function handler(request) {
  const order = JSON.parse(request);
  /** @type {string[]} */
  const words = order.text.toLowerCase().match(WORD);
  const longest = words.reduce((best, word) => (word.length > best.length ? word : best));
  return JSON.stringify({ user: order.user, words: words.length, longest });
}

module.exports = { handler };

if (require.main === module) console.log(handler(require("node:fs").readFileSync(0, "utf8")));
