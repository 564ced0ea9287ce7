"""The tenant's JSON objects. Each function names the I/O function that `calls` must have for it."""

from . import Item
from ._calls import call, to_json
from ._services import line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

__all__ = ["delete", "get", "get_many", "increment", "names", "set", "set_many", "transact"]


def get(name: str, default: object = None) -> "Any":
    """The value of an object, or `default` if there is none. Calls `system_JSONGet`."""
    value = call("system_JSONGet", line(name))[0].json()
    return default if value is None else value


def get_many(names: "Iterable[str]") -> "dict[str, Any]":
    """Several values from one snapshot, with None for a missing one. Calls `system_JSONGet`."""
    return {item.name: item.json() for item in call("system_JSONGet", lines(names))}


def set(name: str, value: object) -> None:
    """Write an object. None removes it. Calls `system_JSONSet`."""
    set_many({name: value})


def set_many(values: "Mapping[str, object]") -> None:
    """Write several objects atomically. Calls `system_JSONSet`."""
    call("system_JSONSet", lines(values), [to_json(value) for value in values.values()])


def delete(name: str) -> None:
    """Remove an object, if there is one. Calls `system_JSONSet`."""
    set(name, None)


def increment(name: str, by: int = 1, *, field: str = "") -> int:
    """Add to an object, or to a field such as "stock.left". Calls `system_JSONIncrement`."""
    return int(call("system_JSONIncrement", name, field, by)[0].data)


def names(prefix: str = "") -> list[str]:
    """The names that begin with `prefix`, in order. Calls `system_JSONList`."""
    return [item.text for item in call("system_JSONList", prefix)]


def transact(step: str, names: "Iterable[str]", arguments: object = None) -> list[Item]:
    """Have the function `step` change objects atomically, and give its result.

    Calls `system_Transact`.
    """
    result: list[Item] = call("system_Transact", step, lines(names), arguments)
    return result


def lines(names: "Iterable[str]") -> list[str]:
    return [line(name) for name in ([names] if isinstance(names, str) else names)]
