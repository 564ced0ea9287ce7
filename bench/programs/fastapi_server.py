import os

import uvicorn
from fastapi import FastAPI

app = FastAPI()


@app.get("/hello/{name}")
async def hello(name: str) -> dict[str, str]:
    return {"hello": name}


uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning")
