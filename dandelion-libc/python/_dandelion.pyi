def set_names(are_outputs: bool, /) -> list[str]:
    """The names of the function's inputs or outputs."""

def starting() -> None:
    """Says that the script begins, whose start-up may go on past the clock and random bytes."""

def read_json(text: str, /) -> object:
    """The value, or None if that is left to `json`."""

def write_json(value: object, comma: str, colon: str, is_ascii: bool, sorts: bool, /) -> str | None:
    """The text, or None if that is left to `json`."""
