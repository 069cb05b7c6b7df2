"""Whether content that someone holds is what a record sealed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.evidence.documents import read_bytes
from sealtrail.evidence.loading import parse
from sealtrail.trail import Record
from sealtrail.trail.record import BODY, SALT

_canonical = msgspec.json.Encoder(order="sorted").encode


def matches(record: Record, content: object, capture: Capture | None = None) -> bool:
    """Whether `content`, once redacted, is what the record holds or kept the digest of.

    Give the trail's `capture` if it has a redactor of its own. Raises `BadInput` where the
    record cannot answer.
    """
    if obstacle := why_not_comparable(record, capture):
        raise BadInput(f"Record {record.index} cannot be compared with content: {obstacle}.")
    capture = capture or Capture()
    if digest := record.capture.get("sha256"):
        return capture.matches(content, record.row[SALT], digest)
    held = capture.clean(content, max_bytes=2 * len(record.row[BODY]) + 65536)
    return _canonical(held) == _canonical(record.content)


def why_not_comparable(record: Record, capture: Capture | None) -> str | None:
    stored, redactor = record.capture, record.meta.get("redactor_id")
    if not record.row[BODY]:
        return "its content and salt are erased or left out" if record.erased else "it has none"
    if "sha256" not in stored and ("cut" in stored or "withheld" in stored):
        return "not all of its content was stored"
    if redactor != (capture and capture.redactor_id):
        needed = f"a Capture with the redactor {redactor!r}" if redactor else "no redactor"
        return f"it has to be compared in Python, with {needed}"
    return None


def readings(path: Path) -> Iterator[tuple[str, object]]:
    """What a file may stand for: a record can hold a text, JSON data or bytes."""
    data = read_bytes(path)
    with suppress(UnicodeDecodeError):
        text = data.decode()
        yield "as text", text
        if (plain := text.removeprefix("\ufeff").replace("\r\n", "\n")) != text:
            yield "as text, with plain line ends and no byte order mark", plain
        if plain.endswith("\n"):
            yield "as text, without its last line end", plain[:-1]
    with suppress(ValueError, RecursionError):
        yield "as JSON", parse(data.decode(json.detect_encoding(data)))
    yield "as bytes", data
