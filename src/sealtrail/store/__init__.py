"""Rows in, rows out. Nothing here hashes, signs or trusts what it reads."""

from __future__ import annotations

import os
import re

from sealtrail.errors import BadInput
from sealtrail.extras import needs_extra
from sealtrail.store.base import ConnectionLost, Readable, Store
from sealtrail.store.session import COLUMNS, Filter, Row, Session
from sealtrail.store.sqlite import SqliteStore

__all__ = [
    "COLUMNS",
    "ConnectionLost",
    "Filter",
    "Readable",
    "Row",
    "Session",
    "Store",
    "open_store",
]

_POSTGRES_URL = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Taken for a file's name, these would put a password on the disk and into messages.
_MEANT_FOR_POSTGRES = re.compile(
    r"postgres(ql)?(\+\w+)?(:[/\\]|;?//)|(^|[\s;])(host|dbname|password)\s*=|^[^/\\]{2,}:.+@",
    re.IGNORECASE,
)


def open_store(location: str | os.PathLike[str]) -> Store:
    """The store at a location. Nothing is opened or created until it is used."""
    text = os.fspath(location)
    if _POSTGRES_URL.match(url := text.strip().strip("\"'")):
        with needs_extra("postgres", "PostgreSQL"):
            from sealtrail.store.postgres import PostgresStore
        return PostgresStore(url)
    if scheme := re.match(r"\s*([\w+]+)://", text):
        raise BadInput(
            f"A trail cannot be kept at a {scheme[1]}:// address. Give a path or a PostgreSQL URL."
        )
    if "://" in text or _MEANT_FOR_POSTGRES.search(text):
        raise BadInput(
            "That is neither a path nor a URL that sealtrail reads. For PostgreSQL, give a string"
            " of the form postgresql://USER:PASSWORD@HOST/DATABASE. For a file, start with ./"
        )
    if text in ("", ":memory:") or "\0" in text:
        raise BadInput(f"{text!r} names no file. Give the trail a path, such as 'audit.db'.")
    return SqliteStore(text)
