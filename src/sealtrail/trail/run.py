"""A run: the records of one piece of work, numbered so that none can be left out."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, Protocol, TypeVar

from sealtrail.errors import BadInput, RecordingFailed, SealtrailError, add_note
from sealtrail.fields import excluded_fields, fields_of
from sealtrail.store import Store
from sealtrail.trail.record import Draft, new_id
from sealtrail.trail.totals import count_draft, new_stats
from sealtrail.trail.transaction import Transaction

_COPIED_DEPTH = 100

current_runs: ContextVar[Mapping[str, Any] | None] = ContextVar("sealtrail_runs", default=None)
"""Each `Run`, by the identity of its trail."""
on_start: list[Callable[[Any], Mapping[str, Any]]] = []
"""How the layers above learn that a run starts. Each may add to the meta of `run.start`."""


class Recorder(Protocol):
    """What a run needs of its trail."""

    store: Store
    open_runs: dict[str, Any]

    def draft(
        self, kind: str, content: object, *, name: str | None, run: str, meta: Mapping[str, Any]
    ) -> Draft: ...
    def transact(self, work: Callable[[Transaction], Any]) -> Any: ...
    def settle(self) -> None: ...


T = TypeVar("T", bound=Recorder)
Self = TypeVar("Self", bound="BaseRun[Any]")


def error_content(error: BaseException) -> dict[str, str]:
    """An exception as a record's content."""
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be read)"
    return {"type": type(error).__name__, "message": message}


def _copy(value: Any, copies: dict[int, tuple[object, Any]], depth: int = 0) -> Any:
    """Containers and objects with fields are copied, so that later changes do not reach them."""
    if isinstance(value, str | int | float | bytes) or value is None or depth > _COPIED_DEPTH:
        return value
    if id(value) not in copies:
        if (fields := fields_of(value)) is not None:
            hidden = excluded_fields(value)
            copy: Any = {}
            copies[id(value)] = value, copy
            copy.update(
                {k: _copy(v, copies, depth + 1) for k, v in fields.items() if k not in hidden}
            )
        elif isinstance(value, list | tuple | set | frozenset):
            copies[id(value)] = value, (copy := [])
            copy.extend([_copy(item, copies, depth + 1) for item in value])
        else:
            return value
    return copies[id(value)][1]


class BaseRun(Generic[T]):
    """All of `Run`, which only adds that its trail is a `Trail`."""

    def __init__(
        self,
        trail: T,
        name: str | None,
        metadata: Mapping[str, Any] | None,
        content: object,
        meta: Mapping[str, Any] | None,
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        for part, given in (("metadata is", metadata), ("inputs are", inputs)):
            if given is not None and not isinstance(given, Mapping):
                raise BadInput(f"A run's {part} a dict, not a {type(given).__name__}.")
        self.trail = trail
        self.id = new_id()
        self.name = name
        self.sealed_metadata: dict[str, Any] = _copy(metadata or {}, {})
        """What `run.start` holds and rules read. It is shared, so it must not be changed."""
        self.inputs: dict[str, Any] = _copy(inputs or {}, {})
        """What the run was given to work on, by name."""
        self.halted: BaseException | None = None
        """Why nothing more may start in this run."""
        self.stats = new_stats()
        """Counts and tokens so far, queued records included."""
        self.result: object = None
        """Set this to have it sealed as the content of `run.end`."""
        self.at_end: list[Callable[[Transaction], object]] = []
        """Work for the run's last commit."""
        self.manifest_path: Path | None = None
        """Set, like `handoff_path`, once that file is written."""
        self.handoff_path: Path | None = None
        if content is None and inputs:
            content = {"inputs": self.inputs}
        self._opening = content, {**(meta or {}), "metadata": self.sealed_metadata}
        self._started: int | None = None
        self._counting = threading.Lock()
        self._scope = ExitStack()

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy, as it cannot change once the run is made."""
        copied: dict[str, Any] = _copy(self.sealed_metadata, {})
        return copied

    @property
    def has_ended(self) -> bool:
        return self._started is not None and self.id not in self.trail.open_runs

    def halt(self, cause: BaseException) -> None:
        self.halted = self.halted or cause

    def count(self, draft: Draft) -> None:
        with self._counting:
            count_draft(self.stats, draft)

    def start(self) -> None:
        if self._started is not None:
            raise BadInput("A run starts once. Call `trail.run()` for another.")
        self._started = time.perf_counter_ns()
        content, meta = self._opening
        for listener in on_start:
            meta = {**listener(self), **meta}
        draft = self.trail.draft("run.start", content, name=self.name, run=self.id, meta=meta)
        self.trail.transact(lambda tx: tx.append(draft))
        self.trail.open_runs[self.id] = self

    @contextmanager
    def current(self: Self) -> Iterator[Self]:
        """Have what is logged here carry this run's id. A thread of your own needs this."""
        before = current_runs.get()
        current_runs.set({**(before or {}), self.trail.store.identity: self})
        try:
            yield self
        finally:
            current_runs.set(before)  # A token would not do: a generator may end elsewhere.

    def end(self, error: BaseException | None = None) -> None:
        """Seal `run.end` or `run.error`, after all that the run has queued."""
        if self._started is None or self.trail.open_runs.pop(self.id, None) is None:
            raise BadInput("This run is not under way, so it cannot end.")
        meta: dict[str, Any] = {"duration_us": (time.perf_counter_ns() - self._started) // 1000}
        kind, content = "run.end", self.result
        if error is not None:
            kind, content = "run.error", error_content(error)
            meta["error_type"] = type(error).__name__
        draft = self.trail.draft(kind, content, name=self.name, run=self.id, meta=meta)

        def close(tx: Transaction) -> None:
            for work in self.at_end:
                work(tx)
            tx.append(draft)

        self.trail.transact(close)
        self.trail.settle()

    def __enter__(self: Self) -> Self:
        self.start()
        return self._scope.enter_context(self.current())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._scope.close()
        try:
            self.end(error)
        except SealtrailError as failure:
            if error is None:
                message = f"The run succeeded, but its end could not be recorded. {failure}"
                raise RecordingFailed(message, self.result) from failure
            add_note(error, f"sealtrail could not record this error. {failure}")
