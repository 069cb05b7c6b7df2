"""HTTP to an address that the user names, and to no other. The address may hold a secret."""

from __future__ import annotations

import time
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit


class PostFailed(Exception):
    """The text gives the cause, and never the address."""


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
    from http.client import HTTPException

    parts = urlsplit(url.strip())
    headers = dict(headers or {})
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    asked = http.Request(parts._replace(netloc=host_of(url)).geturl(), body, headers)
    opener = http.OpenerDirector()  # Unlike the default opener, it has no handler for redirects.
    for handler in http.ProxyHandler(), http.HTTPHandler(), http.HTTPSHandler():
        opener.add_handler(handler)
    deadline, reply = time.monotonic() + timeout, b""
    try:
        with opener.open(asked, timeout=timeout) as response:
            while max_reply and (chunk := response.read1(max_reply)):
                reply += chunk
                if len(reply) > max_reply or time.monotonic() > deadline:
                    raise PostFailed("its answer is too long or too slow")
            return response.status, reply
    except OSError as error:
        raise PostFailed(str(getattr(error, "reason", error))) from None
    except (HTTPException, ValueError) as error:  # Their texts may quote the address.
        raise PostFailed(f"the HTTP exchange failed ({type(error).__name__})") from None
