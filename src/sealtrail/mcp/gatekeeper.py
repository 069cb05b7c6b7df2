"""A `tools/call`, from its arrival until it is sent as it was judged, or answered without that."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from sealtrail.errors import Denied, SealtrailError
from sealtrail.gate import Call, Gate
from sealtrail.gate.decide import judge
from sealtrail.gate.facts import Facts
from sealtrail.mcp import wire
from sealtrail.mcp.arguments import conform, name_and_arguments
from sealtrail.mcp.calls import Outcomes, Request, warn
from sealtrail.mcp.catalog import Catalog
from sealtrail.mcp.wire import Refused
from sealtrail.trail import Run

MAX_WAITING = 1000


class Gatekeeper:
    """`forward` sends a request to the server.

    `settle` ends one that was not sent, and gives the client the answer, if there is one. It
    returns False if the request had ended already.
    """

    def __init__(
        self,
        gate: Gate,
        run: Run,
        agent: str,
        catalog: Catalog,
        outcomes: Outcomes,
        forward: Callable[[Request, bytes], Awaitable[None]],
        settle: Callable[[Request, bytes | None], bool],
    ) -> None:
        self._gate, self._run, self._agent = gate, run, agent
        self._catalog, self._outcomes = catalog, outcomes
        self._forward, self._settle = forward, settle
        self._halted: Denied | None = None
        self._client_left = False
        self.waiting: dict[Request, asyncio.Task[None]] = {}
        """The calls that are not sent yet, each with the task that sees to it."""

    def take(self, request: Request) -> asyncio.Task[None]:
        if len(self.waiting) >= MAX_WAITING:
            raise Refused(f"{MAX_WAITING:,} calls are waiting already")
        task = self.waiting[request] = asyncio.create_task(self._see_to(request))
        task.add_done_callback(lambda _: self.waiting.pop(request, None))
        return task

    def withdraw(self, request: Request, answer: bytes | None = None) -> None:
        if request in self.waiting and self._settle(request, answer):
            self.waiting[request].cancel()

    def withdraw_all(self, why: str) -> None:
        for request in self.waiting:
            self.withdraw(request, wire.error(request.id, f"{why}. The call did not run"))

    async def drain(self) -> None:
        """The client has left: send the calls that need no person, and withdraw the rest."""
        self._client_left = True
        for request in self.waiting:
            if request.call and self._needs_person(request.call):
                self.withdraw(request)
        while self.waiting:
            await asyncio.wait(self.waiting.values())

    def mark_changed(self) -> None:
        """Tell the waiting calls which tools have changed: an approved call is judged again."""
        for request in self.waiting:
            if request.call:
                request.call.changed = self._catalog.changed(request.call.name)

    def record_refusal(self, refusal: Refused) -> None:
        meta = {"finding": "refused_message", "message": f"A message was refused. {refusal}."}
        warn(meta["message"])
        try:
            self._run.trail.log("finding", actor=self._agent, run=self._run, meta=meta, wait=False)
        except SealtrailError as error:
            warn(error)

    async def _see_to(self, request: Request) -> None:
        try:
            await self._admit(request)
            return
        except Denied as denied:
            if denied.halt and not self._halted:
                await self._halt(denied)
            why = str(denied)
        except Refused as refusal:
            self.record_refusal(refusal)
            why = f"The call did not run. {refusal}."
        except Exception as error:  # The gate fails closed.
            warn(f"A call could not be judged, and did not run. {error}")
            why = f"The call could not be judged, and did not run. {error}"
        self._settle(request, wire.tool_error(request.id, why))

    async def _admit(self, request: Request) -> None:
        call = request.call = await self._call_in(request)
        data = wire.encode(id=request.id, method=wire.CALL, params=request.params)
        if self._client_left and self._needs_person(call):
            raise Refused("The call needs approval, and the client has left")
        self._check_not_halted()
        permit = await self._gate.aadmit(call)
        if permit.repeated:
            self._settle(request, wire.encode(id=request.id, result=permit.result))
            return
        if self._halted:  # By another call, while this one waited.
            permit.fail(self._halted)
        self._check_not_halted()
        request.permit, request.call = permit, None
        del self.waiting[request]
        await self._forward(request, data)

    async def _call_in(self, request: Request) -> Call:
        """What the gate is to judge. The request's arguments are converted to match it."""
        name, given = name_and_arguments(request.params)
        self._check_not_halted()
        tool = await self._catalog.look_up(name)
        self.mark_changed()
        request.schema = tool.get("inputSchema")
        sent, judged = conform(given, request.schema)
        if sent:
            request.params = {**request.params, "arguments": sent}
        changed, key = self._catalog.changed(name), self._outcomes.key(request.params)
        return Call(
            "tool", self._agent, name, judged, run=self._run, changed=changed, key=key, replay=False
        )

    def _needs_person(self, call: Call) -> bool:
        gate = self._gate
        return not gate.shadow and judge(call, gate.policy, Facts(gate, call)).outcome == "approve"

    async def _halt(self, denied: Denied) -> None:
        self._halted = denied
        try:
            await asyncio.shield(asyncio.to_thread(self._run.end, denied))
        except SealtrailError as error:
            warn(error)

    def _check_not_halted(self) -> None:
        if self._halted:
            raise Refused(f"Policy {self._halted.policy} has halted this session")
