"""Log books, queues and signals. Each method names the I/O function that `calls` must have."""

from . import Item
from ._calls import call, to_item

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from datetime import timedelta


def line(name: str) -> str:
    """A name in a list, where the worker would take a line break for the start of another."""
    if "\n" in name or not name.strip():
        raise ValueError(f"{name!r:.80} cannot be a name; a name is one line that is not blank")
    return name


def span(duration: "str | float | timedelta") -> str:
    """Seconds or a `timedelta`, as the worker writes a duration."""
    if isinstance(duration, str):
        return duration
    seconds = duration if isinstance(duration, (int, float)) else duration.total_seconds()
    return f"{max(0, round(seconds * 1000))}ms"


class Record(Item):
    """An item that has been read from a log book, and its position there."""

    __slots__ = ("position",)

    def __init__(self, data: bytes, position: int) -> None:
        super().__init__(data=data)
        self.position = position


class Book:
    """A log book: an append-only list of records, whose positions start at 1."""

    def __init__(self, name: str) -> None:
        self.name = name

    def append(self, record: object, tags: "Iterable[str]" = ()) -> int:
        """Add a record, and give its position. Calls `system_LogAppend`."""
        return int(call("system_LogAppend", self.name, to_item(record), tag_list(tags))[0].data)

    def append_if(self, record: object, last: int, tags: "Iterable[str]" = ()) -> int | None:
        """The same only if `last` is the `tail` of the first tag, and otherwise give None.

        Calls `system_LogAppendIf`.
        """
        positions = call("system_LogAppendIf", self.name, to_item(record), tag_list(tags), last)
        return int(positions[0].data) if positions else None

    def read(self, position: int) -> Record | None:
        """The record at a position. Calls `system_LogRead`."""
        return self._find("system_LogRead", position)

    def records(self, tag: str = "", after: int = 0) -> "Iterator[Record]":
        """The records after a position, in order. Calls `system_LogNext` for each."""
        while record := self._find("system_LogNext", tag, after):
            after = record.position
            yield record

    def last(self, tag: str = "", before: int | None = None) -> Record | None:
        """The last record, or the last before a position. Calls `system_LogPrevious`."""
        return self._find("system_LogPrevious", tag, before)

    def tail(self, tag: str = "") -> int:
        """The position of the last record, or 0. Calls `system_LogTail`."""
        return int(call("system_LogTail", self.name, tag)[0].data)

    def trim(self, before: int) -> None:
        """Remove the records before a position. Calls `system_LogTrim`."""
        call("system_LogTrim", self.name, before)

    def _find(self, function: str, *inputs: object) -> Record | None:
        records, positions, _cached = call(function, self.name, *inputs)
        return Record(records[0].data, int(positions[0].data)) if records else None


def tag_list(tags: "Iterable[str]") -> list[str]:
    return [line(tag) for tag in ([tags] if isinstance(tags, str) else tags)]


class Message(Item):
    """An item that has been popped from a queue, and the receipt that acknowledges it."""

    __slots__ = ("receipt",)

    def __init__(self, data: bytes, receipt: str) -> None:
        super().__init__(data=data)
        self.receipt = receipt


class Queue:
    """A queue, which delivers each message again until it is acknowledged."""

    def __init__(self, name: str) -> None:
        self.name = name

    def push(self, *messages: object) -> None:
        """Add messages, atomically. Calls `system_QueuePush`."""
        call("system_QueuePush", self.name, list(messages))

    def pop(
        self, count: int = 1, *, lease: "str | float | timedelta" = 30, deliveries: int = 5
    ) -> list[Message]:
        """Up to `count` messages that are due. It does not wait. Calls `system_QueuePop`."""
        options = f"count={count} lease={span(lease)} deliveries={deliveries}"
        messages, receipts = call("system_QueuePop", self.name, options)
        return [Message(it.data, receipt.text) for it, receipt in zip(messages, receipts)]

    def ack(self, message: Message | str) -> bool:
        """Remove a message, given it or its receipt. Calls `system_QueueAck`.

        It gives False if the message is gone, or has been delivered again.
        """
        receipt = message if isinstance(message, str) else message.receipt
        return int(call("system_QueueAck", self.name, line(receipt.strip()))[0].data) == 1


def wait_for_signal(name: str, timeout: "str | float | timedelta | None" = None) -> Item | None:
    """The next signal of that name to this durable run, or None at the time-out.

    Calls `system_Await`.
    """
    payload: list[Item] = call("system_Await", name, None if timeout is None else span(timeout))
    return payload[0] if payload else None
