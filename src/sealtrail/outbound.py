"""HTTP to an address that the user names, and to no other. The address may hold a secret."""

from __future__ import annotations

import io
import time
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit


class PostFailed(Exception):
    """The text gives the cause, and never the address."""


class _Until(io.RawIOBase):
    """Reads until a deadline. A socket's own timeout would let an answer trickle in for ever."""

    def __init__(self, deadline: float, raw: io.RawIOBase) -> None:
        self._deadline, self._raw = deadline, raw

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("its answer is too slow")
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


def http_address(url: object) -> SplitResult | None:
    """The parts of a usable http:// or https:// address. `None` for anything else."""
    if not isinstance(url, str):
        return None
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if usable else None


def host_of(url: str) -> str:
    """The host and port, which unlike the rest of an address may be shown."""
    return urlsplit(url.strip()).netloc.rpartition("@")[2]


def post(
    url: str,
    body: bytes,
    content_type: str,
    timeout: float,
    max_reply: int = 0,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    """Send `body`, and return the reply to a success. It is read only if `max_reply` is given."""
    status, reply = request(
        url, timeout, max_reply, body, {"Content-Type": content_type, **(headers or {})}
    )
    if not 200 <= status < 300:
        raise PostFailed(f"it answered with HTTP status {status}")
    return reply


def request(
    url: str,
    timeout: float,
    max_reply: int,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[int, bytes]:
    """POST `body`, or without one GET, and follow no redirect. Returns the status and reply."""
    import urllib.request as http  # Slow to import, and seldom needed.
    from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection

    deadline = time.monotonic() + timeout

    class Response(HTTPResponse):
        def begin(self) -> None:
            self.fp = io.BufferedReader(_Until(deadline, self.fp.detach()))
            super().begin()

    class Handler(http.AbstractHTTPHandler):
        def http_open(self, asked: http.Request) -> HTTPResponse:
            plain_or_tls = HTTPSConnection if asked.type == "https" else HTTPConnection
            connection: Any = type("Connection", (plain_or_tls,), {"response_class": Response})
            return self.do_open(connection, asked)

        https_open = http_open
        http_request = https_request = http.AbstractHTTPHandler.do_request_

    parts = urlsplit(url.strip())
    headers = dict(headers or {})
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    asked = http.Request(parts._replace(netloc=host_of(url)).geturl(), body, headers)
    opener = http.OpenerDirector()  # Unlike the default opener, it has no handler for redirects.
    for handler in http.ProxyHandler(), Handler():
        opener.add_handler(handler)
    reply = b""
    try:
        with opener.open(asked, timeout=timeout) as response:
            while max_reply and (chunk := response.read1(max_reply)):
                reply += chunk
                if len(reply) > max_reply:
                    raise PostFailed("its answer is too long")
            return response.status, reply
    except OSError as error:
        raise PostFailed(str(getattr(error, "reason", error))) from None
    except (HTTPException, ValueError) as error:  # Their texts may quote the address.
        raise PostFailed(f"the HTTP exchange failed ({type(error).__name__})") from None
