"""What the proxy and a transport to the server need of each other."""

from __future__ import annotations

from typing import Protocol

from sealtrail.mcp.calls import Request
from sealtrail.mcp.wire import Id, Oversized


class Receiver(Protocol):
    version: str | None
    """The protocol's revision, if a handshake has settled it."""

    async def from_server(self, line: bytes | Oversized) -> None: ...

    def awaits(self, request: object) -> bool:
        """Whether a request with this id was sent, and is not answered yet."""

    async def lose(self, request_id: Id | None, why: str) -> None:
        """Answer in the server's place a request that it will not answer."""

    def outdate_tools(self) -> None:
        """The server's tools may have changed."""


class Server(Protocol):
    address: str

    async def run(self, proxy: Receiver) -> str:
        """Hand what the server sends to the proxy. Returns why the server is gone."""

    async def send(self, data: bytes, request: Request | None = None) -> None:
        """Send a request, or else a notification or an answer."""

    async def close(self, grace: float) -> None:
        """Give the server this many seconds to finish its work."""
