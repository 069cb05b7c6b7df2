"""For adapters: a governed run, and one call's way through the gates of all the runs it is in."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from sealtrail.errors import Denied, RecordingFailed
from sealtrail.gate.approvals import ApprovalPending
from sealtrail.gate.call import Call
from sealtrail.gate.core import Gate
from sealtrail.gate.marks import UNMARKED
from sealtrail.gate.permit import Permit, running
from sealtrail.trail import Run


class Host:
    """A run under way, and whether anything more may start in it."""

    def __init__(self, gate: Gate, run: Run) -> None:
        self.gate, self.run = gate, run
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


class Leg(NamedTuple):
    """The call as one run sees it."""

    host: Host
    call: Call
    records: bool = True  # False while a run nested in this one writes to the same trail.
    wait: bool = True


class Passage:
    """The call may run once `admit` returns: all the gates have then allowed it.

    After `ApprovalPending`, either answer the request on `next_gate`'s trail and admit again, or
    call `pause`.
    """

    def __init__(
        self, legs: Sequence[Leg], obstacle: Callable[[], BaseException | None] | None = None
    ) -> None:
        """`legs` go from the outermost run inwards. `obstacle` says why nothing may start."""
        self._legs, self._obstacle = legs, obstacle
        *outer, last = [leg for leg in legs if leg.records or leg.host.gate.policy]
        # No trail may say that a call started while a later gate can still deny it.
        self._ahead = deque(
            (leg.host.gate, leg._replace(call=replace(leg.call, start=False))) for leg in outer
        )
        self._ahead.append((last.host.gate, last))
        self._ahead.extend(_start_only(leg) for leg in outer if leg.records)
        self._permits: list[tuple[Host, Permit]] = []
        self.repeat: Permit | None = None  # Holds the first call's result, if this repeats one.

    @property
    def next_gate(self) -> Gate:
        return self._ahead[0][0]

    @property
    def syncs(self) -> bool:
        """Whether reporting the end waits for the disk."""
        return any(permit.syncs for _, permit in self._permits)

    def admit(self) -> None:
        self._raise_obstacle()
        while self._ahead:
            gate, leg = self._ahead[0]
            try:
                permit = gate.admit(leg.call, wait=leg.wait)
            except BaseException as error:
                self._not_admitted(leg.host, error)
                raise
            self._admitted(leg.host, permit)

    async def aadmit(self) -> None:
        self._raise_obstacle()
        while self._ahead:
            gate, leg = self._ahead[0]
            try:
                permit = await gate.aadmit(leg.call, wait=leg.wait)
            except BaseException as error:
                self._not_admitted(leg.host, error)
                raise
            self._admitted(leg.host, permit)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the body. The caller then reports its end with `finish`, `fail` or `pause`."""
        for leg in self._legs:
            if not leg.records:
                leg.host.count(f"{leg.call.action}.start")
        innermost = running.get()
        for host, permit in self._permits:
            if permit.gate is host.gate:  # Not one that only sealed a start.
                innermost = permit
        token = running.set(innermost)
        try:
            yield
        finally:
            running.reset(token)

    def finish(self, result: object, *, replayable: bool = True) -> None:
        self._end(lambda permit: permit.finish(result, replayable=replayable))

    def fail(self, error: BaseException) -> None:
        self._end(lambda permit: permit.fail(error))

    def pause(self) -> None:
        self._end(Permit.pause)

    def _end(self, report: Callable[[Permit], None]) -> None:
        for host, permit in self._permits:
            try:
                report(permit)
            except Exception as error:
                host.failed_to_record(error)

    def _admitted(self, host: Host, permit: Permit) -> None:
        self._ahead.popleft()
        if permit.repeated:
            self.repeat = permit
            self._ahead.clear()
            self.finish(permit.result)
        else:
            self._permits.append((host, permit))
        self._raise_obstacle()  # The run may have been stopped while the call waited.

    def _not_admitted(self, host: Host, error: BaseException) -> None:
        """A halting denial, or a failure of the gate itself, also halts that gate's run."""
        if isinstance(error, ApprovalPending):
            return
        if error.halt if isinstance(error, Denied) else isinstance(error, Exception):
            host.halt(error)
        self.fail(error)

    def _raise_obstacle(self) -> None:
        try:
            self._check()
        except BaseException as error:
            self.fail(error)
            raise

    def _check(self) -> None:
        for obstacle in (
            [self._obstacle] if self._obstacle else [leg.host.obstacle for leg in self._legs]
        ):
            if found := obstacle():
                raise found


def _start_only(leg: Leg) -> tuple[Gate, Leg]:
    """Seals the start of a call that this run's gate has decided already."""
    gate = leg.host.gate
    record = leg.call.record or gate.policy is not None
    call = replace(leg.call, marks=UNMARKED, record=record, key=None)
    return Gate(gate.trail), Leg(leg.host, call)
