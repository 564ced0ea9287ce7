"""Uses each module that the manual promises."""

import base64
import collections
import csv
import dataclasses
import datetime
import decimal
import gzip
import hashlib
import html
import io
import json
import math
import pickle
import random
import re
import struct
import tempfile
import typing
import urllib.parse
import zlib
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
    return "all work"
