"""A stand-in for a payment service. It declines Mallory, and charges each request only once."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

charges: dict[object, int] = {}


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        booking = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if booking["customer"] == "Mallory":
            self.send_error(402)
            return
        number = charges.setdefault(self.headers["Idempotency-Key"] or object(), len(charges) + 1)
        self.send_response(201)
        self.end_headers()
        self.wfile.write(json.dumps({"id": f"charge-{number}"}).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Payments)
    print(server.server_port, flush=True)
    server.serve_forever()
