"""A `tools/call`, from its arrival until it is sent as it was judged, or answered without that."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sealtrail.adapter import Call, FrameworkRun, aadmit
from sealtrail.adapter.schemas import Unclear
from sealtrail.errors import Denied, SealtrailError
from sealtrail.mcp import wire
from sealtrail.mcp.arguments import Arguments, name_and_arguments
from sealtrail.mcp.calls import Outcomes, Request, warn
from sealtrail.mcp.catalog import Catalog
from sealtrail.mcp.wire import Refused

MAX_WAITING = 1000


@dataclass(frozen=True)
class Parties:
    agent: str  # Who the policy takes the client for.
    server: str  # Tells a call from the same one at another server, in the same piece of work.


class Gatekeeper:
    """`forward` sends a request to the server, and `notify` a notification to the client.

    `settle` ends a request that was not sent, and gives the client the answer, if there is one.
    It returns False if the request had ended already.
    """

    def __init__(
        self,
        run: FrameworkRun,
        parties: Parties,
        catalog: Catalog,
        outcomes: Outcomes,
        forward: Callable[[Request, bytes], Awaitable[None]],
        settle: Callable[[Request, bytes | None], bool],
        notify: Callable[[bytes], None],
    ) -> None:
        self._run, self._context, self._parties = run, run.context, parties
        self._catalog, self._outcomes = catalog, outcomes
        self._forward, self._settle, self._notify = forward, settle, notify
        self._client_left = False
        self.waiting: dict[Request, asyncio.Task[None]] = {}
        """The calls that are not sent yet, each with the task that sees to it."""

    def take(self, request: Request, data: bytes) -> asyncio.Task[None]:
        if len(self.waiting) >= MAX_WAITING:
            raise Refused(f"{MAX_WAITING:,} calls are waiting already")
        task = self.waiting[request] = asyncio.create_task(self._see_to(request, data))
        task.add_done_callback(lambda _: self.waiting.pop(request, None))
        return task

    def withdraw(self, request: Request, answer: bytes | None = None) -> None:
        if request in self.waiting and self._settle(request, answer):
            request.progress.stop()
            self.waiting[request].cancel()

    def withdraw_all(self, why: str) -> None:
        for request in self.waiting:
            self.withdraw(request, wire.error(request.id, f"{why}. The call did not run"))

    async def drain(self) -> None:
        """The client has left: the calls that need no person are sent, and the rest withdrawn."""
        self._client_left = True
        while self.waiting:
            await asyncio.wait(self.waiting.values())

    def mark_changed(self) -> None:
        """Tell the waiting calls which tools have changed: an approved call is judged again."""
        for request in self.waiting:
            if request.call:
                request.call.changed = self._catalog.changed(request.call.name)

    def record_refusal(self, refusal: Unclear, verb: str = "was") -> None:
        meta = {"finding": "refused_message", "message": f"A message {verb} refused. {refusal}."}
        warn(meta["message"])
        run = self._run.run
        with self._context.recording():
            run.trail.log("finding", actor=self._parties.agent, run=run, meta=meta, wait=False)

    async def _see_to(self, request: Request, data: bytes) -> None:
        halted = self._context.halted
        try:
            await self._admit(request, data)
            return
        except Unclear as refusal:
            self.record_refusal(refusal)
            why = f"The call did not run. {refusal}."
        except Exception as error:  # The gate fails closed.
            if error is halted:
                why = f"The call did not run, as an earlier one halted this work: {error}"
            elif isinstance(error, Denied):
                why = str(error)
            else:
                warn(f"A call could not be judged, and did not run. {error}")
                why = f"The call could not be judged, and did not run. {error}"
        self._settle(request, wire.tool_error(request.id, why))

    async def _admit(self, request: Request, data: bytes) -> None:
        name, given = name_and_arguments(request.params)
        arguments = await self._read(request, name, given)
        request.key = self._outcomes.key(request.params)
        request.call = Call(
            "tool",
            self._parties.agent,
            name,
            arguments.judged,
            changed=self._catalog.changed(name),
            key=request.key,
            replay=False,
            wanted=lambda: not self._client_left,
            validate=arguments.edit if request.schema else None,
            receiver=self._parties.server,
        )
        if self._run.gate.may_ask:
            request.progress.start(f"Waiting for approval to run {name}", self._notify)
        try:
            permit = await aadmit(request.call, self._context)
        finally:
            request.progress.stop()
        if permit.repeated:
            self._settle(request, wire.encode(id=request.id, result=permit.result))
            return
        if changes := arguments.changes():
            request.arguments = arguments.sent
            try:
                data = wire.with_arguments(data, changes)
            except Exception as error:
                await permit.aend(permit.fail, error)
                raise
        request.permit, request.call = permit, None
        del self.waiting[request]
        await self._forward(request, data)

    async def _read(self, request: Request, name: str, given: wire.Message) -> Arguments:
        """Unless a policy is enforced, the call goes on as it came, whatever is odd about it."""
        gate = self._run.gate
        try:
            request.schema = (await self._catalog.look_up(name)).get("inputSchema")
            self.mark_changed()
            return Arguments(given, request.schema, converts=gate.enforces)
        except SealtrailError as problem:
            if gate.enforces:
                raise
            if not isinstance(problem, Unclear):
                warn(problem)
            elif gate.policy:
                self.record_refusal(problem, "would be")
        return Arguments.unread(given)
