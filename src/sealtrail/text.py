"""Text for people: untrusted text made visible, numbers with their nouns, and times."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache, lru_cache

# Printable as far as Unicode's categories go, yet drawn as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_PICTURE = "\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\u3030\u303d"
_PICTURE += "\u3297\u3299\U0001f000-\U0001faff"
_JOINING = "\u0620-\u06ff\u0900-\u0dff"  # Arabic and Indic scripts are spelled with joiners.
_FLAGS = ("".join(chr(0xE0000 + ord(c)) for c in f"gb{part}\x7f") for part in ("eng", "sct", "wls"))
# Where such characters are part of what is drawn. Python may not know the newest emoji.
_ORDINARY = (
    f"(?<=[{_PICTURE}])[\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    f"|(?<=[{_PICTURE}\ufe0f])\u200d(?=[{_PICTURE}])|(?<=\U0001f3f4)(?:{'|'.join(_FLAGS)})"
    f"|(?<=[{_JOINING}])[\u200c\u200d](?=[{_JOINING}])|[\U0001f300-\U0001faff]"
)
# All that may be unseen: what is no letter, digit or printable ASCII, and four blank letters.
_SUSPECT = r"[^\w -~]|[\u115f\u1160\u3164\uffa0]"


def visible(text: str, *, keep_lines: bool = False, spell: Callable[[str], str] = str) -> str:
    """Spell out control, invisible and direction-changing characters, as `\\u202e`.

    With `keep_lines`, tabs and line ends stay, and CRLF becomes a plain line end. `spell` may
    dress each spelling up.
    """
    rest = text
    if keep_lines:
        text = text.replace("\r\n", "\n")
        rest = text.replace("\n", "").replace("\t", "")
    if rest.isprintable() and (rest.isascii() or not _BLANK.search(rest)):
        return text
    kept = "\n\t" if keep_lines else ""

    def shown(found: re.Match[str]) -> str:
        spelled = None if found[1] or found[0] in kept else _spelled(found[0])
        return spell(spelled) if spelled else found[0]

    return _suspects().sub(shown, text)


@cache
def _suspects() -> re.Pattern[str]:
    return re.compile(f"(?=[^ -~])(?:({_ORDINARY})|{_SUSPECT})")


@lru_cache(1024)
def _spelled(character: str) -> str | None:
    seen = character.isprintable() and not _BLANK.match(character)
    return None if seen else ascii(character)[1:-1]


def chat_code(name: str) -> str:
    """A name for a chat message. A model may have made it up: as code, it is no link or mention."""
    plain = re.sub("[`<>&]", "_", visible(name[:60]))
    return "`{}`".format(re.sub(r"(?<!\w)@", "_", plain))


def dollars(millionths: int) -> str:
    """As in "$12.30", with two significant digits for less than ten cents."""
    places = max(2, 8 - len(str(millionths))) if millionths else 2
    return f"${millionths / 10**6:,.{min(places, 6)}f}"


def count(amount: int, noun: str) -> str:
    """As in "1 record" and "1,200 records"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def utc(time: datetime) -> str:
    """A time that is in UTC, to the second."""
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
