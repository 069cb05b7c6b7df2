"""Finding a text in records, in any letter case and however JSON or a URL escapes it.

The database narrows the records down with LIKE patterns, and each one left is then read.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec

from sealtrail.capture import MARK, PSEUDONYM, pseudonymized, unescapings
from sealtrail.errors import KeyProblem, NoTrail
from sealtrail.trail.record import BODY, Record

CONTENT = "content"
_LONGEST_PATTERN = 200
# Stored in more than one way: what JSON or a URL may escape, and what LIKE cannot fold.
_VARIES = re.compile(r"(?i:ss)|[\x00- \s\"\\/@+:\ud800-\udfff]")
_SPACES = re.compile(r"\s{2,}|[^\S ]")
# Scripts that put spaces between words, once they are in lower case.
_LETTER = r"[0-9a-z\u00df-\u052f]"
_is_ours = re.compile(r"[0-9a-f]{16}|[a-z_]*").fullmatch  # A random id, or an outcome.


class Mention:
    """A text to look for. If it holds personal data, its pseudonym counts too."""

    def __init__(self, text: str, digest: Callable[[bytes], str]) -> None:
        self._text, self._no_key = text, False
        spellings = [text]
        try:
            spellings += pseudonymized(text, digest)
        except NoTrail:
            pass
        except KeyProblem:
            self._no_key = True
        self._folded = [_fold(spelling) for spelling in spellings]
        self._as_word = re.compile("|".join(map(_word_pattern, self._folded)))
        # JSON text within a record can escape any character, so each with an escape is read.
        patterns = [*map(_like, spellings), r"%\\\\u00%" if text.isascii() else r"%\\\\u%"]
        self.patterns = (*patterns, *([f"%[%:{'_' * 16}]%"] if self._no_key else []))
        """For LIKE. Any record that holds the text matches one of them."""

    def is_in(self, record: Record) -> bool:
        return any(self._holds(value, whole=False) for _, value in self._fields(record))

    def fields_in(self, record: Record, *, whole: bool) -> list[str]:
        """The fields that hold the text. With `whole`, not as part of a longer word or address."""
        return [name for name, value in self._fields(record) if self._holds(value, whole)]

    def removed_from(self, text: str | None) -> str | None:
        rest = text and re.sub(re.escape(self._text), MARK, text, flags=re.IGNORECASE)
        return MARK if self._holds(rest, whole=True) else rest

    def _fields(self, record: Record) -> Iterator[tuple[str, Any]]:
        if self._no_key and PSEUDONYM.search(record.row[BODY].decode(errors="replace")):
            raise KeyProblem(
                "This trail stores personal data as pseudonyms, and only its signing key can tell"
                " which one this text has. Set SEALTRAIL_KEY, or search for the pseudonym."
            )
        source = record.provenance and list(record.provenance.to_dict().values())
        yield CONTENT, [record.content, source, record.capture.get("keys")]
        yield from (("kind", record.kind), ("actor", record.actor), ("name", record.name))
        for name in ("run", "task", "call", "outcome"):
            if not _is_ours(value := getattr(record, name) or "") or value == self._text:
                yield name, value
        for key, value in record.meta.items():
            yield "meta" if self._holds(key, whole=False) else f"meta.{key}", [key, value]

    def _holds(self, value: Any, whole: bool) -> bool:
        for text in _texts(value):
            for spelling in map(_fold, _readings(text)):
                is_part = any(wanted in spelling for wanted in self._folded)
                if is_part and (not whole or self._as_word.search(spelling)):
                    return True
        return False


def _texts(value: Any) -> Iterator[str]:
    ahead = [value]
    while ahead:
        value = ahead.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from value
            ahead += value.values()
        elif isinstance(value, list):
            ahead += value
        elif value is not None:
            yield msgspec.json.encode(value).decode()


def _readings(text: str) -> list[str]:
    readings = unescapings(text)
    last = readings[-1]
    if "%" in last:
        readings = [*readings, unquote(last)]
    return [*readings, unquote_plus(last)] if "+" in last and "=" in last else readings


def _fold(text: str) -> str:
    text = _SPACES.sub(" ", text)  # A line may end within a name.
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def _word_pattern(text: str) -> str:
    before = f"(?<!{_LETTER})" if re.match(_LETTER, text) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, text[-1:]) else ""
    if "@" in text[1:]:  # ann@example.com is neither mary.ann@example.com nor ann@example.com.au.
        before, after = f"{before}(?<!{_LETTER}[._+-])", f"{after}(?![.-]{_LETTER})"
    return f"{before}{re.escape(text)}{after}"


def _like(text: str) -> str:
    def piece(character: str) -> str:
        if character in "%_":
            return f"\\{character}"
        is_cased = character.lower() != character.upper()
        return "%" if is_cased and not character.isascii() else character

    parts = _VARIES.split(unicodedata.normalize("NFC", text[:_LONGEST_PATTERN]))
    return "%{}%".format("%".join("".join(map(piece, part)) for part in parts if part))
