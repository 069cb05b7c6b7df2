"""The streamable HTTP transport.

The SDK's client is not used: it drops null fields and messages that it has no model for, and
leaves a request unanswered when its stream breaks.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from sealtrail.capture import is_secret_name
from sealtrail.errors import BadInput
from sealtrail.extras import needs_extra
from sealtrail.jsondata import mapping
from sealtrail.mcp import stateless, wire
from sealtrail.mcp.calls import Request, warn
from sealtrail.mcp.transport import Receiver
from sealtrail.mcp.wire import CANCELLED, MAX_BYTES, TOO_LONG, Id, read
from sealtrail.outbound import http_address

with needs_extra("mcp", "A server at a URL"):
    import httpx

_PROMPT = 30.0  # Seconds to connect, or to take a message that needs no answer.
_TO_END = 1.0  # Seconds for a reply to end after its answer.
_RESUMPTIONS = 3
_SESSION, _VERSION = "mcp-session-id", "mcp-protocol-version"
_INITIALIZED = "notifications/initialized"


class _Failed(Exception):
    """An exchange broke off. The text holds neither the URL nor a header."""

    def __init__(self, why: str, *, final: bool = True) -> None:
        super().__init__(why)
        self.final = final


class _Expired(_Failed):
    """The server no longer knows this session, and has not acted on the message."""

    def __init__(self, session: str) -> None:
        super().__init__("The server ended the session")
        self.session = session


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
        self._hello: wire.Message | None = None  # The params of the client's `initialize`.
        self._renewing = asyncio.Lock()
        self._exchanges: dict[asyncio.Task[None], Request | None] = {}
        self._listening: asyncio.Task[None] | None = None
        self._gone: asyncio.Queue[str] = asyncio.Queue()

    async def run(self, proxy: Receiver) -> str:
        self._proxy = proxy
        return await self._gone.get()

    async def send(self, data: bytes, request: Request | None = None) -> None:
        notice = {} if request else mapping(read(data))
        if notice.get("method") == CANCELLED:
            cancelled = str(mapping(notice.get("params")).get("requestId"))
            if self._hang_up(lambda each: str(each.id) == cancelled):
                return
        headers = {}
        if request:
            sent = {"arguments": request.arguments} if request.arguments else {}
            headers = stateless.headers(request.method, request.params | sent, request.schema)
        if request and request.method == "initialize":
            self._hello = request.params
            self._forget_session()
        exchange = asyncio.create_task(self._post(data, request, _Stream(headers)))
        self._exchanges[exchange] = request
        exchange.add_done_callback(self._exchanges.pop)
        # What follows must not overtake a notification, and needs the session's id.
        if request is None or request.method == "initialize":
            await asyncio.wait([exchange], timeout=_PROMPT)
        if notice.get("method") == _INITIALIZED and not self._listening:
            self._listening = asyncio.create_task(self._listen())

    async def close(self, grace: float) -> None:
        self._hang_up(lambda each: each.method == "subscriptions/listen")  # It has no end.
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=grace)
        for task in filter(None, (*self._exchanges, self._listening)):
            task.cancel()
        if _SESSION in self._http.headers and not self._http.is_closed:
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

    async def _post(self, data: bytes, request: Request | None, stream: _Stream) -> None:
        request_id = request.id if request else None
        async with self._renewing:  # Nothing is sent between two sessions.
            pass
        try:
            try:
                why = await self._deliver(data, request_id, stream)
            except _Expired as expired:
                await self._renew(expired.session)
                if request is None:  # It was about the old session.
                    return
                if request.method == wire.CALL:  # It was judged by the old session's tools.
                    why = "The server's session had expired, so the call did not run. Send it again"
                    await self._proxy.from_server(wire.error(request.id, why))
                    return
                why = await self._deliver(data, request_id, stream)
        except _Failed as failure:
            why = str(failure)
        await self._proxy.lose(request_id, why)

    async def _renew(self, expired: str) -> None:
        """Repeat the client's handshake, which a client on stdio never makes twice."""
        async with self._renewing:
            if self._http.headers.get(_SESSION) != expired:
                return  # Another request has seen to it.
            before = {n: v for n, v in self._http.headers.items() if n in (_SESSION, _VERSION)}
            self._forget_session()
            try:
                await asyncio.wait_for(self._shake_hands(), _PROMPT)
            except BaseException as error:
                self._http.headers.update(before)  # So that the next request tries again.
                if isinstance(error, asyncio.TimeoutError):
                    raise _Failed("The server did not start a new session in time") from None
                raise
            self._proxy.outdate_tools()
            self._listening = asyncio.create_task(self._listen())

    async def _shake_hands(self) -> None:
        hello = wire.encode(id="sealtrail-renew", method="initialize", params=self._hello)
        result = {}
        async with self._reply_to(hello, _Stream()) as reply:
            self._check(reply)
            async for data in _messages(reply, _Stream()):
                if (message := mapping(read(data))).get("id") == "sealtrail-renew":
                    result = mapping(message.get("result"))
                    break
        if not result or result.get("protocolVersion") != self._proxy.version:
            why = "The server ended the session, and started none in the same revision"
            self._gone.put_nowait(why)
            raise _Failed(why)
        self._note_version()
        await self._exchange(wire.encode(method=_INITIALIZED), _Stream(), None)

    def _forget_session(self) -> None:
        for name in (_SESSION, _VERSION):
            self._http.headers.pop(name, None)
        if self._listening:
            self._listening.cancel()
        self._listening = None

    def _note_version(self) -> None:
        if isinstance(version := self._proxy.version, str) and version.isascii():
            self._http.headers[_VERSION] = version

    async def _deliver(self, data: bytes, request: Id | None, stream: _Stream) -> str:
        """Post a message and take its reply. Returns why, in case that held no answer."""
        tries, why = 0, "The server ended its reply without an answer"
        body: bytes | None = data  # It is posted once. Only the reply is ever asked for again.
        while tries < _RESUMPTIONS:
            reached = stream.last_event
            try:
                await self._exchange(body, stream, request)
            except _Expired:
                raise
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
        return why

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
        async with self._reply_to(body, stream) as reply:
            if reply.status_code == 404 and body and _SESSION in reply.request.headers:
                raise _Expired(reply.request.headers[_SESSION])
            if reply.is_error and body and request is not None:
                await self._relay_error(reply, request)
            self._check(reply)
            async for data in _messages(reply, stream):
                await self._proxy.from_server(data)
                self._note_version()
                answered = request is not None and not self._proxy.awaits(request)
                # A reply that is read to its end leaves its connection for the next.
                if answered and (task := asyncio.current_task()):
                    asyncio.get_running_loop().call_later(_TO_END, task.cancel)
            if not (body or _is_stream(reply)):
                raise _Failed("The server offers no stream")

    @asynccontextmanager
    async def _reply_to(self, body: bytes | None, stream: _Stream) -> AsyncIterator[httpx.Response]:
        headers = {name.encode(): value.encode() for name, value in stream.headers.items()}
        if body:
            headers[b"content-type"] = b"application/json"
        if stream.last_event:
            headers[b"last-event-id"] = stream.last_event
        try:
            async with self._http.stream(
                "POST" if body else "GET", self._url, content=body, headers=headers
            ) as reply:
                yield reply
        except httpx.HTTPError as error:
            why = f"The connection to {self._url.host} failed ({type(error).__name__})"
            raise _Failed(why, final=False) from None

    async def _relay_error(self, reply: httpx.Response, request: Id) -> None:
        async for data in _whole(reply):
            if (message := read(data)) and message.get("id") == request:
                await self._proxy.from_server(data)

    def _check(self, reply: httpx.Response) -> None:
        status = reply.status_code
        if reply.is_success:
            if session := reply.headers.get(_SESSION):
                self._http.headers.setdefault(_SESSION, session)  # A late reply has the old one.
            return
        advice = ". Check the --header that it needs" if status in (401, 403) else ""
        if 300 <= status < 400:
            advice = ". Redirects are not followed: give the final URL, and mind a closing /"
        raise _Failed(f"{self._url.host} answered HTTP {status}{advice}", final=status < 500)


def _parsed(url: str) -> httpx.URL:
    if http_address(url):
        with suppress(httpx.InvalidURL, ValueError):
            return httpx.URL(url.strip())
    raise BadInput("The server's URL cannot be read. Write https://HOST/PATH.")


def credentials(url: str, headers: Mapping[str, str]) -> list[str]:
    """What must be redacted if the server echoes it."""
    parsed = _parsed(url)
    fields = [*headers.items(), *parsed.params.multi_items(), ("password", parsed.password)]
    return [
        value.rpartition(" ")[2]
        for name, value in fields
        if is_secret_name(name) or name.lower().endswith("key") or len(value) >= 20
    ]


def _is_stream(reply: httpx.Response) -> bool:
    return "text/event-stream" in reply.headers.get("content-type", "").lower()


def _messages(reply: httpx.Response, stream: _Stream) -> AsyncIterator[bytes]:
    return _events(reply, stream) if _is_stream(reply) else _whole(reply)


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
            if len(line) + len(data) > MAX_BYTES + len(b"data: \r\n\n"):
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
                data += value + b"\n"
            elif name == b"id":
                event = value.strip()
            elif name == b"retry" and value.strip().isdigit():
                stream.pause = max(0.05, min(float(value) / 1000, 60))
        after_cr = chunk.endswith(b"\r")
