"""Runs the script of a function with `server`, which is snapshotted when it waits for a connection."""

import gc
import signal
import sys
from collections.abc import Callable
from inspect import iscoroutinefunction
from types import CodeType, ModuleType
from typing import Any, NoReturn

import _dandelion
from _dandelion_random import fork_hooks
from _dandelion_report import ScriptError

PORT = 8080


def serve(code: CodeType, module: ModuleType, end_start_up: Callable[[], None]) -> NoReturn:
    def take_snapshot(*_: object) -> None:
        asyncio: Any = sys.modules.get("asyncio")
        own, loops = asyncio and asyncio._get_running_loop(), running_loops(asyncio)
        end_start_up()
        _dandelion.await_request()
        # Before Python 3.12, a loop counts as running only under the process id that it began with.
        for loop in loops:
            if loop is own:
                asyncio._set_running_loop(loop)
            else:
                loop.call_soon_threadsafe(asyncio._set_running_loop, loop)
        for hook in fork_hooks:
            hook()

    signal.signal(signal.SIGPWR, take_snapshot)
    _dandelion.is_server(signal.SIGPWR)
    exec(code, vars(module))  # noqa: S102
    # Its own threads may be the server.
    if threading := sys.modules.get("threading"):
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
    app = vars(module).get("app", vars(module).get("application"))
    if callable(app):
        start(app, code.co_filename)
    raise ScriptError(
        code.co_filename,
        1,
        RuntimeError,
        "the script ended before it waited for a connection; "
        "have it start its server, or define an ASGI or WSGI `app`",
    )


def running_loops(asyncio: Any) -> list[Any]:
    if asyncio is None or sys.version_info >= (3, 12):
        return []
    # Not `isinstance`, which a proxy would answer by running code.
    loops = (it for it in gc.get_objects() if issubclass(type(it), asyncio.AbstractEventLoop))
    return [loop for loop in loops if loop.is_running()]


def start(app: Any, path: str) -> None:
    """Serve an app that is written to be started by a command such as `uvicorn main:app`."""
    if not (iscoroutinefunction(app) or iscoroutinefunction(type(app).__call__)):
        from wsgiref.simple_server import WSGIRequestHandler, make_server

        class Handler(WSGIRequestHandler):
            def log_request(self, *_: object) -> None:
                pass

        make_server("127.0.0.1", PORT, app, handler_class=Handler).serve_forever()
    try:
        uvicorn = __import__("uvicorn")
    except ModuleNotFoundError:
        advice = "`app` is an ASGI app, and needs a server; add `uvicorn` to requirements.txt"
        raise ScriptError(path, 1, ModuleNotFoundError, advice) from None
    uvicorn.run(app, port=PORT, log_level="warning")
