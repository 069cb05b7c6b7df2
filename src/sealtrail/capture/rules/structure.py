"""Secrets in data, which are known by their key or by what stands beside them."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any

from sealtrail.capture.rules import names, values
from sealtrail.capture.rules.blocks import KUBERNETES_TYPES
from sealtrail.capture.rules.shapes import (
    FIELD_KEYS,
    JWK_SECRETS,
    LABEL_KEYS,
    SAYS_SECRET,
    SECRET_FLAGS,
    SECURE_TYPES,
    TYPED_KEYS,
    TYPED_SECRET,
    VALUE_KEYS,
    is_card,
)
from sealtrail.capture.rules.values import MARK, Span
from sealtrail.fields import fields_of, with_fields

Changes = dict[int, object]
"""What to put in place of some values, by their position."""

_LARGEST_DESCRIPTION = 64  # keys
_LARGEST_LABELLED = 16  # keys
_LONGEST_COMMAND = 256  # words
_OF_LANGUAGE = frozenset(("logprob", "lemma", "pos"))  # Beside these, a token is a word.
_ONE_WORD = bytes.maketrans(b" \t\r\n;&|\"'\\", b"__________")

_is_label = re.compile(rf"(?i)\w*(?:{LABEL_KEYS})").fullmatch
_is_field = re.compile(rf"(?i)\w*(?:{FIELD_KEYS})").fullmatch
_is_value = re.compile(rf"(?i)(?:parameter)?(?:{VALUE_KEYS})").fullmatch
_is_typed = re.compile(rf"(?i){TYPED_KEYS}").fullmatch
_takes_secret = re.compile(TYPED_SECRET).search
_is_kubernetes_type = re.compile(KUBERNETES_TYPES).fullmatch
_is_secret_flag = re.compile(rf"(?i)(?:is_?)?(?:{SECRET_FLAGS})").fullmatch
_is_jwk_secret = re.compile(JWK_SECRETS).fullmatch
_may_hold_card = re.compile(r"(?i)card|number|\b(?:cc|pan)\b").search

_FIELD_TEXT = rf'(?i:{FIELD_KEYS})":"'
TRIGGERS = {
    # A key, half of a pair, a label, or an option in a list
    rf'{names.ENDING}[ :\]\\"\']*"[:,}}\]]': (),
    rf'{_FIELD_TEXT}(?:[^"\\]|\\.)*{TYPED_SECRET}': (_FIELD_TEXT, TYPED_SECRET),
    rf'(?i:{names.PASSWORD_HINT})[\w.-]*":"|"kty":|{SAYS_SECRET}': (),
}
"""These match the JSON of any data in which this module finds a secret that no rule would.

Each has its signs, as a `Rule` does.
"""


def in_mapping(items: Sequence[tuple[Any, Any]]) -> Changes:
    changes: Changes = {}
    keys = [key if type(key) is str else _as_name(key) for key, _ in items]
    first = keys[:_LARGEST_LABELLED]
    label, holds_value = _label(first, items)
    for index, key in enumerate(keys):
        new = item = items[index][1]
        if label and holds_value(key):
            new = item if fields_of(item) is not None else _under(label, item)
        elif names.may_name_secret(key):
            is_word = key == "token" and not _OF_LANGUAGE.isdisjoint(first)
            new = item if is_word else _under(key, item)
        elif key in ("data", "stringData", "string_data") and _is_kubernetes_secret(items):
            new = _without_members(item, lambda key, member: True)
        elif len(key) <= 2 and _is_jwk_secret(key) and "kty" in keys:
            new = hidden(item)
        elif type(item) is int and 10**13 < item < 10**16 and _may_hold_card(key):
            new = MARK if str(item)[0] in "23456" and is_card(b"%d" % item) else item
        if new is not item:
            changes[index] = new
    return changes


def in_list(items: Sequence[Any], may_be_pair: bool) -> Changes:
    """The second of a pair, or the value after an option."""
    changes: Changes = {}
    introducing = [i for i, item in enumerate(items[:-1]) if type(item) is str and item[:2] == "--"]
    if len(items) == 2 and not names.is_second_name(_as_bytes(items[1])):
        introducing = [0]
    for index in introducing:
        name, item = _as_name(items[index]), items[index + 1]
        if _introduces_secret(name, may_be_pair) and (new := _under(name, item)) is not item:
            changes[index + 1] = new
    return changes


def in_texts(
    items: Sequence[Any],
    room: int,
    in_command: Callable[[bytes], Iterable[Span]],
    in_lines: Callable[[bytes], Iterable[Span]],
) -> Changes:
    """A list that starts with texts, as the words of a command or the lines of a file."""
    texts = []
    for item in items:
        if type(item) is not str or (room := room - len(item)) < 0:
            break
        texts.append(item.encode(errors="backslashreplace"))
    if len(texts) < 2:
        return {}
    changes = _across(texts, in_lines(b"\n".join(texts)))
    words = b" ".join([text.translate(_ONE_WORD) for text in texts[:_LONGEST_COMMAND]])
    return changes | _across(texts, in_command(words))


def _across(texts: list[bytes], spans: Iterable[Span]) -> Changes:
    """The texts that these spans touch, which were found with one byte between each two."""
    within: dict[int, list[Span]] = {}
    starts, index = [0, *accumulate(len(text) + 1 for text in texts)], 0
    for start, end, *_ in sorted(spans):
        while starts[index + 1] - 1 <= start and index + 1 < len(texts):
            index += 1
        for at in range(index, len(texts)):
            if starts[at] >= end:
                break
            within.setdefault(at, []).append((max(start - starts[at], 0), end - starts[at]))
    changed = {at: values.replaced(texts[at], found) for at, found in within.items()}
    return {at: new.decode(errors="replace") for at, new in changed.items() if new != texts[at]}


def _as_name(key: object) -> str:
    key = key.value if isinstance(key, enum.Enum) else key
    return key if isinstance(key, str) else key.decode("latin-1") if isinstance(key, bytes) else ""


def _introduces_secret(name: str, may_be_pair: bool) -> bool:
    """`("Cookie", …)` and `["--token", …]` do; the column names `["password", "email"]` do not."""
    if " " in name or not names.may_name_secret(name):
        return False
    return may_be_pair or "-" in name or name.lower() == "authorization"


def _label(
    keys: list[str], items: Sequence[tuple[Any, Any]]
) -> tuple[str, Callable[[str], object]]:
    """The secret-like name in `{"name": "DB_PASSWORD", "value": …}`, and its value's keys."""
    for key, (_, item) in zip(keys, items, strict=False):
        if type(item) is int or not _may_label(key[-names.LONGEST :]):
            continue
        if key == "loc" and type(item) in (list, tuple) and item:  # pydantic's errors
            item = item[-1] if type(item[-1]) is str and names.may_name_secret(item[-1]) else None
        if (item is True and _is_secret_flag(key)) or (key.lower() == "type" and _is_secure(item)):
            return "password", _is_value
        if type(item) is not str or len(item) > 256:
            continue
        is_named = names.is_secret_name(item) or (item.isupper() and names.may_name_secret(item))
        if (is_named or _takes_secret(item)) and _is_field(key):
            return item if is_named else "password", _is_typed
        if is_named and _is_label(key) and (key != "type" or item == "password"):
            return item, _is_value
    return "", _is_value


@lru_cache(maxsize=4096)
def _may_label(key: str) -> bool:
    return bool(_is_label(key) or _is_field(key) or _is_secret_flag(key))


def _is_secure(item: object) -> bool:
    return type(item) is str and len(item) < 16 and item.lower() in SECURE_TYPES


def _is_kubernetes_secret(items: Sequence[tuple[Any, Any]]) -> bool:
    return any(
        (key, item) == ("kind", "Secret") or (key == "type" and _is_kubernetes_type(item))
        for key, item in items[:_LARGEST_LABELLED]
        if type(key) is str and type(item) is str
    )


def _under(name: str, value: object) -> object:
    """A value under a secret-like name, as it may be kept."""
    if value is None or type(value) is bool:
        return value
    if isinstance(value, str | int | float):
        if not names.is_secret(name, start := _as_bytes(value)):
            return value
        return MARK if start.isalnum() and len(start) < 512 else hidden(value)
    if type(value) is list and all(type(i) is not list and _under(name, i) is i for i in value):
        return value
    if not names.hides_all(name):
        return value
    members = [*islice((fields_of(value) or {}).items(), _LARGEST_DESCRIPTION)]
    if any(names.describes(_as_name(key)) for key, _ in members):
        return _without_members(
            value, lambda key, member: names.is_secret_member(name, key, _as_bytes(member))
        )
    are_flags = 0 < len(members) < _LARGEST_DESCRIPTION and all(type(m) is bool for _, m in members)
    return value if are_flags else hidden(value)


def _as_bytes(value: object) -> bytes:
    """The start of a text or a number."""
    if isinstance(value, int | float):
        return str(value).encode() if abs(value) < 1e20 else b"9" * 20
    return value[:512].encode(errors="replace") if isinstance(value, str) else b""


def _without_members(value: object, is_secret: Callable[[str, object], bool]) -> object:
    if (fields := fields_of(value)) is None:
        return hidden(value)
    members = dict(islice(fields.items(), 1 << 20))
    changes = {k: hidden(v) for k, v in members.items() if is_secret(_as_name(k), v)}
    if all(new is members[key] for key, new in changes.items()):
        return value
    return members | changes if isinstance(value, Mapping) else with_fields(value, changes)


def hidden(value: object) -> object:
    """The mark. That a secret is absent, a yes or a no, or yet to be filled in, is no secret."""
    if value is None or type(value) is bool or (type(value) in (list, dict) and not value):
        return value
    if type(value) is not str or len(value) > 4096:
        return MARK
    text = value.encode(errors="backslashreplace")
    if not names.is_value(text):
        return value
    if b"$(" not in text and b"`" not in text:
        return MARK
    rest = values.replaced(text, values.sparing_commands(text, [(0, len(text))]))
    return value if rest == text else rest.decode()
