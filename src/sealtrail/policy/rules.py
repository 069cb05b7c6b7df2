"""Rules, their annotations, and the outcome of the rules that match a call."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

Outcome = Literal["allow", "flag", "approve", "deny"]
Period = Literal["run", "hour", "day", "week", "month", "ever"]
Mask = Literal["secrets", "personal"]
ItemKind = Literal["item", "address", "link", "path"]


class Mistake(Exception):
    """Something wrong in one rule. `near` is text that locates it."""

    def __init__(self, message: str, near: str = "") -> None:
        super().__init__(message)
        self.near = near


@dataclass(frozen=True, slots=True)
class Limit:
    """At most `amount` matching calls, or that sum of `of`, in each period.

    `of` is an argument, or for model calls "cost" or "tokens". With `by` ("principal", "args.x.y"
    or "metadata.x"), each value has a total of its own.
    """

    amount: Decimal
    of: str | None = None
    per: Period = "run"
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Each:
    """`@each(kind) @in(within)`. No names stand for all the arguments."""

    kind: ItemKind
    within: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Item:
    """The `number`th item of an argument. As text it says where it is, and quotes no value."""

    kind: ItemKind
    argument: str
    number: int
    value: Any = field(repr=False)
    host: str | None = field(repr=False)
    written: Any = field(repr=False)  # What its sources are looked up by: a path unresolved.

    def __str__(self) -> str:
        return f"{self.kind} {self.number} of `{self.argument}`"


@dataclass(frozen=True, slots=True)
class Rule:
    """One `permit` or `forbid`. `condition` is its text, without the annotations."""

    id: str
    effect: Literal["permit", "forbid"]
    condition: str
    line: int
    reason: str = ""
    flag: bool = False
    approve: bool = False
    once: bool = False
    halt: bool = False
    exact: bool = False
    limit: Limit | None = None
    role: str | None = None  # Who may approve. None is any approver.
    quorum: int = 1
    mask: Mask | None = None
    each: Each | None = None
    sources: tuple[str, ...] = ()  # The arguments whose `context.sources` it reads.
    reads_item_sources: bool = False  # Whether it reads `context.each.sources`.

    @property
    def grants(self) -> bool:
        """Whether this is a plain permit, the only kind of rule that gives access."""
        restricts = self.flag or self.approve or self.once or self.limit or self.mask
        return self.effect == "permit" and not restricts


@dataclass(frozen=True, slots=True)
class Match:
    """An item for which an `@each` rule matched, or on which it `failed`."""

    rule: Rule
    item: Item
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Evaluation:
    """What a policy says of a call, before limits are counted. Its texts quote no value.

    `rules` are all that matched. `unknown` is set if a rule needed an `Unknown` value, and the
    other rules do not deny the call anyway.
    """

    outcome: Outcome
    rules: tuple[Rule, ...] = ()
    deciding: Rule | None = None
    reason: str = ""
    halt: bool = False
    error: str | None = None
    unknown: bool = False
    items: tuple[Match, ...] = ()


def strictest(matched: tuple[Rule, ...], *, needs_permit: bool = True) -> Evaluation:
    """Deny beats approve, which beats flag, which beats allow. Only a plain permit allows."""

    def by(rule: Rule, outcome: Outcome, verb: str) -> Evaluation:
        reason = rule.reason or f"{verb} by policy {rule.id}"
        return Evaluation(outcome, matched, rule, reason, rule.halt)

    if forbids := [rule for rule in matched if rule.effect == "forbid"]:
        return by(max(forbids, key=lambda rule: rule.halt), "deny", "Forbidden")
    grant = next((rule for rule in matched if rule.grants), None)
    if grant is None and needs_permit:
        return Evaluation("deny", matched, None, "No policy permits this call")
    if rule := next((rule for rule in matched if rule.approve), None):
        return by(rule, "approve", "Approval is required")
    if rule := next((rule for rule in matched if rule.flag), None):
        return by(rule, "flag", "Flagged")
    if grant is None:
        return Evaluation("allow", matched, None, "No policy forbids this call")
    return by(grant, "allow", "Permitted")


def choices(given: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = {name.lower(): prefix + name for name in known}
    if close := difflib.get_close_matches(given.lower(), names, n=1, cutoff=0.7):
        return f"Did you mean {names[close[0]]}?"
    return f"Use one of: {', '.join(names.values())}"
