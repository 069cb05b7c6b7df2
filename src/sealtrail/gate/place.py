"""For adapters: where the current code is, in each of the governed runs around it.

Runs nest, as when a tool starts a crew that has its own policy. A call must then pass the gate of
every run, and each trail records it once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sealtrail.errors import Denied, RecordingFailed
from sealtrail.gate.call import Call, Task
from sealtrail.gate.marks import Marks
from sealtrail.gate.options import Options
from sealtrail.gate.passage import Leg, Passage
from sealtrail.trail import new_id


class Session:
    """A run under an adapter's options, and whether anything more may start in it."""

    def __init__(
        self, options: Options, name: str, content: object, meta: Mapping[str, Any]
    ) -> None:
        """`name` is used if the options give none."""
        self.options, self.gate = options, options.gate
        self.run = options.trail.run(
            options.name or name, options.metadata, content=content, meta=meta
        )
        self.waits = True  # If False, a call with a key raises ApprovalPending and does not wait.
        self.halted: BaseException | None = None
        self.ended = False

    def halt(self, cause: BaseException) -> None:
        self.halted = self.halted or cause

    def obstacle(self) -> BaseException | None:
        if self.ended and not self.halted:
            return Denied(f"The run {self.run.name!r} has ended, so nothing more can start in it.")
        return self.halted

    def raise_if_halted(self) -> None:
        """For when the work has returned: something in it may have caught the halt."""
        if isinstance(self.halted, Denied):
            raise self.halted
        if self.halted:
            message = f"The run finished, but not all of it could be recorded. {self.halted}"
            raise RecordingFailed(message, self.run.result) from self.halted

    def failed_to_record(self, error: Exception) -> None:
        """A write after the fact has failed. The work stands, and nothing more runs."""
        # A RecordingFailed carries one call's output, which must not pass for the run's.
        self.halt(error.__cause__ or error if isinstance(error, RecordingFailed) else error)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Around a write after the fact: see `failed_to_record`."""
        try:
            yield
        except Exception as error:
            self.failed_to_record(error)

    def log(self, kind: str, content: Any, **fields: Any) -> None:
        try:
            self.run.trail.log(kind, content, run=self.run, wait=False, **fields)
        except Exception as error:
            self.failed_to_record(error)

    def count(self, kind: str, meta: Mapping[str, Any] | None = None) -> None:
        """Add to the usage that policies read, for something that this run does not record."""
        self.run.count(self.run.trail.draft(kind, meta=meta, run=self.run))


S = TypeVar("S", bound=Session)
P = TypeVar("P", bound="Place[Any]")


@dataclass(slots=True)
class Position(Generic[S]):
    """The place within one run."""

    session: S
    records: bool = True  # False while a run nested in this one writes to the same trail.
    task: Task | None = None
    delegators: tuple[str, ...] = ()
    call: str | None = None  # The tool call whose body this is.

    @property
    def task_id(self) -> str | None:
        return self.task.id if self.task else None


@dataclass(eq=False)
class Place(Generic[S]):
    """A run, a task or a tool's body. An adapter adds what its framework needs."""

    positions: tuple[Position[S], ...] = ()  # Outermost run first.
    actor: str = ""

    @property
    def session(self) -> S:
        """The innermost run."""
        return self.positions[-1].session

    @property
    def enforced(self) -> bool:
        return any(at.session.options.enforces for at in self.positions)

    @property
    def halted(self) -> BaseException | None:
        for at in self.positions:
            if at.session.halted:
                return at.session.halted
        return None

    def obstacle(self) -> BaseException | None:
        """Why nothing more may start here."""
        for at in self.positions:
            if obstacle := at.session.obstacle():
                return obstacle
        return None

    def goes_on(self) -> bool:
        """Whether a call made from here should still wait for its approval."""
        return self.obstacle() is None

    def halt_if_told(self, error: BaseException) -> None:
        """A halting denial from a guarded function or a nested run also halts the run it is in."""
        if isinstance(error, Denied) and error.halt:
            self.session.halt(error)

    def run_to_join(self, options: Options) -> S | None:
        """The nearest run that work under `options` can be part of, if there is one."""
        for at in reversed(self.positions):
            if at.records and options.adds_nothing_to(at.session.options):
                return at.session
        return None

    def child(self: P, **changes: Any) -> P:
        return type(self)(**vars(self) | changes)

    def in_run(self: P, session: Session, delegators: tuple[str, ...] = (), **changes: Any) -> P:
        outer = (
            replace(at, records=False) if session.options.shares_trail(at.session.options) else at
            for at in self.positions
        )
        return self.child(positions=(*outer, Position(session, delegators=delegators)), **changes)

    def in_task(self: P, task: Task, **changes: Any) -> P:
        positions = [Position(at.session, at.records, task, at.delegators) for at in self.positions]
        return self.child(positions=tuple(positions), **changes)

    def in_call(self: P, call_id: str, **changes: Any) -> P:
        positions = [
            Position(at.session, at.records, at.task, at.delegators, call_id)
            for at in self.positions
        ]
        return self.child(positions=tuple(positions), **changes)

    def handed_to(self: P, actor: str) -> P:
        """Whoever calls a tool answers for the agents that it starts."""
        positions = [
            replace(at, delegators=(*at.delegators, self.actor)) if at.call and self.actor else at
            for at in self.positions
        ]
        return self.child(positions=tuple(positions), actor=actor)

    def passage(
        self,
        name: str,
        args: Mapping[str, Any],
        marks: Marks,
        *,
        task: Task | None = None,
        call_id: str | None = None,
        key: str | None = None,
        replay: bool = False,
    ) -> Passage:
        """For the start of `task`, or else for a tool call, made from here."""
        legs = []
        for depth, at in enumerate(self.positions):
            options = at.session.options
            call = Call(
                "task" if task else "tool",
                self.actor,
                name,
                args,
                run=at.session.run,
                task=task or at.task,
                delegators=at.delegators,
                marks=marks,
                via=at.call if task else None,
                parent_task=at.task_id if task else None,
                record=options.records_tasks if task else options.records_steps,
                key=key and f"{key}/{depth}",
                replay=replay and options.enforces,
                wanted=self.goes_on,
                id=call_id or new_id(),
            )
            legs.append(Leg(at.session, call, at.records, key is None or at.session.waits))
        return Passage(legs, self.obstacle)

    def log(
        self,
        kind: str,
        content: object,
        *,
        name: str | None = None,
        meta: Mapping[str, Any] | None = None,
        prompt: Callable[[], object] | None = None,
    ) -> None:
        """Record a step or a model call. `prompt` gives the content for runs that ask for it."""
        for at in self.positions:
            session = at.session
            if at.records and session.options.records_steps:
                shown = prompt() if prompt and session.options.prompts else content
                session.log(kind, shown, name=name, meta=meta, actor=self.actor, task=at.task_id)
            else:  # A cap on the run's tokens holds even where the call is not recorded.
                session.count(kind, meta)
