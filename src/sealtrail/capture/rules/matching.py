"""Finds which rules apply to a text, and runs those that are one pattern. Both use RE2."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import re2

from sealtrail.capture.rules import names
from sealtrail.capture.rules.values import MARK_BYTES, Span

Locate = Callable[[bytes, int, int], Span | None]
"""Given where a pattern's group matched, says where the secret is."""
_OVERLAP = 128  # bytes; more than a name and its separator
NAMED = f"{names.ENDING}(?:[^A-Za-z0-9=]|$)"
"""The sign of every rule that needs a secret-like name, other than an assignment."""


class Rule(NamedTuple):
    trigger: str
    """It matches every text in which `find` finds something, and that text's JSON."""
    find: Callable[[bytes], Iterable[Span]] = lambda text: ()
    signs: tuple[str, ...] = ()
    """Simple patterns that all match wherever the trigger does, if it is not simple itself.

    One automaton scans for all rules. Each long repeat in it would multiply its states, and on
    varied text it would spend a thousand times longer making states than reading.
    """


def any_of(rules: Sequence[Rule]) -> Callable[[bytes], Sequence[int] | None]:
    """Says which of these rules' triggers match a text, or None if none does."""
    needs = [set(rule.signs or [rule.trigger]) for rule in rules]
    signs = sorted(set().union(*needs))
    patterns = re2.Set.SearchSet(_options())
    for sign in signs:
        patterns.Add(sign.encode())
    patterns.Compile()
    match = patterns.Match

    @lru_cache(maxsize=1024)
    def candidates(*hits: int) -> list[tuple[int, Any]]:
        """The rules that have all their signs, each with its trigger if that is yet to be tried."""
        seen = {signs[hit] for hit in hits}
        return [
            (number, rule.signs and _matcher(rule.trigger, groups=False))
            for number, rule in enumerate(rules)
            if needs[number] <= seen
        ]

    def matching(text: bytes) -> Sequence[int] | None:
        if not (hits := match(text)) or not (likely := candidates(*hits)):
            return None
        return [number for number, full in likely if not full or full.search(text)] or None

    return matching


def near(trigger: str, pattern: re.Pattern[bytes], text: bytes) -> Iterator[re.Match[bytes]]:
    """The pattern's matches in the text, in lower case, around where the trigger matches.

    RE2 reads ten times faster than `re`, but each call costs more. So the stretch that `re` reads
    doubles while matches come thick.
    """
    search, lower = _matcher(trigger, groups=False).search, text.lower()
    at = done = stretch = 0
    while done < len(text) and (hit := search(text, at)):
        start, end = hit.span()
        stretch = 2 * stretch + 16 if start - done < _OVERLAP else 0
        start, done = max(start, done), max(end, done) + stretch
        found = list(pattern.finditer(lower, start, done + _OVERLAP))
        while found and found[-1].start() >= done:
            found.pop()
        yield from found
        at = max(end, done - _OVERLAP)  # A trigger may start just before the stretch ends.


def whole(text: bytes, start: int, end: int) -> Span | None:
    return start, end


def shape(pattern: str, locate: Locate = whole, *signs: str) -> Rule:
    """A rule for a pattern with one group. One that has a secret-like name gets that sign too."""

    def find(text: bytes) -> Iterator[Span]:
        done = 0
        for found in _matcher(pattern).finditer(text):
            start, end = found.span(1)
            if end > done and text[start:end] != MARK_BYTES and (span := locate(text, start, end)):
                done = span[1]
                yield span

    return Rule(pattern, find, (*signs, NAMED) if names.ENDING in pattern else signs)


@cache
def _matcher(pattern: str, groups: bool = True) -> Any:
    options = _options()
    options.never_capture = not groups
    return re2.compile(pattern.encode(), options)


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # any bytes, and a smaller automaton
    options.log_errors = False
    options.max_mem = 32 << 20
    return options
