"""Passes messages both ways as they came, but for `tools/call`, which goes through the gate."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from sealtrail.errors import Denied, SealtrailError
from sealtrail.gate import Call, Gate, Permit
from sealtrail.gate.decision import judge
from sealtrail.jsondata import mapping
from sealtrail.mcp import stateless, wire
from sealtrail.mcp.arguments import conform
from sealtrail.mcp.calls import NoAnswer, Outcomes, Request, conclude, name_and_arguments, warn
from sealtrail.mcp.catalog import Catalog, tools_in
from sealtrail.mcp.definitions import Watch
from sealtrail.mcp.pipes import Pipe
from sealtrail.mcp.wire import Id, Message, Oversized, Refused
from sealtrail.trail import Run, new_id

MAX_WAITING = 1000
_BETWEEN_LOOKS = 0.25  # Seconds. Some servers announce a change each time that they are asked.
_LAST_WORD = 2.0  # Seconds in which the answer to a cancelled call is still its outcome.


class Server(Protocol):
    address: str

    async def run(self, proxy: Proxy) -> str:
        """Hand what the server sends to the proxy. Returns why the server is gone."""

    async def send(self, data: bytes, request: Request | None = None) -> None:
        """Send a request, or else a notification or an answer."""

    async def close(self, grace: float) -> None:
        """Give the server this many seconds to finish its work."""


class Proxy:
    def __init__(
        self, gate: Gate, run: Run, agent: str, watch: Watch, client: Pipe, server: Server
    ) -> None:
        self._gate, self._run, self._agent, self._watch = gate, run, agent, watch
        self._client, self._server = client, server
        self._catalog = Catalog(gate, watch, self._ask)
        self._open: dict[str, Request] = {}  # By id as text: some peers answer 7 with "7".
        self._waiting: set[Request] = set()  # Calls that are not sent yet.
        self._outcomes = Outcomes()
        self._envelope: Message = {}  # Of the client's last request, for the proxy's own.
        self._chores: set[asyncio.Task[None]] = set()
        self._looking: asyncio.Task[None] | None = None
        self._stale = self._leaving = False
        self.halted: Denied | None = None
        self.version: str | None = None

    async def from_client(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            await self._refuse(line.id, Refused(wire.TOO_LONG))
            return
        for data in wire.split(line):
            try:
                await self._take(data, wire.read_strictly(data))
            except Refused as refusal:
                await self._refuse(wire.id_in(data), refusal)

    async def from_server(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            warn(f"{wire.TOO_LONG}, so the client does not get it from the server.")
            if b'"method"' not in line.ends:
                await self.lose(line.id, wire.TOO_LONG)
            return
        for data in wire.split(line):
            message = wire.read(data)
            if message is None:
                warn(f"The server printed: {data[:2000].decode(errors='replace')}")
            elif "method" not in message and self.awaits(message.get("id")):
                await self._answer(self._open.pop(str(message["id"])), message, data)
            elif "method" in message or str(message.get("id")) not in self._open:
                if message.get("method") == "notifications/tools/list_changed":
                    self._catalog.outdate()
                    self._stale = True
                    if not self._looking or self._looking.done():
                        self._looking = self._start(self._look_again())
                elif message.get("method") == "notifications/tasks":
                    await self._outcomes.hear_of_task(mapping(message.get("params")))
                await self._client.send(data)

    def awaits(self, request: object) -> bool:
        found = self._open.get(str(request)) if wire.is_id(request) else None
        return found is not None and found.sent

    async def lose(self, request_id: Id | None, why: str) -> None:
        """Answer in the server's place a request that it will not answer."""
        if self.awaits(request_id):
            request = self._open.pop(str(request_id))
            if request.own:
                if not request.own.done():
                    request.own.set_result({"error": {"message": why}})
                return
            if request.permit:
                why += ". The call may have had its effect"
                await conclude(request.permit, NoAnswer(why))
            if not request.cancelled:
                await self._client.send(wire.error(request.id, why))

    async def drain(self) -> None:
        """The client has left: send the calls that need no person, and withdraw the rest."""
        self._leaving = True
        for request in list(self._waiting):
            if request.call and self._needs_person(request.call):
                self._withdraw(request)
        while admissions := [each.admission for each in self._waiting if each.admission]:
            await asyncio.wait(admissions)

    def withdraw_all(self, why: str) -> None:
        for request in list(self._waiting):
            if self._withdraw(request):
                self._client.post(wire.error(request.id, f"{why}. The call did not run"))

    async def finish(self, why: str) -> None:
        """Leave no request unanswered, and no call without an outcome."""
        self._client.stop_waiting()
        for chore in self._chores:
            if not any(request.admission is chore for request in self._waiting):
                chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        for request in list(self._open.values()):
            await self.lose(request.id, why)
        await self._outcomes.give_up(why)

    async def _take(self, data: bytes, message: Message) -> None:
        method, params = message.get("method"), mapping(message.get("params"))
        if method is None or "id" not in message:
            if method == wire.CALL:
                raise Refused("A call needs an id, or its outcome could not be recorded")
            if method != wire.CANCELLED or self._cancel(params.get("requestId")):
                await self._server.send(data)
            return
        if str(message["id"]) in self._open:
            # Under that id, this refusal would be taken for the answer to the first request.
            await self._refuse(None, Refused("A request has the id of one that is still open"))
            return
        if method == wire.CALL and len(self._waiting) >= MAX_WAITING:
            raise Refused(f"{MAX_WAITING:,} calls are waiting already")
        request = self._open[str(message["id"])] = Request(message["id"], method, params)
        self._envelope = stateless.envelope(params)
        if method == wire.CALL:
            self._waiting.add(request)
            request.admission = self._start(self._call(request))
            request.admission.add_done_callback(lambda _: self._waiting.discard(request))
            return
        await self._send(request, data)

    async def _call(self, request: Request) -> None:
        try:
            answer = await self._admit(request)
        except Denied as denied:
            if denied.halt and not self.halted:
                self.halted = denied
                await self._end_run()
            answer = wire.tool_error(request.id, str(denied))
        except Refused as refusal:
            self._note(refusal)
            answer = wire.tool_error(request.id, f"The call did not run. {refusal}.")
        except Exception as error:  # The gate fails closed.
            warn(f"A call could not be judged, and did not run. {error}")
            answer = wire.tool_error(
                request.id, f"The call could not be judged, and did not run. {error}"
            )
        if answer:
            self._open.pop(str(request.id), None)
            self._client.post(answer)

    async def _admit(self, request: Request) -> bytes | None:
        """Send the call, or return the answer that it gets instead."""
        name, given = name_and_arguments(request.params)
        self._check_not_halted()
        tool = await self._catalog.look_up(name)
        self._mark_changed()
        request.schema = tool.get("inputSchema")
        sent, judged = conform(given, request.schema)
        if sent:
            request.params = {**request.params, "arguments": sent}
        changed, key = self._catalog.changed(name), self._outcomes.key(request.params)
        call = request.call = Call(
            "tool", self._agent, name, judged, run=self._run, changed=changed, key=key, replay=False
        )
        data = wire.encode(id=request.id, method=wire.CALL, params=request.params)
        if self._leaving and self._needs_person(call):
            raise Refused("The call needs approval, and the client has left")
        self._check_not_halted()
        permit = await self._gate.aadmit(call)
        if permit.repeated:
            return wire.encode(id=request.id, result=permit.result)
        if self.halted:
            permit.fail(self.halted)
        self._check_not_halted()
        request.permit, request.call = permit, None
        self._waiting.discard(request)
        await self._send(request, data)
        return None

    async def _answer(self, request: Request, answer: Message, data: bytes) -> None:
        result = mapping(answer.get("result"))
        if signed := mapping(result.get("_meta")).get(stateless.SERVER):
            self._watch.parties = self._envelope.get(stateless.CLIENT), signed
        if request.own:
            if not request.own.done():
                request.own.set_result(answer)
            return
        try:
            await self._outcomes.hear(request, answer)
            if request.method == "initialize" and result:
                self.version = result.get("protocolVersion")
                self._watch.parties = request.params.get("clientInfo"), result.get("serverInfo")
                await asyncio.to_thread(self._watch.meet)
            elif request.method == wire.LIST:  # The client may be shown what the proxy is not.
                await self._catalog.see(tools_in(answer))
                self._catalog.outdate()
                self._mark_changed()
        except SealtrailError as error:
            warn(error)
            data = wire.error(request.id, f"The server's answer could not be recorded. {error}")
        await self._client.send(data)

    async def _ask(self, method: str, params: Message) -> Message:
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        params = {**params, "_meta": self._envelope} if self._envelope else params
        request = Request(f"sealtrail-{new_id()}", method, params, own=answer)
        self._open[str(request.id)] = request
        await self._send(request, wire.encode(id=request.id, method=method, params=params))
        return await answer

    async def _send(self, request: Request, data: bytes) -> None:
        request.sent = True
        await self._server.send(data, request)

    def _cancel(self, request_id: object) -> bool:
        """Whether the server is to hear of the cancellation."""
        request = self._open.get(str(request_id))
        if request is None:
            return True
        if not request.sent:
            self._withdraw(request)
            return False
        request.cancelled = True
        if request.permit:
            self._start(self._give_up(request.permit))
        return True

    def _withdraw(self, request: Request) -> bool:
        if self._open.get(str(request.id)) is not request or not request.admission:
            return False
        del self._open[str(request.id)]
        return request.admission.cancel()

    async def _give_up(self, permit: Permit) -> None:
        await asyncio.sleep(_LAST_WORD)
        await conclude(
            permit, NoAnswer("The client cancelled the call. It may have had its effect")
        )

    async def _look_again(self) -> None:
        while self._stale:
            self._stale = False
            try:
                await self._catalog.refresh()
            except SealtrailError as error:
                warn(error)
            self._mark_changed()
            await asyncio.sleep(_BETWEEN_LOOKS)

    def _mark_changed(self) -> None:
        """The gate judges a call again when it is approved."""
        for request in self._waiting:
            if request.call:
                request.call.changed = self._catalog.changed(request.call.name)

    def _needs_person(self, call: Call) -> bool:
        gate = self._gate
        return not gate.shadow and judge(gate.policy, call, gate.timezone).outcome == "approve"

    def _check_not_halted(self) -> None:
        if self.halted:
            raise Refused(f"Policy {self.halted.policy} has halted this session")

    async def _end_run(self) -> None:
        try:
            await asyncio.shield(asyncio.to_thread(self._run.end, self.halted))
        except SealtrailError as error:
            warn(error)

    async def _refuse(self, request: Id | None, refusal: Refused) -> None:
        self._note(refusal)
        request = None if str(request) in self._open else request
        await self._client.send(wire.error(request, str(refusal), refusal.code))

    def _note(self, refusal: Refused) -> None:
        meta = {"finding": "refused_message", "message": f"A message was refused. {refusal}."}
        warn(meta["message"])
        try:
            self._run.trail.log("finding", actor=self._agent, run=self._run, meta=meta, wait=False)
        except SealtrailError as error:
            warn(error)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
        return chore
