// Standard output and standard error, as the streams that Node would give for files. Its streams
// for pipes go through libuv, which costs a short call several times as much.
"use strict";

const { writeSync } = require("node:fs");
const { Writable } = require("node:stream");

let isMuted = false;

class StandardStream extends Writable {
  /** @param {number} fd */
  constructor(fd) {
    super({ decodeStrings: false });
    this.fd = fd;
  }

  /** @param {string | Buffer} chunk @param {BufferEncoding} encoding @param {(error?: Error) => void} done */
  _write(chunk, encoding, done) {
    try {
      const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
      const size = isMuted ? 0 : bytes.length;
      let written = 0;
      do written += writeSync(this.fd, bytes, written, size - written);
      while (written < size);
    } catch (error) {
      return done(/** @type {Error} */ (error));
    }
    done();
  }

  /** As in Node, it stays usable after a pipeline into it has ended. @param {Error | null} error @param {(error: Error | null) => void} done */
  _destroy(error, done) {
    done(error);
    Reflect.get(Writable.prototype, "_undestroy").call(this);
  }
}

function install() {
  for (const [name, fd] of Object.entries({ stdout: 1, stderr: 2 })) {
    const stream = new StandardStream(fd);
    Object.defineProperty(process, name, { get: () => stream });
  }
}

/** Runs `print`, and drops what it prints. @param {() => void} print */
function muted(print) {
  isMuted = true;
  print();
  isMuted = false;
}

module.exports = { install, muted };
