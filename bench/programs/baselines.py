"""Runs a handler outside Dandelion. Each line of standard input is a number of calls to make, and
is answered with the last call's reply.

    python3 baselines.py fork|in-place MODULE REQUEST_FILE
"""

import importlib
import os
import sys
from pathlib import Path

# Enough for every lazy import and cache, and for Python to specialise its bytecode.
WARM_UP_CALLS = 30


def main(mode: str, module: str, path: str) -> None:
    handler, request = importlib.import_module(module).handler, Path(path).read_bytes()
    for _ in range(WARM_UP_CALLS):
        handler(request)

    def call(is_last: bool) -> None:
        reply = handler(request)
        if is_last:
            os.write(1, f"{reply}\n".encode())

    for line in sys.stdin:
        for left in reversed(range(int(line))):
            if mode == "in-place":
                call(left == 0)
            elif os.fork() == 0:
                call(left == 0)
                os._exit(0)
            else:
                os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
