"""Gates and records tasks: a crew's own, delegated work, a lone agent's, a Flow's methods."""

from __future__ import annotations

import asyncio
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from crewai import Agent, Task, TaskOutput
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.flow.runtime import Flow
from crewai.lite_agent import LiteAgent
from crewai.lite_agent_output import LiteAgentOutput
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.utilities.agent_utils import is_inside_event_loop

from sealtrail import adapter, gate
from sealtrail.adapter import Call, Context, FrameworkRun, Original, Permit, current_context
from sealtrail.crewai.names import marks_on, role_of, task_name, tools_held_by
from sealtrail.crewai.patches import AgentExecutor, wrap
from sealtrail.crewai.state import Turn, answer_in, entered, state_of
from sealtrail.crewai.steps import watching
from sealtrail.crewai.workers import in_own_thread, may_wait, own_asyncio
from sealtrail.errors import BadInput, Denied
from sealtrail.trail import new_id

_RUNS_TOOLS = ("execute_native_tool", "execute_tool_action", "execute_todo_sequential")


def check_agent(agent: BaseAgent, tasks: Iterable[Any], *, enforced: bool) -> None:
    """Refuse an agent whose tools are out of reach, if a policy or a mark should stop them."""
    if not isinstance(agent, Agent):
        cause = f"is a {type(agent).__name__}, which runs its tools outside CrewAI"
    elif not issubclass(agent.executor_class, AgentExecutor):
        cause = f"runs its tools in the deprecated {agent.executor_class.__name__}"
    elif agent.a2a:
        cause = "hands work to remote agents over A2A"
    else:
        return
    finding = f"The agent {role_of(agent)!r} {cause}, where sealtrail cannot"
    if enforced or any(marks_on(tool).need_approval for tool in tools_held_by(agent, *tasks)):
        raise BadInput(
            f"{finding} gate them. Use a plain crewai.Agent, and give it a tool for that work."
        )
    warnings.warn(f"{finding} see them. Only its tasks are recorded.", stacklevel=2)


class _Attempt:
    """One task, from the decision on it to the record of its end."""

    def __init__(
        self,
        context: Context,
        task: gate.Task,
        *,
        actor: str,
        agent: BaseAgent | LiteAgent | None = None,
        work: Any = None,
        args: dict[str, Any] | None = None,
        delegated: bool = False,
    ) -> None:
        if isinstance(agent, BaseAgent):
            check_agent(agent, [work], enforced=context.enforced)
        if args is None:
            args = {"description": task.description, "expected_output": task.expected_output}
        marks = gate.Marks() if delegated else task.marks  # It was approved once, as a whole.
        self._context, self._work, self._agent = context, work, agent
        self._call = Call("task", actor, task.name, args, task=task, marks=marks)

    def run(self, body: Callable[[], Any], revive: Callable[[Any], Any]) -> Any:
        """`revive` turns a recorded result back into what `body` would return."""
        with self._asking():
            permit = adapter.admit(self._call, self._context)
        if permit.repeated:
            return revive(permit.result)
        with self._running(permit):
            output = body()
        return self._finish(permit, output)

    async def arun(self, body: Callable[[], Any], revive: Callable[[Any], Any]) -> Any:
        with self._asking():
            permit = await adapter.aadmit(self._call, self._context)
        if permit.repeated:
            return revive(permit.result)
        with self._running(permit):
            output = await body()
        return await permit.aend(self._finish, permit, output)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A halt withdraws a waiting task's request. The caller should hear of the halt."""
        try:
            yield
        except Denied as denial:
            if (cause := self._context.halted) and cause is not denial:
                raise cause from cause.__cause__
            raise

    @contextmanager
    def _running(self, permit: Permit) -> Iterator[None]:
        state = {"work": self._work, "agent": self._agent, "tool": None, "turn": Turn()}
        try:
            with entered(permit.inside(), **state), watching():
                yield
        except BaseException as error:
            permit.fail(error)
            raise

    def _finish(self, permit: Permit, output: Any) -> Any:
        # An agent's output can be rebuilt from its text; what a Flow's method returns cannot.
        permit.finish(answer_in(output) if self._agent else output, record=answer_in)
        return output


def _unchanged(result: Any) -> Any:
    return result


def _task_attempt(context: Context, task: Task, agent: BaseAgent) -> _Attempt:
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
    return _Attempt(context, described, actor=role, agent=agent, work=task, delegated=delegated)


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


@wrap(Task, "_execute_core")
def _task(original: Original, task: Task, /, agent: Any, *args: Any, **kwargs: Any) -> Any:
    body = partial(original, task, agent, *args, **kwargs)
    context, agent = current_context(), agent or task.agent
    if context is None or agent is None:
        return body()
    return _task_attempt(context, task, agent).run(body, partial(_revive_output, task, agent))


@wrap(Task, "_aexecute_core")
async def _task_async(
    original: Original, task: Task, /, agent: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, task, agent, *args, **kwargs)
    context, agent = current_context(), agent or task.agent
    if context is None or agent is None:
        return await body()
    return await _task_attempt(context, task, agent).arun(
        body, partial(_revive_output, task, agent)
    )


@wrap(Task, "_save_file")
def _output_file(original: Original, task: Task, /, *args: Any, **kwargs: Any) -> None:
    """Only a file that the run really wrote counts as its artifact."""
    original(task, *args, **kwargs)
    if (context := current_context()) and task.output_file:
        for run in context.governed_runs:
            if isinstance(run, FrameworkRun):
                run.files.append(Path(task.output_file).expanduser().absolute())


def _is_open(context: Context, work: Any, agent: Agent) -> bool:
    """Has this task already been admitted? CrewAI calls again for each retry."""
    state = state_of(context)
    return state.work is work and state.agent is agent and state.tool is None


@wrap(Agent, "execute_task")
def _handed_task(original: Original, agent: Agent, /, task: Task, *args: Any, **kwargs: Any) -> Any:
    body = partial(original, agent, task, *args, **kwargs)
    context = current_context()
    if context is None or _is_open(context, task, agent):
        return body()
    return _task_attempt(context, task, agent).run(body, _unchanged)


@wrap(Agent, "aexecute_task")
async def _handed_task_async(
    original: Original, agent: Agent, /, task: Task, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, task, *args, **kwargs)
    context = current_context()
    if context is None or _is_open(context, task, agent):
        return await body()
    return await _task_attempt(context, task, agent).arun(body, _unchanged)


def _lone_attempt(context: Context, agent: Agent, messages: Any) -> _Attempt:
    if not isinstance(messages, str):
        messages = "\n".join(str(message.get("content") or "") for message in messages)
    task = gate.Task(new_id(), "kickoff", messages)
    return _Attempt(context, task, actor=role_of(agent), agent=agent, work=agent)


def _revive_answer(agent: Agent, raw: str) -> LiteAgentOutput:
    return LiteAgentOutput(raw=raw, agent_role=agent.role)


@wrap(Agent, "kickoff")
@wrap(LiteAgent, "kickoff")
def _lone_agent(
    original: Original, agent: Agent, /, messages: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, messages, *args, **kwargs)
    context = current_context()
    defers = isinstance(agent, Agent) and is_inside_event_loop()  # It returns `kickoff_async()`.
    if context is None or defers or _is_open(context, agent, agent):
        return body()
    return _lone_attempt(context, agent, messages).run(body, partial(_revive_answer, agent))


@wrap(Agent, "kickoff_async")
async def _lone_agent_async(
    original: Original, agent: Agent, /, messages: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, messages, *args, **kwargs)
    context = current_context()
    if context is None or _is_open(context, agent, agent):
        return await body()
    return await _lone_attempt(context, agent, messages).arun(body, partial(_revive_answer, agent))


@wrap(Flow, "_execute_method")
async def _flow_method(
    original: Original, flow: Flow[Any], name: str, method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """A user's Flow methods are tasks. CrewAI's agent executor is a Flow too, which runs tools."""
    context = current_context()
    if context and not type(flow).is_crewai_internal:
        method = _gated_method(context, flow, name, method)
    elif (
        context
        and name in _RUNS_TOOLS
        and isinstance(flow, AgentExecutor)
        and may_wait(context.gates, flow.original_tools)
    ):
        method = partial(in_own_thread, method)
    return await original(flow, name, method, *args, **kwargs)


@wrap(own_asyncio(sys.modules[AgentExecutor.__module__]), "to_thread")
async def _parallel_step(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """A planning agent sends the steps of its plan to threads, where they run tools."""
    context = current_context()
    if context and may_wait(
        context.gates, tools_held_by(state_of(context).agent, state_of(context).work)
    ):
        original = in_own_thread
    return await original(*args, **kwargs)


def _gated_method(context: Context, flow: Flow[Any], name: str, method: Any) -> Any:
    marks = gate.marks_of(getattr(type(flow), name, None)) | gate.marks_of(method)
    in_thread = in_own_thread if may_wait(context.gates, ()) else asyncio.to_thread

    async def gated(*args: Any, **kwargs: Any) -> Any:
        async def body() -> Any:
            if asyncio.iscoroutinefunction(method):
                result = await method(*args, **kwargs)
            else:
                result = await in_thread(method, *args, **kwargs)
            return await result if asyncio.iscoroutine(result) else result

        given = {f"_{place}": value for place, value in enumerate(args)} | kwargs
        task = gate.Task(new_id(), str(name), marks=marks)
        given = {key: answer_in(value) for key, value in given.items()}
        attempt = _Attempt(context, task, actor=flow._definition.name, args=given)
        return await attempt.arun(body, _unchanged)

    return gated
