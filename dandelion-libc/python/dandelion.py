"""What a Python function can import from Dandelion. It also works under plain CPython."""

__all__ = ["Item"]


class Item:
    """One member of a set.

    An input always has a key. An output without one takes its loop's, or else 0.
    """

    __slots__ = ("data", "key", "name")

    def __init__(self, name: str = "", key: int | None = None, data: bytes = b"") -> None:
        self.name = name
        self.key = key
        self.data = data

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Item):
            return NotImplemented
        return (self.name, self.key, self.data) == (other.name, other.key, other.data)

    def __repr__(self) -> str:
        return f"Item(name={self.name!r}, key={self.key!r}, data={self.data!r})"
