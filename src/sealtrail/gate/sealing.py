"""What one trail is given of a call, however many of its gates write there."""

from __future__ import annotations

from sealtrail.gate import records
from sealtrail.gate.checks import GateCheck
from sealtrail.gate.decide import Step
from sealtrail.trail import Draft, Transaction

_ELSEWHERE = {
    "refuse": "Another gate around this call denied it",
    "repeat": "Another gate around this call gave it the result of an earlier one",
}


class GatesOnTrail:
    """The gates around a call that write to one trail."""

    __slots__ = ("checks", "committed", "recorder", "sealed", "start", "trail")

    def __init__(self, checks: list[GateCheck]) -> None:
        self.checks = checks
        self.recorder = last = checks[-1]
        """The outermost that seals the call's start, or else the innermost."""
        for check in checks:
            if check.call.start:
                self.recorder = check
                break
        self.trail = last.call.run.trail if last.call.run and last.gate.trail else last.gate.log
        self.start: Draft | None = None
        self.sealed: list[GateCheck] = []  # Those whose decision the last transaction appended.
        self.committed = False

    def draft_ahead(self) -> None:
        recorder = self.recorder
        call, decided = recorder.call, bool(recorder.judged.cause)
        starts = call.start and (call.record or any(check.judged.cause for check in self.checks))
        self.start = records.start(recorder, decided=decided) if starts else None
        for check in self.checks:
            refused = check.judged.outcome == "deny" and not check.shadow
            check.draft_ahead(holds_args=refused or not starts)

    def seal_start(self, tx: Transaction) -> None:
        charged: set[object] = set()
        for check in self.checks:
            if check.decision.cause or check.waiter:
                check.seal(tx, check.decision, charged, holds_args=self.start is None)
                self.sealed.append(check)
            elif any(check.changes):  # A keyed call with no policy.
                check.remember(tx, charged)
                if self.start is None:
                    tx.append(records.decision(check, check.decision, holds_args=True))
        if self.start:
            tx.append(self.start)
        self.recorder.note_start(tx)

    def seal_refusal(self, tx: Transaction, step: Step) -> None:
        """One decision says why the call does not start."""
        own = [check for check in self.checks if check.step == step]
        check = max(own, key=lambda each: each.decision.halt) if own else self.recorder
        for other in self.checks:
            if other.waiter and other is not check:
                other.waiter.close(tx)
        decision = check.decision if own else check.judged.refuse("nested", _ELSEWHERE[step])
        check.seal(tx, decision, set(), holds_args=True)
        self.sealed.append(check)
