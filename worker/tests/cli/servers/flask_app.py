import hashlib
import os
import random
import time

from flask import Flask, Response, redirect, request

app = Flask(__name__)
state = {"count": 0, "first": random.random()}


@app.get("/items/<name>")
def item(name):
    size, tags = request.args.get("size"), request.headers.get("x-tag")
    return {"name": name, "size": size, "tags": tags, "cookies": request.cookies}


@app.post("/digest")
def digest():
    hashed = hashlib.sha256()
    while piece := request.stream.read(1 << 20):
        hashed.update(piece)
    return [hashed.hexdigest(), request.content_type]


@app.get("/login")
def login():
    response = redirect("/items/é", 303)
    response.set_cookie("a", "1")
    response.set_cookie("b", "2", httponly=True)
    return response


@app.get("/empty")
def empty():
    return "", 204


@app.get("/bytes/<int:count>")
def pieces(count):
    return (b"0123456789" * 100_000 for _ in range(count))


@app.get("/count")
def counter():
    state["count"] += 1
    return str(state["count"])


@app.get("/random")
def draw():
    return str(random.random())


@app.get("/spin")
def spin():
    while True:
        pass


@app.get("/events")
def events():
    def forever():
        while True:
            yield "data: 1\n\n"
            time.sleep(1)

    return Response(forever(), mimetype="text/event-stream")


app.run(port=int(os.environ["PORT"]))
