"""Open requests, and following the calls among them to their end."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any

from sealtrail.adapter import Call, Permit, in_thread
from sealtrail.gate.facts import READS_VALUES
from sealtrail.gate.identity import fingerprint
from sealtrail.jsondata import mapping
from sealtrail.mcp import results, stateless
from sealtrail.mcp.progress import Progress
from sealtrail.mcp.results import NEEDS_INPUT, Mask, NoAnswer, masked, shown
from sealtrail.mcp.wire import Id, Message
from sealtrail.text import visible
from sealtrail.trail import new_id

log = logging.getLogger("sealtrail")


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
    arguments: Message | None = None  # Those that are sent, if they are not the client's.
    key: str | None = None
    call: Call | None = None  # While it is at the gate.
    permit: Permit | None = None  # Once the gate has let it through.
    progress: Progress = field(init=False)

    def __post_init__(self) -> None:
        self.progress = Progress(self.params)


class Outcomes:
    """Records how calls end, which for some is not with the answer to their own request.

    `mask` is for what belongs to no call that is known here, such as another session's task.
    """

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        # Calls that go on as MCP tasks, by the task's id. A result can be fetched many times.
        self._tasks: dict[str, Permit] = {}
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

    async def hear(self, request: Request, answer: Message) -> Message:
        """Returns the answer as the client may see it: the same object if it is unchanged."""
        permit, result = request.permit, mapping(answer.get("result"))
        kind = result.get("resultType")
        task = result if kind == "task" else "task" in request.params and result.get("task")
        if permit and "taskId" in mapping(task):
            self._tasks[str(mapping(task)["taskId"])] = permit
            return replaced(answer, "result", masked(result, permit.for_agent))
        if request.method == "tasks/result":
            permit = self._tasks.get(str(request.params.get("taskId")))
        if permit:
            await conclude(permit, answer)
            if kind == NEEDS_INPUT:
                turn = _turn(request.params, result.get("requestState"))
                self._paused.setdefault(turn, []).append(request.key)
            return shown(permit, answer)
        if not request.method.startswith("tasks/"):
            return answer
        if "error" in answer:
            return replaced(answer, "error", masked(answer["error"], self.mask))
        if request.method == "tasks/list" and isinstance(result.get("tasks"), list):
            tasks = [await self.hear_of_task(mapping(each)) for each in result["tasks"]]
            return {**answer, "result": {**result, "tasks": tasks}}
        return replaced(answer, "result", await self.hear_of_task(result))

    async def hear_of_task(self, task: Message) -> Any:
        """Returns the task as the client may see it."""
        status, permit = task.get("status"), self._tasks.get(str(task.get("taskId")))
        if permit is None:
            return masked(task, self.mask)
        if status == "cancelled":
            await conclude(permit, NoAnswer("The task was cancelled. It may have had its effect"))
        elif status in ("completed", "failed") and {"result", "error"} & task.keys():
            await conclude(permit, task)
        return shown(permit, masked(task, permit.for_agent))

    async def give_up(self, why: str) -> None:
        for permit in list(self._tasks.values()):
            await conclude(permit, NoAnswer(f"{why} before the task's result was fetched"))


def replaced(message: Message, part: str, value: object) -> Message:
    """The same object, unless `value` is a new one."""
    return message if not message.get(part) or value is message[part] else {**message, part: value}


def _turn(params: Message, state: object) -> bytes:
    return fingerprint([params.get("name"), params.get("arguments") or {}, state])


async def conclude(permit: Permit, answer: Message | NoAnswer) -> None:
    if permit.open:
        await permit.aend(results.record, permit, answer)
        for gate in permit.context.gates:
            if gate.policy and not gate.policy.reads.isdisjoint(READS_VALUES):
                # The client's next call may go to another proxy, which reads this from the trail.
                with permit.context.recording():
                    await in_thread(gate.log.flush)


def warn(problem: object) -> None:
    log.warning("sealtrail: %s", visible(str(problem)))
