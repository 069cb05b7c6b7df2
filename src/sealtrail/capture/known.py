"""Values that are known to be secret, wherever they turn up: the environment's, and a run's."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import repeat
from typing import Any
from urllib.parse import quote, quote_plus

from sealtrail.capture.rules import names
from sealtrail.capture.scanner import Scanner, in_json

_TRIVIAL = re.compile(
    r"(?i).{0,5}|[a-z]{6,7}|[\d.]{6,7}|\[?redacted\]?|\*+|x+|(?:dis|en)abled|required|optional"
    r"|password|postgres|changeme|undefined|placeholder|anonymous|localhost|not[_ -]?(?:set|needed)"
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,15}")  # {"token": "Ethereum"}


def _is_secret_variable(name: str, value: str) -> bool:
    is_key = name.upper().endswith(("_KEY", "_PAT", "_PASS")) and not re.search("(?i)PUBLIC", name)
    if not names.is_secret_name(name) and not (is_key and not re.fullmatch("[a-z_]+", value)):
        return False
    is_path = os.path.isabs(value) and (name == "PWD" or os.path.exists(value))
    return not is_path and not _TRIVIAL.fullmatch(value)


def _secrets_in(environment: dict[str, str]) -> frozenset[bytes]:
    values = {v.strip() for name, v in environment.items() if _is_secret_variable(name, v.strip())}
    values |= {value.split("+", 4)[-1] for value in values if value.startswith("PRIVATE+KEY+")}
    return spellings_of(values)


def spellings_of(values: set[str]) -> frozenset[bytes]:
    """The ways in which text may spell these values."""
    spellings = set()
    for value in values - {""}:
        raw = value.encode(errors="backslashreplace")
        spellings |= {raw, in_json(raw), json.dumps(value)[1:-1].encode()}
        spellings |= {repr(value)[1:-1].encode(), repr(raw)[2:-1].encode()}
        spellings |= {quote(raw, safe="").encode(), quote(raw).encode(), quote_plus(raw).encode()}
    return frozenset(spellings)


_latest: tuple[object, Scanner | None] = (None, None)


def current_scanner() -> Scanner:
    """The scanner for the environment as it is now."""
    global _latest
    seen, scanner = _latest
    # Reading os.environ decodes every entry. Comparing the dict behind it is 100 times cheaper.
    variables: Any = getattr(os.environ, "_data", os.environ)
    if scanner is None or variables != seen:
        seen = dict(variables)
        known = _secrets_in({os.fsdecode(name): os.fsdecode(v) for name, v in seen.items()})
        if scanner is None or known != scanner.known:
            scanner = Scanner(known)
        _latest = seen, scanner
    return scanner


class _Concealed:
    """The spellings of one run's secrets, and a scanner for them, made when first needed."""

    def __init__(self, spellings: frozenset[bytes]) -> None:
        self.spellings = spellings
        self.scanner = lru_cache(maxsize=1)(lambda base: base.knowing(spellings))


_concealed: ContextVar[_Concealed | None] = ContextVar("sealtrail_concealed", default=None)


def with_concealed(scanner: Scanner) -> Scanner:
    """That scanner, which also knows what the current `concealing` blocks name."""
    concealed = _concealed.get()
    return concealed.scanner(scanner) if concealed else scanner


@contextmanager
def concealing(inputs: object) -> Iterator[None]:
    """In this block, redact what `inputs` hold under secret-like names, in any text.

    Pass only what the program supplies: a model could use this to hide what it does.
    """
    before = _concealed.get()
    if spellings := spellings_of(set(_secrets_among(inputs))):
        _concealed.set(_Concealed(before.spellings | spellings if before else spellings))
    try:
        yield
    finally:
        _concealed.set(before)


def _secrets_among(inputs: object) -> Iterator[str]:
    """The texts under secret-like names, at any depth. A list's items go by the list's name."""
    ahead: list[tuple[object, object]] = [("", inputs)]
    seen = {}  # Holds each container too, so that its id is not used again.
    while ahead:
        name, value = ahead.pop()
        is_secret = isinstance(name, str) and names.may_name_secret(name)
        if isinstance(value, str):
            if is_secret and not _is_harmless(str(name), value):
                yield value.strip()
        elif isinstance(value, Mapping | list | tuple) and (id(value), is_secret) not in seen:
            seen[id(value), is_secret] = value
            ahead += value.items() if isinstance(value, Mapping) else zip(repeat(name), value)


def _is_harmless(name: str, value: str) -> bool:
    is_topic = names.EVERYDAY.fullmatch(name) and _PLAIN_WORD.fullmatch(value)
    is_secret = names.is_secret(name, value[:512].encode(errors="replace"))
    return bool(is_topic or _TRIVIAL.fullmatch(value.strip())) or not is_secret
