"""Checks a request's HMAC-SHA256 signature, in the header that GitHub uses."""

import hashlib
import hmac
import io
import os
from http.client import parse_headers

KEY = os.environ["KEY"].encode()


def handler(request: bytes, body: bytes) -> tuple[str, list[bytes], list[str]]:
    """Returns the response, and the event and its signature if that is right."""
    message = io.BytesIO(request)
    message.readline()
    given = str(parse_headers(message).get("X-Hub-Signature-256", ""))
    expected = "sha256=" + hmac.new(KEY, body, hashlib.sha256).hexdigest()
    # The time of an ordinary comparison would reveal how much of a guess is right.
    if not hmac.compare_digest(given.encode(), expected.encode()):
        return "HTTP/1.1 403 Forbidden\ncontent-type: text/plain\n\nWrong signature\n", [], []
    return "HTTP/1.1 204 No Content\n\n", [body], [expected]
