"""The streamable HTTP transport.

The SDK's client is not used: it drops null fields and messages that it has no model for, and
leaves a request unanswered when its stream breaks.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sealtrail.capture.names import is_secret_name
from sealtrail.errors import BadInput
from sealtrail.extras import needs_extra
from sealtrail.jsondata import mapping
from sealtrail.mcp import stateless
from sealtrail.mcp.calls import Request, warn
from sealtrail.mcp.wire import CANCELLED, MAX_BYTES, TOO_LONG, Id, read
from sealtrail.outbound import http_address

with needs_extra("mcp", "A server at a URL"):
    import httpx

if TYPE_CHECKING:
    from sealtrail.mcp.proxy import Proxy

_PROMPT = 30.0  # Seconds to connect, or to take a message that needs no answer.
_TO_END = 1.0  # Seconds for a reply to end after its answer.
_RESUMPTIONS = 3


class _Failed(Exception):
    """An exchange broke off. The text holds neither the URL nor a header."""

    def __init__(self, why: str, *, final: bool = True) -> None:
        super().__init__(why)
        self.final = final


@dataclass
class _Stream:
    headers: dict[str, str] = field(default_factory=dict)
    last_event: bytes | None = None
    pause: float = 1.0


class Remote:
    """A server at a URL."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = _parsed(url)
        self.address = f"{self._url.host}:{self._url.port}{self._url.path}"
        self._http = httpx.AsyncClient(
            headers={"accept": "application/json, text/event-stream"},
            timeout=httpx.Timeout(None, connect=_PROMPT),
            limits=httpx.Limits(max_connections=None),
        )
        self._http.headers.update(headers)
        _redact(
            [*headers.items(), *self._url.params.multi_items(), ("password", self._url.password)]
        )
        self._exchanges: dict[asyncio.Task[None], Request | None] = {}
        self._listening: asyncio.Task[None] | None = None
        self._gone: asyncio.Queue[str] = asyncio.Queue()

    async def run(self, proxy: Proxy) -> str:
        self._proxy = proxy
        return await self._gone.get()

    async def send(self, data: bytes, request: Request | None = None) -> None:
        notice = {} if request else mapping(read(data))
        if notice.get("method") == CANCELLED:
            cancelled = str(mapping(notice.get("params")).get("requestId"))
            if self._hang_up(lambda each: str(each.id) == cancelled):
                return
        headers = (
            stateless.headers(request.method, request.params, request.schema) if request else {}
        )
        exchange = asyncio.create_task(
            self._post(data, request.id if request else None, _Stream(headers))
        )
        self._exchanges[exchange] = request
        exchange.add_done_callback(self._exchanges.pop)
        # What follows must not overtake a notification, and needs the session's id.
        if request is None or request.method == "initialize":
            await asyncio.wait([exchange], timeout=_PROMPT)
        if notice.get("method") == "notifications/initialized" and not self._listening:
            self._listening = asyncio.create_task(self._listen())

    async def close(self, grace: float) -> None:
        self._hang_up(lambda each: each.method == "subscriptions/listen")  # It has no end.
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=grace)
        for task in filter(None, (*self._exchanges, self._listening)):
            task.cancel()
        if "mcp-session-id" in self._http.headers and not self._http.is_closed:
            with suppress(httpx.HTTPError):
                await self._http.delete(self._url, timeout=1)
        await self._http.aclose()

    def _hang_up(self, on: Callable[[Request], bool]) -> bool:
        """Without a session, a request is cancelled by closing its connection. True if any was."""
        found = False
        for exchange, request in self._exchanges.items():
            if request and on(request) and stateless.envelope(request.params):
                exchange.cancel()
                found = True
        return found

    async def _post(self, data: bytes, request: Id | None, stream: _Stream) -> None:
        tries, why = 0, "The server ended its reply without an answer"
        body: bytes | None = data  # It is posted once. Only the reply is ever asked for again.
        while tries < _RESUMPTIONS:
            reached = stream.last_event
            try:
                await self._exchange(body, stream, request)
            except _Failed as failure:
                why = str(failure)
                if request is None:
                    warn(why)
                if failure.final:
                    break
            if not stream.last_event or not self._proxy.awaits(request):
                break
            body, tries = None, tries + 1 if reached == stream.last_event else 0
            await asyncio.sleep(stream.pause)
        await self._proxy.lose(request, why)

    async def _listen(self) -> None:
        """Take what the server sends of its own accord, if it offers that."""
        stream = _Stream()
        while True:
            try:
                await self._exchange(None, stream, None)
            except _Failed as failure:
                if failure.final:
                    return
            await asyncio.sleep(stream.pause)

    async def _exchange(self, body: bytes | None, stream: _Stream, request: Id | None) -> None:
        headers = {name.encode(): value.encode() for name, value in stream.headers.items()}
        if body:
            headers[b"content-type"] = b"application/json"
        if stream.last_event:
            headers[b"last-event-id"] = stream.last_event
        try:
            async with self._http.stream(
                "POST" if body else "GET", self._url, content=body, headers=headers
            ) as reply:
                if reply.is_error and body and request is not None:
                    await self._relay_error(reply, request)
                self._check(reply, posted=bool(body))
                events = "text/event-stream" in reply.headers.get("content-type", "").lower()
                async for data in _events(reply, stream) if events else _whole(reply):
                    await self._proxy.from_server(data)
                    if isinstance(version := self._proxy.version, str) and version.isascii():
                        self._http.headers["mcp-protocol-version"] = version
                    answered = request is not None and not self._proxy.awaits(request)
                    # A reply that is read to its end leaves its connection for the next.
                    if answered and (task := asyncio.current_task()):
                        asyncio.get_running_loop().call_later(_TO_END, task.cancel)
                if not (events or body):
                    raise _Failed("The server offers no stream")
        except httpx.HTTPError as error:
            why = f"The connection to {self._url.host} failed ({type(error).__name__})"
            raise _Failed(why, final=False) from None

    async def _relay_error(self, reply: httpx.Response, request: Id) -> None:
        async for data in _whole(reply):
            if (message := read(data)) and message.get("id") == request:
                await self._proxy.from_server(data)

    def _check(self, reply: httpx.Response, *, posted: bool) -> None:
        status = reply.status_code
        if reply.is_success:
            if session := reply.headers.get("mcp-session-id"):
                self._http.headers["mcp-session-id"] = session
            return
        if status == 404 and posted and "mcp-session-id" in self._http.headers:
            self._gone.put_nowait("The server ended the session")
        advice = ". Check the --header that it needs" if status in (401, 403) else ""
        if 300 <= status < 400:
            advice = ". Redirects are not followed: give the final URL, and mind a closing /"
        raise _Failed(f"{self._url.host} answered HTTP {status}{advice}", final=status < 500)


def _parsed(url: str) -> httpx.URL:
    if http_address(url):
        with suppress(httpx.InvalidURL, ValueError):
            return httpx.URL(url.strip())
    raise BadInput("The server's URL cannot be read. Write https://HOST/PATH.")


def _redact(fields: list[tuple[str, str]]) -> None:
    """Put credentials in the environment, whose secrets capture redacts if a server echoes them."""
    for number, (name, value) in enumerate(fields):
        if is_secret_name(name) or name.lower().endswith("key") or len(value) >= 20:
            os.environ[f"SEALTRAIL_MCP_{number}_SECRET"] = value.rpartition(" ")[2]


async def _whole(reply: httpx.Response) -> AsyncIterator[bytes]:
    body = bytearray()
    async for chunk in reply.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise _Failed(TOO_LONG)
    if reply.status_code != 202:
        yield bytes(body)


async def _events(reply: httpx.Response, stream: _Stream) -> AsyncIterator[bytes]:
    """The data of each server-sent event, in bounded memory."""
    line, data, event, after_cr = bytearray(), bytearray(), stream.last_event, False
    async for chunk in reply.aiter_bytes():
        for piece in (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines(keepends=True):
            line += piece
            if len(line) + len(data) > MAX_BYTES + len(b"data: \r\n"):
                raise _Failed(TOO_LONG)
            if not piece.endswith((b"\r", b"\n")):
                continue
            whole, line = bytes(line).rstrip(b"\r\n"), bytearray()
            name, _, value = whole.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if not whole:
                stream.last_event = event
                yield bytes(data)
                data.clear()
            elif name == b"data":
                data += value
            elif name == b"id":
                event = value.strip()
            elif name == b"retry" and value.strip().isdigit():
                stream.pause = max(0.05, min(float(value) / 1000, 60))
        after_cr = chunk.endswith(b"\r")
