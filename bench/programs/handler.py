"""A small handler. As a script it serves one request, or with `fork` a child for each line."""

import json
import os
import re
import sys

WORD = re.compile(r"[a-z]+")


def handler(request: str) -> str:
    order = json.loads(request)
    words = WORD.findall(order["text"].lower())
    return json.dumps({"user": order["user"], "words": len(words), "longest": max(words, key=len)})


def answer(line: str) -> None:
    os.write(1, (handler(line) + "\n").encode())


def fork_for_each_line() -> None:
    # Once in the parent, so that no child pays for what a first call sets up.
    handler('{"user": "", "text": "warm"}')
    for line in sys.stdin:
        if os.fork() == 0:
            answer(line)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    if sys.argv[1:] == ["fork"]:
        fork_for_each_line()
    else:
        answer(sys.stdin.read())
