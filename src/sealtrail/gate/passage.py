"""For adapters: one call's way through the gates of all the runs it is in."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from sealtrail.errors import Denied
from sealtrail.gate.approvals import ApprovalPending
from sealtrail.gate.call import Call
from sealtrail.gate.core import Gate
from sealtrail.gate.marks import UNMARKED
from sealtrail.gate.permit import Permit, running

if TYPE_CHECKING:
    from sealtrail.gate.place import Session


class Leg(NamedTuple):
    """The call as one run sees it."""

    session: Session
    call: Call
    records: bool = True  # False while a run nested in this one writes to the same trail.
    wait: bool = True


class Passage:
    """The call may run once `admit` returns: all the gates have then allowed it.

    After `ApprovalPending`, either answer the request on `next_gate`'s trail and admit again, or
    call `pause`.
    """

    def __init__(self, legs: Sequence[Leg], obstacle: Callable[[], BaseException | None]) -> None:
        """`legs` go from the outermost run inwards. `obstacle` says why nothing may start."""
        self._legs, self._obstacle = legs, obstacle
        *outer, last = [leg for leg in legs if leg.records or leg.session.gate.policy]
        # No trail may say that a call started while a later gate can still deny it.
        self._ahead = deque(
            (leg.session.gate, leg._replace(call=replace(leg.call, start=False))) for leg in outer
        )
        self._ahead.append((last.session.gate, last))
        self._ahead.extend(_start_only(leg) for leg in outer if leg.records)
        self._permits: list[tuple[Session, Permit]] = []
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
                self._not_admitted(leg.session, error)
                raise
            self._admitted(leg.session, permit)

    async def aadmit(self) -> None:
        self._raise_obstacle()
        while self._ahead:
            gate, leg = self._ahead[0]
            try:
                permit = await gate.aadmit(leg.call, wait=leg.wait)
            except BaseException as error:
                self._not_admitted(leg.session, error)
                raise
            self._admitted(leg.session, permit)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the body. The caller then reports its end with `finish`, `fail` or `pause`."""
        for leg in self._legs:
            if not leg.records:
                leg.session.count(f"{leg.call.action}.start")
        innermost = running.get()
        for session, permit in self._permits:
            if permit.gate is session.gate:  # Not one that only sealed a start.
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
        for session, permit in self._permits:
            try:
                report(permit)
            except Exception as error:
                session.failed_to_record(error)

    def _admitted(self, session: Session, permit: Permit) -> None:
        self._ahead.popleft()
        if permit.repeated:
            self.repeat = permit
            self._ahead.clear()
            self.finish(permit.result)
        else:
            self._permits.append((session, permit))
        self._raise_obstacle()  # The run may have been stopped while the call waited.

    def _not_admitted(self, session: Session, error: BaseException) -> None:
        """A halting denial, or a failure of the gate itself, also halts that gate's run."""
        if isinstance(error, ApprovalPending):
            return
        if error.halt if isinstance(error, Denied) else isinstance(error, Exception):
            session.halt(error)
        self.fail(error)

    def _raise_obstacle(self) -> None:
        if obstacle := self._obstacle():
            self.fail(obstacle)
            raise obstacle


def _start_only(leg: Leg) -> tuple[Gate, Leg]:
    """Seals the start of a call that this run's gate has decided already."""
    gate = leg.session.gate
    record = leg.call.record or gate.policy is not None
    call = replace(leg.call, marks=UNMARKED, record=record, key=None)
    return Gate(gate.trail), Leg(leg.session, call)
