"""What a rule's annotations mean, and which of them go together."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any, get_args

from sealtrail.policy.rules import Each, ItemKind, Limit, Mask, Mistake, Period, choices

MAX_QUORUM = 100

_EFFECT_OF = {
    **dict.fromkeys(("id", "reason", "exact", "each", "in"), None),
    "halt": "forbid",
    **dict.fromkeys(("flag", "approve", "quorum", "once", "mask"), "permit"),
    **dict.fromkeys(("limit", "of", "per", "by"), "permit"),
}
_SWITCHES = ("flag", "once", "halt", "exact")
_NEEDS = {"of": "limit", "per": "limit", "by": "limit", "quorum": "approve", "in": "each"}
_NOT_FOR_MODELS = ("once", "mask", "each")
_AMOUNT = re.compile(r"[0-9]{1,24}(\.[0-9]{1,12})?")
_NAME = re.compile(r"[\w$@-]+(\.[\w$@-]+)*")
_KEY = re.compile(r"principal|(args|metadata)(\.[^.,\s]([^.,]*[^.,\s])?)+")


def read_annotations(
    annotations: Mapping[str, str | None], effect: str, actions: Set[str]
) -> dict[str, Any]:
    """The fields of a `Rule` that its annotations give."""
    given = {name: (value or "").strip() for name, value in annotations.items()}
    for name in given:
        _check(name, given, effect, actions)
    fields: dict[str, Any] = {name: given[name] for name in ("id", "reason") if name in given}
    fields |= {name: name in given for name in (*_SWITCHES, "approve")}
    if role := given.get("approve"):
        fields["role"] = _role(role)
    if "quorum" in given:
        fields["quorum"] = _quorum(given["quorum"])
    if "mask" in given:
        fields["mask"] = _one_of(Mask, given["mask"], "mask", "@mask")
    if "limit" in given:
        fields["limit"] = _limit(given, actions)
    if "each" in given:
        fields["each"] = _each(given)
    return fields


def is_argument_name(name: str) -> bool:
    """Whether `@in` takes it."""
    return bool(_NAME.fullmatch(name)) and not name.startswith("context.")


def _check(name: str, given: Mapping[str, str], effect: str, actions: Set[str]) -> None:
    tag = f"@{name}"
    if name not in _EFFECT_OF:
        raise Mistake(f"unknown annotation {tag}. {choices(name, _EFFECT_OF, '@')}", tag)
    if _EFFECT_OF[name] not in (None, effect):
        raise Mistake(f"{tag} belongs on a {_EFFECT_OF[name]}, not on a {effect}", tag)
    if name in _SWITCHES and given[name]:
        raise Mistake(f"{tag} takes no value. Write {tag} alone; @reason holds text", tag)
    if name not in (*_SWITCHES, "approve") and not given[name]:
        raise Mistake(f'{tag} needs a value, as in {tag}("...")', tag)
    if _NEEDS.get(name, name) not in given:
        raise Mistake(f"{tag} means nothing without @{_NEEDS[name]}", tag)
    if name in _NOT_FOR_MODELS and "model" in actions:
        raise Mistake(f"{tag} is for tools, and does not work on model calls", tag)


def _one_of(known: Any, value: str, noun: str, tag: str) -> Any:
    if value.lower() not in get_args(known):
        raise Mistake(f"unknown {noun} {value!r}. {choices(value, get_args(known))}", tag)
    return value.lower()


def _role(role: str) -> str:
    if "," in role:
        advice = "To need several roles, write a rule for each"
        raise Mistake(f"@approve takes one role, not {role!r}. {advice}", "@approve")
    return role


def _quorum(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,3}", text) and 1 <= int(text) <= MAX_QUORUM):
        wanted = f'a number of people from 1 to {MAX_QUORUM}, as in @quorum("2")'
        raise Mistake(f"@quorum takes {wanted}, not {text!r}", "@quorum")
    return int(text)


def _each(given: Mapping[str, str]) -> Each:
    kind = _one_of(ItemKind, given["each"], "kind of item", "@each")
    names = [name.strip() for name in given.get("in", "").split(",") if name.strip()]
    if kind == "path" and not names:
        raise Mistake('@each("path") needs the arguments to read, as in @in("path")', "@each")
    # A name that is no argument's would have no items, and the rule would never match.
    if ("in" in given and not names) or not all(map(is_argument_name, names)):
        raise Mistake('@in takes bare names with commas between, as in @in("to, cc")', "@in")
    return Each(kind, tuple(dict.fromkeys(names)))


def _limit(given: Mapping[str, str], actions: Set[str]) -> Limit:
    amount, of, by = given["limit"], given.get("of"), given.get("by")
    if not _AMOUNT.fullmatch(amount):
        example = '@limit("5000") or @limit("99.50")'
        raise Mistake(f"@limit takes a plain number, as in {example}, not {amount!r}", "@limit")
    per = _one_of(Period, given.get("per", "run"), "period", "@per")
    if of is None and Decimal(amount) != int(Decimal(amount)):
        raise Mistake('a number of calls is whole. To add up an argument, add @of("...")', "@")
    if of and "model" in actions:
        if len(actions) > 1:
            raise Mistake("@of adds up model calls or an argument, not both. Split the rule", "@of")
        if (of := of.lower()) not in ("cost", "tokens"):
            raise Mistake('a limit on model calls takes @of("cost") or @of("tokens")', "@of")
    if of and of.startswith("context."):
        raise Mistake('@of takes the bare name of an argument, as in @of("amount")', "@of")
    if by and not _KEY.fullmatch(by):
        examples = '@by("args.customer"), @by("metadata.tenant") or @by("principal")'
        raise Mistake(f"@by takes one value, as in {examples}, not {by!r}", "@by")
    if by and by.startswith("args.") and "model" in actions:
        raise Mistake('a model call has no arguments. Use @by("metadata.…") or "principal"', "@by")
    return Limit(Decimal(amount), of, per, by)
