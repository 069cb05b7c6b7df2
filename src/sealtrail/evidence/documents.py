"""Evidence as a JSON file: written for people to read, and read back with no room for doubt."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import re2

from sealtrail.errors import BadInput, Tampered
from sealtrail.files import write_new
from sealtrail.jsondata import parse_strictly

MAX_BYTES = 512 * 1024 * 1024
MAX_DEPTH = 200
# Controls, and what an editor would hide or use to reorder a line.
_UNSEEN = re2.compile("[\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]".encode())


class Document(msgspec.Struct, forbid_unknown_fields=True):
    """Part of a file. A field that nothing checks could say anything, so none is let in."""

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

    def to_json(self) -> bytes:
        data = msgspec.json.format(msgspec.json.encode(self)) + b"\n"
        if _UNSEEN.search(data):
            data = _UNSEEN.sub(lambda match: json.dumps(match[0].decode())[1:-1].encode(), data)
        require_fit(len(data))
        return data

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Make the file appear whole. An existing one is never replaced."""
        path = Path(path)
        try:
            write_new(path, self.to_json())
        except FileExistsError:
            raise exists(path) from None
        except OSError as error:
            raise BadInput(f"{path} cannot be written: {error.strerror}. Check the path.") from None
        return path


def require_fit(size: int) -> None:
    if size > MAX_BYTES:
        raise BadInput(
            f"That would take more than {MAX_BYTES >> 20} MiB, which `verify` refuses."
            " Leave the content out, or prove single records."
        )


def exists(path: Path) -> BadInput:
    return BadInput(f"{path} exists already, and evidence is never overwritten. Use another name.")


def is_document(path: str | os.PathLike[str]) -> bool:
    """Whether a path is for `verify_file`: it holds JSON, or is named as if it did."""
    name, start = os.fspath(path).lower(), b""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    return start.startswith(b"{") if start else name.endswith(".json") and "://" not in name


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > MAX_BYTES else file.read(size or MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if max(size, len(data)) > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MiB, the most that is checked.")
    return data


def read(path: Path) -> dict[str, Any]:
    """Raises `BadInput` if the file never was evidence, and `Tampered` if it is broken."""
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        if b'"sealtrail-' in data:
            raise Tampered("it is not UTF-8 text, as it was when written") from None
        text = ""
    del data  # A large file would otherwise be in memory twice while it is parsed.
    if '"sealtrail-' not in text:
        raise not_evidence(path)
    try:
        fields = parse(text)
    except ValueError as error:
        raise Tampered(f"it is not sound JSON: {error}") from None
    if not isinstance(fields, dict):
        raise not_evidence(path)
    return fields


def not_evidence(path: Path) -> BadInput:
    return BadInput(f"{path} is not a bundle, manifest or handoff. Check the path.")


def parse(text: str) -> Any:
    """JSON that every reader takes to mean the same. Raises `ValueError` for any other."""
    too_deep = ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    try:
        value = parse_strictly(text)
    except RecursionError:
        raise too_deep from None
    level: Iterable[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if type(item) in (dict, list)]
        if not level:
            return value
        level = chain.from_iterable(x.values() if type(x) is dict else x for x in level)
    raise too_deep
