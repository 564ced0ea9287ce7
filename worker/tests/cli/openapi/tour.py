"""Makes each operation of a worker succeed, and checks the replies against its description.

Usage: tour.py URL, with a token in DANDELION_TOKEN, in a folder that has the function `echo`.
It leaves `openapi.json` there, in which what is still on the worker serves as the examples.
"""

import json
import os
import struct
import sys
from pathlib import Path
from urllib.request import urlopen

import schemathesis
from schemathesis.specs.openapi import checks

CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
SETS = "application/vnd.dandelion.sets+json"
FLOW = """input set stdin
output set copies, chosen
copies = for each one in stdin : echo(one)
chosen = if "1" : echo(system_Time()) else : stdin after copies
"""
REFERENCE_FLOW = "composition through(In) => (In) {}"


def close(node):
    """Makes a field that is not described an error. Clients are not told so, as more may come."""
    if isinstance(node, dict):
        if node.get("type") == "object" and "properties" in node:
            node.setdefault("additionalProperties", False)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            close(child)


def bson(fields):
    def field(name, value):
        match value:
            case str():
                kind, data = 2, struct.pack("<i", len(value) + 1) + value.encode() + b"\0"
            case list():
                kind, data = 4, bson(dict(enumerate(value)))
            case bytes():
                kind, data = 5, struct.pack("<ib", len(value), 0) + value
            case _:
                kind, data = 18, struct.pack("<q", value)
        return bytes([kind]) + f"{name}\0".encode() + data

    body = b"".join(field(*each) for each in fields.items())
    return struct.pack("<i", len(body) + 5) + body + b"\0"


url = sys.argv[1]
with urlopen(f"{url}/openapi.json", timeout=60) as reply:
    document = json.load(reply)
close(document)
schema = schemathesis.openapi.from_dict(document)
schema.validate()
operations = {
    operation["operationId"]: (path, method, operation)
    for path, fields in document["paths"].items()
    for method, operation in fields.items()
    if method != "parameters"
}
unseen = {
    (name, int(status))
    for name, (_, _, operation) in operations.items()
    for status in operation["responses"]
    if int(status) < 400
}


def call(operation, status, /, query=None, headers=None, body=None, media=None, **in_path):
    path, method, _ = operations[operation]
    sent = {} if body is None else {"body": body, "media_type": media or "application/octet-stream"}
    headers = {"Authorization": f"Bearer {os.environ['DANDELION_TOKEN']}", **(headers or {})}
    case = schema[path][method].Case(path_parameters=in_path, query=query, headers=headers, **sent)
    reply = case.call(base_url=url, timeout=60)
    assert reply.status_code == status, f"{operation}: {reply.status_code} {reply.text}"
    case.validate_response(reply, checks=CHECKS)
    unseen.discard((operation, status))
    return reply


def registry(echo):
    app = {"compositions": [{"name": "part", "text": FLOW, "retries": 1}]}
    call("putFunction", 201, name="echo", body=echo)
    call("putComposition", 201, name="copy", body=FLOW, media="text/plain")
    for status in 201, 200:
        call("putFunction", status, {"backend": "auto"}, name="spare", body=echo)
    call("putComposition", 200, {"retries": 1}, name="copy", body=FLOW, media="text/plain")
    for status in 201, 200:
        call("putApp", status, name="app", body=app, media="application/json")
    for kind, name in ("Function", "echo"), ("Composition", "copy"), ("App", "app"):
        call(f"list{kind}s", 200)
        call(f"get{kind}", 200, name=name)
    known = call("getFunction", 200, name="echo").json()["blake3"]
    call("putCode", 204, hash=known, body=echo)
    call("findMissingCode", 200, body={"hashes": [known, "0" * 64]}, media="application/json")
    by_hash = {"functions": [{"name": "twin", "bundle": {"binary": known}}], **app}
    call("putApp", 200, name="app", body=by_hash, media="application/json")
    call("rollBack", 200, name="app")
    call("listVersions", 200, name="app")
    call("getGraph", 200, name="copy")
    call("getPorts", 200, name="copy")
    call("deleteFunction", 409, name="echo")
    call("deleteFunction", 204, name="spare")
    call("deleteApp", 204, name="app")
    call("putApp", 201, name="app", body=app, media="application/json")
    call("putComposition", 201, name="spare", body=FLOW, media="text/plain")
    call("deleteComposition", 204, name="spare")


def objects():
    spare = call("storeObject", 201, body=b"spare").json()["id"]
    call("deleteObject", 204, id=spare)
    kept = call("storeObject", 201, body=b"\xff kept").json()["id"]
    call("storeObject", 200, body=b"\xff kept")
    for operation in "getObject", "verifyObject", "unpinObject", "pinObject":
        call(operation, 200, id=kept)
    call("getObject", 206, headers={"Range": "bytes=1-2"}, id=kept)
    call("getObject", 416, headers={"Range": "bytes=99-"}, id=kept)
    call("getObject", 304, headers={"If-None-Match": "*"}, id=kept)
    for operation in "listObjects", "verifyObjects", "collectObjects":
        call(operation, 200)
    return kept


def runs(object_id):
    sets = {"stdin": ["text", {"base64": "/w==", "key": 7}, {"object": object_id, "name": "a"}]}
    call("invoke", 200, {"timing": "true"}, name="echo", body=b"raw")
    call("invoke", 200, name="copy", body=sets, media=SETS)
    call("invoke", 200, name="copy", body={"stdin": b"part"}, media="multipart/form-data")
    call("putComposition", 201, name="bad", body='system_HTTPGet("no URL")', media="text/plain")
    for name, body, state in ("bad", {}, "failed"), ("copy", sets, "succeeded"):
        durable = {"Prefer": "respond-async", "Idempotency-Key": name}
        run = call("invoke", 202, headers=durable, name=name, body=body, media=SETS).json()["id"]
        assert call("getRun", 200, {"wait": "30s"}, id=run).json()["state"] == state
    wait = 'system_Await("go", "")'
    call("putComposition", 201, name="wait", body=wait, media="text/plain")
    durable = {"Prefer": "respond-async"}
    waiting = call("invoke", 202, headers=durable, name="wait", body={}, media=SETS).json()["id"]
    assert call("getRun", 200, {"wait": "500ms"}, id=waiting).json()["state"] != "succeeded"
    call("signalRun", 204, id=waiting, name="go", body=b"now")
    assert call("getRun", 200, {"wait": "30s"}, id=waiting).json()["state"] == "succeeded"
    call("listRuns", 200, {"limit": 1})
    call("getRecording", 200, id=run)
    call("cancelRun", 200, id=run)
    traces = [trace["id"] for trace in call("listTraces", 200).json()["traces"]]
    for trace in traces:
        call("getTrace", 200, id=trace)
    return run, traces[0]


def state():
    for data in b"trimmed", b"text", b"\xff":
        call("appendRecord", 201, {"tag": ["a", "b"]}, name="kept", body=data)
        call("pushMessage", 201, name="kept", body=data)
    call("trimRecords", 200, {"before": 2}, name="kept")
    call("cacheBesideRecord", 204, name="kept", position=2, body=b"total")
    call("readRecords", 200, {"before": "end"}, name="kept")
    call("peekMessages", 200, {"limit": 2}, name="kept")
    call("redeliverMessages", 200, name="kept.dead")
    messages = call("popMessages", 200, {"count": 3}, name="kept").json()["messages"]
    call("acknowledgeMessage", 204, name="kept", receipt=messages[0]["receipt"])
    call("putJson", 204, name="kept", body={"left": 3}, media="application/json")
    call("incrementJson", 200, {"field": "left"}, name="kept")
    call("deleteJson", 412, headers={"If-None-Match": "*"}, name="kept")
    call("deleteJson", 204, name="spare")
    for operation in "getBook", "getJson", "getQueue":
        call(operation, 200, name="kept")
    for operation in "listBooks", "listJson", "listQueues":
        call(operation, 200)


def reference(echo):
    def send(operation, fields, **in_path):
        call(operation, 200, body=bson(fields), media="application/bson", **in_path)

    sizes = {"context_size": 1 << 24, "input_sets": [], "output_sets": []}
    send("registerBsonFunction", {"name": "quiet", "binary": echo, **sizes})
    send("registerBsonComposition", {"composition": REFERENCE_FLOW})
    for operation in "invokeBsonHot", "invokeBsonCold":
        send(operation, {"name": "quiet", "sets": []}, label="any")


def give_examples(values):
    """Gives the first parameter in each path the value for its collection, if there is one."""
    for path, method, operation in operations.values():
        value = values.get("".join(path.split("/")[2:3]))
        # Removals come by their values later, from the replies to other requests.
        if value and "{" in path and method != "delete":
            first = document["paths"][path]["parameters"][0]
            if "$ref" in first:
                first = document["components"]["parameters"][first["$ref"].split("/")[-1]]
            own = operation.get("parameters", [])
            operation["parameters"] = [{**first, "example": value}, *own]


schemathesis.serializer.alias("application/bson", "application/octet-stream")
binary = Path("echo").read_bytes()
registry(binary)
object_id = objects()
run_id, trace_id = runs(object_id)
state()
reference(binary)
for name in "getUsage", "readLogs", "getMetrics", "getHealth", "getDescription", "getConsole":
    call(name, 200)
for name in "backUp", "verify":
    call(name, 200)
call("getCluster", 404)
assert unseen == {("getCluster", 200)}, f"never seen: {sorted(unseen)}"

give_examples(
    {"functions": "echo", "apps": "app", "objects": object_id, "runs": run_id, "traces": trace_id}
    | dict.fromkeys(["invoke", "ports", "graphs", "compositions"], "copy")
    | dict.fromkeys(["books", "json", "queues"], "kept")
)
# Schemathesis cannot make up BSON, and the routes do not look at the type.
for _, _, operation in operations.values():
    if operation["tags"] == ["bson"]:
        operation["requestBody"] = document["components"]["requestBodies"]["Bytes"]
Path("openapi.json").write_text(json.dumps(document))
