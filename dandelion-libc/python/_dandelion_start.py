"""Loads the script, before the snapshot. main.c calls `load`, `report_seeds` and `show`."""

import _ast
import gc
import os
import site
import sys

import _dandelion
import _dandelion_random
from _dandelion_handler import Handler
from _dandelion_report import ScriptError, advice
from _dandelion_warm import warm_up

# Every import here would be in every function's start-up time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, TracebackType

PACKAGES = "/app/site-packages"

seeds: list[int] = []


def set_up(arguments: list[bytes], folder: str) -> None:
    """Replace the command line, the environment and the path that the interpreter started with."""
    sys.argv = [os.fsdecode(argument) for argument in arguments]
    variables = vars(sys.modules["posix"])["environ"]
    variables.clear()
    variables.update(entry.partition(b"=")[::2] for entry in _dandelion.environment())
    own, *standard = sys.path
    sys.path = [*dict.fromkeys([folder, "/app"]), *filter(os.path.exists, standard), own, PACKAGES]
    site.setquit()


def add_packages() -> None:
    """Follow the `.pth` files of packages. Only an interpreter from a `root` has any of its own."""
    for folder in filter(os.path.isdir, [PACKAGES, *site.getsitepackages()]):
        site.addsitedir(folder)


def load(arguments: list[bytes], warms_up: bool, is_sealed: bool) -> "Handler | CodeType":
    """Import a handler's script, compile a program's, or run a server's."""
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
    is_server = _dandelion.server(0) >= 0
    is_lambda = any(entry.startswith(b"DANDELION_LAMBDA=") for entry in _dandelion.environment())
    is_program = is_server or not (handlers or is_lambda)
    if is_program and not is_server:
        from _dandelion_program import check

        check(tree, path)

    folder, _, file = path.rpartition("/")
    set_up(arguments, folder)
    _dandelion_random.install()
    if _dandelion.has_calls():
        import _dandelion_calls

        _dandelion_calls.install()

    if is_lambda:
        from _dandelion_lambda import LambdaHandler

        timeout = int(os.environ.pop("DANDELION_LAMBDA"))

    name = "__main__" if is_program else file.removesuffix(".py").replace(".", "_")
    module = sys.modules[name] if is_program else type(sys)(name)
    module.__file__ = path
    sys.modules.setdefault(name, module)
    loaded: Handler | CodeType = code
    _dandelion.starting()
    add_packages()
    if is_server:
        from _dandelion_server import serve

        serve(code, module, lambda: end_start_up(code, warms_up, is_sealed))
    elif not is_program:
        exec(code, vars(module))  # noqa: S102
        loaded = (
            LambdaHandler(path, module, timeout)
            if is_lambda
            else Handler(handlers[-1], path, module)
        )
    else:
        from _dandelion_program import import_libraries

        import_libraries(tree)
    end_start_up(code, warms_up, is_sealed)
    return loaded


def end_start_up(code: "CodeType", warms_up: bool, is_sealed: bool) -> None:
    if warms_up:
        warm_up(code, is_sealed)
    seeds.extend(_dandelion_random.end_start_up())
    # A collection writes to every object that it looks at, and frozen ones are passed over.
    gc.collect()
    gc.freeze()


def report_seeds() -> None:
    """End standard error with a line that tells whether two start-ups have seeded alike."""
    if seeds:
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
    # Those of the event loop that runs an `async` handler are ours too.
    while entries and entries[0].tb_frame.f_globals.get("__package__") == "asyncio":
        del entries[0]
    for entry in reversed(entries):
        entry.tb_next, traceback = traceback, entry
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    if text := advice(error):
        print(text, file=sys.stderr)
