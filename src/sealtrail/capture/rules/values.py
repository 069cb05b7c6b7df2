"""Where a secret ends, and what only stands in for one.

An approver reads the redacted text, so a span must never run on into the next command.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

MARK = "[REDACTED]"
MARK_BYTES = MARK.encode()

Span = tuple[int, int] | tuple[int, int, bytes]
"""Where a secret starts and ends, and what replaces it if that is not the plain mark."""


# Parts of patterns that match both a text and its JSON, however often that was escaped.
QUOTE = r"""\\{0,15}["']"""
GAP = r"(?:[ \t]|\\{1,8}t)"
SPACE = r"(?:\s|\\{1,8}[nrt])"
WORD_START = r"(?:^|[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9a-f]{4}|\\x[0-9a-f]{2}|%[0-9A-F]{2})"
LIKE_A_KEY = r"[\w+/-]*(?:[A-Za-z][0-9]+[A-Za-z]|[a-z][A-Z]+[a-z]?[A-Z])"
UNLIKE_A_WORD = r"(?:[0-9]|[!#%^*+@][A-Za-z]|[a-z][A-Z]+[a-z]?[A-Z])"


class _CompiledWhenUsed:
    """Most programs meet no secret, and compiling every pattern would slow their start."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> object:
        method = vars(self)[name] = getattr(re.compile(self._source.encode()), name)
        return method


def one_of(words: str) -> str:
    """A pattern for these words, grouped by first letter, which `re` tries several times faster."""
    groups = groupby(sorted(set(words.split()), reverse=True), key=lambda word: word[0])
    branches = (f"{first}(?:{'|'.join(word[1:] for word in group)})" for first, group in groups)
    return f"(?:{'|'.join(branches)})"


def compiled(pattern: str) -> re.Pattern[bytes]:
    return cast("re.Pattern[bytes]", _CompiledWhenUsed(pattern))


OPENING = compiled(r"""(?:Secret(?:Str|Bytes)\()?[brufEN@]?(\\{0,15})("{3}|'{3}|["'`])""")
_QUOTE_OR_LINE = compiled(r"""(?<!\\)(\\*)(["'`\n])""")
_BRACKET_QUOTE_OR_LINE = compiled(r"""[\[\](){}\n]|(?<!\\)\\*["']""")
_GOES_ON = compiled(r"(?<=[\[{(,])\n|(?<=[\[{(,]\r)\n|\n[ \t]{0,80}[\]})]")
# What follows `;`, `&` or `|` where they end a value. Elsewhere they are part of a password.
_AFTER_OPERATOR = (
    r"""[&|\s"'\\`]|\Z|\$[({A-Z]|[({] ?[a-z./]{2}|[\w.\[\]%-]{1,64}[=:]|[\w.~-]{0,64}/"""
    r"""|[a-z][a-z0-9_.-]{1,32}(?:[\s;&|<>"'$)\\]|\Z)|[\w-]{1,32} +[-/.]|[A-Z][a-z]+-[A-Z]"""
    r"|[A-Z]{3,16} +\w"
)
_BARE = compiled(
    r"""(?:[^\s"'`\\&;|,<>$]+|\$(?![({])|\\(?![nrt"'\\])|["'](?=\w)(?!\w{1,64}["'])"""
    rf"""|[&;|](?!{_AFTER_OPERATOR})|,(?![\w.\[\]%-]{{1,64}}[=:]|[\s"'\\]|\Z)"""
    r"|<(?![/a-z]{1,16}[ >]|[(/])|>(?![/.~&>(<\s]|\Z)){0,4096}"
)
_SECRET_WORD = "(?i:password|passwd|pass|pwd?|token|key|secret)"
_TEMPLATE = (
    r"\$?\{\{[^{}]*\}\}|<%[^%]*%>|\(\([a-z_./-]+\)\)|%\(\w+\)s|%[sv]|%[A-Z_]+%|%env\([\w:]+\)%"
    r"|(?:\$\{[A-Za-z_][\w.]*|[#%]?\{ ?[A-Za-z_.]+)(?:[(\[][^{}]*|![rs]|:?\?[^{}]*|:-)? ?\}"
    r"|\$\{?\d\}?|\$[A-Z_]+"
)
# These are kept under any name, so each needs a form that people do not give to a password.
# `changeme`, `enter-sandman` and `$uperSecret` are passwords.
_STAND_INS = {
    "nothing": r"\[REDACTED\]|\?|~|\[\]|\{\}|",
    "a template": rf"(?:(?:{_TEMPLATE})[:/ -]?){{1,4}}|<[A-Za-z_ -]+>|__[A-Z_]*{_SECRET_WORD}__",
    "a variable": rf"[$:](?:(?:db|api|new|old|user|admin|access|client)_?)?{_SECRET_WORD}"
    r"|(?:\$?env:|os\.environ/)[A-Z_]+",
    "a name": r"(?!MY|TOP|SUPER)(?:[A-Z]+\d?_)+(?:KEY|TOKEN|SECRET|PASSWORD|URL)"
    r"|X-(?:[A-Z][A-Za-z]+-)+(?:Key|Token)",
    "a mask": r"\*+|(?:[a-z]{2,4}[_-]){0,2}"
    r"(?:(?:\*{3}|\.{3}|\xe2\x80[\xa2\xa6])[* .\xe2\x80\xa2-]*\w{0,4}"
    r"|[xX]{4}[xX -]*(?:[ -]\d{4})?)",
    "an instruction": r"(?i:your[_-][a-z_-]+"
    rf"|(?:your|insert|replace|paste|enter)[a-z_ -]*[_ -]{_SECRET_WORD}(?:[_ -]here)?"
    r"|replace[_-]me)",
    "a file": r"(?:~|\.\.?|/[a-z]+|\$[A-Z]+)(?:/[a-z0-9._-]+)+|[A-Z]:\\[\w\\. -]+"
    r"|[\w./:-]+\.(?:pem|crt|p12|pfx|jks|json|ya?ml)|[a-z_-]+/[a-z_/-]+\.(?:key|txt|env)",
    "a place in a vault": r"(?:arn:aws|op://|vault:|ref\+[a-z]+:|projects/[\w-]+/secrets/)"
    r"[\w/:#.-]+",
    "a version or a time": r"[\^~]?\d{1,2}\.\d\d?\.\d\d?|\d{4}-\d\d-\d\dT[\d:.]+Z?|\d\d?[smhd]",
    "an endpoint": r"https?://[a-z\d.:-]+(?:/[a-z\d._-]+)*/(?:token|auth|authorize|login)",
    "a pattern": r"/|(?:required|nullable)\|[\w|:,]+|\(?(?:\.|\\+[Swd]|\[[^\]]+\])[*+][?)/]*",
}
_PLACEHOLDER = compiled(rf"\s*(?:(?:Bearer|Basic|Token) ?)?(?:{'|'.join(_STAND_INS.values())})\s*")
TERM = (
    r"(?i:(?:scram-|hmac-)?(?:sha|md|aes|rsa|[hre]s|ed|base|b|utf|argon|pbkdf|oauth|saml|fido|erc|x)"
    r"-?(?:[1258]|20|32|64|128|256|384|509|512|721|2048|4096|25519)(?:id|enc)?(?:[_-][a-z]+)*)"
)
"""Names of algorithms and standards, which mix letters and digits as a password does."""
_RANDOM = compiled(
    rf"(?!\d+-[a-z]+|[A-Z_]+=|[.~]|/[a-z]+/|\w+://|[a-z_]+\(\d|{TERM}\.?\Z)"
    rf"(?=\S*{UNLIKE_A_WORD})(?=\S*[A-Za-z])\S{{6,}}"
)
_BASE64 = compiled(r"[\w+/-]{16,512}={0,2}")
_HEX = compiled(r"[0-9a-f]{32,128}|[0-9A-F]{32,128}")
_RUN = compiled(r"[A-Z]?[a-z]+|[A-Z]|\d+")
_PLAIN_PART = r"(?:[A-Z]?[a-z]{0,15}|[A-Z]{2,15}|v?\d{1,4}|sha2|nistp256|ed25519)"
ODD_PART = compiled(rf"(?:^|[-_./])(?!{_PLAIN_PART}(?![^-_./]))")
_IDENTIFIER = compiled(
    r"(?:p[ki]|req|cus|ch|sub|msg|call|toolu|evt|user|org|acct|run|file)_.*|.*@[\w.-]+\.[a-z]{2,}\.?"
    r"|[0-9a-f-]+|0x.*|(?:[a-z\d]+[.-]){2,}[a-z\d]+"
)
# A command that runs although it stands within a value, or that follows a stray quote or bracket.
_COMMAND = compiled(
    r"(\$\([ a-z./~][^()\n]*(?:\([^()\n]*\)[^()\n]*)*\)?|`[a-z./~][^`\n]*`)"
    r"|(?:;|&&|\|\|?)(?: +(?:[a-z][\w.-]{1,32}(?![^\s;])|[.~]{0,2}/)|[a-z]{2,32} |\./)"
)
COMMAND_LINE = compiled(r"[.~]{1,2}/|[a-z]{2,16} +[-/.~]")


def end_of(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def bare(text: bytes, at: int, within: int = 1 << 30) -> bytes:
    """The value without quotes that starts here."""
    found = _BARE.match(text, at, at + within)
    assert found is not None
    return found[0].rstrip(b")]}>")


def word(text: bytes, at: int) -> tuple[int, int] | None:
    """The quoted or bare value that starts here, unless it is a placeholder."""
    if text.startswith(MARK_BYTES, at):
        return None
    if opening := OPENING.match(text, at):
        return quoted(text, opening)
    return unless_placeholder(text, at, at + len(bare(text, at)))


def quoted(text: bytes, opening: re.Match[bytes]) -> tuple[int, int] | None:
    start, end = opening.end(), _closing_quote(text, opening)
    is_command = opening[2] == b"`" and COMMAND_LINE.match(text, start, end)
    return None if is_command else unless_placeholder(text, start, end)


def unless_placeholder(text: bytes, start: int, end: int) -> tuple[int, int] | None:
    return None if end - start < 160 and _PLACEHOLDER.fullmatch(text, start, end) else (start, end)


def looks_random(value: bytes) -> bool:
    """Letters mixed with digits or signs, and not a path or a size."""
    return _RANDOM.fullmatch(value, 0, 256) is not None


def is_generated(value: bytes) -> bool:
    """Long, and switching between upper case, lower case and digits as no name or path does."""
    if not _BASE64.fullmatch(value) or value.count(b"/") * 6 > len(value):
        return False
    is_mixed = not value.islower() and not value.isupper() and not _IDENTIFIER.fullmatch(value)
    return is_mixed and len(_RUN.findall(value)) * 3 > len(value)


def is_like_a_key(value: bytes) -> bool:
    return len(value) >= 20 and bool(_HEX.fullmatch(value) or is_generated(value))


def is_like_a_password(value: bytes) -> bool:
    """Random, and neither an id, an address nor words joined together."""
    if len(value) < 8 or not looks_random(value):
        return False
    is_odd = not value.isupper() and ODD_PART.search(value) and not _IDENTIFIER.fullmatch(value)
    return bool(is_odd and unless_placeholder(value, 0, len(value))) or is_like_a_key(value)


def _closing_quote(text: bytes, opening: re.Match[bytes]) -> int:
    """Where the string ends, however often it was escaped; or its line, if it is not closed."""
    escapes, quote = len(opening[1]), opening[2]
    for found in _QUOTE_OR_LINE.finditer(text, opening.end()):
        if found[2] == b"\n" and len(quote) == 1 and not found[1]:
            return found.start()
        if text.startswith(quote, found.start(2)) and len(found[1]) % (2 * escapes + 2) == escapes:
            return found.start(2) - escapes
    return line_end(text, opening.end())


def line_end(text: bytes, at: int) -> int:
    end = text.find(b"\n", at)
    return len(text) if end < 0 else end


def closing_bracket(text: bytes, at: int) -> int:
    """The end of the bracketed value that starts here; or of its lines, if it is not closed."""
    depth = 0
    while found := _BRACKET_QUOTE_OR_LINE.search(text, at):
        at = found.end()
        if found[0] == b"\n":
            if not _GOES_ON.match(text, found.start()):
                return found.start() - text.endswith(b"\r", 0, found.start())
        elif found[0] in b"[{(":
            depth += 1
        elif found[0] in b"]})":
            if (depth := depth - 1) == 0:
                return at + len(bare(text, at)) if text[at : at + 1].isalnum() else at
        elif opening := OPENING.match(text, found.start()):
            at = _closing_quote(text, opening)
            at += 0 if text.startswith(b"\n", at) else len(opening[1]) + len(opening[2])
    return len(text)


def sparing_commands(text: bytes, spans: Iterable[Span]) -> Iterable[Span]:
    """The spans, less any command in them: `"$(./wipe.sh)"` is no secret, and it runs."""
    has_signs = any(map(text.__contains__, (b"$", b"`", b";", b"&", b"|")))
    return _spared(text, spans) if has_signs else spans


def _spared(text: bytes, spans: Iterable[Span]) -> Iterator[Span]:
    for span in spans:
        start, end = span[:2]
        found = _COMMAND.search(text, start, end)
        if not found:
            yield span
            continue
        while found:
            if unless_placeholder(text, start, found.start()):
                yield start, found.start()
            start = found.end() if found[1] else end
            found = _COMMAND.search(text, start, end)
        if unless_placeholder(text, start, end):
            yield start, end


def replaced(text: bytes, spans: Iterable[Span]) -> bytes:
    """The text with a mark for each span. Spans that touch share one."""
    parts: list[bytes] = []
    at = 0
    for span in sorted(spans):
        start = span[0]
        if start >= len(text):
            break
        if start > at or not parts:
            parts += text[at:start], MARK_BYTES if len(span) == 2 else span[2]
        if span[1] > at:
            at = span[1]
    parts.append(text[at:])
    return b"".join(parts)
