"""`@limit`: what a call costs, and which total it draws on."""

from __future__ import annotations

import numbers
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any
from uuid import UUID

from sealtrail.fields import fields_of
from sealtrail.gate.call import Call
from sealtrail.gate.window import EXACT

if TYPE_CHECKING:
    from sealtrail.policy import Limit, Rule


class Uncountable(Exception):
    """A limit cannot tell what a call costs, or which total to charge. The message says why."""


def amount_of(call: Call, rule: Rule) -> Decimal:
    """Never less than nothing."""
    assert rule.limit
    if (of := rule.limit.of) is None:
        return Decimal(1)
    if call.action == "model":
        return Decimal(0)
    if (amount := _number(value_at(call.args, of))) is None:
        raise Uncountable(f"Limit {rule.id} adds up `{of}`, which is missing or not a number")
    return max(amount, Decimal(0))


def keys_of(call: Call, rule: Rule, agents: Sequence[str]) -> list[str | None]:
    """The values of `@by`. A delegate draws on the totals of all `agents` that the rule matched."""
    assert rule.limit
    if (by := rule.limit.by) is None:
        return [None]
    if by == "principal":
        return [_folded(agent) for agent in agents]
    part, _, path = by.partition(".")
    metadata = call.run.sealed_metadata if call.run else {}
    value = value_at(call.args if part == "args" else metadata, path)
    value = value.value if isinstance(value, Enum) else value
    if (number := _number(value)) is not None and abs(number.adjusted()) < 100:
        return [f"{number.normalize(EXACT):f}"]
    if isinstance(value, str | UUID) and (key := _folded(str(value))):
        return [key]
    raise Uncountable(f"Limit {rule.id} counts by `{by}`, which is missing, or no text or number")


def left(limit: Limit, used: Decimal) -> Decimal:
    return EXACT.subtract(limit.amount, min(used, limit.amount))


def why_refused(call: Call, rule: Rule) -> str:
    limit = rule.limit
    assert limit
    what = f"{limit.amount:f} " + (f"in `{limit.of}`" if limit.of else "calls")
    if call.action == "model" and limit.of:
        what = f"${limit.amount:f}" if limit.of == "cost" else f"{limit.amount:f} tokens"
    reason = f"This would pass the limit of {what} "
    reason += "in all" if limit.per == "ever" else f"per {limit.per}"
    if limit.by:
        reason += f" for each `{limit.by}`"
    if limit.per == "run" and call.run is None:
        reason += " (calls outside `trail.run` share one total)"
    return f"{rule.reason.rstrip('.')}. {reason}" if rule.reason else reason


def value_at(values: Mapping[str, Any], path: str) -> Any:
    """What a dotted path names, or None."""
    if path in values:
        # With both "order.total" and "order", either could be the one that the tool reads.
        return None if "." in path and path.partition(".")[0] in values else values[path]
    value: Any = values
    for step in path.split("."):
        fields = fields_of(value)
        value = getattr(value, step, None) if fields is None else fields.get(step)
    return value


def _number(value: object) -> Decimal | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return Decimal(int(value))
    if isinstance(value, float):
        value = Decimal(float.__repr__(value))  # 19.99 as it was written, not as it is stored.
    return value if isinstance(value, Decimal) and value.is_finite() else None


def _folded(text: str) -> str:
    """A model must not get a new total by respelling a value."""
    visible = (c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return "".join("".join(visible).casefold().split())
