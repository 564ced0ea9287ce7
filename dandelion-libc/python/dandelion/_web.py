"""The HTTP messages of a function behind a route. Header values are Latin-1, as in WSGI."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from ._json import ENCODER, culprit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = Mapping[str, str] | Iterable[tuple[str, str]]

TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
VALUE = re.compile(r"[\t -~\x80-\xff]*")
COOKIE = re.compile(r"[!#-+\--:<-\[\]-~]*")
END_OF_HEAD = re.compile(rb"\n\r?\n")
REQUEST_LINE = re.compile(rf"(?:({TOKEN.pattern}) +)?(https?://[^ ]+)(?: +HTTP/[0-9.]+)?")
REASONS = {status.value: status.phrase for status in HTTPStatus}


class Parameters(Mapping[str, str]):
    """Names that may repeat. Indexing gives the first value."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            self._values.setdefault(name, []).append(value)

    def get_all(self, name: str) -> list[str]:
        """Every value of a name, in order."""
        return [*self._values.get(name, ())]

    def pairs(self) -> list[tuple[str, str]]:
        """Every name with each of its values."""
        return [(name, value) for name, values in self._values.items() for value in values]

    def __getitem__(self, name: str) -> str:
        return self._values[name][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.pairs()})"


class Headers(Parameters, MutableMapping[str, str]):
    """The same, with names in any case. A value with a line break raises `ValueError`."""

    def __init__(self, fields: Fields = ()) -> None:
        self._values = {}
        if isinstance(fields, Mapping):
            fields = fields.pairs() if isinstance(fields, Parameters) else fields.items()
        for name, value in fields:
            self.add(name, value)

    def add(self, name: str, value: str) -> None:
        """Add a header, after any others of that name."""
        value = checked(name, value)
        self._values.setdefault(name.lower(), []).append(value)

    def get_all(self, name: str) -> list[str]:
        return super().get_all(name.lower())

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()][0]

    def __setitem__(self, name: str, value: str) -> None:
        self._values[name.lower()] = [checked(name, value)]

    def __delitem__(self, name: str) -> None:
        del self._values[name.lower()]


def checked(name: str, value: object) -> str:
    if not TOKEN.fullmatch(name):
        raise ValueError(f"{name!r:.80} cannot name a header; use letters, digits and `-`")
    if not isinstance(value, (str, int)):
        raise TypeError(f"the header `{name}` is a `{type(value).__name__}`; pass a str")
    if not VALUE.fullmatch(text := str(value)):
        raise ValueError(
            f"the header `{name}` has a line break, a control character or a character beyond "
            "Latin-1; percent-encode its value"
        )
    return text.strip(" \t")


class Request:
    """An HTTP request. A handler gets one for a parameter `request: Request`."""

    def __init__(self, method: str, url: str, headers: Fields = (), body: bytes = b"") -> None:
        self.method = method
        self.url = url
        self.headers = Headers(headers)
        self.body = body

    @classmethod
    def parse(cls, message: bytes) -> "Request":
        """Read a request in the form that `system_HTTP` takes, which may be only a URL."""
        end = END_OF_HEAD.search(message)
        head, body = (message[: end.start()], message[end.end() :]) if end else (message, b"")
        first, *lines = head.strip().split(b"\n")
        line = REQUEST_LINE.fullmatch(first.strip().decode(errors="replace"))
        if not line:
            raise ValueError("it does not start with a line like `GET http://localhost/path`")
        fields = [it.removesuffix(b"\r").decode("latin-1").partition(":")[::2] for it in lines]
        return cls(line[1] or "GET", line[2], fields, body)

    @property
    def path(self) -> str:
        """The path of its URL, percent-decoded."""
        return unquote(urlsplit(self.url).path) or "/"

    @property
    def query(self) -> Parameters:
        """The parameters of its URL, decoded."""
        return Parameters(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    @property
    def cookies(self) -> Parameters:
        """Its cookies, with their values as they were sent."""
        cookies = (it.partition("=") for it in ";".join(self.headers.get_all("cookie")).split(";"))
        return Parameters((name.strip(), value.strip()) for name, sign, value in cookies if sign)

    @property
    def client(self) -> str | None:
        """The address of the client, which a route vouches for."""
        return self.headers.get("x-forwarded-for")

    @property
    def text(self) -> str:
        """Its body, decoded as UTF-8."""
        return self.body.decode()

    def json(self) -> "Any":
        """Its body, parsed as JSON."""
        return json.loads(self.body)

    def form(self) -> Parameters:
        """The fields of a form that was sent as `application/x-www-form-urlencoded`."""
        if self.headers.get("content-type", "").lower().startswith("multipart/"):
            raise ValueError("the form is multipart; parse `body` with a package for that")
        return Parameters(parse_qsl(self.text, keep_blank_values=True))

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.url}>"


class Response:
    """An HTTP response, for the output `response`.

    The body is bytes, plain text, or anything else as JSON. `headers` may give another type.
    """

    def __init__(self, body: object = b"", status: int = 200, headers: Fields = ()) -> None:
        self.status = status
        self.headers = Headers(headers)
        if isinstance(body, str):
            self.body, kind = body.encode(), "text/plain; charset=utf-8"
        elif body is None or isinstance(body, (bytes, bytearray, memoryview)):
            self.body, kind = bytes(body or b""), "application/octet-stream"
        else:
            try:
                self.body, kind = ENCODER.encode(body).encode(), "application/json"
            except (TypeError, ValueError) as error:
                raise ValueError(culprit(body, "body") or str(error)) from None
        if self.body:
            self.headers.setdefault("content-type", kind)

    @classmethod
    def html(cls, page: str, status: int = 200, headers: Fields = ()) -> "Response":
        """A page. Escape any text of a user's in it, as with `html.escape`."""
        response = cls(page, status, headers)
        response.headers["content-type"] = "text/html; charset=utf-8"
        return response

    @classmethod
    def redirect(cls, url: str, status: int = 303, headers: Fields = ()) -> "Response":
        """A redirect. What a URL cannot hold is percent-encoded."""
        response = cls(b"", status, headers)
        response.headers["location"] = quote(url, safe="!#$%&'()*+,/:;=?@[]")
        return response

    def set_cookie(
        self,
        name: str,
        value: str,
        *,
        max_age: int | None = None,
        path: str = "/",
        domain: str | None = None,
        secure: bool = False,
        http_only: bool = True,
        same_site: str = "Lax",
    ) -> None:
        """Add a `Set-Cookie`. A `max_age` of 0 removes the cookie."""
        attributes = {"Max-Age": max_age, "Path": path, "Domain": domain, "SameSite": same_site}
        pairs = [(name, value), *((key, it) for key, it in attributes.items() if it is not None)]
        for key, it in pairs:
            if not TOKEN.fullmatch(key) or not COOKIE.fullmatch(str(it)):
                raise ValueError(
                    f"a cookie cannot have {key!r:.80} = {it!r:.80}; percent-encode it"
                )
        flags = ["Secure"] * secure + ["HttpOnly"] * http_only
        self.headers.add("set-cookie", "; ".join([f"{key}={it}" for key, it in pairs] + flags))

    def __bytes__(self) -> bytes:
        """The whole message."""
        if not isinstance(self.status, int) or not 200 <= self.status <= 599:
            raise ValueError(f"a Response has the status {self.status!r:.80}; use 200 to 599")
        # Anything may have been assigned to it.
        headers = self.headers if type(self.headers) is Headers else Headers(self.headers)
        lines = [f"HTTP/1.1 {self.status:d} {REASONS.get(self.status, '')}"]
        lines += [f"{name}: {value}" for name, value in headers.pairs()]
        return "\r\n".join([*lines, "", ""]).encode("latin-1") + self.body

    def __repr__(self) -> str:
        return f"<Response {self.status}, {len(self.body)} bytes>"
