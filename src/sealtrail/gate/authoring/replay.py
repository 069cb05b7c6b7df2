"""What another policy would have said of the calls on a trail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from sealtrail.gate.authoring.recorded_calls import RecordedCall, recorded_calls
from sealtrail.gate.authoring.recorded_runs import ELSEWHERE, KINDS, RecordedLookups, RecordedRuns
from sealtrail.gate.authoring.rehearsal import CannotJudge, Circumstances, Rehearsal, explained
from sealtrail.gate.decide import STRICTNESS
from sealtrail.gate.facts import READS_VALUES
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import STARTS, key_of

REPLAYED_KINDS = (*KINDS, "task.end", "task.error")
_NOT_BY_POLICY = {
    "stop": "The stop switch decided",
    "halt": "Its run was halted",
    "nested": "Another gate around it decided",
    "arguments": "Its arguments were refused",
    "once": "It was a refused repeat",
    "self": "Its arguments named one of the gate's own files",
}


@dataclass(frozen=True)
class Replayed:
    """One recorded call. `now` is None if it cannot be judged, and `reason` then says why."""

    index: int
    action: str
    actor: str
    name: str
    was: str
    now: str | None
    policy: str | None
    reason: str
    shadow: bool = False  # It was decided in shadow mode, and so not enforced.

    @property
    def sort(self) -> str:
        return "unjudged" if not self.now else "same" if self.now == self.was else "changed"

    def __str__(self) -> str:
        change = f"{self.was} -> {self.now or '?'}"
        return f"#{self.index} {self.actor}, {self.name}: {change}. {self.reason}"


def replay(trail: Trail, policy: Policy, zone: tzinfo, start: int = 0) -> Iterator[Replayed]:
    """Every call from record `start` on. Limits are counted anew, and time is read in `zone`."""
    rehearsal = rehearsal_for(policy, trail.query(kind=("decision", *STARTS), start=start))
    if start and (first := next(trail.query(start=start, limit=1), None)):
        rehearsal.lacks_calls(first.time)
    runs = RecordedRuns(values=not READS_VALUES.isdisjoint(policy.reads), is_partial=bool(start))
    decided: Counter[object] = Counter()  # The model calls that await their replies.
    for each in recorded_calls(trail.query(kind=REPLAYED_KINDS, start=start), runs):
        which = each.record.run, each.call.actor, each.call.name
        decision = max(each.decisions, key=_strictness, default=None)
        known = circumstances(each, decision, zone, is_partial=bool(start))
        if each.record.kind != "model.call":
            if each.call.action == "model" and decision and decision.outcome != "deny":
                decided[which] += 1
            yield judged_again(rehearsal, each, decision, known)
        elif policy.judges_models:
            if decided[which]:
                decided -= Counter([which])
            else:
                yield judged_again(rehearsal, each, None, known)
            charge(rehearsal, each, known)


def rehearsal_for(policy: Policy, records: Iterable[Record]) -> Rehearsal:
    """The names in the records are real, so no rule that writes one is a near miss."""
    names: dict[str, set[str]] = {"agent": set(), "tool": set(), "task": set()}
    for record in records:
        if key := key_of(record):
            names["agent"].add(record.actor or "")
            names[key[1]].add(record.name or "")
    return Rehearsal(policy, *names.values())


def circumstances(
    each: RecordedCall, decision: Record | None, zone: tzinfo, *, is_partial: bool
) -> Circumstances:
    meta, run = decision.meta if decision else {}, each.run
    has_all = run.is_whole if run else not is_partial
    return Circumstances(
        (decision or each.record).time.astimezone(zone),
        runs=meta.get("cause") != "approval",
        lossy=bool(each.record.capture.get("lossy") or (run and run.lossy)),
        resumed=bool(meta.get("resumed")),
        has_all_of_run=has_all,
        context={} if has_all or not run else {"usage": Unknown(ELSEWHERE)},
        lookups=partial(RecordedLookups, run, meta, is_partial=is_partial),
    )


def charge(rehearsal: Rehearsal, each: RecordedCall, known: Circumstances) -> None:
    meta = {name: value for name, value in each.record.meta.items() if type(value) is int}
    nothing = 0 if each.record.meta.get("failed") else None
    counts = [meta[name] for name in ("input_tokens", "output_tokens") if name in meta]
    cost = meta.get("cost_micro_usd", nothing)
    if rehearsal.policy.judges_models:
        dollars = None if cost is None else Decimal(cost).scaleb(-6)
        rehearsal.charge(each.call, known, sum(counts) if counts else nothing, dollars)


def judged_again(
    rehearsal: Rehearsal, each: RecordedCall, decision: Record | None, known: Circumstances
) -> Replayed:
    meta: Mapping[str, Any] = decision.meta if decision else {}
    cause, is_denied = str(meta.get("cause")), decision and decision.outcome == "deny"
    try:
        if is_denied and cause in _NOT_BY_POLICY:
            raise CannotJudge(_NOT_BY_POLICY[cause])
        if is_denied and cause == "limit" and "no known price" in meta.get("reason", ""):
            raise CannotJudge("The gate had no price for this model")
        now = rehearsal.decide(
            each.call, known._replace(resumed=known.resumed or "repeats" in meta)
        )
        if "repeats" in meta and now.outcome != "deny":
            return replayed(
                each, decision, "allow", now.policy, "A repeat: it gets the first result"
            )
    except CannotJudge as why:
        return replayed(each, decision, None, None, str(why))
    return replayed(each, decision, now.outcome, now.policy, explained(now))


def replayed(
    each: RecordedCall, decision: Record | None, now: str | None, policy: str | None, reason: str
) -> Replayed:
    call, index = each.call, (decision or each.record).index
    which = index, call.action, call.actor, call.name, _was(decision)
    return Replayed(*which, now, policy, reason, bool(decision and decision.meta.get("shadow")))


def _was(decision: Record | None) -> str:
    """What the policy said, whatever a person then answered."""
    if decision and decision.outcome == "deny" and decision.meta.get("cause") == "approval":
        return "approve"
    return (decision and decision.outcome) or "allow"


def _strictness(decision: Record) -> int:
    return STRICTNESS.get(_was(decision), -1)
