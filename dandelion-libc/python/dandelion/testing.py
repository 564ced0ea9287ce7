"""Answers a script's calls in unit tests, where there is no worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import Item
from ._calls import IS_FUNCTION, to_set

__all__ = ["mock"]

Inputs = tuple[list[Item], ...]

mocks: dict[str, Callable[[Inputs], object]] = {}


@contextmanager
def mock(name: str, reply: object = None) -> Iterator[list[Inputs]]:
    """Answer the calls of `name` within a `with`, which gives a list of the inputs of each.

    `reply` is what a handler may return, an `Error` to raise, or a function that takes a list of
    `Item` for each input and returns or raises one of those.
    """
    if IS_FUNCTION:
        raise RuntimeError("mocks are for unit tests; in a function, use those of `dandelion test`")
    seen: list[Inputs] = []

    def respond(inputs: Inputs) -> object:
        seen.append(inputs)
        if isinstance(reply, BaseException):
            raise reply
        return reply(*inputs) if callable(reply) else reply

    outer, mocks[name] = mocks.get(name), respond
    try:
        yield seen
    finally:
        if outer is None:
            del mocks[name]
        else:
            mocks[name] = outer


def answer(name: str, inputs: tuple[object, ...]) -> object:
    if name not in mocks:
        # Not an `Error`, which the code under test may well catch.
        raise RuntimeError(
            f"there is no worker to call `{name}`; run the script with `dandelion run`, "
            f"or answer the call with `dandelion.testing.mock({name!r}, ...)`"
        )
    result = mocks[name](tuple(map(received, inputs)))
    return tuple(map(received, result)) if isinstance(result, tuple) else received(result)


def received(value: object) -> list[Item]:
    return [Item(it.name, it.key or 0, it.data) for it in to_set(value)]
