"""Gates and records tasks: a crew's own, delegated work and a lone agent's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from crewai import Agent, Task, TaskOutput
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.events.event_bus import crewai_event_bus
from crewai.events.types.agent_events import AgentExecutionErrorEvent
from crewai.lite_agent import LiteAgent
from crewai.lite_agent_output import LiteAgentOutput
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.utilities.agent_utils import is_inside_event_loop

from sealtrail import adapter, gate
from sealtrail.adapter import OUTSIDE, Call, Context, Original, Permit, current_context
from sealtrail.crewai.names import role_of, task_name, tools_held_by
from sealtrail.crewai.patches import agent_executor, wrap
from sealtrail.crewai.runs import check_agent, started
from sealtrail.crewai.state import Halted, Refused, Turn, answer_in, entered, state_of
from sealtrail.crewai.workers import in_own_thread, may_wait, own_asyncio
from sealtrail.errors import Denied
from sealtrail.trail import new_id


@dataclass
class Attempt:
    """One task, from the decision on it to the record of its end."""

    context: Context
    task: gate.Task
    actor: str
    args: dict[str, Any] | None = None
    agent: BaseAgent | LiteAgent | None = None
    work: Any = None
    revive: Callable[[Any], Any] | None = None  # Turns a recorded result into the body's.
    delegated: bool = False

    def run(self, body: Callable[[], Any]) -> Any:
        with self._asking() as call:
            permit = adapter.admit(call, self.context)
        if permit.repeated:
            return self._repeat(permit)
        with self._running(permit):
            output = body()
        return self._finish(permit, output)

    async def arun(self, body: Callable[[], Any]) -> Any:
        with self._asking() as call:
            permit = await adapter.aadmit(call, self.context)
        if permit.repeated:
            return self._repeat(permit)
        with self._running(permit):
            output = await body()
        return await permit.aend(self._finish, permit, output)

    @contextmanager
    def _asking(self) -> Iterator[Call]:
        task, args = self.task, self.args
        if isinstance(self.agent, BaseAgent):
            check_agent(self.agent, [self.work], enforced=self.context.enforced)
        if args is None:
            args = {"description": task.description, "expected_output": task.expected_output}
        marks = gate.Marks() if self.delegated else task.marks  # It was approved once, as a whole.
        try:
            yield Call("task", self.actor, task.name, args, task=task, marks=marks)
        except Denied as denial:
            # A halt withdraws a waiting task's request. The caller should hear of the halt.
            if (cause := self.context.halted) and cause is not denial:
                raise cause from cause.__cause__
            raise

    @contextmanager
    def _running(self, permit: Permit) -> Iterator[None]:
        try:
            with entered(permit.inside(), work=self.work, agent=self.agent, tool=None, turn=Turn()):
                yield
        except BaseException as error:
            permit.fail(error)
            raise

    def _repeat(self, permit: Permit) -> Any:
        return self.revive(permit.result) if self.revive else permit.result

    def _finish(self, permit: Permit, output: Any) -> Any:
        # An agent's output can be rebuilt from its text; what a Flow's method returns cannot.
        permit.finish(answer_in(output) if self.agent else output, record=answer_in)
        return output


Describe = Callable[..., Attempt | None]


def _gates(owner: type, name: str, async_name: str | None) -> Callable[[Describe], Describe]:
    """The decorated function describes a call of those methods, or gives None to let it by."""
    is_kickoff = name == "kickoff"

    def register(describe: Describe) -> Describe:
        @contextmanager
        def described(subject: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
            inputs = _prompt_in(*args, **kwargs) if is_kickoff else None
            with started("task" if owner is Task else role_of(subject), inputs) as keep:
                context = current_context()
                with _aborting_outer_task(context):
                    yield describe(context, subject, *args, **kwargs) if context else None, keep

        @wrap(owner, name)
        def run(original: Original, /, *args: Any, **kwargs: Any) -> Any:
            body = partial(original, *args, **kwargs)
            if is_kickoff and owner is Agent and is_inside_event_loop():
                return body()  # It returns `kickoff_async()`.
            with described(*args, **kwargs) as (attempt, keep):
                return keep(attempt.run(body) if attempt else body())

        async def arun(original: Original, /, *args: Any, **kwargs: Any) -> Any:
            body = partial(original, *args, **kwargs)
            with described(*args, **kwargs) as (attempt, keep):
                return keep(await (attempt.arun(body) if attempt else body()))

        if async_name:
            wrap(owner, async_name)(arun)
        return describe

    return register


@contextmanager
def _aborting_outer_task(context: Context | None) -> Iterator[None]:
    """A guardrail's agent works inside a task, which CrewAI would run again on a denial."""
    try:
        yield
    except Denied as denial:
        outer = state_of(context or OUTSIDE)
        if outer.agent and outer.tool is None and not isinstance(denial, Refused):
            raise Refused(denial) from None
        raise


@_gates(Task, "_execute_core", "_aexecute_core")
def _own_task(context: Context, task: Task, /, agent: Any, *_: Any, **__: Any) -> Attempt | None:
    if (agent := agent or task.agent) is None:
        return None
    return _attempt(context, task, agent, partial(_revive_output, task, agent))


@_gates(Agent, "execute_task", "aexecute_task")
def _handed_task(
    context: Context, agent: Agent, /, task: Task, *_: Any, **__: Any
) -> Attempt | None:
    return None if _is_open(context, task, agent) else _attempt(context, task, agent, None)


@_gates(Agent, "kickoff", "kickoff_async")
@_gates(LiteAgent, "kickoff", None)
def _lone_agent(
    context: Context, agent: Agent, /, messages: Any, *_: Any, **__: Any
) -> Attempt | None:
    def revive(raw: str) -> LiteAgentOutput:
        return LiteAgentOutput(raw=raw, agent_role=agent.role)

    if _is_open(context, agent, agent):
        return None
    task = gate.Task(new_id(), "kickoff", _text_of(messages))
    return Attempt(context, task, role_of(agent), agent=agent, work=agent, revive=revive)


def _prompt_in(messages: Any, *_: Any, **__: Any) -> dict[str, str]:
    return {"prompt": _text_of(messages, "user")}


def _text_of(messages: Any, role: str | None = None) -> str:
    if isinstance(messages, str):
        return messages
    chosen = (each for each in messages if role in (None, each.get("role")))
    return "\n".join(str(message.get("content") or "") for message in chosen)


def _is_open(context: Context, work: Any, agent: Agent) -> bool:
    """Has this task already been admitted? CrewAI calls again for each retry."""
    state = state_of(context)
    return state.work is work and state.agent is agent and state.tool is None


def _attempt(
    context: Context, task: Task, agent: BaseAgent, revive: Callable[[Any], Any] | None
) -> Attempt:
    name, marks, role = task_name(task), gate.marks_of(task), role_of(agent)
    parent, state = context.frames[-1].task, state_of(context)
    delegated = isinstance(state.tool, BaseAgentTool)
    places = [n for n, own in enumerate(state.crew.tasks if state.crew else (), 1) if own is task]
    # A description is often built with a customer's name, so records do not use it as one.
    label = "" if (task.name or "").strip() else f"task {places[0]}" if places else "task"
    if delegated and parent:
        # Its description is the model's text. As part of the same task, it is under its rules.
        name, marks, label = parent.name, parent.marks, parent.label
    elif state.crew and not task.name and not places:
        # CrewAI's planner and evaluator write the inputs into their descriptions.
        name, label = role, ""
    described = gate.Task(new_id(), name, task.description, task.expected_output, marks, label)
    return Attempt(context, described, role, None, agent, task, revive, delegated)


def _revive_output(task: Task, agent: BaseAgent, raw: str) -> TaskOutput:
    pydantic, json_dict = task._export_output(raw)
    task.output = TaskOutput(
        name=task.name or task.description,
        description=task.description,
        expected_output=task.expected_output,
        raw=raw,
        pydantic=pydantic,
        json_dict=json_dict,
        agent=agent.role,
        output_format=task._get_output_format(),
    )
    return task.output


@wrap(Agent, "_check_execution_error")
def _agent_failed(original: Original, agent: Agent, /, e: Exception, task: Any) -> Any:
    """CrewAI announces no end for an aborted agent, and then warns of unpaired events."""
    if isinstance(e, Halted):
        crewai_event_bus.emit(agent, AgentExecutionErrorEvent(agent=agent, task=task, error=str(e)))
    return original(agent, e, task)


@wrap(own_asyncio(agent_executor), "to_thread")
async def _parallel_step(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """A planning agent sends the steps of its plan to threads, where they run tools."""
    if context := current_context():
        state = state_of(context)
        if may_wait(context.gates, tools_held_by(state.agent, state.work)):
            original = in_own_thread
    return await original(*args, **kwargs)
