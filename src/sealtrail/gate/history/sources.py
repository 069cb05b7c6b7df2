"""Where a value was read.

Every text that a run reads, or passes to a tool, is kept in order. An index of their tokens names
the few that may hold a value, and those are then searched.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import filterfalse
from typing import Any, NamedTuple

from sealtrail.gate.history.values import (
    INPUT,
    LATER_INPUT,
    all_texts,
    leaves,
    spellings,
    text_of,
)
from sealtrail.trail import Draft

MAX_CHARACTERS = 32_000_000
_TEXT_SIZE = 100  # What a text counts for besides its characters.
_BETWEEN = "\0"  # Parts the leaves of one text, so no value that holds it has a source.

# A value stands as whole tokens if it has `_STARTS` before it and `_ENDS` after it. Neither
# matches inside a `_TOKEN`, so a text that holds a value holds each of its tokens.
_STARTS = re.compile(r"(?<![\w@])(?<!\w[.+-])").match
_ENDS = re.compile(r"(?![\w@]|[./-]\w)").match
_TOKEN = re.compile(r"[\w@]+(?:(?<=\w)[.-]\w[\w@]*)*")

# An entry of the index is a token's hash, with the number of a text in its low bits. The hash's
# own low bits choose the bucket. That is 8 bytes a token, where a dict would take over 100.
_NUMBER = (1 << 24) - 1
_BUCKET = (1 << 14) - 1


class RecordRef:
    """The record of a result, in each trail that has one. It may still be queued."""

    __slots__ = ("_records",)

    def __init__(self, records: Mapping[str, Draft | int]) -> None:
        self._records = records

    def index(self, trail_id: str) -> int | None:
        record = self._records.get(trail_id)
        if isinstance(record, Draft):
            return int(record.row[0]) if record.row else None
        return record

    def is_queued(self, trail_id: str) -> bool:
        return trail_id in self._records and self.index(trail_id) is None

    def precedes(self, other: RecordRef) -> bool:
        pairs = ((self.index(trail), other.index(trail)) for trail in other._records)
        return any(a is not None and b is not None and a < b for a, b in pairs)

    def drop_drafts(self) -> None:
        """A draft holds the record's whole content."""
        indexes = {trail: self.index(trail) for trail in self._records}
        self._records = {trail: index for trail, index in indexes.items() if index is not None}


Found = dict[str, RecordRef | None]
"""By source, the first record that held a value. An input has none."""
Lineage = tuple[str, ...]
"""A nested run's id, after those of the nested runs around it."""


class _Text(NamedTuple):
    source: str | None  # None if it was passed to a tool.
    text: str
    record: RecordRef | None
    given_to: Lineage | None  # Of an input that was given while the work was under way.
    is_own: Callable[[str], bool] | None = None  # Of a later input: no model wrote this value.


class Sources:
    """What is forgotten only ever takes sources away."""

    def __init__(self) -> None:
        self.is_whole = True
        self._texts: list[_Text] = []
        self._index: dict[int, array[int]] = defaultdict(partial(array, "q"))
        self._indexed = 0
        self._first: set[int] = set()
        self.size = 0
        self._is_closed = False
        self._last_recorded = -1  # The last text that was passed in another process.

    def read(
        self,
        source: str,
        value: Any,
        record: RecordRef | None,
        given_to: Lineage | None = None,
        is_own: Callable[[str], bool] | None = None,
    ) -> None:
        """Add a kept result or input, if there is room for it.

        With neither `record` nor `given_to` it is an outermost run's input, which no tool can have
        echoed. It then counts as read first, even if that run resumes another.
        """
        is_first = record is None and given_to is None
        by_source = defaultdict(list)
        for inner, leaf in leaves(value, source) if is_first or not self._is_closed else ():
            by_source[inner].append(leaf)
        for inner, found in by_source.items():
            if self._add(_Text(inner, _joined(found), record, given_to, is_own)) and is_first:
                self._first.add(len(self._texts) - 1)

    def passed(self, args: Mapping[str, Any], record: RecordRef | None = None) -> None:
        """Add a call's kept arguments. With `record`, it may be older than what was added."""
        if text := _joined(all_texts(args)):
            if not self._add(_Text(None, text, record, None)):
                self.close(record)
            elif record:
                self._last_recorded = len(self._texts) - 1

    def close(self, since: RecordRef | None = None) -> None:
        """Something unknown was passed to a tool, so any later result may be an echo."""
        self._is_closed, self.is_whole = True, False
        for number, text in enumerate(self._texts if since else ()):
            if since and text.source and text.record and not text.record.precedes(since):
                self._texts[number] = text._replace(text="")

    def index(self) -> None:
        buckets = self._index
        for number in range(self._indexed, len(self._texts)):
            for code in map(hash, _tokens(self._texts[number].text)):
                buckets[code & _BUCKET].append(code & ~_NUMBER | number)
        self._indexed = len(self._texts)

    def of(self, value: Any, sees: Callable[[Lineage], bool] = lambda _: True) -> Found:
        """The sources that all the leaves of a kept value share."""
        self.index()
        shared: Found | None = None
        for _, leaf in leaves(value, ""):
            found = self._of_leaf([each.lower() for each in spellings(leaf)], sees)
            shared = found if shared is None else {s: r for s, r in shared.items() if s in found}
            if not shared:
                break
        return shared or {}

    def _add(self, text: _Text) -> bool:
        size = self.size + len(text.text) + len(text.source or "") + _TEXT_SIZE
        if size > MAX_CHARACTERS:
            self.is_whole = False
            return False
        self.size = size
        self._texts.append(text)
        return True

    def _of_leaf(self, forms: list[str], sees: Callable[[Lineage], bool]) -> Found:
        found: Found = {}
        texts, was_passed = self._texts, False
        numbers = set[int]().union(*map(self._candidates, forms))
        for number in sorted(numbers & self._first) + sorted(numbers - self._first):
            source = texts[number][0]
            if source in found or (source and was_passed):
                continue
            _, text, record, given_to, is_own = texts[number]
            if not any(_occurs(form, text) for form in forms):
                continue
            if source is None:
                if record:
                    return {s: r for s, r in found.items() if r is None or r.precedes(record)}
                if number > self._last_recorded:
                    break
                was_passed = True
            # The program may hand a nested run what a tool gave it.
            elif given_to is None or (sees(given_to) and not any(found.values())):
                found[source] = record
                if is_own and all(map(is_own, forms)):
                    found[INPUT + source.removeprefix(LATER_INPUT)] = None
        return found

    def _candidates(self, form: str) -> set[int]:
        """The texts that have its rarest tokens."""
        codes = [] if _BETWEEN in form else list(map(hash, _tokens(form)))
        buckets = [(self._index.get(code & _BUCKET, ()), code & ~_NUMBER) for code in codes]
        numbers: set[int] | None = None
        for bucket, low in sorted(buckets, key=lambda each: len(each[0]))[:3]:
            high = low + _NUMBER
            having = {entry - low for entry in bucket if low <= entry <= high}
            numbers = having if numbers is None else numbers & having
            if len(numbers) < 8:
                break
        return numbers or set()


def _joined(found: Iterable[Any]) -> str:
    return _BETWEEN.join(dict.fromkeys(map(text_of, found))).lower()


def _tokens(text: str) -> set[str]:
    """Most words are one token, and need no pattern."""
    words = set(text.split())
    others = list(filterfalse(str.isalnum, words))
    words.difference_update(others)
    words.update(_TOKEN.findall(" ".join(others)))
    return words


def _occurs(value: str, text: str) -> bool:
    at = text.find(value)
    while at >= 0 and not (_STARTS(text, at) and _ENDS(text, at + len(value))):
        at = text.find(value, at + 1)
    return at >= 0
