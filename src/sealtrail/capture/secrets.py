"""Finds secrets in text, in linear time.

One RE2 pass says which rules could apply, and for most text that is none. Each rule's trigger
also matches the JSON encoding of whatever it matches, so that pass can clear a whole document.
"""

from __future__ import annotations

import base64
import copy
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec
import re2

from sealtrail.capture import assignments, names
from sealtrail.capture.assignments import MARK_BYTES, Span

_PASSES = 8

# The start of a word, also after an escape such as \n or %20.
_START = r"(?:^|[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9a-f]{4}|\\x[0-9a-f]{2}|%[0-9A-F]{2})"
_PROVIDER_KEYS = (
    r"sk-(?:proj|ant|or|svcacct|admin|live|test|lf)-[\w-]{8,}",  # OpenAI, Anthropic and others
    r"[sr]k_(?:live|test)_\w{8,}|whsec_[\w+/=]{16,}",  # Stripe
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}",
    r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}",  # Slack
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"(?:hf_|gsk_|r8_|npm_|xai-|pplx-|shpat_|ntn_|lin_api_|do[opr]_v1_|sk_)[A-Za-z0-9]{28,}",
    r"(?:pypi-AgE|nvapi-|tvly-|lsv2_|pcsk_|hvs\.|dckr_pat_)[\w-]{24,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|dapi[0-9a-f]{32,}|AGE-SECRET-KEY-1[A-Z0-9]{20,}",
    r"eyJ[\w-]{8,}={0,2}\.[\w=-]*\.[\w.=-]*|eyJ[\w-]{8,}={0,2}\.eyJ[\w=-]*",  # JWT
)
_PEM_END = re.compile(rb"-----(?:END [A-Z0-9 ]{0,40}-----|(BEGIN ))")
_PEM_WITHOUT_END = re.compile(rb"(?: ?(?:[\r\n]|\\+[nr])| ?[\w+/=]{16})[\w+/=\s\\:,-]*")


def _pem(text: bytes, start: int, end: int) -> Span | None:
    closing = _PEM_END.search(text, end)
    if closing and not closing[1]:
        return start, closing.end()
    rest = _PEM_WITHOUT_END.match(text, end)
    return (start, rest.end()) if rest else None


def _whole(text: bytes, start: int, end: int) -> Span | None:
    return start, end


def _unless_words(text: bytes, start: int, end: int) -> Span | None:
    """Tells `sk-3fA9…` from `sk-learn-compatible-estimators`, and a token from `bearer bonds`."""
    parts = re.split(rb"[-_./]", text[start:end])
    is_words = all(re.fullmatch(rb"[A-Z]?[a-z]{0,15}|[A-Z]{1,15}|v?\d{1,4}", p) for p in parts)
    is_named = len(parts) > 1 and names.is_secret_name(text[start:end].decode())  # test-token
    return None if is_words and not is_named else (start, end)


def _basic_credentials(text: bytes, start: int, end: int) -> Span | None:
    encoded = text[start:end].rstrip(b"=")
    if len(encoded) % 4 == 1:
        return None
    decoded = base64.b64decode(encoded + b"==").decode(errors="replace")
    is_login = ":" in decoded and decoded.isprintable() and "\ufffd" not in decoded
    return (start, end) if is_login else None


def _password(text: bytes, start: int, end: int) -> Span | None:
    value = text[start:end]
    is_port = re.match(rb"\d{1,5}[/?#,]", value)  # https://example.com:8443/@someone
    is_variable = re.fullmatch(rb"\$?\{\w+\}|\$[A-Z_]+|<\w+>|\*+", value)
    return None if is_port or is_variable else (start, end)


class _Rule(NamedTuple):
    trigger: str
    # Given the trigger's group, or its whole match, says where the secret is.
    locate: Callable[[bytes, int, int], Span | None] = _whole


_RULES = (
    _Rule(assignments.ASSIGNMENT, assignments.assigned),
    _Rule(assignments.OPTION, assignments.after_option),
    _Rule(assignments.ELEMENT, assignments.in_element),
    _Rule(assignments.SENTENCE, assignments.in_sentence),
    _Rule(f"{_START}({'|'.join(_PROVIDER_KEYS)})"),
    _Rule(rf"{_START}(sk-[\w-]{{16,}})", _unless_words),
    _Rule(r"(?i:bearer)(?: +|%20)([\w.~+/-]{6,}=*)", _unless_words),
    _Rule(r"(?i:basic) +([A-Za-z0-9][a-z]*[A-Z0-9+/][A-Za-z0-9+/]{2,}=*)", _basic_credentials),
    _Rule(r"""(?::|%3A)(?:\\*/\\*/|%2F%2F)[^\s:/"\[]*:([^\s/"]+)@""", _password),
    _Rule(r"""://[\w.%+-]+:([^\s:@"]+)@[\w\[]""", _password),  # one with a slash in it
    _Rule(r"://([0-9A-Za-z]{32,})@"),
    _Rule(r"""curl (?:[^\n]*? )??(?:-u|--user) \\*["']?[\w.@-]*:([^\x00- "'\\]+)""", _password),
    _Rule(r"""(?:sshpass -p ?|mysql\w* (?:[^\n|;&]*? )??-p)\\*["']?([^\x00- "'\\]+)""", _password),
    _Rule(r"[?&;](?i:key|sig|signature|code|x-amz-signature|x-goog-signature)=([\w%+/=.~-]{20,})"),
    _Rule(r"""[?&;](?i:pass|pw|pin)=([^\x00- &"'\\]+)"""),
    _Rule(rf"{names.ENDING}&(?:quot|#34|#39|#x27);: ?&[#\w]{{3,4}};([^&]+)"),  # JSON in HTML
    _Rule(r"hooks\.slack\.com/services/([\w/]{20,})"),
    _Rule(r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})"),
    _Rule(r"api\.telegram\.org/bot(\d+:[\w-]{20,})"),
    _Rule(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----", _pem),
    _Rule(r"(PRIVATE\+KEY\+[^\s+]+\+[0-9a-fA-F]{8}\+[A-Za-z0-9+/=]+)"),
)
# A JSON string that is a secret-like name: a key, half of a pair, or an option in a list.
_NAME_IN_JSON = rf'{names.ENDING}[ :]*"[:,}}]'
_KNOWN = len(_RULES) + 1  # The number of the first trigger that is a known value.


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # any bytes, and a smaller automaton
    options.log_errors = False
    return options


@cache
def _compiled(trigger: str) -> tuple[Any, int]:
    """The pattern, and the number of its last group: 0, the whole match, if it has none."""
    pattern = re2.compile(trigger.encode(), _options())
    return pattern, pattern.groups


class Scanner:
    """The built-in rules, together with some values that are known to be secret."""

    def __init__(self, known: frozenset[bytes]) -> None:
        self.known = known
        # How far past a cut to read, to recognise a secret that the cut would split.
        self.lookahead = 8192 + max(map(len, known), default=0)
        triggers = re2.Set.SearchSet(_options())
        for trigger in (*(rule.trigger for rule in _RULES), _NAME_IN_JSON):
            triggers.Add(trigger.encode())
        for start in _starts(known):
            triggers.Add(b"".join(b"\\x%02x" % byte for byte in start))
        triggers.Compile()
        # None means that a text, or a JSON document, holds no secret.
        self.suspects: Callable[[bytes], list[int] | None] = triggers.Match

    def knowing(self, more: frozenset[bytes]) -> Scanner:
        """A scanner for a few more values, without the cost of compiling one."""
        starts = _starts(more)

        def suspects(text: bytes) -> list[int] | None:
            hits = self.suspects(text)
            return [*(hits or ()), _KNOWN] if any(start in text for start in starts) else hits

        twin = copy.copy(self)
        twin.known, twin.suspects = self.known | more, suspects
        twin.lookahead += max(map(len, more))
        return twin

    def redact(self, text: bytes, keep: int | None = None) -> bytes:
        """`text[:keep]` with a mark for each secret, even one that only begins there."""
        # A mark can make what is next to it look different, so go on until nothing changes.
        for _ in range(_PASSES):
            hits = self.suspects(text)
            spans = sorted(self._spans(text, hits)) if hits else []
            redacted = _replace(text[:keep], spans) if spans else text[:keep]
            if redacted == text:
                return text
            text, keep = redacted, None
        return MARK_BYTES

    def _spans(self, text: bytes, hits: list[int]) -> Iterator[Span]:
        for rule in (_RULES[hit] for hit in hits if hit < len(_RULES)):
            (pattern, group), at = _compiled(rule.trigger), 0
            while at < len(text) and (found := pattern.search(text, at)):
                at = found.end()
                if span := rule.locate(text, *found.span(group)):
                    at = max(at, span[1])
                    yield span
        if max(hits) >= _KNOWN:
            for value in self.known:
                at = 0
                while (start := text.find(value, at)) >= 0:
                    at = start + len(value)
                    yield start, at


def _replace(text: bytes, spans: list[Span]) -> bytes:
    parts: list[bytes] = []
    at = 0
    for start, end, *quotes in spans:
        if start >= len(text):
            break
        if start > at or not parts:
            parts += text[at:start], *quotes, MARK_BYTES, *quotes
        at = max(at, end)
    return b"".join((*parts, text[at:]))


def _starts(known: frozenset[bytes]) -> set[bytes]:
    starts = {value[:24] for value in known}
    return starts | {in_json(start) for start in starts}


def in_json(text: bytes) -> bytes:
    return msgspec.json.encode(text.decode("latin-1"))[1:-1].decode().encode("latin-1")
