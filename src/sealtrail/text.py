"""Text for people: untrusted text made visible, numbers with their nouns, and times."""

from __future__ import annotations

import re
from datetime import datetime
from functools import lru_cache

# Printable as far as Unicode's categories go, yet drawn as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# All that may be unseen: what is no letter, digit or printable ASCII, and four blank letters.
_SUSPECT = re.compile(r"[^\w -~]|[\u115f\u1160\u3164\uffa0]")


def visible(text: str, *, keep_lines: bool = False) -> str:
    """Spell out control, invisible and direction-changing characters, as `\\u202e`."""
    rest = text.replace("\n", "").replace("\t", "") if keep_lines else text
    if rest.isprintable() and (rest.isascii() or not _BLANK.search(rest)):
        return text
    kept = "\n\t" if keep_lines else ""
    return _SUSPECT.sub(lambda found: found[0] if found[0] in kept else _spelled(found[0]), text)


@lru_cache(1024)
def _spelled(character: str) -> str:
    seen = character.isprintable() and not _BLANK.match(character)
    return character if seen else ascii(character)[1:-1]


def count(amount: int, noun: str) -> str:
    """As in "1 record" and "1,200 records"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def utc(time: datetime) -> str:
    """A time that is in UTC, to the second."""
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
