from collections.abc import Callable

from dandelion import Item

def run() -> None:
    """Loads the script and runs it. The interpreter is started to call only this."""

def set_names(are_outputs: bool, /) -> list[str]:
    """The names of the function's inputs or outputs."""

def environment() -> list[bytes]:
    """The function's environment, as `NAME=value`."""

def starting() -> None:
    """Says that the script begins, whose start-up may go on past the clock and random bytes."""

def set_type(target: object, kind: type, /) -> None:
    """Changes an object's type, unchecked. The caller keeps the object and both types alive."""

def server(signal: int, /) -> int:
    """Makes the system call `DANDELION_SYS_SERVER`."""

def prepare_snapshot(at_once: bool, /) -> None:
    """Ends a server's start-up. If it takes the snapshot `at_once`, it returns in each call."""

def has_calls() -> bool:
    """Whether the function has the setting `calls`."""

def prepare_requests(
    item: type[Item],
    fields: Callable[[object], list[tuple[bytes, bool, int, bytes]]],
    failure: Callable[[str, list[Item]], Exception],
    /,
) -> None:
    """Comes once before `start`. `fields` takes an input that is not `bytes` or `str`, and gives
    for each item its name, whether it has a key, its key and its data."""

def start(name: str, inputs: tuple[object, ...], /) -> int:
    """Starts a call. Gives its descriptor, or a negative errno."""

def finish(descriptor: int, /) -> list[Item] | tuple[list[Item], ...]:
    """Waits for a call without the GIL. However it ends, the descriptor is closed."""
