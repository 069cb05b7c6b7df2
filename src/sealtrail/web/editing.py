"""A request's arguments as the fields of a form, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from sealtrail.errors import BadInput
from sealtrail.gate import Request
from sealtrail.text import visible
from sealtrail.views.words import spelled

PREFIX = "args."
ROOM = 16_000
"""Bytes of all the fields together. A form may triple them, and must fit in a request."""


def fields_of(request: Request) -> dict[str, str]:
    """The arguments that a form can show whole, and send back unharmed, by name."""
    fields, room = {}, ROOM
    editable = request.editable and isinstance(request.args, dict)
    for name, value in request.args.items() if editable else ():
        text = _as_typed(value)
        plain = visible(text, keep_lines=True) == text and visible(name) == name
        size = len(f"{name}{text}".encode()) + text.count("\n") + len(PREFIX)
        if plain and size <= room and name not in request.hidden:
            fields[name], room = text, room - size
    return fields


def edits_in(form: Mapping[str, str], request: Request) -> dict[str, Any]:
    """The values that differ from those shown. Text stays text, and the rest is read as JSON."""
    edits: dict[str, Any] = {}
    for field, sent in form.items():
        if not field.startswith(PREFIX):
            continue
        name, typed = field.removeprefix(PREFIX), _as_typed(sent)
        if name not in (request.args or ()):
            raise BadInput(f"Nothing was done. The call has no argument `{name[:40]}`.")
        if typed == _as_typed(old := request.args[name]):
            continue
        if isinstance(old, str):
            edits[name] = typed.replace("\n", "\r\n") if "\r\n" in old else typed
            continue
        try:
            edits[name] = msgspec.json.decode(typed)
        except (msgspec.DecodeError, RecursionError):
            raise BadInput(
                f'Nothing was done. Write `{name}` as JSON, such as 1200.5, true or "text".'
            ) from None
    return edits


def _as_typed(value: Any) -> str:
    """A browser sends every line end as CRLF."""
    return spelled(value, 2).replace("\r\n", "\n")
