import asyncio
import hashlib
import random

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse, StreamingResponse

app = FastAPI()
state = {"count": 0, "first": random.random()}


@app.get("/items/{name}")
def item(name: str, request: Request, size: int = 0):
    tags = ", ".join(request.headers.getlist("x-tag"))
    return {"name": name, "size": size, "tags": tags, "cookies": request.cookies}


@app.post("/digest")
async def digest(request: Request):
    hashed = hashlib.sha256()
    async for piece in request.stream():
        hashed.update(piece)
    return [hashed.hexdigest(), request.headers.get("content-type")]


@app.get("/login")
def login():
    response = RedirectResponse("/items/é", 303)
    response.set_cookie("a", "1")
    response.set_cookie("b", "2", httponly=True)
    return response


@app.get("/empty")
def empty():
    return Response(status_code=204)


@app.get("/bytes/{count}")
def pieces(count: int):
    return StreamingResponse(b"0123456789" * 100_000 for _ in range(count))


@app.get("/count", response_class=PlainTextResponse)
def counter():
    state["count"] += 1
    return str(state["count"])


@app.get("/random")
def draw():
    return random.random()


@app.get("/spin")
def spin():
    while True:
        pass


@app.get("/events")
def events():
    async def forever():
        while True:
            yield "data: 1\n\n"
            await asyncio.sleep(1)

    return StreamingResponse(forever(), media_type="text/event-stream")


if __name__ == "__main__":
    import os

    import uvicorn

    uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning")
