"""A link shortener. It is a Flask app that keeps its data in the worker's shared state."""

import secrets
from urllib.parse import urlsplit

from dandelion import state
from flask import Flask, abort, redirect, render_template, request
from werkzeug import Response

MAX_URL = 2000

app = Flask(__name__)
# Compiled now, the page is in the snapshot.
app.jinja_env.get_template("page.html")


def page(problem: str = "") -> str:
    names = state.names("links/")
    links = state.get_many(names) if names else {}
    by_code = {name.removeprefix("links/"): link for name, link in links.items()}
    return render_template("page.html", links=by_code, problem=problem)


@app.get("/")
def home() -> str:
    return page()


@app.post("/")
def shorten() -> Response | tuple[str, int]:
    url = request.form.get("url", "").strip()
    if not is_web_address(url):
        return page(f"“{url[:80]}” is not an http:// or https:// address."), 400
    state.set(f"links/{secrets.token_hex(5)}", {"url": url, "visits": 0})
    return redirect("/", 303)


@app.get("/<string(length=10):code>")
def follow(code: str) -> Response:
    link = code.isalnum() and state.get(f"links/{code}")
    if not link:
        abort(404)
    state.increment(f"links/{code}", field="visits")
    return redirect(link["url"])


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_plain = len(url) <= MAX_URL and url.isprintable()
    return is_plain and parts.scheme in ("http", "https") and bool(parts.hostname)
