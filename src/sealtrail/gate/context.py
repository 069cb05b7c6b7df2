"""What surrounds the current code: gates and their runs, the task, the actor and its delegators.

There is one context, whatever framework opened each part of it. Threads and async tasks inherit it
as they do any `ContextVar`. A call passes the gate of every frame, and each trail records it once.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from sealtrail.errors import Denied, RecordingFailed
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call, Task
from sealtrail.gate.identity import Unidentifiable, fingerprint
from sealtrail.trail import Run
from sealtrail.trail.run import current_runs


class GovernedRun:
    """A run that an adapter has opened. Once it has ended or halted, nothing more starts in it."""

    def __init__(self, gate: BaseGate, run: Run) -> None:
        self.gate, self.run = gate, run
        self.records_tasks = self.records_steps = True
        self.records_prompts = False
        self.waits = True  # If False, a call with a key raises ApprovalPending and does not wait.
        self.follows_threads = False  # Whether threads that it starts are inside it.
        self.gates_outlast = False  # Whether work that outlives it may go on under its gates.
        self.ended = False

    def obstacle(self) -> BaseException | None:
        if self.ended and not self.run.halted:
            return Denied(
                f"The run {self.run.name!r} has ended, so nothing more can start in it. "
                "Iterate streams and await work before it ends."
            )
        return self.run.halted


class Frame(Struct):
    """One gate around the code: that of a governed run, or of a guarded function."""

    gate: BaseGate
    run: Run | None
    governed: GovernedRun | None = None
    records: bool = True  # False while a frame inside this one writes to the same trail.
    task: Task | None = None
    callers: tuple[str, ...] = ()  # The agents whose tools are under way, outermost first.
    call: str | None = None  # The id of the tool call whose body this is.


class FrameworkState:
    """What an adapter carries in the context. A subclass needs a default for every field."""

    def obstacle(self) -> BaseException | None:
        """Why nothing more may start here."""
        return None

    def may_wait(self) -> bool:
        """Whether a call made from here should go on waiting for its approval."""
        return True


S = TypeVar("S", bound=FrameworkState)


class RunningCall(Struct):
    """The call whose body this is."""

    call: Call
    approved: bool
    outer: RunningCall | None = None  # Until it ends.
    open: bool = True
    has_model: bool = False  # A task or a model call has started inside it.
    _wrapped: threading.Lock = field(default_factory=threading.Lock)

    def note_model(self) -> None:
        running: RunningCall | None = self
        while running and not running.has_model:
            running.has_model, running = True, running.outer

    def is_body(self, call: Call) -> bool:
        """Whether `call` is this very call, met again in a wrapper. That holds once at most."""
        judged = self.call
        if not self.open or (judged.action, judged.name) != (call.action, call.name):
            return False
        if call.action != "tool" or call.tool is None or call.tool is judged.tool:
            return False
        if call.marks.need_approval and not self.approved:
            return False
        if not call.args.keys() - call.defaulted <= judged.args.keys() <= call.args.keys():
            return False
        try:
            same = all(
                value is call.args[key] or fingerprint(value) == fingerprint(call.args[key])
                for key, value in judged.args.items()
            )
        except Unidentifiable:
            return False
        return same and self._wrapped.acquire(blocking=False)


class Context(Struct, eq=False, weakref=True):
    """It is never changed: each method that changes something returns a new one."""

    frames: tuple[Frame, ...] = ()  # Outermost first.
    actor: str = ""
    states: Mapping[type, FrameworkState] = field(default_factory=dict)
    running: RunningCall | None = None

    def __deepcopy__(self, memo: object) -> Context:
        return self

    @property
    def enforced(self) -> bool:
        return any(frame.gate.enforces for frame in self.frames)

    @property
    def gates(self) -> list[BaseGate]:
        return [frame.gate for frame in self.frames]

    @property
    def governed_runs(self) -> list[GovernedRun]:
        return [frame.governed for frame in self.frames if frame.governed]

    @property
    def gates_outlast(self) -> bool:
        return any(each.gates_outlast for each in self.governed_runs)

    @property
    def halted(self) -> BaseException | None:
        return next((each.run.halted for each in self.governed_runs if each.run.halted), None)

    def state(self, kind: type[S]) -> S:
        """An adapter's own state, which is new if it has set none."""
        found: Any = self.states.get(kind)
        return found or kind()

    def having(self, *states: FrameworkState, actor: str | None = None) -> Context:
        merged = {**self.states, **{type(each): each for each in states}}
        return Context(self.frames, self.actor if actor is None else actor, merged, self.running)

    def entered(self) -> Entered:
        """For a `with` block: make this the current context."""
        return Entered(self)

    def obstacle(self) -> BaseException | None:
        """Why nothing more may start here."""
        for frame in self.frames:
            if frame.governed and (obstacle := frame.governed.obstacle()):
                return obstacle
        for state in self.states.values():
            if obstacle := state.obstacle():
                return obstacle
        return None

    def may_wait(self) -> bool:
        return self.obstacle() is None and all(each.may_wait() for each in self.states.values())

    def fail_closed(self, error: Exception) -> bool:
        """Something that has happened cannot be recorded. It stands, and nothing more starts.

        Returns False if there is no governed run to halt, so that the caller must be told.
        """
        if runs := self.governed_runs:
            # A RecordingFailed carries one call's output, which must not pass for the run's.
            runs[-1].run.halt(
                error.__cause__ or error if isinstance(error, RecordingFailed) else error
            )
        return bool(runs)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Around a write after the fact: see `fail_closed`."""
        try:
            yield
        except Exception as error:
            if not self.fail_closed(error):
                raise

    def run_on(self, gate: BaseGate) -> Run | None:
        """The run of a call at this gate. While it lasts, a tool cannot open another."""
        for frame in reversed(self.frames):
            if frame.run and frame.gate.trail_id == gate.trail_id:
                if not frame.run.has_ended:
                    return frame.run
                if self.gates_outlast and gate.log.current_run is frame.run:
                    return frame.run if frame.run.halted else None
                break
        return gate.log.current_run

    def with_frame(self, new: Frame) -> Context:
        """With one more gate inside the others. It takes over the recording on its trail."""
        frames = []
        for frame in self.frames:
            if frame.gate.trail_id == new.gate.trail_id:
                if frame.run is None or frame.run is new.run:
                    if new.governed is None:  # A guarded function is part of the task around it.
                        new = replace(new, task=new.task or frame.task, call=frame.call)
                    if frame.governed is None and new.gate.stands_in_for(frame.gate):
                        new = replace(new, callers=_joined(frame.callers, new.callers))
                        continue  # The new frame replaces this one.
                frame = replace(frame, run=frame.run or new.run, records=False)
            frames.append(frame)
        return Context((*frames, new), self.actor, self.states, self.running)

    def with_gate(self, gate: BaseGate, call: Call) -> tuple[Context, Frame]:
        """For a call that names its own gate. Returns the frame that stands for that gate, too."""
        for at, frame in enumerate(self.frames):
            if call.run in (None, frame.run) and gate.adds_nothing_to(frame.gate):
                callers = _joined(frame.callers, call.delegators)
                frame = replace(frame, task=call.task or frame.task, callers=callers)
                return self._with_frame_at(at, frame), frame
        context = self.with_frame(Frame(gate, call.run, None, True, call.task, call.delegators))
        return context, context.frames[-1]

    def inside(self, running: RunningCall, states: tuple[FrameworkState, ...]) -> Context:
        """The context of a call's body. Whoever calls a tool answers for all that it starts."""
        call, frames = running.call, []
        for f in self.frames:
            if call.action == "task":
                frames.append(Frame(f.gate, f.run, f.governed, f.records, call.task, f.callers))
            else:
                callers = f.callers if call.actor in f.callers else (*f.callers, call.actor)
                frames.append(Frame(f.gate, f.run, f.governed, f.records, f.task, callers, call.id))
        merged = {**self.states, **{type(each): each for each in states}} if states else self.states
        return Context(tuple(frames), call.actor, merged, running)

    def delegated(self) -> Context:
        """The context of whoever the actor hands its work to, outside any tool."""
        frames = (replace(f, callers=_joined(f.callers, (self.actor,))) for f in self.frames)
        return replace(self, frames=tuple(frames))

    def without_ended_runs(self, gate: BaseGate | None) -> Context:
        """For background work that outlasts the runs around it, and starts anew under `gate`.

        It leaves those runs behind, but sheds no policy, and no caller that a policy has judged.
        """
        if runs := self.governed_runs:
            return self._after_runs(gate) if all(run.ended for run in runs) else self
        context = self
        for at, f in enumerate(self.frames):
            if f.run and f.run.has_ended and gate and f.gate.trail_id == gate.trail_id:
                context = context._with_frame_at(at, replace(f, run=None, task=None, call=None))
        return context

    def _after_runs(self, gate: BaseGate | None) -> Context:
        judging = [frame for frame in self.frames if frame.gate.policy]
        others = [frame for frame in judging if not (gate and gate.has_policy_of(frame.gate))]
        if others and not (gate and self.gates_outlast):
            return self
        context = OUTSIDE
        for frame in others:
            context = context.with_frame(Frame(frame.gate, None, callers=frame.callers))
        if gate and (callers := _joined(*(f.callers for f in judging if f not in others))):
            context = context.with_frame(Frame(gate, None, callers=callers))
        return context

    def _with_frame_at(self, at: int, frame: Frame) -> Context:
        frames = (*self.frames[:at], frame, *self.frames[at + 1 :])
        return Context(frames, self.actor, self.states, self.running)


OUTSIDE = Context()
"""The context of code with no gate around it."""

_current: ContextVar[Context | None] = ContextVar("sealtrail_context", default=None)
current_context = _current.get
"""The context of the current code, or None if no gate is around it."""


class Entered:
    """Also has `trail.log` write to the context's runs."""

    __slots__ = ("_before", "_context", "_runs")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        frames = self._context.frames
        before, runs = self._before, self._runs = _current.get(), current_runs.get()
        _current.set(self._context if frames else None)
        if frames and not (before and before.frames[-1].run is frames[-1].run):
            own = {frame.gate.trail_id: frame.run for frame in frames if frame.run}
            if own:
                current_runs.set({**runs, **own} if runs else own)

    def __exit__(self, *error: object) -> None:
        _current.set(self._before)  # A token would not do: a generator may end elsewhere.
        current_runs.set(self._runs)


def _joined(*callers: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(sum(callers, ())))
