"""Mistakes in a policy that loads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from difflib import get_close_matches

from sealtrail.gate.authoring.inventory import Inventory
from sealtrail.gate.authoring.rehearsal import Rehearsal
from sealtrail.gate.call import Call
from sealtrail.policy import Policy, quote
from sealtrail.policy.syntax import Scope


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    level: str  # "error" or "warning"
    message: str


def check(policy: Policy, seen: Inventory | None = None) -> list[Finding]:
    """With `seen`, the policy's names are also compared with those on a trail."""
    return sorted({*_structure(policy), *(_names(policy, seen) if seen else _spellings(policy))})


def _structure(policy: Policy) -> Iterator[Finding]:
    grants = [clause.scope for clause in policy.clauses if clause.rule.grants]
    if not grants:
        advice = "Add `permit (principal, action, resource);` or a narrower one"
        yield Finding(1, "error", f"there is no plain permit, so every call is denied. {advice}")
        return
    if not any("task" in scope.actions for scope in grants):
        advice = 'Add `permit (principal, action == Action::"task", resource);`'
        yield Finding(1, "warning", f"no task is permitted, so a crew cannot start. {advice}")
    task = Call("task", "", "", {"description": "", "expected_output": ""})
    tried = Rehearsal(policy).decide(task, datetime.now(timezone.utc))
    if tried.rule and (tried.cause == "limit" or "call: context.args" in tried.reason):
        advice = 'If it is meant for tools, write `action == Action::"tool"`'
        yield Finding(tried.rule.line, "warning", f"this denies tasks. {tried.reason}. {advice}")
    for clause in policy.clauses:
        rule = clause.rule
        if rule.effect == "permit" and not any(_meet(clause.scope, scope) for scope in grants):
            message = f"{rule.id} only restricts, and no plain permit allows these calls"
            yield Finding(rule.line, "warning", message)


def _meet(one: Scope, other: Scope) -> bool:
    pairs = ((one.actor, other.actor), (one.name, other.name))
    return bool(one.actions & other.actions) and all(a == b or None in (a, b) for a, b in pairs)


def _spellings(policy: Policy) -> Iterator[Finding]:
    for kind, name in policy.spelling.written:
        for miss in policy.spelling.misses(kind, name):
            message = f"{kind}::{quote(miss.written)} is spelled {quote(name)} in another rule"
            yield Finding(miss.rule.line, "warning", message)


def _names(policy: Policy, seen: Inventory) -> Iterator[Finding]:
    misses = policy.misses(seen.agents, seen.tools, seen.tasks)
    for miss in misses:
        yield Finding(miss.rule.line, "error", str(miss))
    told = policy.real_names(seen.agents, seen.tools, seen.tasks)
    told |= {(miss.kind, miss.written) for miss in misses}
    real = {"Agent": seen.agents, "Tool": seen.tools, "Task": seen.tasks}
    known = {f"{kind}::{quote(name)}": name for kind in real for name in real[kind]}
    for rule, names in policy.spelling.uses:
        for kind, name in names.keys() - told:
            close = get_close_matches(name, set(known.values()), n=1)
            hint = "".join(f"; it has {full}" for full in known if known[full] in close)
            yield Finding(
                rule.line, "warning", f"the trail has not seen {kind}::{quote(name)}{hint}"
            )
