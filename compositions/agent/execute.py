"""Runs code that nobody has checked. Its output is what that code prints."""


def handler(code: str) -> None:
    exec(code, {"__name__": "__main__"})  # noqa: S102
