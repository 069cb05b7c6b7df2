"""Secrets in data, which are known by their key or by what stands beside them."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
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
_ONE_WORD = bytes.maketrans(b" \t\r\n;&|\"'\\", b"__________")

_is_label = re.compile(rf"(?i)\w*(?:{LABEL_KEYS})").fullmatch
_is_field = re.compile(rf"(?i)\w*(?:{FIELD_KEYS})").fullmatch
_is_value = re.compile(rf"(?i)(?:parameter)?(?:{VALUE_KEYS})").fullmatch
_is_typed = re.compile(rf"(?i){TYPED_KEYS}").fullmatch
_is_sentence = re.compile(r"[A-Z][a-z]*(?: [\w,]{1,15}){2,}\.").fullmatch
_takes_secret = re.compile(TYPED_SECRET).search
_is_kubernetes_type = re.compile(KUBERNETES_TYPES).fullmatch
_is_secret_flag = re.compile(rf"(?i)(?:is_?)?(?:{SECRET_FLAGS})").fullmatch
_is_jwk_secret = re.compile(JWK_SECRETS).fullmatch
_may_hold_card = re.compile(r"(?i)card|number|\b(?:cc|pan)\b").search

TRIGGERS = (
    rf'{names.ENDING}[ :]*"[:,}}\]]',  # a key, half of a pair, a label, or an option in a list
    rf'(?i:{FIELD_KEYS})":"(?:[^"\\]|\\.)*{TYPED_SECRET}',
    '"kty":',
    SAYS_SECRET,
)
"""These match the JSON of any data in which this module finds a secret that no rule would."""


def in_mapping(items: Sequence[tuple[Any, Any]]) -> Changes:
    changes: Changes = {}
    keys = [key if type(key) is str else _as_name(key) for key, _ in items]
    label, holds_value = _label(keys[:_LARGEST_LABELLED], items)
    for index, (key, (_, item)) in enumerate(zip(keys, items, strict=True)):
        new = item
        if key == "token" and "logprob" in keys[:_LARGEST_LABELLED]:
            continue  # A model's token is a piece of a word.
        if names.may_name_secret(key):
            new = _under(key, item)
        elif label and holds_value(key):
            new = item if fields_of(item) is not None else _under(label, item)
        elif key in ("data", "stringData", "string_data") and _is_kubernetes_secret(items):
            new = _without_members(item, lambda key, member: True)
        elif type(item) is str and len(item) >= 24 and names.is_some_key(key):
            new = MARK if values.is_generated(item[:600].encode(errors="replace")) else item
        elif _is_jwk_secret(key) and "kty" in keys:
            new = hidden(item)
        elif type(item) is int and 10**13 < item < 10**16 and _may_hold_card(key):
            new = MARK if str(item)[0] in "23456" and is_card(b"%d" % item) else item
        if new is not item:
            changes[index] = new
    return changes


def in_list(items: Sequence[Any], may_be_pair: bool) -> Changes:
    """The second of a pair, or the value after an option."""
    changes: Changes = {}
    for index in range(1, len(items)):
        name, item = items[index - 1], items[index]
        is_option = type(name) is str and name.startswith("--")
        if len(items) != 2 and not is_option:
            continue
        name = _as_name(name)
        if _introduces_secret(name, may_be_pair) and (new := _under(name, item)) is not item:
            changes[index] = new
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
    if " " in name or name.startswith("--no-") or not names.may_name_secret(name):
        return False
    return may_be_pair or "-" in name or name.lower() == "authorization"


def _label(
    keys: list[str], items: Sequence[tuple[Any, Any]]
) -> tuple[str, Callable[[str], object]]:
    """The secret-like name in `{"name": "DB_PASSWORD", "value": …}`, and its value's keys."""
    for key, (_, item) in zip(keys, items, strict=False):
        if key == "loc" and type(item) in (list, tuple) and item:  # pydantic's errors
            item = item[-1] if type(item[-1]) is str and names.may_name_secret(item[-1]) else None
        if (item is True and _is_secret_flag(key)) or (key.lower() == "type" and _is_secure(item)):
            return "password", _is_value
        if type(item) is not str or len(item) > 256:
            continue
        is_named = names.may_name_secret(item)
        if (is_named or _takes_secret(item)) and _is_field(key):
            return item if is_named else "password", _is_typed
        if is_named and _is_label(key) and (key != "type" or item == "password"):
            return item, _is_value
    return "", _is_value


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
    if isinstance(value, str | int | float):
        return hidden(value) if names.is_secret(name, _as_text(value)) else value
    if type(value) is list and all(_is_harmless_item(name, item) for item in value):
        return value
    keys = islice(fields_of(value) or (), _LARGEST_DESCRIPTION)
    if any(names.describes(_as_name(key)) for key in keys):
        return _without_members(
            value, lambda key, member: names.is_secret_member(name, key, _is_random(member))
        )
    return hidden(value) if names.is_secret(name, "") else value


def _is_harmless_item(name: str, item: object) -> bool:
    """A form's errors by field are sentences, and a doctor's credentials are degrees."""
    return type(item) is str and bool(
        _is_sentence(item) or (name == "credentials" and not names.is_secret(name, item))
    )


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else str(value) if abs(value) < 1e20 else ""


def _is_random(value: object) -> bool:
    return (
        type(value) is str and len(value) >= 12 and values.looks_random(ascii(value)[1:-1].encode())
    )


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
    if not values.unless_placeholder(text, 0, len(text)):
        return value
    if b"$(" not in text and b"`" not in text:
        return MARK
    rest = values.replaced(text, values.sparing_commands(text, [(0, len(text))]))
    return value if rest == text else rest.decode()
