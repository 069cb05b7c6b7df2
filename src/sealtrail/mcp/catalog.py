"""The server's tools as they are now, whether or not the client ever asks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from sealtrail.adapter.schemas import check_spelling
from sealtrail.errors import SealtrailError
from sealtrail.gate.base import BaseGate
from sealtrail.jsondata import mapping
from sealtrail.mcp import wire
from sealtrail.mcp.tool_definitions import Tool, Watch
from sealtrail.mcp.wire import Message

_FRESH = 1.0  # Seconds that a listing is relied on, unless a rule turns on it.
_MAX_PAGES = 1000


class Unlisted(SealtrailError):
    """The server does not say what its tools are, so no call can be judged."""


class Catalog:
    def __init__(
        self, gate: BaseGate, watch: Watch, ask: Callable[[str, Message], Awaitable[Message]]
    ) -> None:
        self._gate, self._watch, self._ask = gate, watch, ask
        self._turn = asyncio.Lock()
        self._listed = self._outdated = float("-inf")
        self._changed: set[str] = set()
        self.tools: dict[str, Tool] = {}

    def changed(self, name: str) -> bool:
        """A tool that is not listed has no accepted definition to go by."""
        return name in self._changed or name not in self.tools

    def outdate(self) -> None:
        self._outdated = monotonic()

    async def look_up(self, name: str) -> Tool:
        policy = self._gate.policy
        strict = policy is not None and "tool" in policy.reads
        await self.refresh(0 if strict or name not in self.tools else _FRESH)
        check_spelling([name], self.tools)
        tool = self.tools.get(name, {})
        # Another process may have seen a change or accepted one, or published a rule on changes.
        if tool and (strict or self._gate.follows):
            await self.see([tool])
        return tool

    async def refresh(self, age: float = _FRESH) -> None:
        oldest = monotonic() - age
        async with self._turn:  # Calls that arrive together share a listing.
            if self._listed > max(oldest, self._outdated):
                return
            began, listed = monotonic(), await self._list()
            new = [tool for tool in listed if tool != self.tools.get(tool["name"])]
            await self.see(new)
            self.tools, self._listed = {tool["name"]: tool for tool in listed}, began
            if new:
                self._gate.know(tools=self.tools)

    async def see(self, tools: list[Tool]) -> None:
        if tools:
            changed = await asyncio.to_thread(self._watch.see, tools)
            self._changed = self._changed - {tool["name"] for tool in tools} | changed

    async def _list(self) -> list[Tool]:
        tools: list[Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            answer = await self._ask(wire.LIST, {} if cursor is None else {"cursor": cursor})
            failure, last = mapping(answer.get("error")), cursor
            # An empty cursor is a cursor. A server that means "no more" by it refuses it, or
            # starts again from the first page.
            ends = (wire.NO_METHOD, wire.BAD_PARAMS) if last == "" else (wire.NO_METHOD,)
            if failure and failure.get("code") not in ends:
                raise Unlisted(f"The server did not list its tools: {failure.get('message')}")
            page, cursor = tools_in(answer), mapping(answer.get("result")).get("nextCursor")
            if last == "" and (page[:1] == tools[:1] if page else cursor == ""):
                return tools
            tools += page
            if cursor is None:
                return tools
        raise Unlisted(f"The server's list of tools has more than {_MAX_PAGES:,} pages.")


def tools_in(answer: Message) -> list[Tool]:
    listed = mapping(answer.get("result")).get("tools")
    tools = listed if isinstance(listed, list) else []
    return [tool for tool in tools if isinstance(mapping(tool).get("name"), str)]
