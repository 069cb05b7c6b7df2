"""What the adapters of agent loops share: an agent gets a prompt, and calls a model and tools."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from sealtrail.adapter.bindings import binding_of
from sealtrail.adapter.defaults import options_for
from sealtrail.adapter.options import Options
from sealtrail.adapter.recording import record_pause, record_resume
from sealtrail.adapter.results import denied
from sealtrail.adapter.runs import FrameworkRun, context_for, run_to_join
from sealtrail.adapter.schemas import Unclear, conform, validate
from sealtrail.errors import BadInput, Denied, PolicyError
from sealtrail.gate import Series
from sealtrail.gate.base import BaseGate
from sealtrail.gate.context import OUTSIDE, Context, current_context
from sealtrail.gate.steps import in_thread
from sealtrail.trail import new_id

Outline = Mapping[str, Sequence[str]]
"""The names of each agent's tools."""


class AgentRun:
    """One prompt's way through one agent, or through several that hand it on.

    Use it in `async with`, and call `enter` for each agent as it takes over. Each that has options
    of its own adds a gate, which stays to the end. `series` is that of the run that this resumes.
    """

    def __init__(self, framework: str, prompt: object, series: str | None = None) -> None:
        self.context = current_context() or OUTSIDE
        """That of the agent at work. It has no frames while no gate is around it."""
        self.series = series or new_id()
        """The id of its first run, for the run that resumes it."""
        self.result: object = None
        """What the agent answered."""
        self.output: object = None
        """What the framework returned."""
        self.paused = False
        """Set this if the run stops to be resumed, so that its totals are kept."""
        self._framework, self._prompt, self._resumes = framework, prompt, series is not None
        self._runs: list[tuple[FrameworkRun, Series]] = []
        self._open = ExitStack()

    async def enter(self, agent: object, name: str, outline: Outline) -> None:
        binding = binding_of(agent)
        options = options_for(binding.options if binding else None, self.context)
        context = context_for(options, self.context)
        if options:
            options.gate.know(outline, [tool for tools in outline.values() for tool in tools])
            run = run_to_join(context, options, self._framework)
            if run is None:
                run = self._new_run(options, context, name, outline)
                await in_thread(self._start, run)
                context = run.context
            if binding:
                binding.last_run = run.run
        self.context = context.having(actor=name)

    def hand_off(self) -> None:
        """Make the agents that follow delegates of the one at work."""
        self.context = self.context.delegated()

    async def __aenter__(self) -> AgentRun:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        halted = self.context.halted
        # A framework wraps what a tool raises, or shows it to the model and goes on.
        replaced = halted and (isinstance(error, Exception) if error else not self._runs)
        if self._runs:
            await in_thread(self._end, halted if replaced else error)
        if halted and replaced and halted is not error:
            raise halted from halted.__cause__

    def _new_run(self, options: Options, outer: Context, name: str, tools: Outline) -> FrameworkRun:
        inputs = {"prompt": self._prompt}
        agents = [{"role": role, "tools": list(names)} for role, names in tools.items()]
        content = {"agents": agents, "inputs": inputs}
        return FrameworkRun(
            options, outer, self._framework, name=name, inputs=inputs, content=content
        )

    def _start(self, run: FrameworkRun) -> None:
        self._open.enter_context(run.opened())
        if not (self._runs or self._resumes):
            self.series = run.run.id
        for each in filter(None, (run, run.around)):
            account = f"{self.series}-{len(self._runs)}" if self._runs else self.series
            self._runs.append((each, Series(each.run, account)))
            if self._resumes:
                record_resume(each.context, self.series)

    def _end(self, error: BaseException | None) -> None:
        for run, series in self._runs:
            run.run.result, run.output = self.result, self.output
            # A resumed run that fails may be resumed again from the same state.
            series.finished = not (self.paused or (error and self._resumes))
            if self.paused and not error:
                record_pause(run.context)
        self._open.__exit__(type(error) if error else None, error, None)


class JsonArguments:
    """The arguments of a tool that has only a JSON schema, such as an MCP server's."""

    def __init__(self, given: dict[str, Any], schema: dict[str, Any], context: Context) -> None:
        self._schema = schema
        try:
            self._sent, self.judged = conform(given, schema)
        except Unclear:
            if context.enforced:
                raise
            self._sent = self.judged = given

    def validate(self, edited: dict[str, Any]) -> dict[str, Any]:
        judged = conform(edited, self._schema)[1]
        validate(self.to_send(judged), {**self._schema, "required": []})  # An edit removes none.
        return judged

    def to_send(self, admitted: Mapping[str, Any]) -> dict[str, Any]:
        """With an approver's edits, and without the defaults, which are the tool's to fill in."""
        edits = {k: v for k, v in admitted.items() if k not in self.judged or self.judged[k] != v}
        return {**self._sent, **edits}


def refusal(context: Context, denial: Denied) -> str:
    """What the model reads in place of a result. Raises if the run must end instead."""
    if obstacle := context.obstacle():
        raise obstacle
    if denial.halt:  # At a gate with no run to halt.
        raise denial
    return denied(denial)


def is_governed(agent: object) -> bool:
    return bool(binding_of(agent) or current_context() or options_for(None))


def refuse_realtime(agent: object) -> None:
    """Before a realtime session opens. Its provider starts each reply, ahead of any gate."""
    if is_governed(agent):
        raise BadInput(
            "sealtrail cannot govern a realtime session, as its model replies without being asked. "
            "Open it outside `sealtrail run` and any governed run, on an agent that is not "
            "instrumented, and put `gate.guard` on its tools."
        )


def refuse_remote(context: Context, tools: Sequence[str]) -> None:
    """Before a request that offers tools which run elsewhere: see `check_remote`."""
    for frame in context.frames if tools else ():
        check_remote(frame.gate, (context.actor, *frame.callers), tools)


def check_remote(gate: BaseGate, agents: Sequence[str], tools: Iterable[str]) -> None:
    """Refuse tools that no gate can stop, such as a provider's, if the policy means to."""
    if not (gate.enforces and (policy := gate.policy)):
        return
    for tool in tools:
        if naming := next((rule for rule in policy.rules if f'"{tool}"' in rule.condition), None):
            problem, cure = f"the rule {naming.id} names it", "take its name out of the policy"
        else:
            permits = [clause.scope for clause in policy.clauses if clause.rule.grants]
            barred = [a for a in agents if not any(p.covers("tool", a, tool) for p in permits)]
            if not barred:
                continue
            problem, cure = f"no rule permits it to {barred[0]}", "permit that agent every tool"
        raise PolicyError(
            f"The tool {tool} runs outside this process, where no call of it can be stopped, and "
            f"{problem}. Give {agents[0]} a tool that runs here in its place, or {cure}."
        )
