"""Compares the quick paths of `json` with the standard library's own code, on random values."""

import json
import random
from collections import OrderedDict
from collections.abc import Callable

import _dandelion

draw = random.Random(1)
ATOMS = [None, True, False, 0, -7, 10**30, -0.0, 2.5, 1e300, 1e-7, float("nan"), float("inf")]


def text() -> str:
    return "".join(draw.choices('ab"\\/\n\0\x7fé€😀\ud800\udc00', k=draw.randrange(4)))


def value(depth: int) -> object:
    kind, count = draw.randrange(5 if depth else 2), draw.randrange(4)
    if kind < 2:
        return text() if kind else draw.choice(ATOMS)
    if kind == 2:
        return [value(depth - 1) for _ in range(count)]
    members = {text(): value(depth - 1) for _ in range(count)}
    return members if kind == 3 else OrderedDict(members)


def outcome(decode: Callable[[str], object], source: str) -> str:
    try:
        return repr(decode(source))
    except ValueError as error:
        return str(error)


def handler() -> str:
    quick = 0
    for _ in range(3000):
        original = value(3)
        encoder = json.JSONEncoder(ensure_ascii=draw.random() < 0.5, sort_keys=draw.random() < 0.5)
        source = encoder.encode(original)
        assert source == "".join(encoder.iterencode(original)), ascii(original)
        quick += _dandelion.read_json(source) is not None
        at = draw.randrange(len(source) + 1)
        damaged = source[:at] + draw.choice('\0 ,:]}"\\u0e.-') + source[at + draw.randrange(2) :]
        for case in (source, damaged, source[:at]):
            assert outcome(json.loads, case) == outcome(json.JSONDecoder().decode, case), ascii(
                case
            )
    assert quick > 1000, quick
    return "all agree"
