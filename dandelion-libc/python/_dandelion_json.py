"""Puts json.c in front of `json`, which has no accelerator of its own in a static interpreter."""

import json

from _dandelion import read_json, write_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Python specialises a function's bytecode after a few runs, which must not be left to each call.
WARM_UP_RUNS = 20

slow_encode = json.JSONEncoder.encode
slow_iterencode = json.JSONEncoder.iterencode
# `loads` uses this one whenever it is given no options.
decoder: "Any" = vars(json)["_default_decoder"]
slow_decode = decoder.decode


def decode(text: str) -> object:
    value = read_json(text)
    return slow_decode(text) if value is None else value


def encode(self: json.JSONEncoder, o: object) -> str:
    if self.indent is None and type(self).iterencode is slow_iterencode:
        separators = self.item_separator, self.key_separator
        if text := write_json(o, *separators, self.ensure_ascii, self.sort_keys):
            return text
    return slow_encode(self, o)


def install() -> None:
    decoder.decode = decode
    json.JSONEncoder.encode = encode  # type: ignore[method-assign]
    for _ in range(WARM_UP_RUNS):
        json.loads(json.dumps({"text": "a", "numbers": [1, 2.5]}).encode())
