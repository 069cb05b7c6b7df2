"""Evidence as a JSON file that people can read."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import re2

from sealtrail.errors import BadInput
from sealtrail.files import writing

MAX_BYTES = 512 * 1024 * 1024
# Controls, and what an editor would hide or use to reorder a line.
_UNSEEN = re2.compile("[\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]".encode())


class Document(msgspec.Struct, forbid_unknown_fields=True):
    """Part of a file. A field that nothing checks could say anything, so none is let in."""

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self, enc_hook=list)
        return fields

    def to_json(self) -> bytes:
        self._write_to(buffer := BytesIO())
        return buffer.getvalue()

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Make the file appear whole. An existing one is never replaced."""
        if os.path.lexists(path := Path(path)):  # Said before a large draft is written.
            raise already_exists(path)
        try:
            with writing(path) as file:
                self._write_to(file)
        except FileExistsError:
            raise already_exists(path) from None
        except OSError as error:
            raise BadInput(f"{path} cannot be written: {error.strerror}. Check the path.") from None
        return path

    def _pieces(self) -> Iterator[bytes]:
        yield readable(self)

    def _write_to(self, file: BinaryIO) -> None:
        size = 1
        for piece in self._pieces():
            require_fit(size := size + len(piece))
            file.write(piece)
        file.write(b"\n")


def readable(document: Document) -> bytes:
    """Indented JSON, with the characters that a reader would not see spelled out."""
    data = msgspec.json.format(msgspec.json.encode(document, enc_hook=list))
    if (b"\x7f" in data or not data.isascii()) and _UNSEEN.search(data):
        data = _UNSEEN.sub(lambda match: json.dumps(match[0].decode())[1:-1].encode(), data)
    return data


def require_fit(size: int) -> None:
    if size > MAX_BYTES:
        raise BadInput(
            f"That would take more than {MAX_BYTES >> 20} MiB, which `verify` refuses."
            " Leave the content out, or prove single records."
        )


def already_exists(path: Path) -> BadInput:
    return BadInput(f"{path} exists already, and evidence is never overwritten. Use another name.")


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
