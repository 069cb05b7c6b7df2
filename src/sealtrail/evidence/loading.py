"""Reading a bundle, manifest or handoff from anyone, with no room for doubt about what it says.

Parsed JSON takes many times the room of its text, so a bundle is parsed a record at a time.
"""

from __future__ import annotations

import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence.bundles import Bundle, Bundle2
from sealtrail.evidence.documents import read_bytes
from sealtrail.evidence.entries import Entries, Entry
from sealtrail.evidence.statements import HandoffFile, ManifestFile
from sealtrail.jsondata import parse_strictly

MAX_DEPTH = 200
File = Bundle | ManifestFile | HandoffFile
T = TypeVar("T")

_FORMATS: dict[str, type[File]] = {
    "sealtrail-bundle/1": Bundle,
    "sealtrail-bundle/2": Bundle2,
    "sealtrail-manifest/1": ManifestFile,
    "sealtrail-handoff/1": HandoffFile,
}
_LARGE = 2**20  # Bytes.


class _Outline(msgspec.Struct):
    """What is read of a file first. `records` is left as text, and the rest is skipped."""

    format: str
    records: msgspec.Raw = msgspec.Raw(b"[]")


class _EntryOutline(msgspec.Struct, gc=False):
    leaf: Annotated[str, msgspec.Meta(min_length=64)]


def is_document(path: str | os.PathLike[str]) -> bool:
    """Whether a path is for `verify_file`: it holds JSON, or is named as if it did."""
    name, start = os.fspath(path).lower(), b""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    return start.startswith(b"{") if start else name.endswith(".json") and "://" not in name


def load(path: Path, *, content: bool = False) -> File:
    """Raises `BadInput` if the file never was evidence, and `Tampered` if it is broken.

    The content of a bundle's records is always checked, and kept only if `content` is true.
    """
    data = _as_utf8(read_bytes(path))
    try:
        outline = _outline(data)
        name, _, version = outline.format.partition("/")
        if (first := _FORMATS.get(f"{name}/1")) is None:
            raise BadInput(f"{path} is not a bundle, manifest or handoff. Check the path.")
        if version.isdigit() and outline.format not in _FORMATS:
            raise BadInput(f"{path} has format {version:.9}. Upgrade sealtrail to read it.")
        form = _FORMATS.get(outline.format, first)
        if issubclass(form, Bundle):
            return _bundle(data, form, outline.records, content)
        return _decode(data, form)
    except BadInput:
        raise
    except msgspec.ValidationError as error:
        raise Tampered(f"it is not in the form in which it was written: {error!s:.200}") from None
    except UnicodeError:
        raise Tampered("it is not UTF-8 text, as it was when written") from None
    except RecursionError:
        raise Tampered(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Tampered(f"it is not sound JSON: {error}") from None


def parse(text: str, max_depth: int = MAX_DEPTH) -> Any:
    """Raises `RecursionError` past `max_depth`, and `ValueError` for all but strict JSON."""
    value = parse_strictly(text)
    if text.count("[") + text.count("{") <= max_depth:
        return value
    level: Iterable[Any] = [value]
    for _ in range(max_depth + 1):
        level = [item for item in level if type(item) in (dict, list)]
        if not level:
            return value
        level = chain.from_iterable(x.values() if type(x) is dict else x for x in level)
    raise RecursionError


def _as_utf8(data: bytes) -> bytes:
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        with suppress(UnicodeError):
            return data.decode(encoding).encode()
    return data.removeprefix(BOM_UTF8)


def _outline(data: bytes) -> _Outline:
    """Its format is empty if the file shows no sign of having been evidence."""
    if b'"sealtrail-' in data:
        try:
            return msgspec.json.decode(data, type=_Outline)
        except msgspec.ValidationError:
            msgspec.json.decode(data, type=msgspec.Raw)  # Raises if it is broken JSON as well.
    return _Outline("")


def _bundle(data: bytes, form: type[Bundle], records: msgspec.Raw, content: bool) -> Bundle:
    bundle = _decode(data.replace(records, b"[]", 1), form)
    if bundle.records:  # So the text that was taken out stood somewhere else too.
        raise Tampered("its records were repeated or reordered")
    bundle.records = Entries.checked(_entries(records), content=content)
    return bundle


def _entries(records: msgspec.Raw) -> Iterator[Entry]:
    # Millions of tiny items are refused here, before an object is made for each.
    msgspec.json.decode(records, type=list[_EntryOutline])
    for at, text in enumerate(msgspec.json.decode(records, type=list[msgspec.Raw])):
        try:
            yield _decode(text, Entry, MAX_DEPTH - 2)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"in item {at} of its records, {error}") from None


def _decode(data: bytes | msgspec.Raw, form: type[T], max_depth: int = MAX_DEPTH) -> T:
    if len(data) > _LARGE:
        # This stops at the first misfit, where `parse` would build everything first. It cannot
        # replace `parse`, as it lets a repeated key through.
        msgspec.json.decode(data, type=form)
    return msgspec.convert(parse(str(data, "utf-8"), max_depth), form)
