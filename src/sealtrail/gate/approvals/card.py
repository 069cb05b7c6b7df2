"""What an approver is shown of a call, and which parts are not shown."""

from __future__ import annotations

import datetime
import enum
import ipaddress
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from sealtrail.capture import Capture, plain
from sealtrail.fields import excluded_fields, fields_of
from sealtrail.gate.call import Call
from sealtrail.trail import Draft

MOST_NAMES = 100
_DEPTH = 64
_CONTEXT_BYTES = 2048  # For each part of it.
_REAL_BYTES = 64 * 1024  # Of values shown in place of pseudonyms. They lie in the signed state.
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# Their text is all that there is to them.
_VALUES = (
    *(enum.Enum, Decimal, Fraction, complex, range, bytearray, UUID, PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address),
)


class Card(NamedTuple):
    hidden: list[str]  # The arguments that the request's record does not hold whole.
    details: dict[str, Any]  # What only approvers see, as fields of a `Request`.


def card_of(call: Call, draft: Draft, capture: Capture) -> Card:
    """Compare the request's record with the call. The flags come from what is really stored."""
    stored = msgspec.json.decode(draft.body).get("content")
    stored = stored if isinstance(stored, dict) else {}
    left_out = {
        name: list(islice(_left_out(value, str(name), set(), _DEPTH), MOST_NAMES))
        for name, value in call.args.items()
    }

    def not_whole(shown: dict[str, Any]) -> list[str]:
        names = [
            capture.label(str(name))
            for name, value in call.args.items()
            if left_out[name] or shown.get(name, ...) != plain(value)
        ]
        more = len(names) - MOST_NAMES
        return names[:MOST_NAMES] + [f"and {more} more"] * (more > 0)

    unmasked = capture.full()
    unmasked.personal = False  # Nobody can judge a payee by a pseudonym. Secrets stay redacted.
    paths = [path for each in left_out.values() for path in each][:MOST_NAMES]
    paths = [str(unmasked.clean(path, max_bytes=_CONTEXT_BYTES)) for path in paths]
    details = {"left_out": paths, "context": _context(call, unmasked)}
    if capture.personal and (real := _real_values(stored, unmasked.clean(dict(call.args)))):
        details |= {"args": real, "hidden": not_whole(stored | real)}
    return Card(not_whole(stored), details if any(details.values()) else {})


def _real_values(stored: dict[str, Any], real: object) -> dict[str, Any]:
    found, room = {}, _REAL_BYTES
    for name, value in real.items() if isinstance(real, dict) else ():
        if stored.get(name, value) != value and (size := len(msgspec.json.encode(value))) <= room:
            found[name], room = value, room - size
    return found


def _context(call: Call, capture: Capture) -> dict[str, Any]:
    """Besides its arguments, what an approval is for."""
    context: dict[str, Any] = {}
    if (receiver := call.receiver) is not None:
        shown = capture.clean(receiver, max_bytes=_CONTEXT_BYTES)
        if shown == f"<{type(receiver).__name__}>":
            shown = {k: v for k, v in _attributes(receiver).items() if not k.startswith("_")}
        context["object"] = {type(receiver).__name__: shown}
    if call.task and call.action != "task":
        context["task"] = call.task.name
    if call.run and call.run.sealed_metadata:
        context["metadata"] = call.run.sealed_metadata
    return {part: capture.clean(value, max_bytes=_CONTEXT_BYTES) for part, value in context.items()}


def _left_out(value: Any, path: str, seen: set[int], depth: int) -> Iterator[str]:
    """The paths of the parts that a value's recorded form leaves out without a mark."""
    kind = type(value)
    if kind in _SCALARS or isinstance(value, _VALUES) or id(value) in seen:
        return
    seen.add(id(value))
    if not depth or hasattr(kind, "get_secret_value"):
        yield path
    elif (fields := fields_of(value)) is not None:
        unseen = excluded_fields(value).union(getattr(value, "__pydantic_private__", None) or ())
        if not isinstance(value, Mapping):
            unseen |= _attributes(value).keys() - fields.keys()
        yield from (f"{path}.{name}" for name in sorted(unseen))
        for name, part in fields.items():
            if name not in unseen:
                yield from _left_out(part, f"{path}.{name}", seen, depth - 1)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for index, part in enumerate(value):
            yield from _left_out(part, f"{path}[{index}]", seen, depth - 1)
    elif isinstance(value, str | int | float | bytes):
        yield from (f"{path}.{name}" for name in _attributes(value))
    elif not (kind.__module__.startswith("pydantic") and kind.__name__.endswith("Url")):
        yield path  # Only its text is shown, which may say anything.


def _attributes(value: object) -> dict[str, Any]:
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("__")}
