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
