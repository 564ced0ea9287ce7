"""An ordinary FastAPI app. `uvicorn main:app` runs it too."""

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

app = FastAPI()


@app.get("/", response_class=HTMLResponse)
async def home() -> str:
    return '<!doctype html><title>Hello</title><p>Try <a href="/hello/Ada">/hello/Ada</a>.'


@app.get("/hello/{name}")
async def hello(name: str) -> dict[str, str]:
    return {"greeting": f"Hello, {name}!"}
