"""Adds to a counter ten times."""

import dandelion


def handler(name: str) -> None:
    for _ in range(10):
        dandelion.state.increment(name)
