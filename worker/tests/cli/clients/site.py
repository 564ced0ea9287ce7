"""A web server for the clients to talk to. It prints its HTTP port and its HTTPS port."""

import gzip
import hashlib
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

meeting = threading.Barrier(8, timeout=60)
objects = {}
posts = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        if path == "/login":
            self.reply(b"", 302, Location="/echo", Set_Cookie="session=7")
        elif path == "/meet":
            self.reply(meeting.wait())
        elif path == "/hang":
            threading.Event().wait(60)
        elif path == "/zipped":
            self.reply(gzip.compress(b"unzipped"), Content_Encoding="gzip")
        elif path == "/mirror":
            self.reply(body)
        elif path == "/missing":
            self.reply(b"nothing", 404)
        elif path == "/posts":
            posts.extend([body.decode()] if body else [])
            self.reply({"id": len(posts), "posts": posts})
        elif path.startswith("/bucket/"):
            if self.command == "PUT":
                if "aws-chunked" in self.headers.get("Content-Encoding", ""):
                    size, _, body = body.partition(b"\r\n")
                    body = body[: int(size, 16)]
                objects[path] = body
            self.reply(objects[path] if self.command == "GET" else b"")
        elif path == "/v1/chat/completions":
            # Only a hash, or the worker would take the key out of the response.
            key = hashlib.sha256(self.headers["Authorization"].encode()).hexdigest()
            choice = {"index": 0, "finish_reason": "stop", "delta": {"content": key}}
            choice["message"] = {"role": "assistant", "content": key}
            answer = {"id": "1", "created": 1, "model": "m", "choices": [choice]}
            if json.loads(body).get("stream"):
                events = f"data: {json.dumps(answer)}\n\n" * 2 + "data: [DONE]\n\n"
                self.reply(events.encode(), Content_Type="text/event-stream")
            else:
                self.reply(answer)
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.reply({**headers, "line": f"{self.command} {self.path}", "body": body.decode()})

    do_GET = do_HEAD = do_POST = do_PUT = answer


ThreadingHTTPServer.request_queue_size = 64
plain, secure = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert", "key")
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, flush=True)
sys.stdin.read()
