"""Applies the rules to a text, in linear time.

One RE2 pass says which rules could apply, and for most text that is none. Each rule's trigger
also matches the JSON encoding of whatever it matches, so that pass can clear a whole document.
"""

from __future__ import annotations

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import msgspec

from sealtrail.capture.rules import assignments, blocks, commands, nearby, shapes, structure, values
from sealtrail.capture.rules.matching import Rule, any_of
from sealtrail.capture.rules.structure import Changes
from sealtrail.capture.rules.values import Span

_PASSES = 4
_SHORT = 400  # bytes
_RULES = (*blocks.RULES, *commands.RULES, *assignments.RULES, *shapes.RULES, *nearby.RULES)
_IN_LINES = range(len(blocks.RULES))
_IN_COMMAND = (
    *range(_IN_LINES.stop, _IN_LINES.stop + len(commands.RULES)),
    _RULES.index(assignments.SPACED),
)
_COLOUR = r"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,32}[mK]"
_COLOUR_CODES = values.compiled(f"({_COLOUR})")
_WITHIN_WORD = values.compiled(r"""\[REDACTED\](?:[^\s"'\\,;&|@<)}.]|[\\.][\w\[])""")
_COLOURED = len(_RULES)
_KNOWN = _COLOURED + 1 + len(structure.TRIGGERS)  # The number of the first known value.


class Scanner:
    """The built-in rules, together with some values that are known to be secret."""

    def __init__(self, known: frozenset[bytes]) -> None:
        self.known = known
        # How far past a cut to read, to recognise a secret that the cut would split.
        self.lookahead = 8192 + max(map(len, known), default=0)
        starts = ("".join(f"\\x{byte:02x}" for byte in start) for start in _starts(known))
        others = {_COLOUR: (), **structure.TRIGGERS, **dict.fromkeys(starts, ())}
        # None means that a text, or a JSON document, holds no secret.
        self.suspects = any_of([*_RULES, *(Rule(t, signs=s) for t, s in others.items())])
        self._clean: set[bytes] = set()

    def is_clean(self, document: bytes) -> bool:
        """Whether a JSON document plainly holds no secret.

        RE2 lets other threads run, which costs far more than its scan. So short documents are
        remembered: a decision's meta is the same for many calls, apart from a final number.
        """
        if len(document) > _SHORT:
            return not self.suspects(document)
        key = document.rstrip(b"0123456789}")
        if len(document) - len(key) > 12:  # That might be a card's number.
            key = document
        if key in self._clean:
            return True
        if self.suspects(document):
            return False
        if len(self._clean) >= 1024:
            self._clean.clear()
        self._clean.add(key)
        return True

    def knowing(self, more: frozenset[bytes]) -> Scanner:
        """A scanner for a few more values, without the cost of compiling one."""
        starts = _starts(more)

        def suspects(text: bytes) -> Sequence[int] | None:
            hits = self.suspects(text)
            return [*(hits or ()), _KNOWN] if any(start in text for start in starts) else hits

        twin = copy.copy(self)
        twin.known, twin.suspects, twin._clean = self.known | more, suspects, set()
        twin.lookahead += max(map(len, more))
        return twin

    def redact(self, text: bytes, keep: int | None = None) -> bytes:
        """`text[:keep]` with a mark for each secret, even one that only begins there."""
        for _ in range(_PASSES):
            spans = self.spans(text)
            redacted = values.replaced(text[:keep], spans) if spans else text[:keep]
            # Only a cut, or a mark within a word, can make what is next to it look different.
            if redacted == text or (keep is None and not _WITHIN_WORD.search(redacted)):
                return redacted
            text, keep = redacted, None
        return text

    def spans(self, text: bytes) -> list[Span]:
        hits = self.suspects(text)
        if not hits:
            return []
        if _COLOURED not in hits:
            return self._spans(text, hits)
        parts = _COLOUR_CODES.split(text)
        plain = b"".join(parts[::2])
        return _among_codes(parts, self._spans(plain, self.suspects(plain) or ()))

    def in_mapping(self, items: Sequence[tuple[Any, Any]]) -> Changes:
        """The values that their keys, or the keys beside them, show to be secret."""
        return structure.in_mapping(items)

    def in_list(self, items: Sequence[Any], may_be_pair: bool, room: int) -> Changes:
        """The items that those before them show to be secret, if `room` characters are kept."""
        changes = structure.in_list(items, may_be_pair)
        if len(items) < 2 or type(items[0]) is not str:
            return changes
        in_command, in_lines = partial(self._only, _IN_COMMAND), partial(self._only, _IN_LINES)
        return structure.in_texts(items, room + self.lookahead, in_command, in_lines) | changes

    def _only(self, rules: Collection[int], text: bytes) -> list[Span]:
        return self._spans(text, [hit for hit in self.suspects(text) or () if hit in rules])

    def _spans(self, text: bytes, hits: Collection[int]) -> list[Span]:
        spans: list[Span] = []
        for hit in hits:
            if hit < len(_RULES):
                spans += values.sparing_commands(text, _RULES[hit].find(text))
        if hits and max(hits) >= _KNOWN:
            for value in self.known:
                at = 0
                while (start := text.find(value, at)) >= 0:
                    at = start + len(value)
                    spans.append((start, at))
        return spans


def _among_codes(parts: list[bytes], spans: list[Span]) -> list[Span]:
    """Moves spans from a text without its colour codes, which are every other part, to the text."""
    ends, skipped = list(accumulate(map(len, parts[::2]))), [0, *accumulate(map(len, parts[1::2]))]
    last = len(skipped) - 1
    return [
        (
            span[0] + skipped[min(bisect_right(ends, span[0]), last)],
            span[1] + skipped[min(bisect_left(ends, span[1]), last)],
            span[2] if len(span) == 3 else values.MARK_BYTES,
        )
        for span in spans
    ]


def _starts(known: frozenset[bytes]) -> set[bytes]:
    starts = {value[:24] for value in known}
    return starts | {in_json(start) for start in starts}


def in_json(text: bytes) -> bytes:
    return msgspec.json.encode(text.decode("latin-1"))[1:-1].decode().encode("latin-1")
