"""Prepares, before the snapshot, a function that has `calls`. No other imports this."""

import dandelion


def install() -> None:
    for name in dandelion.__all__:
        if name != "testing":
            getattr(dandelion, name)
