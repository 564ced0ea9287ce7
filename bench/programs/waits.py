"""Calls `echo` as often as its input says."""

import dandelion


def handler(count: int) -> int:
    return sum(len(dandelion.call("echo", b"x")) for _ in range(count))
