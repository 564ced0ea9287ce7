"""Runs the script of a function with `server`, which is snapshotted when it waits for a connection."""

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
WARMING_UP = 1


def serve(code: CodeType, module: ModuleType, end_start_up: Callable[[], None]) -> NoReturn:
    def prepare(*_: object) -> None:
        if _dandelion.server(0) == WARMING_UP:
            return
        end_start_up()
        # Without hooks, the library OS takes the snapshot once the server waits again.
        _dandelion.prepare_snapshot(bool(fork_hooks))
        for hook in fork_hooks:
            hook()

    signal.signal(signal.SIGPWR, prepare)
    _dandelion.server(signal.SIGPWR)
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
