"""Makes each kind of call that the Python SDK has."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from dandelion import Book, Error, Item, Queue, call, call_async, objects, state, wait_for_signal


def use_services() -> None:
    state.set_many({"user/a": [1, 2], "user/b": {"visits": 1}})
    assert state.get("user/a") == [1, 2] and state.increment("user/b", 2, field="visits") == 3
    state.delete("user/a")
    assert state.get("user/a", 0) == 0 and state.names("user/") == ["user/b"]
    assert state.get_many(["user/a", "user/b"]) == {"user/a": None, "user/b": {"visits": 3}}
    assert state.transact("step", ["user/b"], {"a": 1})[0].json() == {"a": 1}
    assert objects.get(objects.put(b"\0kept")) == b"\0kept"

    queue = Queue("q")
    queue.push("mail", {"to": "Ada"})
    first, second = queue.pop(5)
    assert (first.text, second.json()) == ("mail", {"to": "Ada"})
    assert queue.ack(first) and not queue.ack(first.receipt)

    book = Book("b")
    assert [book.append("a", ["odd"]), book.append("b"), book.append_if("c", 1, "odd")] == [1, 2, 3]
    assert book.append_if("d", 1) is None and book.tail() == 3
    assert [(it.position, it.text) for it in book.records("odd")] == [(1, "a"), (3, "c")]
    assert (last := book.last()) and last.text == "c"
    book.trim(2)
    assert book.read(1) is None and book.read(2)


async def gather(urls: list[str]) -> list[str]:
    replies = await asyncio.gather(*(call_async("system_HTTPGet", url) for url in urls))
    # The server waits for two more.
    late = asyncio.ensure_future(call_async("system_HTTPGet", urls[0]))
    assert (await asyncio.wait([late], timeout=0.02))[1] and late.cancel()
    return [body[0].text for body, _head in replies]


def handler(url: str) -> str:
    if url == "signals":
        first = wait_for_signal("go")
        assert first and wait_for_signal("go", timeout=60) is None
        return f"{first.text}, then none"

    x, y = call("swap", [Item("one", 7, b"a\0b"), "é", 0.5, True], None)
    assert x == [] and y[0] == Item("one", 7, b"a\0b")
    assert [it.text for it in y[1:]] == ["é", "0.5", "true"]
    try:
        call("fail")
        raise AssertionError("it has not failed")
    except Error as error:
        assert (error.code, error.stderr) == ("function_exit", "no luck\n")
    use_services()

    urls = [f"{url}{number}" for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        bodies = pool.map(lambda it: call("system_HTTPGet", it)[0][0].text, urls)
        assert list(bodies) == ["0", "1", "2"]
    assert asyncio.run(gather(urls)) == ["0", "1", "2"]
    return "done"
