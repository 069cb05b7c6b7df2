"""Rules that nearly name a real agent, tool or task, and so would never apply to it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import lru_cache

from sealtrail.policy.rules import Rule
from sealtrail.policy.source import quote
from sealtrail.policy.syntax import RESOURCE_OF, Node, Scope, texts_compared_with

Name = tuple[str, str]  # An entity's type and id.

_IGNORED = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\ufeff'\"\u2019]")
_BREAK = re.compile("[\\s_.,:;/()!?\\-\u2010-\u2015]+|(?<=[a-z0-9])(?=[A-Z])")
_PLACEHOLDER = re.compile(r"\{\w+\}")
_NAMES_IN_TEXT = {("delegators",): "Agent", ("task", "name"): "Task"}


@dataclass(frozen=True)
class Miss:
    """`rule` says `written` where `real` exists. It `protects` unless the slip grants less."""

    rule: Rule
    kind: str
    written: str
    real: str
    protects: bool

    def __str__(self) -> str:
        kind = self.kind.lower()
        advice = "Names have no wildcards: list them" if "*" in self.written else "Fix the spelling"
        return (
            f"policy {self.rule.id} names {self.kind}::{quote(self.written)}, which does not match "
            f"the {kind} {quote(self.real)}. {advice}, or add @exact to the rule if it means "
            f"another {kind}"
        )


class Spelling:
    """The names that a policy's rules use."""

    def __init__(self, rules: Iterable[tuple[Rule, Scope, Node | None]]) -> None:
        self.uses: list[tuple[Rule, dict[Name, bool]]] = []
        for rule, scope, condition in rules:
            # A misspelled scope on a plain permit grants less, so it endangers nothing.
            names = dict.fromkeys(_in_scope(scope), not rule.grants)
            names.update(dict.fromkeys(_in_condition(condition), True))
            self.uses.append((rule, names))
        self.written = frozenset(name for _, names in self.uses for name in names)
        self._restricted = {name for rule, names in self.uses if not rule.grants for name in names}

    def misses(self, kind: str, real: str, known: Set[Name] = frozenset()) -> Iterator[Miss]:
        """The rules that nearly name `real`. A name that is `known` to exist is no slip."""
        also_written = (kind, real) in self.written
        for rule, names in self.uses:
            if rule.exact or (kind, real) in names:
                continue
            for name, protects in names.items():
                if name[0] != kind or name in known:
                    continue
                if _is_slip(name[1], real):
                    missed = protects or not also_written
                else:  # Such a pair is often two real names, as a policy that restricts both shows.
                    both = (kind, real) in self._restricted
                    missed = protects and not both and _is_variant(name[1], real, kind)
                if missed:
                    yield Miss(rule, kind, name[1], real, protects)

    def meant(self, kind: str, name: str) -> str | None:
        """The name that the rules write, if they never write `name` and it is nearly that."""
        if (kind, name) in self.written:
            return None
        others = sorted(other for its_kind, other in self.written if its_kind == kind)
        return next((o for o in others if _is_slip(o, name) or _is_variant(o, name, kind)), None)


def earlier_tools(condition: Node | None) -> Iterator[str]:
    """The tools that a condition looks for in `context.called` and `context.earlier`."""
    for node in condition.walk() if condition else ():
        if node.op in ("read", "has") and node.data[:1] == ("earlier",) and node.data[1:]:
            yield node.data[1]
    yield from (
        text for path, text in texts_compared_with(condition) if text and path == ("called",)
    )


def _in_scope(scope: Scope) -> Iterator[Name]:
    if scope.actor is not None:
        yield "Agent", scope.actor
    if scope.name is not None:
        yield from ((RESOURCE_OF[action], scope.name) for action in scope.actions)


def _in_condition(condition: Node | None) -> Iterator[Name]:
    for node in condition.walk() if condition else ():
        if node.op == "entity" and node.data[0] != "Action":
            yield node.data
    yield from (("Tool", tool) for tool in earlier_tools(condition))
    for path, text in texts_compared_with(condition):
        if text and path in _NAMES_IN_TEXT:
            yield _NAMES_IN_TEXT[path], text


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", name))
    return tuple(word.casefold() for word in _BREAK.split(bare) if word)


def _is_slip(written: str, real: str) -> bool:
    ours, theirs = _words(written), _words(real)
    one, other = "".join(ours), "".join(theirs)
    if one == other or _is_filled_in(one, other) or _is_wildcard(one, other):
        return True
    if len(ours) != len(theirs):
        return min(len(one), len(other)) > 7 and _is_typo(one, other)
    differing = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_typo(*differing[0]) and not _same_word(*differing[0])


def _is_variant(written: str, real: str, kind: str) -> bool:
    """Whether they differ only by plurals, or by a last word that says what they are."""
    ours, theirs = (
        w[:-1] if w[-1:] == (kind.lower(),) else w for w in map(_words, (written, real))
    )
    return len(ours) == len(theirs) and all(map(_same_word, ours, theirs))


def _same_word(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    plurals = (short + "s", short + "es", short[:-1] + "ies") if len(short) > 1 else ()
    return short == long or long in plurals


def _is_wildcard(written: str, real: str) -> bool:
    head, star, tail = written.partition("*")
    return bool(star) and real.startswith(head) and real.endswith(tail)


def _is_filled_in(written: str, template: str) -> bool:
    """Whether `written` is a role such as "{topic} Researcher" with its inputs filled in."""
    head, *rest = _PLACEHOLDER.split(template)
    if not rest or len(head + rest[-1]) < 4:
        return False
    inside = all(part in written for part in rest)
    return inside and written.startswith(head) and written.endswith(rest[-1])


def _is_typo(one: str, other: str) -> bool:
    """One letter swapped, added, dropped or changed, where that seldom makes another word."""
    same = _shared(one, other)
    tail = _shared(one[same:][::-1], other[same:][::-1])
    a, b = one[same : len(one) - tail], other[same : len(other) - tail]
    letters = a + b
    if not (letters.isascii() and letters.isalpha()):
        return False
    if len(a) == 2 and a == b[::-1]:
        return len(one) > 2
    if len(letters) == 1:
        return min(len(one), len(other)) > 2
    return len(a) == len(b) == 1 and len(one) > 4 and same > 0


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
