"""A stand-in for a model. Whatever the task, it adds up the primes below 100."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

CODE = "print(sum(n for n in range(2, 100) if all(n % d for d in range(2, n))))"


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _, has_run, printed = request["messages"][-1]["content"].partition("It printed:")
        content = f"The sum is {printed.strip()}." if has_run else f"```python\n{CODE}\n```"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Model)
    print(server.server_port, flush=True)
    server.serve_forever()
