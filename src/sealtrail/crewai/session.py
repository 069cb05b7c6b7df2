"""The one place where a run opens and closes, for a crew or for a `with` block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from crewai import Crew

from sealtrail.crewai.admission import answer_in
from sealtrail.crewai.names import (
    agents_of,
    restore_saved_marks,
    role_of,
    task_name,
    tool_name,
    tools_of,
)
from sealtrail.crewai.scope import Scope, scope_around
from sealtrail.crewai.seams import install
from sealtrail.crewai.steps import watching
from sealtrail.crewai.tasks import check_agent
from sealtrail.errors import Denied, RecordingFailed
from sealtrail.evidence import Manifest, attest
from sealtrail.gate.options import Options
from sealtrail.gate.place import Position, Session
from sealtrail.trail import Run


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

    def input_keys(self) -> list[str]:
        return sorted(map(str, self.inputs)) if isinstance(self.inputs, Mapping) else []


class CrewSession(Session):
    """The run of one kickoff, or of one `with` block."""

    def __init__(self, options: Options, kickoff: Kickoff | None, outer: Scope) -> None:
        meta: dict[str, Any] = {"framework": "crewai"}
        if kickoff:
            meta["input_keys"] = kickoff.input_keys()
        if outer.positions:
            meta["parent_run"] = outer.session.run.id
        name = (kickoff and kickoff.crew.name) or "crewai"
        super().__init__(options, name, kickoff and kickoff.content(), meta)
        self.kickoff = kickoff
        self.files: list[Path] = []  # What its tasks wrote as `output_file`.

    def obstacle(self) -> BaseException | None:
        if self.ended and not self.halted:
            return Denied(
                f"The run {self.run.name!r} has ended, so nothing more can start in it. "
                "Iterate streams and await work inside the `with` block."
            )
        return self.halted

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Seals run.start; after the block, run.end or run.error, and then any manifest."""
        options, kickoff = self.options, self.kickoff
        with attest(
            self.run,
            cast("Manifest | None", options.manifest),
            timestamp=options.timestamp,
            output=(lambda: kickoff.output) if kickoff else None,
            files=self.files,
        ):
            try:
                yield
            finally:
                self.ended = True  # A sibling task or a timed-out agent may still be going.
            self.run.result = answer_in(kickoff.output if kickoff else self.run.result)
            self.raise_if_halted()


def prepare(options: Options, crew: Crew) -> None:
    """Refuse now what would go wrong later: the key, a misspelled rule, an ungovernable agent."""
    restore_saved_marks(crew)
    agents = agents_of(crew)
    for agent in agents:
        tasks = [task for task in crew.tasks if task.agent is agent]
        check_agent(agent, tasks, enforced=options.enforces)
        install(type(agent))
    options.gate.prepare(
        agents=[role_of(agent) for agent in agents],
        tools=[tool_name(tool) for tool in tools_of(crew)],
        tasks=[task_name(task) for task in crew.tasks],
    )


@contextmanager
def running(options: Options | None, kickoff: Kickoff | None = None) -> Iterator[Run]:
    """Govern the block. Runs that it is inside go on governing it too.

    It is part of the nearest such run if `options` add nothing to that; else it is a new run.
    """
    outer = scope_around(options) or Scope()
    if obstacle := outer.obstacle():
        raise obstacle
    entry: dict[str, Any] = {"crew": kickoff.crew, "tool": None} if kickoff else {}
    if kickoff:
        for each in filter(None, [options, *(at.session.options for at in outer.positions)]):
            prepare(each, kickoff.crew)
    try:
        if joined := outer.run_to_join(options) if options else outer.session:
            _log_crew_start(outer.positions, options, kickoff)
            with outer.child(**entry).entered(), watching():
                yield joined.run
        else:
            assert options
            session = CrewSession(options, kickoff, outer)
            scope = outer.in_run(session, **entry)
            with session.opened(), scope.entered(), watching():
                _log_crew_start(scope.positions[:-1], options, kickoff)
                yield session.run
    except RecordingFailed as failure:
        if kickoff and kickoff.output is not None:
            failure.output = kickoff.output
        raise


def _log_crew_start(
    positions: Iterable[Position[CrewSession]], options: Options | None, kickoff: Kickoff | None
) -> None:
    """Tell the runs that were open already what their `run.start` could not."""
    if kickoff is None:
        return
    name = (options and options.name) or kickoff.crew.name
    meta = {"input_keys": kickoff.input_keys(), "metadata": options.metadata if options else {}}
    for at in positions:
        if at.records:
            links = {"task": at.task_id, "call": at.call}
            at.session.log("crew.start", kickoff.content(), name=name, meta=meta, **links)
