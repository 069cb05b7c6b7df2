"""Passes messages both ways as they came, but for `tools/call`, which goes to the gatekeeper."""

from __future__ import annotations

import asyncio
from typing import Any

from sealtrail.adapter import FrameworkRun, Permit
from sealtrail.adapter.schemas import Unclear
from sealtrail.capture import mask, without_secrets
from sealtrail.errors import SealtrailError
from sealtrail.jsondata import mapping
from sealtrail.mcp import stateless, wire
from sealtrail.mcp.calls import Outcomes, Request, conclude, replaced, warn
from sealtrail.mcp.catalog import Catalog, tools_in
from sealtrail.mcp.gatekeeper import Gatekeeper, Parties
from sealtrail.mcp.pipes import Pipe
from sealtrail.mcp.results import NoAnswer, masked
from sealtrail.mcp.tool_definitions import Watch
from sealtrail.mcp.transport import Server
from sealtrail.mcp.wire import Id, Message, Oversized, Refused
from sealtrail.trail import new_id

_BETWEEN_LOOKS = 0.25  # Seconds. Some servers announce a change each time they list their tools.
_LAST_WORD = 2.0  # Seconds in which the answer to a cancelled call is still its outcome.


class Proxy:
    def __init__(
        self, run: FrameworkRun, parties: Parties, watch: Watch, client: Pipe, server: Server
    ) -> None:
        self._gate, self._watch, self._client, self._server = run.gate, watch, client, server
        self._catalog, self._outcomes = Catalog(run.gate, watch, self._ask), Outcomes(self._mask)
        self.gatekeeper = Gatekeeper(
            run, parties, self._catalog, self._outcomes, self._send, self._settle, client.post
        )
        self._open: dict[str, Request] = {}  # By id as text: some peers answer 7 with "7".
        self._envelope: Message = {}  # Of the client's last request, to repeat in the proxy's own.
        self._chores: set[asyncio.Task[None]] = set()
        self._looking: asyncio.Task[None] | None = None
        self._tools_changed = False
        self.version: str | None = None

    async def from_client(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            await self._refuse(wire.id_at_an_end(line.ends), Refused(wire.TOO_LONG))
            return
        for data in wire.split(line):
            try:
                await self._take(data, wire.read_strictly(data))
            except Unclear as refusal:
                await self._refuse(wire.id_in(data), refusal)

    async def from_server(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            warn(f"{wire.TOO_LONG}, so the client does not get it from the server.")
            await self.lose(wire.answered_by(line.ends), wire.TOO_LONG)
            return
        for data in wire.split(line):
            message = wire.read(data)
            if message is None:
                warn(f"The server printed: {data[:2000].decode(errors='replace')}")
                if wire.is_broken(data):
                    await self.lose(wire.answered_by(data), "The server's answer cannot be read")
            elif "method" in message:
                seen = self._without_key(await self._hear(message))
                await self._client.send(data if seen is message else wire.encode(**seen))
            elif self.awaits(message.get("id")):
                await self._answer(self._open.pop(str(message["id"])), message, data)
            elif str(message.get("id")) not in self._open:  # A call at the gate has no answer yet.
                seen = self._mask(message)  # It may be a late answer to a call.
                await self._client.send(data if seen is message else wire.encode(**seen))

    def awaits(self, request: object) -> bool:
        found = self._open.get(str(request)) if wire.is_id(request) else None
        return found is not None and found.sent

    async def lose(self, request_id: Id | None, why: str) -> None:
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

    def outdate_tools(self) -> None:
        self._catalog.outdate()

    async def finish(self, why: str) -> None:
        """Leave no request unanswered, and no call without an outcome."""
        self._client.stop_waiting()
        # A call that was withdrawn is left to record that.
        for chore in self._chores.difference(self.gatekeeper.waiting.values()):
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
        request = Request(message["id"], method, params)
        self._envelope = stateless.envelope(params)
        if method == wire.CALL:
            self._keep(self.gatekeeper.take(request, data))
            self._open[str(request.id)] = request
        else:
            await self._send(request, data)

    async def _hear(self, notice: Message) -> Message:
        """Returns it as the client may see it: the same object if it is unchanged."""
        params = mapping(notice.get("params"))
        if notice["method"] == "notifications/tools/list_changed":
            self._catalog.outdate()
            self._tools_changed = True
            if not self._looking or self._looking.done():
                self._looking = self._keep(asyncio.create_task(self._look_again()))
        elif notice["method"] in ("notifications/tasks", "notifications/tasks/status"):
            return replaced(notice, "params", await self._outcomes.hear_of_task(params))
        elif notice["method"] == wire.PROGRESS:
            for request in self._open.values():
                if request.permit and request.progress.token == params.get("progressToken"):
                    params = masked(request.progress.continued(params), request.permit.for_agent)
                    return replaced(notice, "params", params)
        return notice

    def _mask(self, value: Any) -> Any:
        """For the result of a call that was not judged here: as under any rule of the policy."""
        policy = self._gate.policy if self._gate.enforces else None
        masks = {rule.mask for rule in policy.rules if rule.mask} if policy else set()
        value = self._without_key(value)
        return mask(value, personal="personal" in masks) if masks else value

    def _without_key(self, value: Any) -> Any:
        """Resources, prompts and a server's own requests reach a model too."""
        keys = self._gate.signing_keys()
        return without_secrets(value, keys) if keys else value

    async def _answer(self, request: Request, answer: Message, data: bytes) -> None:
        result = mapping(answer.get("result"))
        if server := mapping(result.get("_meta")).get(stateless.SERVER):
            self._watch.parties = self._envelope.get(stateless.CLIENT), server
        if request.own:
            if not request.own.done():
                request.own.set_result(answer)
            return
        try:
            seen = await self._outcomes.hear(request, answer)
            if (seen := seen if request.permit else self._without_key(seen)) is not answer:
                data = wire.encode(**seen)
            if request.method == "initialize" and result:
                self.version = result.get("protocolVersion")
                self._watch.parties = request.params.get("clientInfo"), result.get("serverInfo")
                await asyncio.to_thread(self._watch.meet)
            elif request.method == wire.LIST:
                # A server may show the client other definitions than it shows the proxy.
                await self._catalog.see(tools_in(answer))
                self._catalog.outdate()
                self.gatekeeper.mark_changed()
        except SealtrailError as error:
            warn(error)
            data = wire.error(request.id, f"The server's answer could not be recorded. {error}")
        await self._client.send(data)

    async def _ask(self, method: str, params: Message) -> Message:
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        params = {**params, "_meta": self._envelope} if self._envelope else params
        request = Request(f"sealtrail-{new_id()}", method, params, own=answer)
        await self._send(request, wire.encode(id=request.id, method=method, params=params))
        return await answer

    async def _send(self, request: Request, data: bytes) -> None:
        self._open[str(request.id)], request.sent = request, True
        await self._server.send(data, request)

    def _settle(self, request: Request, answer: bytes | None) -> bool:
        if self._open.get(str(request.id)) is not request:
            return False
        del self._open[str(request.id)]
        if answer:
            self._client.post(answer)
        return True

    def _cancel(self, request_id: object) -> bool:
        """Whether the server is to hear of the cancellation."""
        request = self._open.get(str(request_id))
        if request is None:
            return True
        if not request.sent:
            self.gatekeeper.withdraw(request)
            return False
        request.cancelled = True
        if request.permit:
            self._keep(asyncio.create_task(self._give_up(request.permit)))
        return True

    async def _give_up(self, permit: Permit) -> None:
        await asyncio.sleep(_LAST_WORD)
        await conclude(
            permit, NoAnswer("The client cancelled the call. It may have had its effect")
        )

    async def _look_again(self) -> None:
        while self._tools_changed:
            self._tools_changed = False
            try:
                await self._catalog.refresh()
            except SealtrailError as error:
                warn(error)
            self.gatekeeper.mark_changed()
            await asyncio.sleep(_BETWEEN_LOOKS)

    async def _refuse(self, request: Id | None, refusal: Unclear) -> None:
        self.gatekeeper.record_refusal(refusal)
        request = None if str(request) in self._open else request
        code = refusal.code if isinstance(refusal, Refused) else wire.INVALID
        await self._client.send(wire.error(request, str(refusal), code))

    def _keep(self, chore: asyncio.Task[None]) -> asyncio.Task[None]:
        """Hold on to a task, for `finish` to end it."""
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
        return chore
