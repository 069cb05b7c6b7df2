"""One run's decisions, judged again by the policies that they cite. It reads nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timezone

from sealtrail.capture import MARK
from sealtrail.errors import BadInput
from sealtrail.gate.approvals.people import may_be_same, person_digests
from sealtrail.gate.approvals.states import Approval, Need, unmet
from sealtrail.gate.authoring.recorded_calls import RecordedCall, recorded_calls
from sealtrail.gate.authoring.recorded_runs import RecordedRuns
from sealtrail.gate.authoring.rehearsal import CannotJudge, Circumstances, Rehearsal
from sealtrail.gate.authoring.replay import (
    REPLAYED_KINDS,
    Replayed,
    charge,
    circumstances,
    judged_again,
    rehearsal_for,
    replayed,
)
from sealtrail.gate.base import BaseGate
from sealtrail.gate.decide import needs_of
from sealtrail.gate.history.recorded import stored
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Record
from sealtrail.trail.calls import is_final

Finding = tuple[str | None, str]
"""A `Replayed`'s `now` and `reason`."""


def recheck(records: Sequence[Record], policies: Mapping[str, Record]) -> Iterator[Replayed]:
    """A decision follows if `now` is what it `was`."""
    try:
        yield from _Recheck(records, policies).decisions()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # Whoever holds the key can sign any `meta` at all.
        raise BadInput(
            f"A record is not in the form that sealtrail writes ({error!r:.200}), so the "
            "decisions cannot be judged again. Ask the trail's owner what wrote it."
        ) from error


class _Recheck:
    def __init__(self, records: Sequence[Record], policies: Mapping[str, Record]) -> None:
        self._records = [record for record in records if record.kind in REPLAYED_KINDS]
        self._answers = _Answers(records)
        self._rehearsals: dict[str, Rehearsal] = {}
        self._faults: dict[str, Finding] = {}
        self._refused: dict[str, int] = {}  # By call, the decision that it was not to run.
        digests = (record.meta.get("policy_digest") for record in self._records)
        for digest in dict.fromkeys(map(str, filter(None, digests))):
            if isinstance(policy := _cited(digest, policies.get(digest)), Policy):
                self._rehearsals[digest] = rehearsal_for(policy, self._records)
                self._rehearsals[digest].lacks_calls(None)
            else:
                self._faults[digest] = policy

    def decisions(self) -> Iterator[Replayed]:
        for each in recorded_calls(self._records, RecordedRuns(is_partial=True)):
            if each.record.kind == "model.call":
                for rehearsal in self._rehearsals.values():
                    charge(rehearsal, each, self._circumstances(each, None))
            elif not each.decisions and each.call.action == "tool":
                yield self._undecided(each)
            for decision in each.decisions:
                if is_final(decision) and each.call.action == "tool" and decision.call:
                    self._refused[decision.call] = decision.index
                yield self._decided(each, decision)

    def _decided(self, each: RecordedCall, decision: Record) -> Replayed:
        digest = str(decision.meta.get("policy_digest"))
        if rehearsal := self._rehearsals.get(digest):
            known = self._circumstances(each, decision)
            found = judged_again(rehearsal, each, decision, known)
            judged = rehearsal.judge(each.call, known) if found.now == "approve" else None
        else:
            now, reason = self._faults.get(digest, (None, "Its decision cites no policy"))
            found = replayed(each, decision, now, None, reason + self._doubts(each, decision))
            judged = None
        if decision.outcome == "approve" and not found.shadow:
            finding = self._answers.fault(decision, [] if judged is None else needs_of(judged))
            if finding and (finding[0] or found.now == found.was):
                return replace(found, now=finding[0], reason=finding[1])
        return found

    def _undecided(self, each: RecordedCall) -> Replayed:
        if (index := self._refused.get(each.record.call or "")) is not None:
            return replayed(each, None, "deny", None, f"It ran after record {index} refused it")
        reason = "It ran with no decision" + self._doubts(each, None)
        return replayed(each, None, None, None, reason)

    def _doubts(self, each: RecordedCall, decision: Record | None) -> str:
        """It may have passed a gate with another policy, or with none."""
        for rehearsal in self._rehearsals.values():
            with suppress(CannotJudge):
                if not (said := rehearsal.judge(each.call, self._circumstances(each, decision))):
                    verb = "deny it" if said.outcome == "deny" else "ask a person"
                    return f". A policy of this run would {verb}: {said.reason}"
        return ""

    def _circumstances(self, each: RecordedCall, decision: Record | None) -> Circumstances:
        meta = decision.meta if decision else {}
        context: dict[str, object] = {"resolve_path": None}  # The files were another machine's.
        try:
            zone = BaseGate(timezone=meta.get("timezone", timezone.utc)).timezone
        except BadInput:
            zone = timezone.utc
            context["time"] = Unknown("was read in a time zone that is not known here")
        known = circumstances(each, decision, zone, is_partial=True)
        if meta.get("history", {}).get("shared"):
            context["usage"] = Unknown("may count the calls of runs inside this one")
        # A limit keeps its total when the policy is replaced.
        has_all = known.has_all_of_run and len(self._rehearsals) + len(self._faults) == 1
        return known._replace(context={**known.context, **context}, has_all_of_run=has_all)


class _Answers:
    """Whether the people that a rule asks for did approve."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._answers = {r.index: r for r in records if r.kind == "approval.answer"}
        self._requests = {r.meta.get("request"): r for r in records if r.kind == "approval.request"}
        self._approvals: dict[object, list[Record]] = {}
        for answer in self._answers.values():
            if answer.outcome == "allow":
                self._approvals.setdefault(answer.meta.get("request"), []).append(answer)
        self._released: dict[int, object] = {}  # By answer, the one call that it can release.

    def fault(self, decision: Record, needs: list[Need]) -> Finding | None:
        index, call = decision.meta.get("answer"), (decision.call, decision.task)
        if index is None:
            if decision.meta.get("resumed"):
                return None, "It went on with an approval that was given before it paused"
            return "deny", "It needed approval, and its decision cites no answer"
        if (answer := self._answers.get(index)) is None:
            return None, f"The answer that it cites, record {index}, is not in this bundle"
        if answer.outcome != "allow" or index > decision.index or answer.name != decision.name:
            return "deny", f"The answer that it cites, record {index}, did not approve it"
        if self._released.setdefault(index, call) != call:
            return "deny", f"The answer that it cites, record {index}, had released another call"
        approvals, is_whole = self._given(answer)
        if not unmet(needs, approvals):
            return None
        if is_whole:
            return "deny", "Its approvals lack a role or the quorum that its rules ask for"
        return None, "Some of its approvals may be in another run"

    def _given(self, last: Record) -> tuple[list[Approval], bool]:
        """One for each person, also on the requests that were replaced, and whether that is all."""
        answers: list[Record] = []
        request, seen, is_whole = last.meta.get("request"), set(), True
        while is_whole and request is not None and request not in seen:
            seen.add(request)
            answers += self._approvals.get(request, ())
            if is_whole := request in self._requests:
                request = self._requests[request].meta.get("replaces")
        people: list[Approval] = []
        for answer in sorted(answers, key=lambda each: -each.index):
            if answer.index > last.index:
                continue
            by, roles = str(answer.meta.get("by")), tuple(answer.meta.get("roles", ()))
            person = "" if MARK in by else person_digests("", by)
            if not any(may_be_same(person, each.person) for each in people):
                people.append(Approval(by, roles, person=person))
            if answer.meta.get("edited"):  # Earlier approvals lapsed.
                return people, True
        return people, is_whole


def _cited(digest: str, record: Record | None) -> Policy | Finding:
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
