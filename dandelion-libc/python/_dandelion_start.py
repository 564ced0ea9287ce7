"""Loads the script, before the snapshot. main.c calls `load`, `report_seeds` and `show`."""

import _ast
import _sitebuiltins
import builtins
import gc
import sys

import _dandelion
import _dandelion_json
import _dandelion_random
from _dandelion_handler import Handler
from _dandelion_report import ScriptError

# Every import here would be in every function's start-up time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, TracebackType

seeds: list[int] = []


def load() -> "Handler | CodeType":
    """Import a handler's script, or compile a program's."""
    with open("/app/.dandelion-script", encoding="utf-8") as pointer:
        path = "/app/" + pointer.read()
    with open(path, "rb") as script:
        source = script.read()
    tree = compile(source, path, "exec", _ast.PyCF_ONLY_AST)
    assert isinstance(tree, _ast.Module)
    code = compile(tree, path, "exec")
    handlers = [
        node
        for node in tree.body
        if isinstance(node, (_ast.FunctionDef, _ast.AsyncFunctionDef)) and node.name == "handler"
    ]
    if not handlers:
        from _dandelion_program import check

        check(tree, path)

    folder, _, file = path.rpartition("/")
    sys.path = [*dict.fromkeys([folder, "/app"]), *sys.path, "/app/site-packages"]
    for name in ("exit", "quit"):
        setattr(builtins, name, _sitebuiltins.Quitter(name, "end of file"))
    _dandelion_json.install()
    _dandelion_random.install()

    name = file.removesuffix(".py").replace(".", "_") if handlers else "__main__"
    module = type(sys)(name) if handlers else sys.modules[name]
    module.__file__ = path
    sys.modules.setdefault(name, module)
    loaded: Handler | CodeType = code
    _dandelion.starting()
    if handlers:
        exec(code, vars(module))  # noqa: S102
        loaded = Handler(handlers[-1], path, module)
    else:
        from _dandelion_program import import_libraries

        import_libraries(tree)
    seeds.extend(_dandelion_random.end_start_up())
    # A collection writes to every object that it looks at, and frozen ones are passed over.
    gc.collect()
    gc.freeze()
    return loaded


def report_seeds() -> None:
    """End standard error with a line that tells whether two start-ups have seeded alike."""
    if seeds:
        import os

        os.write(2, b"\nseeded with %d" % hash(tuple(seeds)))


def show(error: BaseException, traceback: "TracebackType | None") -> None:
    """Print an exception as Python would, but with none of our frames."""
    if isinstance(error, ScriptError):
        error.show()
        return
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_globals.get("__name__", "").startswith("_dandelion_"):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        entry.tb_next, traceback = traceback, entry
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
