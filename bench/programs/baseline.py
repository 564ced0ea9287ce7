"""Runs the handler of a module with no isolation: `baseline.py MODULE REQUEST_FILE`.

It prints the handler's reply, and then answers each line on its input with the reply again. For the
line `fork` a child calls the handler, and for a number it is called that often in place.
"""

import importlib
import os
import sys
from pathlib import Path


def main() -> None:
    handler = importlib.import_module(sys.argv[1]).handler
    request = Path(sys.argv[2]).read_bytes()

    def answer() -> None:
        os.write(1, (handler(request) + "\n").encode())

    # Once in the parent, so that no child pays for what a first call sets up.
    answer()
    for line in sys.stdin:
        if line != "fork\n":
            for _ in range(int(line) - 1):
                handler(request)
            answer()
        elif os.fork() == 0:
            answer()
            os._exit(0)
        else:
            os.wait()


if __name__ == "__main__":
    main()
