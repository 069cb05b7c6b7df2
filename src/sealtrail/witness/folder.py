"""What a witness keeps: its key, the trails that it lets in, and what it has seen of each.

All of it is in one file. A key that outlived the memory of what it signed could cosign a rewrite.
"""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory

from sealtrail.errors import BadInput, StorageError
from sealtrail.files import rename_new
from sealtrail.proof.cosignature import WitnessKey, checkpoint_path
from sealtrail.proof.merkle import fold
from sealtrail.proof.note import Signer, Verifier

FILE = "witness.db"
MAX_CONFLICTS = 100
"""Of each trail, and of each sort: those that prove a rewrite, and those that do not."""
_VERSION = 1
_NAME = re.compile(r"[!-*,-~]{1,255}")  # Printable ASCII, without a space or a plus.
_SCHEMA = f"""
CREATE TABLE signer (key TEXT);
CREATE TABLE trails (
    origin TEXT PRIMARY KEY, key TEXT, retired TEXT, size INTEGER, root BLOB, note TEXT,
    time INTEGER, successor TEXT, path TEXT UNIQUE
);
CREATE TABLE conflicts (
    origin TEXT, size INTEGER, root BLOB, proved INTEGER, time INTEGER, held TEXT, request TEXT,
    PRIMARY KEY (origin, size, root, proved)
);
PRAGMA user_version = {_VERSION};
PRAGMA journal_mode = WAL;
"""
_TRAILS = "SELECT origin, key, retired, size, root, note, time, successor FROM trails"


@dataclass(frozen=True)
class Held:
    """One trail, as far as the witness has cosigned it."""

    origin: str
    key: str
    retired: str = ""
    """The keys that were rotated away from, with spaces between."""
    size: int = 0
    root: bytes = fold([])
    note: str = ""
    time: int = 0
    successor: str | None = None
    """The origin that took its place. Nothing more is cosigned under this one."""


@dataclass(frozen=True)
class Conflict:
    """A checkpoint that a trail's key signed, and that was not shown to extend the one held."""

    origin: str
    size: int
    root: bytes
    proved: bool
    """It has the same size and another root, so the two notes alone prove a rewrite."""
    time: int
    held: str
    request: str


class WitnessFolder:
    """Safe to share between threads, and to open in several processes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder) / FILE
        if not self.path.is_file():
            raise BadInput(
                f"{folder} holds no witness. Check the path, or make one with"
                f" `sealtrail witness init {quote(str(folder))}`."
            )
        self._lock = threading.RLock()
        with self._explained():
            self._db = sqlite3.connect(
                f"{self.path.absolute().as_uri()}?mode=rw",
                timeout=30,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")
            if self._db.execute("PRAGMA user_version").fetchone() != (_VERSION,):
                raise BadInput(f"{self.path} is no witness that this release reads. Check it.")
            self.signer = Signer.parse(self._db.execute("SELECT key FROM signer").fetchone()[0])
        self.key = WitnessKey.of(self.signer)

    @classmethod
    def create(cls, folder: str | os.PathLike[str], name: str | None = None) -> WitnessFolder:
        """Make a witness with a new key. One that is there already is opened, never replaced."""
        if name is not None and not _NAME.fullmatch(name):
            raise BadInput("A witness's name is up to 255 ASCII characters, with no space or +.")
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".sealtrail-", dir=folder) as scratch:
            draft = Path(scratch, FILE)
            draft.touch(0o600)
            signer = Signer(name or f"witness-{os.urandom(3).hex()}", os.urandom(32))
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.executescript(_SCHEMA)
                db.execute("INSERT INTO signer VALUES (?)", [signer.export()])
            with suppress(FileExistsError):
                rename_new(draft, Path(folder, FILE))
        witness = cls(folder)
        if name not in (None, witness.key.name):
            witness.close()
            raise BadInput(f"{folder} holds the witness {witness.key.name}. Use another folder.")
        return witness

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise StorageError(
                f"{self.path} cannot be used: {error}. Check the file, its folder and its disk."
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keeps every other thread and process out, and is on disk when the block ends."""
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def allow(self, origin: str, key: Verifier, replaces: Collection[str] = ()) -> Held | None:
        """Let a trail in, or change its key. What was cosigned stays. Returns it as it was.

        The origins that it `replaces` are closed, or their owner could go back to one of them.
        """
        if not _NAME.fullmatch(origin):
            raise BadInput(
                "An origin is the first line that `sealtrail checkpoint TRAIL` prints,"
                " such as sealtrail/0f3c…"
            )
        if origin in replaces:
            raise BadInput("A trail cannot replace itself. Name its origin before the restore.")
        with self.transaction():
            before = self.held(origin)
            if before and before.successor and before.successor not in replaces:
                raise BadInput(
                    "That trail was replaced. To go back to it, and give up all that was sealed"
                    f" since, add: --replaces {quote(before.successor)}"
                )
            if before and str(key) in before.retired.split():
                raise BadInput(
                    f"That key handed this trail on to {before.key}, so it never signs it again."
                    " If that was a thief's doing, the owner restores the trail under a new origin."
                )
            for old in replaces:
                sql = "UPDATE trails SET successor = ? WHERE ? IN (origin, successor)"
                self._db.execute(sql, [origin, old])
            self.hold(replace(before or Held(origin, ""), key=str(key), successor=None))
        return before

    def held(self, origin: str) -> Held | None:
        return self.served_at(checkpoint_path(origin))

    def served_at(self, path: str) -> Held | None:
        with self._explained():
            row = self._db.execute(f"{_TRAILS} WHERE path = ?", [path]).fetchone()
        return Held(*row) if row else None

    def trails(self) -> list[Held]:
        with self._explained():
            return [Held(*row) for row in self._db.execute(f"{_TRAILS} ORDER BY time, origin")]

    def hold(self, held: Held) -> None:
        row = *astuple(held), checkpoint_path(held.origin)
        self._db.execute("REPLACE INTO trails VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def keep_conflict(self, held: Held, size: int, root: bytes, request: str) -> bool:
        """Whether it is kept. The first ones are, so that no flood can push them out."""
        found = Conflict(
            held.origin, size, root, size == held.size, int(time.time()), held.note, request
        )
        inserted = self._db.execute(
            "INSERT OR IGNORE INTO conflicts SELECT ?, ?, ?, ?, ?, ?, ?"
            " WHERE (SELECT count(*) FROM conflicts WHERE origin = ? AND proved = ?) < ?",
            (*astuple(found), held.origin, found.proved, MAX_CONFLICTS),
        )
        return inserted.rowcount > 0

    def conflicts(self, origin: str) -> list[Conflict]:
        with self._explained():
            sql = "SELECT * FROM conflicts WHERE origin = ? ORDER BY rowid"
            rows = self._db.execute(sql, [origin]).fetchall()
        return [replace(Conflict(*row), proved=bool(row[3])) for row in rows]
