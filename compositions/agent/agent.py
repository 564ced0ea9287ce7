"""Has a model solve a task by writing code, and publishes the answer once a person approves."""

import json
import os
import re
import sys
from urllib.request import Request, urlopen

import dandelion

PROMPT = (
    "Solve the task. To run Python, reply with one block of it in ```python fences, and you will "
    "get what it prints. Once you know the answer, reply with that and no code."
)
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
MAX_TURNS = 10


def ask(messages: list[dict[str, str]]) -> str:
    body = json.dumps({"model": os.environ["MODEL"], "messages": messages}).encode()
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("MODEL_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    with urlopen(Request(os.environ["MODEL_URL"], body, headers)) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


def run(code: str) -> str:
    try:
        printed = b"".join(item.data for item in dandelion.call("execute", code))
        return "It printed:\n" + printed[-4000:].decode(errors="replace")
    except dandelion.Error as error:
        return f"It failed: {error}\n{error.stderr[-4000:]}"


def solve(task: str) -> str:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = ask(messages)
        code = CODE.search(reply)
        if not code:
            return reply
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": run(code[1])})
    sys.exit(f"the model has no answer after {MAX_TURNS} turns")


def handler(task: str) -> dict[str, object]:
    answer = solve(task)
    dandelion.Book("proposed").append({"task": task, "answer": answer})
    verdict = dandelion.wait_for_signal("approval", timeout="3d")
    is_approved = verdict is not None and verdict.text.strip() == "yes"
    if is_approved:
        dandelion.Book("published").append(answer)
    return {"answer": answer, "published": is_approved}
