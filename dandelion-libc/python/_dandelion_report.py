"""Explains mistakes that Python's own traceback would not."""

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


def advice(error: BaseException) -> str | None:
    """The fix for an error that the script would not have met outside a function."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        if error.name not in sys.stdlib_module_names:
            return "A function has only its app's packages; list this one in requirements.txt."
    elif isinstance(error, (ImportError, OSError)) and "failed to map segment" in str(error):
        return (
            "Either `memory` is used up, or this backend loads no native code during a call; "
            "import the module at the top level of the script."
        )
    return None
