"""The one place where a run opens and closes, for a crew, a `with` block or any other work."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from crewai import Agent, Crew
from crewai.agents.agent_builder.base_agent import BaseAgent

from sealtrail.adapter import (
    Context,
    FrameworkRun,
    Options,
    add_inputs,
    context_for,
    current_context,
    governing,
    options_for,
    run_to_join,
)
from sealtrail.capture import concealing
from sealtrail.crewai.names import (
    agents_of,
    marks_on,
    restore_saved_marks,
    role_of,
    task_name,
    tool_name,
    tools_held_by,
    tools_of,
)
from sealtrail.crewai.patches import AgentExecutor, install
from sealtrail.crewai.state import answer_in, entered
from sealtrail.errors import BadInput
from sealtrail.gate.base import BaseGate
from sealtrail.gate.context import Frame
from sealtrail.trail import Run

FRAMEWORK = "crewai"


@dataclass
class Kickoff:
    """One start of a crew. `output` is set once it has returned."""

    crew: Crew
    inputs: Any
    output: Any = None

    def content(self) -> dict[str, Any]:
        return {
            "agents": [
                {"role": role_of(agent), "tools": [tool_name(tool) for tool in agent.tools or ()]}
                for agent in agents_of(self.crew)
            ],
            "tasks": [
                {"name": task_name(task), "agent": task.agent and role_of(task.agent)}
                for task in self.crew.tasks
            ],
            "inputs": self.inputs or {},
        }

    def named_inputs(self) -> Mapping[str, Any]:
        return self.inputs if isinstance(self.inputs, Mapping) else {}


def prepare(gate: BaseGate, crew: Crew) -> None:
    """Refuse now what would go wrong later: the key, a misspelled rule, an ungovernable agent."""
    restore_saved_marks(crew)
    agents = agents_of(crew)
    for agent in agents:
        tasks = [task for task in crew.tasks if task.agent is agent]
        check_agent(agent, tasks, enforced=gate.enforces)
        install(type(agent))
    gate.prepare(
        agents=[role_of(agent) for agent in agents],
        tools=[tool_name(tool) for tool in tools_of(crew)],
        tasks=[task_name(task) for task in crew.tasks],
    )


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


def require_policy(message: str) -> None:
    """For saved work that ran under a policy, and would otherwise go on without one."""
    context, options = current_context(), options_for(None)
    gates = [*(context.gates if context else ()), *([options.gate] if options else ())]
    if not any(gate.policy for gate in gates):
        raise BadInput(message)


@contextmanager
def block(
    options: Options, name: str | None = None, inputs: Mapping[str, Any] | None = None
) -> Iterator[Run]:
    """Govern a `with` block. The gates around it go on governing it too."""
    outer = context_for(options)
    with governing(options, FRAMEWORK, name=name, inputs=inputs, threads=True) as run:
        joined = run in outer.governed_runs
        with entered(outer if joined else run.context):
            yield run.run
        if not joined:
            run.run.result = answer_in(run.run.result)


@contextmanager
def started(name: str, inputs: Mapping[str, Any] | None = None) -> Iterator[Callable[[Any], Any]]:
    """Around work that has no options of its own. Pass its output through the function given.

    It is part of the run around it. With none, it is a run if `sealtrail run` governs the process.
    """
    context, options = current_context(), options_for(None)
    if not (options or context) or (context and context.running):
        inputs = None  # Inside a task or a tool, they may be what a model wrote.
    with concealing(inputs):
        if options is None:
            if context and inputs:
                add_inputs(context, inputs)
            yield lambda output: output
            return
        with block(options, name, inputs) as run:

            def keep(output: Any) -> Any:
                run.result = output
                return output

            yield keep


@contextmanager
def kicked_off(options: Options | None, kickoff: Kickoff) -> Iterator[Run | None]:
    """Govern a crew: as part of the run around it if `options` add nothing, else as a new one."""
    outer, crew = context_for(options), kickoff.crew
    for gate in [*([options.gate] if options else ()), *outer.gates]:
        prepare(gate, crew)
    joined = options and run_to_join(outer, options, FRAMEWORK)
    if options is None or joined:
        _log_crew_start(outer, outer.frames, options, kickoff)
        add_inputs(outer, kickoff.named_inputs())
        with entered(outer, crew=crew, tool=None):
            yield joined.run if joined else None
        return
    inputs, content = kickoff.named_inputs(), kickoff.content()
    run = FrameworkRun(options, outer, FRAMEWORK, name=crew.name, inputs=inputs, content=content)
    with run.opened():
        with entered(run.context, crew=crew, tool=None):
            _log_crew_start(run.context, run.context.frames[:-1], options, kickoff)
            yield run.run
        run.output, run.run.result = kickoff.output, answer_in(kickoff.output)


def _log_crew_start(
    context: Context, frames: Iterable[Frame], options: Options | None, kickoff: Kickoff
) -> None:
    """Tell the runs that were open already what their `run.start` could not."""
    name = (options and options.name) or kickoff.crew.name
    input_keys = sorted(map(str, kickoff.named_inputs()))
    meta = {"input_keys": input_keys, "metadata": options.metadata if options else {}}
    with context.recording():
        for frame in frames:
            if frame.records:
                trail, task = frame.gate.log, frame.task and frame.task.id
                links: dict[str, Any] = {"run": frame.run, "task": task, "call": frame.call}
                trail.queue(
                    trail.draft("crew.start", kickoff.content(), name=name, meta=meta, **links)
                )
