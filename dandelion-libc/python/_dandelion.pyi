def set_names(are_outputs: bool, /) -> list[str]:
    """The names of the function's inputs or outputs."""

def starting() -> None:
    """Keeps a request for random bytes from bringing the snapshot forward."""
