"""Open requests, and recording how the calls among them end."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any

from sealtrail.errors import SealtrailError
from sealtrail.gate import Call, Permit
from sealtrail.gate.identity import fingerprint
from sealtrail.jsondata import mapping
from sealtrail.mcp import stateless
from sealtrail.mcp.wire import Id, Message
from sealtrail.text import visible
from sealtrail.trail import new_id

_NEEDS_INPUT = "input_required"

log = logging.getLogger("sealtrail")


class ToolError(Exception):
    """The server answered with `isError`."""


class ProtocolError(Exception):
    """The server answered with a JSON-RPC error."""


class NoAnswer(Exception):
    """The call was sent, and what became of it is unknown."""


@dataclass(eq=False)
class Request:
    """A request whose id is taken until it is answered."""

    id: Id
    method: str
    params: dict[str, Any] = field(default_factory=dict)
    schema: object = None  # Of the arguments, if it is a call.
    sent: bool = False
    cancelled: bool = False
    own: asyncio.Future[Message] | None = None  # Set if the proxy asked, not the client.
    call: Call | None = None  # While it is at the gate.
    permit: Permit | None = None  # Once the gate has let it through.


class Outcomes:
    """Records how calls end, which for some is not with the answer to their own request."""

    def __init__(self) -> None:
        self._tasks: dict[str, Permit] = {}  # Calls that go on as MCP tasks, by the task's id.
        self._paused: dict[bytes, list[str | None]] = {}  # The keys of calls that wait for input.

    def key(self, params: Message) -> str | None:
        """A call's key. One that comes back with the input it was asked for gets the same again."""
        if "inputResponses" in params or "requestState" in params:
            turn = _turn(params, params.get("requestState"))
            if keys := self._paused.pop(turn, None):
                if keys[1:]:
                    self._paused[turn] = keys[1:]
                return keys[0]
        return new_id() if stateless.envelope(params) else None

    async def hear(self, request: Request, answer: Message) -> None:
        permit, result = request.permit, mapping(answer.get("result"))
        kind = result.get("resultType")
        task = result if kind == "task" else "task" in request.params and result.get("task")
        if not permit:
            if request.method == "tasks/get":
                await self.hear_of_task(result)
            elif request.method == "tasks/result":
                await self._end_task(request.params, answer)
        elif "taskId" in mapping(task):
            self._tasks[str(mapping(task)["taskId"])] = permit
        else:
            await conclude(permit, answer)
            if kind == _NEEDS_INPUT:
                turn = _turn(request.params, result.get("requestState"))
                self._paused.setdefault(turn, []).append(permit.call.key)

    async def hear_of_task(self, task: Message) -> None:
        status = task.get("status")
        if status == "cancelled":
            await self._end_task(
                task, NoAnswer("The task was cancelled. It may have had its effect")
            )
        elif status in ("completed", "failed") and {"result", "error"} & task.keys():
            await self._end_task(task, task)

    async def give_up(self, why: str) -> None:
        for permit in self._tasks.values():
            await conclude(permit, NoAnswer(f"{why} before the task's result was fetched"))

    async def _end_task(self, task: Message, answer: Message | NoAnswer) -> None:
        if permit := self._tasks.pop(str(task.get("taskId")), None):
            await conclude(permit, answer)


def _turn(params: Message, state: object) -> bytes:
    return fingerprint([params.get("name"), params.get("arguments") or {}, state])


async def conclude(permit: Permit, answer: Message | NoAnswer) -> None:
    """Record how a call ended. It has had its effect, so a failure here withholds nothing."""
    try:
        if permit.syncs:
            await asyncio.to_thread(_record, permit, answer)
        else:
            _record(permit, answer)
    except SealtrailError as error:
        warn(error)


def warn(problem: object) -> None:
    log.warning("sealtrail: %s", visible(str(problem)))


def _record(permit: Permit, answer: Message | NoAnswer) -> None:
    if isinstance(answer, NoAnswer):
        if permit.open:
            permit.fail(answer)
            message = f"The tool {permit.call.name} gave no answer; it may have had its effect."
            meta = {"finding": "unknown_outcome", "message": message}
            permit.context.frames[-1].gate.log.log(
                "finding", meta=meta, wait=False, **permit.call.links
            )
    elif answer.get("error") is not None:
        error = mapping(answer["error"])
        permit.fail(ProtocolError(f"{error.get('message')} ({error.get('code')})"))
    elif (result := mapping(answer.get("result"))).get("isError"):
        parts = result["content"] if isinstance(result.get("content"), list) else []
        texts = [str(part["text"]) for part in parts if "text" in mapping(part)]
        permit.fail(ToolError("\n".join(texts) or result))
    elif result.get("resultType") == _NEEDS_INPUT:
        permit.pause()
    else:
        permit.finish(answer.get("result"))
