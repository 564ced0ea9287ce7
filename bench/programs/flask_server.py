import logging
import os

from flask import Flask, Response
from waitress import serve  # type: ignore[import-untyped]

app = Flask(__name__)


@app.get("/hello/<name>")
def hello(name: str) -> Response:
    return Response(
        app.json.dumps({"hello": name}, separators=(",", ":")), mimetype="application/json"
    )


logging.getLogger("waitress.queue").disabled = True
serve(app, host="127.0.0.1", port=int(os.environ["PORT"]), threads=1)
