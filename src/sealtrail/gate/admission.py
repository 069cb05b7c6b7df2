"""One call's way through every gate around it, all or nothing.

Each round judges the call, and then decides it in one transaction, which starts it, refuses it or
asks a person. With gates on several trails, those transactions lie inside one another, so that
none commits before all have decided.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

from msgspec.structs import replace

from sealtrail.errors import BadInput, Denied, StorageError
from sealtrail.gate import stop_switch
from sealtrail.gate.approvals.requests import ApprovalPending
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Arguments, Call
from sealtrail.gate.checks import GateCheck, Retry, log
from sealtrail.gate.context import OUTSIDE, Context, current_context
from sealtrail.gate.decide import Step, combine, is_remembered
from sealtrail.gate.decision import Decision
from sealtrail.gate.history import RunHistory
from sealtrail.gate.identity import Unidentifiable
from sealtrail.gate.permit import Permit, Started
from sealtrail.gate.sealing import GatesOnTrail
from sealtrail.gate.steps import Blocking, Commit, Signal, Steps, Wait, await_steps, block
from sealtrail.gate.surrounding import calls_at_gates
from sealtrail.gate.turns import Turn
from sealtrail.trail import Transaction

_ANSWERS = (Denied, ApprovalPending)  # Any other error is a failure of the gate.
_AFTER_OUTAGE = 1.0  # Seconds until a call that waits for approval tries the trail again.


def admit(
    call: Call, context: Context | None = None, *, gate: BaseGate | None = None, wait: bool = True
) -> Permit:
    """Pass the gates of `context`, by default the current one, and `gate`. Raises `Denied`."""
    return block(Admission(call, context, gate, wait, None).steps())


async def aadmit(
    call: Call, context: Context | None = None, *, gate: BaseGate | None = None, wait: bool = True
) -> Permit:
    """`admit`, without blocking the event loop. Cancelling it withdraws its request."""
    return await await_steps(Admission(call, context, gate, wait, asyncio.current_task()).steps())


class _TrailFailed(Exception):
    """Carries one trail's StorageError through the transaction of another."""


class Admission:
    _turn: Turn | None = None
    _step: Step = "ask"
    _asker: GateCheck | None = None

    def __init__(
        self,
        call: Call,
        context: Context | None,
        gate: BaseGate | None,
        wait: bool,
        task: asyncio.Task[object] | None,
    ) -> None:
        if not wait and call.key is None:
            raise BadInput("A call that does not wait needs a `key`, to find its answer by.")
        context = context or current_context() or OUTSIDE
        if gate and context.frames:
            context = context.without_ended_runs(gate)
        self._call, self._task = call, task
        self._context, found = calls_at_gates(call, context, gate)
        self._checks: list[GateCheck] = []
        by_trail: dict[str, list[GateCheck]] = {}
        for frame, seen in found:
            stays = call.waits or seen.key is None or not frame.governed or frame.governed.waits
            check = GateCheck(frame.gate, seen, wait=wait and stays)
            for outer in by_trail.setdefault(frame.gate.trail_id, []):
                if frame.gate.stands_in_for(outer.gate):
                    outer.twin = check
            by_trail[frame.gate.trail_id].append(check)
            self._checks.append(check)
        # Always in the same order, so that two calls never wait for each other's trail.
        self._trails = [GatesOnTrail(by_trail[trail_id]) for trail_id in sorted(by_trail)]
        self._begun: dict[RunHistory, Call] = {}

    def steps(self) -> Steps[Permit]:
        """Any error but `Denied` and `ApprovalPending` also halts the governed run."""
        if not self._checks:
            wrapper = Permit(self._context, self._call, Decision("allow", cause=""))
            wrapper.is_wrapper = True
            return wrapper
        try:
            while True:
                try:
                    if permit := (yield from self._round()):
                        return permit
                except StorageError:
                    if not self._outlasts_outage():
                        raise
                    yield Wait(Signal(), _AFTER_OUTAGE)
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                yield from self._abandon(error)
            if self._turn:
                self._turn.end()
            raise
        finally:
            for check in self._checks:
                check.leave()

    def _round(self) -> Steps[Permit | None]:
        """None if the call must be decided again."""
        if obstacle := self._context.obstacle():
            raise obstacle
        remembered = False
        for check in self._checks:
            if not check.gate.is_ready:
                yield Blocking(check.gate.log.ready)
                check.gate.is_ready = True
            if self._call.action != "tool" and check.gate.follows:
                yield Blocking(check.gate.recent_stops)  # It may need no commit, which would tell.
            check.call.changed = self._call.changed
            check.judge()
            remembered |= any(is_remembered(check.call, check.judged, shadow=check.shadow))
        if remembered and self._turn is None:
            yield from self._take_turn()
            return None  # Time has passed, so judge it again.
        for on_trail in self._trails:
            on_trail.draft_ahead()
        if self._call.action != "tool" and (yield from self._needs_no_commit()):
            return Permit(self._context, self._checks[-1].call, self._checks[-1].judged)
        try:
            yield from self._commit()
        except Retry as retry:
            if (args := (yield Blocking(retry.prepare))) is not None:
                self._edit(args)
            return None
        if self._step == "ask":
            assert self._asker
            yield from self._asker.wait(self._task.get_loop() if self._task else None)
            return None
        return self._conclude()

    def _commit(self) -> Steps[None]:
        first = self._trails[0]
        commit = Commit(first.trail, partial(self._decide_and_seal, 0))
        for on_trail in self._trails:
            on_trail.committed = False
        try:
            yield commit
            commit.sealed = True
        except _TrailFailed as failure:
            raise failure.__cause__ or failure from None
        finally:
            first.committed = commit.sealed
            if not commit.sealed:
                self._uncount()
            for on_trail in self._trails:
                for check in on_trail.sealed if on_trail.committed else ():
                    check.committed(on_trail.trail)

    def _decide_and_seal(self, at: int, tx: Transaction) -> None:
        """Under the write locks of this trail and those before it."""
        on_trail = self._trails[at]
        on_trail.sealed = []
        self._uncount()  # This may be a second attempt, after a lost connection.
        for check in reversed(on_trail.checks):
            check.decide(tx)
        if at + 1 < len(self._trails):
            self._on_next_trail(at + 1)
        elif len(self._checks) == 1:
            self._step = self._checks[0].step
        else:
            self._step = combine([c.step for c in self._checks], [c.decision for c in self._checks])
        if self._step == "run":
            on_trail.seal_start(tx)
            if at == 0:
                self._count()
        elif self._step != "ask":
            on_trail.seal_refusal(tx, self._step)
        else:
            # One at a time. A call that cannot wait goes first, as it will leave and come back.
            asking = [check for check in self._checks if check.step == "ask" and check.waiter]
            self._asker = min(asking, key=lambda check: bool(check.waiter and check.waiter.waits))
            if self._asker in on_trail.checks:
                self._asker.ask(tx, editable=sum(bool(c.waiter) for c in self._checks) == 1)

    def _on_next_trail(self, at: int) -> None:
        on_trail = self._trails[at]
        try:
            if on_trail.committed:
                raise StorageError("A connection was lost while the call was sealed in two trails.")
            on_trail.trail.transact(partial(self._decide_and_seal, at))
        except StorageError as error:
            raise _TrailFailed from error
        on_trail.committed = True

    def _count(self) -> None:
        if self._call.start:
            for check in self._checks:
                if (history := check.history) not in self._begun:
                    self._begun[history] = check.call
                    history.begin(check.call)

    def _uncount(self) -> None:
        while self._begun:
            history, call = self._begun.popitem()
            history.cancel(call)

    def _conclude(self) -> Permit:
        deciding = [check for check in self._checks if check.step == self._step]
        if self._step == "refuse":
            check = max(deciding, key=lambda each: each.decision.halt)
            denial = check.decision.error(check.call)
            for each in self._checks[self._checks.index(check) :] if denial.halt else ():
                if each.call.run:
                    each.call.run.halt(denial)
            raise denial
        if self._step == "repeat":
            check = deciding[0]
            assert check.decision.repeats is not None
            permit = Permit(self._context, check.call, check.decision, self._checks, (), self._turn)
            permit.repeated = True
            permit.result = permit.finish(check.record(check.decision.repeats).content)
            return permit
        if obstacle := self._context.obstacle():  # The run ended as the call was sealed.
            raise obstacle
        self._count_unrecorded()
        return self._permit()

    def _permit(self) -> Permit:
        started = []
        for each in self._trails:
            if each.committed:
                rows = [r for c in each.checks for r in c.rows if c.call.key or not c.shadow]
                started.append(Started(each.trail, each.recorder, each.start is not None, rows))
        last = self._checks[-1]
        approved = [c.decision for c in self._checks if c.decision.outcome == "approve"]
        decision = approved[0] if approved else last.decision
        return Permit(self._context, last.call, decision, self._checks, started, self._turn)

    def _count_unrecorded(self) -> None:
        """A run's statistics include what the runs inside it have recorded in its place."""
        frames = self._context.frames
        if len(frames) > 1 and self._call.start:
            recording = {frame.run for frame in frames if frame.records}
            for run in {frame.run for frame in frames} - recording:
                if run:
                    run.count(run.trail.draft(f"{self._call.action}.start", run=run))

    def _needs_no_commit(self) -> Steps[bool]:
        if self._turn or any(each.start for each in self._trails):
            return False
        for check in self._checks:
            if check.judged.cause or (check.call.run and check.call.run.halted):
                return False
            is_stopped = partial(_is_stopped, check)
            if is_stopped() if check.gate.knows_stops else (yield Blocking(is_stopped)):
                return False
        return True

    def _take_turn(self) -> Steps[None]:
        turn = self._turn = Turn(self._task)
        for check in self._checks:
            keyed, only_once = is_remembered(check.call, check.judged, shadow=check.shadow)
            if (keyed or only_once) and not check.shadow:
                with suppress(Unidentifiable):  # `decide` refuses it.
                    row = check.once_rows[0] if only_once else check.key_row
                    key, seconds = (check.gate.trail_id, row.id), check.gate.approval_timeout
                    yield from turn.take(key, seconds, partial(_gives_up, check))

    def _edit(self, args: Arguments) -> None:
        for check in self._checks:
            call = check.call
            proposed = call.args if call.proposed is None else call.proposed
            check.edit(replace(call, args=args, proposed=proposed))

    def _outlasts_outage(self) -> bool:
        if self._step != "ask" and any(each.committed for each in self._trails):
            return False
        waiters = [check.waiter for check in self._checks if check.has_asked and check.waiter]
        return any(w.waits and w.is_wanted() and monotonic() < w.deadline for w in waiters)

    def _abandon(self, error: BaseException) -> Steps[None]:
        """Leave no start without an end, and no request with nobody waiting."""
        in_governed_run = self._context.frames[-1].governed is not None
        if in_governed_run and isinstance(error, Exception) and not isinstance(error, _ANSWERS):
            self._context.fail_closed(error)
        if self._step == "run" and any(each.committed for each in self._trails):
            yield Blocking(partial(self._permit().fail, error))
        for on_trail in self._trails:
            if on_trail.committed and self._step != "ask":
                continue
            for check in on_trail.checks:
                comes_back = isinstance(error, ApprovalPending) and not check.waits
                if check.waiter and check.waiter.id and not comes_back:
                    try:
                        yield Commit(on_trail.trail, check.withdraw)
                    except Exception as problem:
                        log.warning(
                            "A request could not be withdrawn, and will expire: %s", problem
                        )


def _is_stopped(check: GateCheck) -> bool:
    return stop_switch.why_stopped(check.gate.recent_stops(), check.call.agents) is not None


def _gives_up(check: GateCheck) -> bool:
    return not check.call.is_wanted() or _is_stopped(check)
