"""Calls other functions. In a function, requests.c encodes the requests and reads the replies."""

import errno
import os
import sys

from . import Error, Item
from ._json import ENCODER, culprit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IS_FUNCTION = "_dandelion" in sys.builtin_module_names

# Why a call may not start.
REFUSALS = {
    errno.EPERM: ("invalid_request", "this function has no `calls`; name it in that setting"),
    errno.EMFILE: ("limit_exceeded", "too many calls and files are open; make fewer at once"),
    errno.EFBIG: ("too_large", "its inputs are 4 GiB or more; pass less"),
    errno.ENOMEM: ("out_of_memory", "there is no room for it; pass less, or raise `memory`"),
}


def call(name: str, *inputs: object) -> "Any":
    """Call an I/O function, a function or a composition that the setting `calls` names, and wait.

    Each input is what a handler may return for one output. The result is a list of `Item` for one
    output, and otherwise a tuple of such lists. A failure raises `Error`.
    """
    if not IS_FUNCTION:
        from .testing import answer

        return answer(name, inputs)
    descriptor = _dandelion.start(name, inputs)
    if descriptor < 0:
        raise refusal(name, -descriptor)
    return _dandelion.finish(descriptor)


async def call_async(name: str, *inputs: object) -> "Any":
    """Like `call`, but other tasks run meanwhile. Cancelling the task cancels the call."""
    if not IS_FUNCTION:
        return call(name, *inputs)
    loop = sys.modules["asyncio"].get_running_loop()
    descriptor = _dandelion.start(name, inputs)
    if descriptor < 0:
        raise refusal(name, -descriptor)
    try:
        replied = loop.create_future()
        loop.add_reader(descriptor, lambda: replied.done() or replied.set_result(None))
        try:
            await replied
        finally:
            loop.remove_reader(descriptor)
    except BaseException:
        os.close(descriptor)
        raise
    return _dandelion.finish(descriptor)


def refusal(name: str, number: int) -> Error:
    code, reason = REFUSALS.get(number, ("internal", os.strerror(number)))
    return Error(code, f"cannot call `{name}`: {reason}")


def failure(code: str, texts: list[Item]) -> Error:
    return Error(code, *(item.data.decode(errors="replace") for item in texts))


def to_json(value: object) -> str:
    try:
        return ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise ValueError(culprit(value, "value") or str(error)) from None


def to_bytes(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, float):
        return float.__repr__(value).encode()
    if isinstance(value, (int, dict)):
        return to_json(value).encode()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        if isinstance(value, numpy.floating):
            return to_bytes(float(value))
        if isinstance(value, (numpy.integer, numpy.bool_)):
            return to_bytes(value.item())
    raise TypeError(
        f"a `{type(value).__name__}` cannot be an item; "
        "pass bytes, str, int, float, dict or dandelion.Item, or a list of those for a set"
    )


def to_item(value: object) -> Item:
    if not isinstance(value, Item):
        return Item(data=to_bytes(value))
    name, key = value.name, value.key
    if not isinstance(name, str) or not (key is None or isinstance(key, int) and 0 <= key < 2**32):
        raise TypeError(
            f"an Item has the name {name!r:.80} and the key {key!r:.80}; "
            f"a name is a str, and a key is None or an int from 0 to {2**32 - 1}"
        )
    return Item(name, key, to_bytes(value.data))


def to_set(value: object) -> list[Item]:
    if isinstance(value, list):
        return [to_item(member) for member in value]
    return [] if value is None else [to_item(value)]


def fields(value: object) -> list[tuple[bytes, bool, int, bytes]]:
    return [(it.name.encode(), it.key is not None, it.key or 0, it.data) for it in to_set(value)]


if IS_FUNCTION:
    import _dandelion

    _dandelion.prepare_requests(Item, fields, failure)
