"""A witness over HTTP. Anyone may connect, so every request has a limit of size and of time."""

from __future__ import annotations

import io
import logging
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from sealtrail.errors import BadInput, StorageError
from sealtrail.witness.cosigning import Reply, add_checkpoint, rotate_key
from sealtrail.witness.folder import WitnessFolder

MAX_BODY_BYTES = 128 * 1024
MAX_HEADER_BYTES = 16 * 1024
MAX_CONNECTIONS = 128
REQUEST_SECONDS = 10.0
"""For a request to arrive whole, counted from the connection or the answer before it."""
_CALLS = {"/add-checkpoint": add_checkpoint, "/rotate-key": rotate_key}
_NOT_FOUND = Reply(404, "There is nothing at this path.\n")


class WitnessServer(ThreadingTCPServer):
    """It listens once it is made. `serve_forever` answers, until `shutdown`."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, folder: WitnessFolder, port: int = 0, host: str = "127.0.0.1") -> None:
        self.folder = folder
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, UnicodeError, TypeError) as error:
            raise BadInput(
                f"A witness cannot listen on {host}, port {port}: {error}."
                " Check --host, or choose another --port."
            ) from None
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # The client left, or passed a limit.
        finally:
            self._slots.release()


class _Limited(io.RawIOBase):
    """Reads a socket within an allowance. A timeout for each read would let a request trickle."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.bytes_left, self.deadline = 0, 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (seconds := self.deadline - time.monotonic()) <= 0 or self.bytes_left <= 0:
            raise ConnectionAbortedError
        self._connection.settimeout(seconds)
        size = self._connection.recv_into(buffer, min(len(buffer), self.bytes_left))
        self.bytes_left -= size
        return size


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WitnessServer

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._limited = _Limited(self.connection)
        self.rfile = io.BufferedReader(self._limited)

    def handle_one_request(self) -> None:
        self._limited.bytes_left = MAX_HEADER_BYTES
        self._limited.deadline = time.monotonic() + REQUEST_SECONDS
        super().handle_one_request()

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def _answer(self) -> None:
        try:
            reply = self._reply()
        except StorageError as error:
            logging.getLogger("sealtrail").error("%s", error)
            reply = Reply(503, "The witness cannot use its storage just now.\n")
        body = reply.text.encode()
        self.send_response_only(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        if reply.status in (411, 413):  # Its body is unread.
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _reply(self) -> Reply:
        length = ",".join(self.headers.get_all("Content-Length", ["0"])).strip()
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,20}", length):
            return Reply(411, "A request needs one Content-Length.\n")
        if int(length) > MAX_BODY_BYTES:
            return Reply(413, f"A request has at most {MAX_BODY_BYTES:,} bytes.\n")
        self._limited.bytes_left = int(length)
        body = self.rfile.read(int(length))
        if self.command == "GET":
            held = self.server.folder.served_at(self.path)
            if not (held and held.note):
                return _NOT_FOUND
            return Reply(410 if held.successor else 200, held.note)
        if (call := _CALLS.get(self.path)) is None:
            return _NOT_FOUND
        try:
            return call(self.server.folder, body.decode())
        except UnicodeDecodeError:
            return Reply(400, "The request is not UTF-8 text.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing that a stranger sends reaches the operator's terminal."""
