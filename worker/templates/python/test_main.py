"""A handler is an ordinary function, so `pytest` can call it."""

from main import handler


def test_it_greets_by_name():
    assert handler("Ada") == "Hello, Ada!\n"
