"""What a Python function can import from Dandelion. It also imports under plain CPython, where
`dandelion.testing` answers its calls."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import objects, state, testing
    from ._calls import call, call_async
    from ._services import Book, Message, Queue, Record, wait_for_signal
    from ._web import Headers, Request, Response

__all__ = [
    "Book",
    "Error",
    "Headers",
    "Item",
    "Message",
    "Queue",
    "Record",
    "Request",
    "Response",
    "call",
    "call_async",
    "objects",
    "state",
    "testing",
    "wait_for_signal",
]


class Item:
    """One member of a set.

    An input always has a key. An output without one takes its loop's, or else 0.
    """

    __slots__ = ("data", "key", "name")

    def __init__(self, name: str = "", key: int | None = None, data: bytes = b"") -> None:
        self.name = name
        self.key = key
        self.data = data

    @property
    def text(self) -> str:
        """Its data, decoded as UTF-8."""
        return self.data.decode()

    def json(self) -> "Any":
        """Its data, parsed as JSON."""
        import json

        return json.loads(self.data)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Item):
            return NotImplemented
        return (self.name, self.key, self.data) == (other.name, other.key, other.data)

    def __repr__(self) -> str:
        return f"Item(name={self.name!r}, key={self.key!r}, data={self.data!r})"


class Error(Exception):
    """A call has failed. `code` is like "not_found", and `stderr` is the callee's, or empty."""

    def __init__(self, code: str, message: str, stderr: str = "") -> None:
        super().__init__(code, message, stderr)
        self.code = code
        self.message = message
        self.stderr = stderr

    def __str__(self) -> str:
        return self.message


if not TYPE_CHECKING:

    def __getattr__(name):
        # Only a function that uses these pays for their imports.
        if name not in __all__:
            raise AttributeError(f"module 'dandelion' has no attribute {name!r}")
        if name in ("objects", "state", "testing"):
            return __import__(name, globals(), level=1)
        module = "_calls" if name.startswith("call") else "_services"
        module = "_web" if name in ("Headers", "Request", "Response") else module
        return globals().setdefault(name, getattr(__import__(module, globals(), level=1), name))
