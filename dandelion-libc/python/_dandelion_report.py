"""Mistakes that have a place in the script, although none of its code raised them."""

import sys


class ScriptError(Exception):
    """Shown as a traceback of one frame, under the name of a built-in exception."""

    def __init__(self, path: str, line: int, kind: type[Exception], message: str) -> None:
        super().__init__(message)
        self.path = path
        self.line = line
        self.kind = kind

    def show(self) -> None:
        import traceback

        frame = traceback.FrameSummary(self.path, self.line, "<module>")
        place = "".join(traceback.format_list([frame]))
        print(
            f"Traceback (most recent call last):\n{place}{self.kind.__name__}: {self}",
            file=sys.stderr,
        )
