"""The tenant's objects, which are bytes that are stored under their hash."""

from ._calls import call, to_item
from ._services import line

__all__ = ["get", "put"]


def put(data: object) -> str:
    """Store anything that can be an item, and give its id. Calls `system_Store`."""
    return str(call("system_Store", to_item(data))[0].text.strip())


def get(id: str) -> bytes:
    """The bytes of an object. Calls `system_Load`, which fails with `not_found` if there is none."""
    return bytes(call("system_Load", line(id.strip()))[0].data)
