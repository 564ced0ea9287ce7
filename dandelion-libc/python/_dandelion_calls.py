"""Prepares, before the snapshot, a function that has `calls`. No other imports this."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import dandelion

# The library OS ends TLS with a certificate from this root. The worker checks the real one.
ROOTS = "/etc/ssl/certs/ca-certificates.crt"

# The library OS answers requests to this host by itself.
REHEARSAL = "rehearsal.dandelion.invalid"

SO_ERROR = 4


def install() -> None:
    for name in dandelion.__all__:
        if name != "testing":
            getattr(dandelion, name)
    with suppress(ImportError):
        ssl = __import__("ssl")
        trust_context(ssl)
        for name in ("do_handshake", "read", "send"):
            keep_errors(ssl, name)


def trust_context(ssl: Any) -> None:
    """Have every client trust `ROOTS`, whichever roots it names. Most bring their own."""
    load = ssl.SSLContext.load_verify_locations

    def load_roots(context: object, *_arguments: object, **_keywords: object) -> None:
        load(context, ROOTS)

    def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
        raise ssl.SSLError(
            1, "a function cannot present a certificate, since the worker makes its connections"
        )

    ssl.SSLContext.load_verify_locations = ssl.SSLContext.set_default_verify_paths = load_roots
    ssl.SSLContext.load_cert_chain = refuse


def keep_errors(ssl: Any, name: str) -> None:
    """With OpenSSL 3, some releases of Python take a socket's error for the end of the stream."""
    method = getattr(ssl.SSLSocket, name)

    def check(stream: Any) -> None:
        if stream.fileno() >= 0 and (number := stream.getsockopt(ssl.SOL_SOCKET, SO_ERROR)):
            raise OSError(number, os.strerror(number)) from None

    def checked(stream: Any, *arguments: object, **keywords: object) -> object:
        try:
            result = method(stream, *arguments, **keywords)
        except ssl.SSLEOFError:
            check(stream)
            raise
        if not result:
            check(stream)
        return result

    setattr(ssl.SSLSocket, name, checked)


def urls() -> list[str]:
    return [f"{scheme}://{REHEARSAL}/a" for scheme in ["https"] * 2 + ["http"] * 10]


def use_urllib(request: Any) -> None:
    for url in urls():
        with request.build_opener().open(url, b"{}", timeout=1) as response:
            response.read()


def use_urllib3(urllib3: Any) -> None:
    with urllib3.PoolManager() as pool:
        for url in urls():
            pool.request("GET", url)


def use_requests(library: Any) -> None:
    """httpx has the same functions."""
    for url in urls():
        _ = library.get(url, params={"a": "b"}, timeout=1).text
        library.post(url, json={"a": 1}).json()


# Like the `SAMPLES` of _dandelion_samples.py.
CLIENTS: list[tuple[str, Callable[[Any], object], int]] = [
    ("urllib.request", use_urllib, 1),
    ("urllib3", use_urllib3, 1),
    ("requests", use_requests, 1),
    ("httpx", use_requests, 1),
]
