"""The records that the gate writes about a call. `docs/format.md` lists their fields."""

from __future__ import annotations

from datetime import timezone
from typing import Any

from sealtrail.gate.accounts import series_name, series_of
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision
from sealtrail.gate.facts import Facts
from sealtrail.trail import Draft


def start(facts: Facts, *, decided: bool) -> Draft:
    """With no decision before it, the start keeps what a policy would have read."""
    call = facts.call
    meta = {} if decided else _policy_inputs(call)
    if call.label != call.name:
        meta["unnamed"] = True
    if call.parent_task:
        meta["parent_task"] = call.parent_task
    return facts.links.draft(f"{call.action}.start", _arguments(call), meta)


def decision(facts: Facts, decided: Decision, *, holds_args: bool) -> Draft:
    call = facts.call
    content: dict[str, object] = {"args": _arguments(call)} if holds_args else {}
    if decided.detail:
        content["detail"] = decided.detail
    meta = _meta(facts, decided)
    if request := facts.request:
        answered = {"request": request.id, "answer": request.answer, "by": request.by}
        meta |= {key: value for key, value in answered.items() if value}
    if decided.repeats is not None:
        meta["repeats"] = decided.repeats
    return facts.links.draft("decision", content or None, meta, decided.outcome)


def request(facts: Facts, decided: Decision) -> Draft:
    """It shows the redacted arguments in every capture mode. `Waiter.file` flags what it hides."""
    call, trail = facts.call, facts.gate.log
    links = trail.links(**call.links, capture=trail.capture.full())
    return links.draft("approval.request", dict(call.args), _meta(facts, decided), "approve")


def _meta(facts: Facts, decided: Decision) -> dict[str, Any]:
    call, gate = facts.call, facts.gate
    meta: dict[str, Any] = {"action": call.action}
    if decided.cause:
        meta["cause"] = decided.cause
    if decided.rule:
        meta["policy"] = decided.rule.id
    meta["policies"] = [rule.id for rule in decided.rules]
    if decided.reason:
        meta["reason"] = decided.reason
    if facts.sealed:
        meta["policy_digest"] = facts.sealed.policy.digest
    if decided.halt:
        meta["halt"] = True
    if gate.shadow and decided.cause not in ("stop", "nested"):
        meta["shadow"] = True
    if decided.resumed:
        meta["resumed"] = True
    if gate.timezone is not timezone.utc:
        meta["timezone"] = str(gate.timezone)
    if call.parent_task:
        meta["parent_task"] = call.parent_task
    if call.proposed is not None:
        meta["edited"] = True
    if decided.why:
        meta["why"] = list(decided.why)
    if facts.lookups and (read := facts.lookups.sealed()):
        meta["history"] = read
    return meta | _policy_inputs(call)


def _policy_inputs(call: Call) -> dict[str, Any]:
    """What a policy may read of a call besides its arguments, kept so that it can be replayed."""
    meta: dict[str, Any] = {}
    if call.delegators:
        meta["delegators"] = list(call.delegators)
    if any(call.marks):
        meta["marks"] = call.marks.names
    if call.task and any(call.task.marks):
        meta["task_marks"] = call.task.marks.names
    if call.changed:
        meta["changed"] = True
    if call.run and (series := series_of(call.run)) and series.account != call.run.id:
        meta["series"] = series_name(series.account)
    if call.label != call.name:
        meta["unnamed"] = True
    return meta


def _arguments(call: Call) -> object:
    """An unnamed task's name is free text, so it goes where erasure reaches."""
    return call.args if call.label == call.name else {**call.args, "name": call.name}
