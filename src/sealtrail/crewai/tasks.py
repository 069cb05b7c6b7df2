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

from sealtrail import gate
from sealtrail.crewai.admission import answer_in, attempted, record_result
from sealtrail.crewai.names import marks_on, role_of, task_name, tools_held_by
from sealtrail.crewai.scope import Scope, Turn, current_scope
from sealtrail.crewai.seams import AgentExecutor, seam
from sealtrail.crewai.steps import watching
from sealtrail.crewai.workers import in_own_thread, may_wait, own_asyncio
from sealtrail.errors import BadInput, Denied
from sealtrail.gate.seams import Original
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
        scope: Scope,
        task: gate.Task,
        *,
        actor: str,
        agent: BaseAgent | LiteAgent | None = None,
        work: Any = None,
        args: dict[str, Any] | None = None,
        delegated: bool = False,
    ) -> None:
        if isinstance(agent, BaseAgent):
            check_agent(agent, [work], enforced=scope.enforced)
        if args is None:
            args = {"description": task.description, "expected_output": task.expected_output}
        marks = gate.Marks() if delegated else task.marks  # It was approved once, as a whole.
        outside = scope.handed_to(actor)
        self._passage = outside.passage(task.name, args, marks, task=task)
        self._inside = outside.in_task(task, work=work, agent=agent, tool=None, turn=Turn())

    def run(self, body: Callable[[], Any], revive: Callable[[Any], Any]) -> Any:
        """`revive` turns a recorded result back into what `body` would return."""
        with self._asking():
            self._passage.admit()
        if self._passage.repeat:
            return revive(self._passage.repeat.result)
        with attempted(self._passage, self._inside), watching():
            output = body()
        return self._finish(output)

    async def arun(self, body: Callable[[], Any], revive: Callable[[Any], Any]) -> Any:
        with self._asking():
            await self._passage.aadmit()
        if self._passage.repeat:
            return revive(self._passage.repeat.result)
        with attempted(self._passage, self._inside), watching():
            output = await body()
        return self._finish(output)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A halt withdraws a waiting task's request. The caller should hear of the halt."""
        try:
            yield
        except Denied as denial:
            if (cause := self._inside.halted) and cause is not denial:
                raise cause from cause.__cause__
            raise

    def _finish(self, output: Any) -> Any:
        # An agent's output can be rebuilt from its text; what a Flow's method returns cannot.
        record_result(self._passage, answer_in(output) if self._inside.agent else output)
        return output


def _unchanged(result: Any) -> Any:
    return result


def _task_attempt(scope: Scope, task: Task, agent: BaseAgent) -> _Attempt:
    name, marks, role = task_name(task), gate.marks_of(task), role_of(agent)
    parent = scope.positions[-1].task
    delegated = isinstance(scope.tool, BaseAgentTool)
    if delegated and parent:
        # Its description is the model's text. As part of the same task, it is under its rules.
        name, marks = parent.name, parent.marks
    elif scope.crew and not task.name and all(task is not own for own in scope.crew.tasks):
        name = role  # CrewAI's planner and evaluator write the inputs into their descriptions.
    described = gate.Task(new_id(), name, task.description, task.expected_output, marks)
    return _Attempt(scope, described, actor=role, agent=agent, work=task, delegated=delegated)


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


@seam(Task, "_execute_core")
def _task(original: Original, task: Task, /, agent: Any, *args: Any, **kwargs: Any) -> Any:
    body = partial(original, task, agent, *args, **kwargs)
    scope, agent = current_scope(), agent or task.agent
    if scope is None or agent is None:
        return body()
    return _task_attempt(scope, task, agent).run(body, partial(_revive_output, task, agent))


@seam(Task, "_aexecute_core")
async def _task_async(
    original: Original, task: Task, /, agent: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, task, agent, *args, **kwargs)
    scope, agent = current_scope(), agent or task.agent
    if scope is None or agent is None:
        return await body()
    return await _task_attempt(scope, task, agent).arun(body, partial(_revive_output, task, agent))


@seam(Task, "_save_file")
def _output_file(original: Original, task: Task, /, *args: Any, **kwargs: Any) -> None:
    """Only a file that the run really wrote counts as its artifact."""
    original(task, *args, **kwargs)
    if (scope := current_scope()) and task.output_file:
        for position in scope.positions:
            position.session.files.append(Path(task.output_file).expanduser().absolute())


def _is_open(scope: Scope, work: Any, agent: Agent) -> bool:
    """Has this task already been admitted? CrewAI calls again for each retry."""
    return scope.work is work and scope.agent is agent and scope.tool is None


@seam(Agent, "execute_task")
def _handed_task(original: Original, agent: Agent, /, task: Task, *args: Any, **kwargs: Any) -> Any:
    body = partial(original, agent, task, *args, **kwargs)
    scope = current_scope()
    if scope is None or _is_open(scope, task, agent):
        return body()
    return _task_attempt(scope, task, agent).run(body, _unchanged)


@seam(Agent, "aexecute_task")
async def _handed_task_async(
    original: Original, agent: Agent, /, task: Task, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, task, *args, **kwargs)
    scope = current_scope()
    if scope is None or _is_open(scope, task, agent):
        return await body()
    return await _task_attempt(scope, task, agent).arun(body, _unchanged)


def _lone_attempt(scope: Scope, agent: Agent, messages: Any) -> _Attempt:
    if not isinstance(messages, str):
        messages = "\n".join(str(message.get("content") or "") for message in messages)
    task = gate.Task(new_id(), "kickoff", messages)
    return _Attempt(scope, task, actor=role_of(agent), agent=agent, work=agent)


def _revive_answer(agent: Agent, raw: str) -> LiteAgentOutput:
    return LiteAgentOutput(raw=raw, agent_role=agent.role)


@seam(Agent, "kickoff")
@seam(LiteAgent, "kickoff")
def _lone_agent(
    original: Original, agent: Agent, /, messages: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, messages, *args, **kwargs)
    scope = current_scope()
    defers = isinstance(agent, Agent) and is_inside_event_loop()  # It returns `kickoff_async()`.
    if scope is None or defers or _is_open(scope, agent, agent):
        return body()
    return _lone_attempt(scope, agent, messages).run(body, partial(_revive_answer, agent))


@seam(Agent, "kickoff_async")
async def _lone_agent_async(
    original: Original, agent: Agent, /, messages: Any, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, agent, messages, *args, **kwargs)
    scope = current_scope()
    if scope is None or _is_open(scope, agent, agent):
        return await body()
    return await _lone_attempt(scope, agent, messages).arun(body, partial(_revive_answer, agent))


@seam(Flow, "_execute_method")
async def _flow_method(
    original: Original, flow: Flow[Any], name: str, method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """A user's Flow methods are tasks. CrewAI's agent executor is a Flow too, which runs tools."""
    scope = current_scope()
    if scope and not type(flow).is_crewai_internal:
        method = _gated_method(scope, flow, name, method)
    elif (
        scope
        and name in _RUNS_TOOLS
        and isinstance(flow, AgentExecutor)
        and may_wait(scope.gates, flow.original_tools)
    ):
        method = partial(in_own_thread, method)
    return await original(flow, name, method, *args, **kwargs)


@seam(own_asyncio(sys.modules[AgentExecutor.__module__]), "to_thread")
async def _parallel_step(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """A planning agent sends the steps of its plan to threads, where they run tools."""
    scope = current_scope()
    if scope and may_wait(scope.gates, tools_held_by(scope.agent, scope.work)):
        original = in_own_thread
    return await original(*args, **kwargs)


def _gated_method(scope: Scope, flow: Flow[Any], name: str, method: Any) -> Any:
    marks = gate.marks_of(getattr(type(flow), name, None)) | gate.marks_of(method)
    in_thread = in_own_thread if may_wait(scope.gates, ()) else asyncio.to_thread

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
        attempt = _Attempt(scope, task, actor=flow._definition.name, args=given)
        return await attempt.arun(body, _unchanged)

    return gated
