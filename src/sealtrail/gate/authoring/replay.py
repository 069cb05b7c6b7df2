"""Recorded calls judged again: by another policy, or by the policies that judged them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timezone, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.gate.authoring.recorded_calls import RecordedCall, recorded_calls
from sealtrail.gate.authoring.recorded_runs import KINDS, RecordedLookups, RecordedRuns
from sealtrail.gate.authoring.rehearsal import CannotJudge, Circumstances, Rehearsal, explained
from sealtrail.gate.base import BaseGate
from sealtrail.gate.facts import READS_VALUES
from sealtrail.gate.history.recorded import stored
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import STARTS, key_of

_KINDS = (*KINDS, "task.end", "task.error")
_STRICTEST_FIRST = ("deny", "approve", "flag", "allow")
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


def replay(trail: Trail, policy: Policy, zone: tzinfo, start: int = 0) -> Iterator[Replayed]:
    """Every call from record `start` on. Limits are counted anew, and time is read in `zone`."""
    rehearsal = _rehearsal(policy, trail.query(kind=("decision", *STARTS), start=start))
    if start and (first := next(trail.query(start=start, limit=1), None)):
        rehearsal.lacks_calls(first.time)
    runs = RecordedRuns(values=not READS_VALUES.isdisjoint(policy.reads), is_partial=bool(start))
    decided: Counter[object] = Counter()  # The model calls that await their replies.
    for each in recorded_calls(trail.query(kind=_KINDS, start=start), runs):
        which = each.record.run, each.call.actor, each.call.name
        decision = min(each.decisions, key=_strictness, default=None)
        known = _circumstances(each, decision, zone, is_partial=bool(start))
        if each.record.kind != "model.call":
            if each.call.action == "model" and decision and decision.outcome != "deny":
                decided[which] += 1
            yield _judged(rehearsal, each, decision, known)
        elif policy.judges_models:
            if decided[which]:
                decided -= Counter([which])
            else:
                yield _judged(rehearsal, each, None, known)
            _charge(rehearsal, each, known)


def recheck(records: Sequence[Record], policies: Mapping[str, Record]) -> Iterator[Replayed]:
    """Each decision of one run, judged by the policy that it cites. It reads nothing else."""
    try:
        yield from _recheck(records, policies)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # Whoever holds the key can sign any `meta` at all.
        raise BadInput(
            f"A record is not in the form that sealtrail writes ({error!r:.200}), so the "
            "decisions cannot be judged again. Ask the trail's owner what wrote it."
        ) from error


def _recheck(records: Sequence[Record], policies: Mapping[str, Record]) -> Iterator[Replayed]:
    records = [record for record in records if record.kind in _KINDS]
    rehearsals: dict[str, Rehearsal] = {}
    faults: dict[str, tuple[str | None, str]] = {}
    cited = {str(r.meta["policy_digest"]) for r in records if "policy_digest" in r.meta}
    for digest in cited:
        if isinstance(policy := _cited(digest, policies.get(digest)), Policy):
            rehearsals[digest] = _rehearsal(policy, records)
            rehearsals[digest].lacks_calls(None)
        else:
            faults[digest] = policy
    for each in recorded_calls(records, RecordedRuns(is_partial=True)):
        if each.record.kind == "model.call":
            for rehearsal in rehearsals.values():
                _charge(rehearsal, each, _in_bundle(each, None, len(cited)))
        elif not each.decisions and each.call.action == "tool":
            yield _result(each, None, None, None, "No policy judged it")
        for decision in each.decisions:
            digest = str(decision.meta.get("policy_digest"))
            if digest in rehearsals:
                known = _in_bundle(each, decision, len(cited))
                yield _judged(rehearsals[digest], each, decision, known)
            else:
                now, reason = faults.get(digest, (None, "No policy judged it"))
                yield _result(each, decision, now, None, reason)


def _cited(digest: str, record: Record | None) -> Policy | tuple[str | None, str]:
    """The policy, or else what to say of the decisions that cite it."""
    if record is None or record.erased:
        return None, "The bundle does not hold the text of its policy"
    text = stored(record)
    if isinstance(text, Unknown):
        return None, f"The text of its policy {text.why}"
    try:
        if (policy := Policy(text, "the bundle's policy")).digest == digest:
            return policy
    except BadInput as error:
        return None, f"Its policy cannot be loaded: {error}"
    return "unknown", f"Record {record.index} holds another policy than the one that it cites"


def _rehearsal(policy: Policy, records: Iterable[Record]) -> Rehearsal:
    """The names in the records are real, so no rule that writes one is a near miss."""
    names: dict[str, set[str]] = {"agent": set(), "tool": set(), "task": set()}
    for record in records:
        if key := key_of(record):
            names["agent"].add(record.actor or "")
            names[key[1]].add(record.name or "")
    return Rehearsal(policy, *names.values())


def _circumstances(
    each: RecordedCall, decision: Record | None, zone: tzinfo, *, is_partial: bool
) -> Circumstances:
    meta, run = decision.meta if decision else {}, each.run
    has_all = run.is_whole if run else not is_partial
    unknown = Unknown("depends on records that are not at hand")
    return Circumstances(
        (decision or each.record).time.astimezone(zone),
        runs=meta.get("cause") != "approval",
        lossy=bool(each.record.capture.get("lossy") or (run and run.lossy)),
        resumed=bool(meta.get("resumed")),
        has_all_of_run=has_all,
        context={} if has_all or not run else {"usage": unknown},
        lookups=partial(RecordedLookups, run, meta, is_partial=is_partial),
    )


def _in_bundle(each: RecordedCall, decision: Record | None, policies: int) -> Circumstances:
    meta = decision.meta if decision else {}
    context: dict[str, object] = {"resolve_path": None}  # The files were another machine's.
    try:
        zone = BaseGate(timezone=meta.get("timezone", timezone.utc)).timezone
    except BadInput:
        zone, context["time"] = (
            timezone.utc,
            Unknown("was read in a time zone that is not known here"),
        )
    known = _circumstances(each, decision, zone, is_partial=True)
    if meta.get("history", {}).get("shared"):
        context["usage"] = Unknown("may count the calls of runs inside this one")
    # A limit keeps its total when the policy is replaced.
    has_all = known.has_all_of_run and policies == 1
    return known._replace(context={**known.context, **context}, has_all_of_run=has_all)


def _charge(rehearsal: Rehearsal, each: RecordedCall, known: Circumstances) -> None:
    meta = {name: value for name, value in each.record.meta.items() if type(value) is int}
    nothing = 0 if each.record.meta.get("failed") else None
    counts = [meta[name] for name in ("input_tokens", "output_tokens") if name in meta]
    cost = meta.get("cost_micro_usd", nothing)
    if rehearsal.policy.judges_models:
        dollars = None if cost is None else Decimal(cost).scaleb(-6)
        rehearsal.charge(each.call, known, sum(counts) if counts else nothing, dollars)


def _judged(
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
            return _result(
                each, decision, "allow", now.policy, "A repeat: it gets the first result"
            )
    except CannotJudge as why:
        return _result(each, decision, None, None, str(why))
    return _result(each, decision, now.outcome, now.policy, explained(now))


def _result(
    each: RecordedCall, decision: Record | None, now: str | None, policy: str | None, reason: str
) -> Replayed:
    call, index = each.call, (decision or each.record).index
    return Replayed(index, call.action, call.actor, call.name, _was(decision), now, policy, reason)


def _was(decision: Record | None) -> str:
    """What the policy said, whatever a person then answered."""
    if decision and decision.outcome == "deny" and decision.meta.get("cause") == "approval":
        return "approve"
    return (decision and decision.outcome) or "allow"


def _strictness(decision: Record) -> int:
    return (*_STRICTEST_FIRST, _was(decision)).index(_was(decision))
