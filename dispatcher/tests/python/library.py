"""Uses the standard library, with its extension modules and the system's data."""

import asyncio
import base64
import bz2
import collections
import contextlib
import csv
import ctypes
import dataclasses
import datetime
import decimal
import getpass
import gzip
import hashlib
import html
import io
import json
import lzma
import math
import mimetypes
import pickle
import random
import re
import sqlite3
import ssl
import struct
import tempfile
import typing
import urllib.parse
import zlib
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree


@dataclasses.dataclass
class Point:
    x: "int"


def handler() -> str:
    assert json.loads(json.dumps({"é": [1.5]})) == {"é": [1.5]}
    assert re.findall(r"\d+", "a1b22") == ["1", "22"]
    assert next(csv.reader(io.StringIO('a,"b,c"'))) == ["a", "b,c"]
    assert math.isclose(math.sin(math.pi / 2), 1)
    assert struct.pack(">H", 258) == base64.b64decode("AQI=")
    assert hashlib.sha256(b"").hexdigest().startswith("e3b0c442")
    assert hashlib.md5(b"").hexdigest().startswith("d41d8cd9")
    assert zlib.decompress(zlib.compress(b"z")) == gzip.decompress(gzip.compress(b"z"))
    assert datetime.datetime.strptime("2024-02-29Z", "%Y-%m-%d%z").weekday() == 3
    assert str(decimal.Decimal("0.1") + decimal.Decimal("0.2")) == "0.3"
    assert sorted(random.sample(range(5), 5)) == [0, 1, 2, 3, 4]
    assert collections.Counter("aab").most_common(1) == [("a", 2)]
    assert pickle.loads(pickle.dumps(Point(1))) == Point(1)
    assert typing.get_type_hints(Point) == {"x": int}
    assert html.unescape("&eacute;").encode("cp1252") == b"\xe9"
    assert urllib.parse.urlsplit("http://a/b?c").query == "c"
    assert ElementTree.fromstring("<a><b>c</b></a>").findtext("b") == "c"
    with tempfile.TemporaryFile() as file:
        file.write(b"t")
        file.seek(0)
        assert file.read() == b"t"
    assert bz2.decompress(bz2.compress(b"z")) == lzma.decompress(lzma.compress(b"z"))
    assert sqlite3.connect(":memory:").execute("select 6 * 7").fetchone() == (42,)
    assert ctypes.CDLL(None).strlen(b"four") == 4
    assert ssl.create_default_context().check_hostname
    assert asyncio.run(asyncio.sleep(0, "slept")) == "slept"
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(abs, [-1, -2, -3])) == [1, 2, 3]
    assert getpass.getuser()
    assert mimetypes.guess_type("a.webp")[0] == "image/webp"
    tokyo = datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo"))
    assert tokyo.hour == 9
    for text in ("", "1 2", "[1\u0662]", '"\\u+123"'):
        with contextlib.suppress(ValueError):
            raise AssertionError(json.loads(text))
    cycle: list[object] = [" 1 "]
    cycle.append(cycle)
    for wrong in (cycle, [{"a": b""}]):
        with contextlib.suppress(TypeError, ValueError):
            raise AssertionError(json.dumps(wrong))
    cycle.pop()
    assert (json.dumps(cycle), json.loads(" 1 "), json.loads("2\n")) == ('[" 1 "]', 1, 2)
    return "all work"
