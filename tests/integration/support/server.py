"""A threaded HTTP/1.1 server, plain or with TLS, that records what it is asked."""

import contextlib
import http.server
import json
import socket
import socketserver
import ssl
import sys
import threading
import traceback
from dataclasses import dataclass, field
from email.message import Message


@dataclass
class Request:
    method: str
    path: str  # As sent, with the query.
    headers: Message  # Ignores case; get_all() shows repeats.
    body: bytes
    connection: socket.socket


@dataclass
class Response:
    """The body is text, bytes, a dict (sent as JSON) or an iterator (sent in chunks)."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


def answer_ok(request):
    return Response(200, "ok\n")


def _encode(data):
    return data.encode() if isinstance(data, str) else data


class _Connection(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._exchange
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def _exchange(self):
        # self.path has had its leading slashes merged.
        request = Request(self.command, self.requestline.split()[1], self.headers,
                          self._read_body(), self.connection)
        self.server.requests.append(request)
        response = self.server.handler(request)
        if response is None:
            self.close_connection = True
        else:
            self._send(response)

    def _read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while line := self.rfile.readline():
            size = int(line.split(b";")[0], 16)
            if size == 0:
                while self.rfile.readline().strip():
                    pass
                return b"".join(chunks)
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        raise ConnectionError("the body was cut short")

    def _send(self, response):
        body, headers = _encode(response.body), {}
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        if isinstance(body, bytes):
            headers["Content-Length"] = len(body)
        else:
            headers["Transfer-Encoding"] = "chunked"
        self.send_response(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for chunk in filter(None, map(_encode, body)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


class Server(socketserver.ThreadingTCPServer):
    """The handler takes a Request and returns a Response.

    To send bytes of its own it writes to request.connection and returns None, which hangs up.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address, port, handler, context=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Connection)
        self.address, self.port = self.server_address[:2]
        self.handler = handler
        self.requests = []
        self.connections = 0
        self.errors = []
        self._context = context
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def finish_request(self, request, client_address):
        if self._context is None:
            super().finish_request(request, client_address)
            return
        with self._context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def handle_error(self, request, client_address):
        # A peer that hangs up or refuses the certificate is no fault of the handler's.
        if not isinstance(sys.exc_info()[1], (ConnectionError, ssl.SSLError)):
            self.errors.append(traceback.format_exc())

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Wakes serve_forever() at once.
        self.shutdown()
        self.server_close()
