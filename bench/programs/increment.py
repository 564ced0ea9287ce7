"""Adds one to a number. As a script it is a server, which all requests share."""

# mypy: disable-error-code="import-not-found"

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def handler(number: str) -> str:
    return str(int(number) + 1)


async def app(scope: object, receive: "Any", send: "Any") -> None:
    body = handler((await receive())["body"].decode()).encode()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    import uvicorn

    port = int(os.environ["PORT"])
    uvicorn.run(app, port=port, lifespan="off", log_level="warning", timeout_keep_alive=600)
