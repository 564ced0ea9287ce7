"""Mocks calls under plain CPython."""

import asyncio
from unittest import TestCase

import dandelion
from dandelion.testing import mock

raises = TestCase().assertRaisesRegex

with mock("system_JSONGet", {"left": 2}) as calls:
    assert dandelion.state.get("stock") == {"left": 2}
    with (
        mock("system_JSONGet", dandelion.Error("timeout", "late")),
        raises(dandelion.Error, "late"),
    ):
        dandelion.state.get("stock")
    assert calls == [([dandelion.Item("", 0, b"stock")],)]
with mock("swap", lambda a, b: (b, a)):
    x, y = asyncio.run(dandelion.call_async("swap", 1, None))
    assert x == [] and y[0].text == "1"
with raises(RuntimeError, "there is no worker"):
    dandelion.state.get("stock")
print("done")
