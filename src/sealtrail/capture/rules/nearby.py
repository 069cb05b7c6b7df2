"""Secrets under a name that only hints at one, or that stand a little apart from their name.

That is weak evidence, so the value must also look like a password or a key. A word such as `token`
elsewhere on the line is too weak: it would hide the address in `send 500 tokens to …`.
"""

from __future__ import annotations

from sealtrail.capture.rules import language, names, values
from sealtrail.capture.rules.matching import shape
from sealtrail.capture.rules.values import LIKE_A_KEY, QUOTE, SPACE, UNLIKE_A_WORD, Span, compiled


def _under_hint(text: bytes, start: int, end: int) -> Span | None:
    before = text[max(start - names.LONGEST, 0) : start].rstrip(b"\\\"' :=")
    name = names.last_in(before).rpartition(" ")[2]
    if names.is_secret_name(name):
        return None  # It is an assignment like any other.
    is_secret = names.is_secret(name, values.bare(text, start, 512))
    return values.word(text, start) if is_secret and not language.is_code(text, start) else None


def _apart(text: bytes, start: int, end: int) -> Span | None:
    """The value after the name that ends at `end`, and after what leads from that name to it."""
    name = names.last_in(text[max(end - names.LONGEST, 0) : end])
    lead = _LEAD.match(text, end)
    if not lead or not (span := values.word(text, lead.end())):
        return None
    value = text[span[0] : span[1]]
    is_doubtful = lead["below"] or names.EVERYDAY.fullmatch(name.rpartition(" ")[2])
    looks_the_part = values.is_generated if is_doubtful else values.is_like_a_password
    return span if looks_the_part(value) and names.is_secret(name, value) else None


def _if_password(text: bytes, start: int, end: int) -> Span | None:
    value = text[start:end]
    is_secret = values.is_like_a_password(value) or (value.isdigit() and len(value) == 6)
    return (start, end) if is_secret and not language.is_code(text, start) else None


_NOT_BLANK = r"""[^\x00- "'\\]"""
_IS = rf"(?:{QUOTE})? ?[:=] ?(?:{QUOTE})?"
_HINTED = rf"(?i:{names.HINT})[\w.-]+{_IS}"
_HINTED_PASSWORD = rf"(?i:{names.PASSWORD_HINT})[\w.-]+{_IS}"
# `secret := []byte("…")`, `env.SECRET || "…"`, `password == "…"`
_TO_LITERAL = (
    r"(?:(?:\[\]byte|(?:::|\.)from|\.encode)\(|Field\(default=|, default="
    r"| (?:\|\||\?\?|or|[=!]==?) )"
)
_IN_CODE = rf"(?:{QUOTE})?[\])]?(?:(?:: \w+)? :?= \w*?)?{_TO_LITERAL}"
_BELOW = rf":?(?:[\r\n]|\\+[rn]){SPACE}*"
_LEAD = compiled(rf"{_IN_CODE}|(?P<below>{_BELOW})")
_AS_PASSWORD = (
    r" (?:is|as|in|into) (?:the|your|my) (?:\w+ )?"
    r"(?i:password|passphrase|passcode|api key|(?:verification|security) code)"
)

RULES = (
    shape(rf"{_HINTED}([\w+/-]{{20}})", _under_hint, _HINTED + LIKE_A_KEY),
    shape(f"{_HINTED_PASSWORD}({_NOT_BLANK}*?{UNLIKE_A_WORD})", _under_hint, _HINTED_PASSWORD),
    shape(rf"({names.ENDING}){_IN_CODE}{QUOTE}", _apart, _TO_LITERAL + QUOTE),
    shape(rf"({names.ENDING}){_BELOW}{LIKE_A_KEY}", _apart, _BELOW + LIKE_A_KEY),
    # The name comes after the value: `use … as the password`.
    shape(rf"({_NOT_BLANK}+)(?:{QUOTE})?{_AS_PASSWORD}", _if_password, _AS_PASSWORD),
    shape(r"(?i:code) (\d{6}) to (?:sign|log|verify|confirm)"),
)
