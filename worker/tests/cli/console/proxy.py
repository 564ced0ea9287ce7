"""A reverse proxy that ends TLS, strips a prefix and sets `Host`, as nginx does by default."""

import ssl
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/dandelion"


def start(address, certificate):
    """Returns the URL under which it serves the worker at `address`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "Host": address}
            worker = HTTPConnection(address, timeout=60)
            worker.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            reply = worker.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())
            worker.close()

        do_POST = do_DELETE = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    # The browser hangs up on connections that it has opened in advance.
    server.handle_error = lambda *_: None
    server.request_queue_size = 128
    server.server_bind()
    server.server_activate()
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"https://127.0.0.1:{server.server_port}{PREFIX}"
