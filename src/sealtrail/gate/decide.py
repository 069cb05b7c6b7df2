"""When a body may run. This file is the whole rule, and it does no I/O and reads no clock.

A live call, `Gate.check`, shadow mode, `policy test` and `policy replay` all call `decide`. They
differ only in where `facts` come from, and in whether the changes are kept.

    judge      what the policy and the marks say, and the guard on the gate's own files
    decide     that, with the stop switch, earlier calls, limits and people's answers
    next_step  what follows from one gate's decision
    combine    what follows from the decisions of every gate around a call
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from sealtrail.errors import Denied
from sealtrail.gate import limits, once
from sealtrail.gate.approvals.states import REFUSALS, Need, unmet
from sealtrail.gate.call import Call
from sealtrail.gate.decision import NO_CHANGES, Changes, Charge, Decision
from sealtrail.gate.identity import Unidentifiable

if TYPE_CHECKING:
    from sealtrail.gate.facts import Facts
    from sealtrail.policy import Policy, Rule

Step = Literal["refuse", "repeat", "ask", "run"]
STRICTNESS = {"allow": 0, "flag": 1, "approve": 2, "deny": 3}
_is_once = attrgetter("once")


def judge(call: Call, policy: Policy | None, facts: Facts) -> Decision:
    """The strictest of what the actor, each of its delegators and the marks allow."""
    if policy is None:
        decision = Decision("allow", cause="")
    else:
        context = facts.context(policy)
        decision = _evaluate(call, policy, facts, call.actor, context)
        for depth, delegator in enumerate(call.delegators):
            context["delegators"] = list(call.delegators[:depth])
            theirs = _evaluate(call, policy, facts, delegator, context)
            decision = _stricter(decision, theirs, delegator)
        if decision.outcome != "allow":
            decision.why = facts.why(decision)
        if call.action == "tool" and not decision.halt and (named := facts.own_file_named()):
            reason = f"The arguments name the gate's own {named}"
            return decision.refuse("self", reason, _self_rule())
        if call.action == "model":
            decision = _for_model(policy, facts, decision)
    if call.marks.irreversible and call.marks.consequential and decision:
        reason = f"This {call.action} is marked consequential and irreversible"
        return replace(decision, outcome="approve", reason=reason, cause="marks", rule=None)
    return decision


def decide(
    call: Call, policy: Policy | None, facts: Facts, judged: Decision | None = None
) -> tuple[Decision, Changes]:
    """The first of these steps to refuse a call decides. `judged` is `judge`'s answer, if known."""
    if judged is None:
        judged = judge(call, policy, facts)

    # 1. A request that ended without approval stays refused, whatever the policy says by now.
    request = facts.request
    if request and request.verdict in REFUSALS:
        rejected = request.verdict == "rejected" and call.key is not None
        denial = _unapproved(judged, facts, request.verdict, request.by, request.answer)
        return denial, Changes(remember_key=rejected)

    # 2. The stop switch, and a halt earlier in this run.
    if stopped := facts.stop():
        return judged.refuse("stop", stopped), NO_CHANGES
    if call.run and call.run.halted:
        return _halted(judged, call.run.halted), NO_CHANGES

    if call.key is None and not request and judged.outcome != "approve":
        for rule in judged.rules:
            if rule.limit or rule.once:
                break
        else:  # Most calls: no later step applies.
            return judged, NO_CHANGES
    try:
        return _decide_by_state(call, judged, facts)
    except Unidentifiable as error:
        return judged.refuse("arguments", str(error)), NO_CHANGES


def _decide_by_state(call: Call, judged: Decision, facts: Facts) -> tuple[Decision, Changes]:
    rules = () if judged.outcome == "deny" else judged.rules

    # 3. Totals that were dropped must not read as zero.
    if any(map(is_per_run, rules)) and (gone := facts.totals_gone()):
        return judged.refuse("limit", gone), NO_CHANGES

    # 4. A call that was made before does not run again. One that was only paused goes on.
    keyed, only_once = is_remembered(call, judged, shadow=facts.shadow)
    by_key = facts.fate_of_key() if keyed else None
    paused = by_key in once.PAUSES
    if by_key is not None and not paused:
        return _repeat(judged, facts, by_key), NO_CHANGES
    earlier = facts.fate_under_once() if only_once else None
    if earlier is not None and not (paused and earlier in once.PAUSES):
        return _repeat(judged, facts, earlier), NO_CHANGES

    # 5. The policy.
    if judged.outcome == "deny":
        return judged, NO_CHANGES

    # 6. People's answers. Shadow mode and rehearsals ask nobody, as if everyone had approved.
    decision, request = replace(judged, resumed=True) if paused else judged, facts.request
    if request and request.verdict == "approved" and request.is_stale(facts.now):
        return judged.refuse("approval", "The approval expired unused", judged.rule), NO_CHANGES
    if request and (void := facts.why_void()):
        return judged.refuse("approval", void[0], judged.rule, void[1]), NO_CHANGES
    must_ask = False
    if judged.outcome == "approve" and not facts.approves:
        if request and not unmet(needs_of(judged), request.approvals):
            decision = replace(decision, approved=True)
        elif by_key == once.PAUSED_APPROVED:
            reason = "It goes on with the approval that it was given"
            decision = replace(decision, approved=True, reason=reason)
        elif request and request.verdict is None:  # It goes on waiting.
            return decision, NO_CHANGES
        else:
            call.fingerprint()  # Raises if an approval could not be tied to these arguments.
            must_ask = True

    # 7. The limits: before anyone is asked, and again on release. A paused call has paid.
    charges: list[Charge] = []
    for rule in () if paused else rules:
        if rule.limit and (refusal := _charge(call, judged, rule, facts, charges)) is not None:
            return refusal
    return decision, NO_CHANGES if must_ask else Changes(tuple(charges), keyed, only_once)


def next_step(decision: Decision, *, shadow: bool) -> Step:
    """A gate in shadow mode enforces the stop switch, and nothing else."""
    if shadow:
        return "refuse" if decision.cause == "stop" else "run"
    if decision.outcome == "deny":
        return "refuse"
    if decision.repeats is not None:
        return "repeat"
    return "ask" if decision.outcome == "approve" and not decision.approved else "run"


def combine(steps: Sequence[Step], decisions: Sequence[Decision]) -> Step:
    """A body runs only if every gate lets it. A repeat spends nothing, so no limit refuses it."""
    causes = {each.cause for step, each in zip(steps, decisions, strict=True) if step == "refuse"}
    if "repeat" in steps and causes <= {"limit"}:
        return "repeat"
    return "refuse" if causes else "ask" if "ask" in steps else "run"


def is_stricter(one: Decision, other: Decision) -> bool:
    """Whether `one` holds a call to something that `other` does not."""
    more = (rule for rule in one.rules if rule not in other.rules)
    binds = any(r.effect == "forbid" or r.approve or r.limit or r.once or r.mask for r in more)
    return binds or (not one and STRICTNESS[one.outcome] > STRICTNESS[other.outcome])


def needs_of(decision: Decision) -> list[Need]:
    """Who must approve: every rule that asks has its own role and quorum."""
    needs = {Need(rule.role, rule.quorum) for rule in decision.rules if rule.approve}
    return sorted(needs, key=repr) or [Need(None, 1)]


def is_remembered(call: Call, judged: Decision, *, shadow: bool) -> tuple[bool, bool]:
    """Whether the state remembers this call by its key, and under `@once`."""
    only_once = judged.outcome != "deny" and any(map(_is_once, judged.rules))
    if call.key is None:
        return False, only_once
    costs = judged.outcome == "approve" or any(rule.once or rule.limit for rule in judged.rules)
    return costs or (call.replay and not shadow), only_once


def is_per_run(rule: Rule) -> bool:
    return rule.once or (rule.limit is not None and rule.limit.per == "run")


def _evaluate(
    call: Call, policy: Policy, facts: Facts, agent: str, context: dict[str, Any]
) -> Decision:
    found = policy.evaluate(call.action, agent, call.name, context, facts.real_names)
    rule, rules = found.deciding, found.rules
    return Decision(found.outcome, found.reason, "policy", rule, rules, found.halt, "", (found,))


def _for_model(policy: Policy, facts: Facts, decision: Decision) -> Decision:
    """A model call needs no permit. If no rule matches it, nothing has judged it."""
    budget = next((r for r in decision.rules if r.limit and r.limit.of == "cost"), None)
    readers = (c.rule for c in policy.clauses if ("usage", "cost") in c.paths)
    rule = budget or (next(readers, None) if "usage" in policy.reads else None)
    if rule and decision.outcome != "deny" and not facts.has_price():
        reason = "A rule reads cost, and this model has no known price. Give one in Gate(prices=)"
        return decision.refuse("limit", reason, rule)
    return decision if decision.rules or not decision else Decision("allow", cause="")


@cache
def _self_rule() -> Rule:
    from sealtrail.policy import Rule

    return Rule(id="sealtrail.self", effect="forbid", condition="", line=0)


def _stricter(own: Decision, theirs: Decision, delegator: str) -> Decision:
    rules = tuple(dict.fromkeys(own.rules + theirs.rules))
    evaluations = own.evaluations + theirs.evaluations
    if (STRICTNESS[theirs.outcome], theirs.halt) > (STRICTNESS[own.outcome], own.halt):
        reason = f"{theirs.reason.rstrip('.')} (for {delegator}, who delegated this)"
        own = replace(theirs, reason=reason)
    return replace(own, rules=rules, evaluations=evaluations)


def _charge(
    call: Call, judged: Decision, rule: Rule, facts: Facts, charges: list[Charge]
) -> tuple[Decision, Changes] | None:
    """Add what the call costs under one limit to `charges`, or refuse the call."""
    assert rule.limit
    judged_as = zip(call.agents, judged.evaluations, strict=True)
    agents = [agent for agent, found in judged_as if rule in found.rules]
    try:
        amount = limits.amount_of(call, rule)
        for key in limits.keys_of(call, rule, agents):
            left = limits.left(rule.limit, facts.used(rule, key))
            # A model's tokens and cost are charged when it replies, so it needs only some room.
            if amount > left or (call.action == "model" and not left):
                reason = limits.why_refused(call, rule)
                denial = judged.refuse("limit", reason, rule, f"{left:f} left")
                # A charge of nothing lets the total notice a clock that was set back.
                return denial, Changes((Charge(rule, key, Decimal(0)),))
            charges.append(Charge(rule, key, amount))
    except limits.Uncountable as error:
        return judged.refuse("limit", str(error), rule), NO_CHANGES
    return None


def _repeat(judged: Decision, facts: Facts, earlier: once.Fate) -> Decision:
    """Give the first call's result, if that can be done."""
    if isinstance(earlier, dict):  # A person turned it down.
        return _unapproved(judged, facts, earlier["verdict"], earlier["by"], earlier["answer"])
    rule = next((rule for rule in judged.rules if rule.once), None)
    if facts.shadow:
        return judged.refuse("once", "The same call was already made", rule)
    if isinstance(earlier, int) and facts.is_whole(earlier):
        reason = "A repeat: it gets the first result"
        return Decision("allow", reason, "once", rule, judged.rules, repeats=earlier)
    return judged.refuse("once", once.why_refused(earlier), rule)


def _unapproved(
    judged: Decision, facts: Facts, verdict: str, by: str, answer: int | None
) -> Decision:
    said = facts.reason_in(answer) if by and answer is not None else ""
    cause = "stop" if verdict == "stopped" else "approval"
    return judged.refuse(cause, REFUSALS[verdict].format(by=by), judged.rule, said)


def _halted(judged: Decision, cause: BaseException) -> Decision:
    detail = cause.reason if isinstance(cause, Denied) else str(cause)
    return replace(judged.refuse("halt", "This run was halted", detail=detail), halt=True)
