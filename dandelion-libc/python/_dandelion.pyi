def set_names(are_outputs: bool, /) -> list[str]:
    """The names of the function's inputs or outputs."""

def starting() -> None:
    """Keeps a request for random bytes from bringing the snapshot forward."""

def read_json(text: str, /) -> object:
    """The value, or None if that is left to `json`."""

def write_json(value: object, comma: str, colon: str, is_ascii: bool, sorts: bool, /) -> str | None:
    """The text, or None if that is left to `json`."""
