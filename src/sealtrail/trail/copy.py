"""Copying a trail, row for row, to a place where there is none: a backup, or a move."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sealtrail.errors import BadInput, NoTrail, StorageError, Tampered
from sealtrail.files import rename_new
from sealtrail.store import COLUMNS, Readable, Row, Session, Store, open_store
from sealtrail.store.sqlite import SqliteStore
from sealtrail.text import count
from sealtrail.trail.keys import Keyring
from sealtrail.trail.scan import Progress
from sealtrail.trail.search import rebuild_index
from sealtrail.trail.seen import Seen
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.verdict import Verdict
from sealtrail.trail.verify import verify

Location = str | os.PathLike[str]
_BATCH_ROWS = 2048
_BATCH_BYTES = 4 * 1024 * 1024
_PAGE_ROWS = 256
_PATIENCE = 90.0  # Each store waits while the other works.


def copy(source: Location, destination: Location, progress: Progress | None = None) -> Verdict:
    """Copy a trail as it is at this moment, and return the verdict on the copy.

    The copy appears whole and verified, or not at all. Nothing is signed, so no key is needed;
    the verdict is `untrusted` where this machine does not know the trail's key.
    """
    keys = Keyring()
    with closing(open_store(source)) as old, closing(open_store(destination)) as new:
        last_seen = Seen(keys.home, old.identity).sighting()  # First, as the trail may grow.
        with old.reading() as session:
            snapshot = Snapshot(session)
            if last_seen and (fault := snapshot.departure_since(last_seen)):
                raise _unsound(old, fault)
            with _new_trail(new) as target:
                steps = 2 * snapshot.size
                report = progress or (lambda done, total: None)
                _transfer(snapshot, target, lambda done, _: report(done, steps))
                verdict = verify(
                    _Uncommitted(target),
                    keys.trusted(),
                    None,
                    progress=lambda done, size: report(size + done, steps),
                )
                if verdict.status == "tampered":
                    raise _unsound(old, verdict.problems[0])
                displaced = Seen(keys.home, new.identity).sighting()
                if displaced and snapshot.departure_since(displaced):
                    note = (
                        f"A trail with {count(displaced.checkpoint.size, 'record')} was last seen"
                        f" at {new.location}. For this copy to take its place, run"
                        " `sealtrail restore` on it."
                    )
                    verdict = replace(verdict, notes=[*verdict.notes, note])
    return verdict


def _unsound(source: Store, fault: str) -> Tampered:
    return Tampered(
        f"{source.location} does not verify, so nothing was copied: {fault}."
        " Run `sealtrail verify` on it."
    )


def _taken(store: Store) -> BadInput:
    return BadInput(f"{store.location} exists, and a copy never overwrites. Name a new place.")


@contextmanager
def _new_trail(store: Store) -> Iterator[Session]:
    """A transaction whose tables appear at the store's location when it ends well."""
    if isinstance(store, SqliteStore):
        with _new_file(store) as draft, closing(draft), draft.writing() as session:
            yield session
        return
    try:
        with store.reading():  # Without holding up the writers of a trail that is there.
            raise _taken(store)
    except NoTrail:
        store.patience = _PATIENCE
    except Tampered:
        raise _taken(store) from None
    with store.writing() as session:
        if not session.fresh:
            raise _taken(store)
        yield session


@contextmanager
def _new_file(store: SqliteStore) -> Iterator[SqliteStore]:
    path = store.path

    def require_free() -> None:
        for taken in (path, f"{path}-wal"):  # SQLite would replay a stray log into the copy.
            if os.path.lexists(taken):
                raise _taken(store if taken is path else SqliteStore(str(taken)))

    require_free()
    try:
        nearby = next(folder for folder in path.parents if folder.exists())
        with TemporaryDirectory(prefix=".sealtrail-copy-", dir=nearby) as folder:
            draft = Path(folder, path.name)
            yield SqliteStore(str(draft))
            if os.path.lexists(f"{draft}-wal"):  # Closing could not fold the log into the file.
                raise StorageError(f"{store.location} cannot be written. Free some space.")
            path.parent.mkdir(parents=True, exist_ok=True)
            require_free()
            rename_new(draft, path)
    except FileExistsError:
        raise _taken(store) from None
    except OSError as error:
        raise StorageError(
            f"{store.location} cannot be written: {error.strerror}. Check its folder."
        ) from error


def _transfer(snapshot: Snapshot, target: Session, progress: Progress) -> None:
    source = snapshot.session
    # Closed before its connection is, even when the copy fails.
    with closing(row for row in source.scan()) as records:
        for rows in _batches("records", records, tuple(COLUMNS.values())):
            target.insert("records", rows)
            progress(rows[-1][0] + 1, snapshot.size)
    for rows in _batches("tree", _pages(source, "tree", "id", "hash"), (int, bytes)):
        target.insert("tree", rows)
    for rows in _batches("state", _pages(source, "state", "path", "node"), (str, bytes)):
        target.insert("state", rows)
    target.insert("head", source.heads())
    rebuild_index(target)


def _pages(session: Session, table: str, key: str, value: str) -> Iterator[Row]:
    sql = f"SELECT {key}, {value} FROM {table} {{}} ORDER BY {key} LIMIT {_PAGE_ROWS}"
    rows = session.execute(sql.format(""))
    while rows:
        yield from rows
        rows = session.execute(sql.format(f"WHERE {key} > ?"), rows[-1][:1])


def _batches(table: str, rows: Iterable[Row], types: tuple[type, ...]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    meta = list(COLUMNS).index("meta") if table == "records" else -1
    for row in rows:
        if tuple(map(type, row)) != types:
            raise Tampered(
                f"Row {row[0]!r:.60} of the source's {table} table is damaged, so nothing was"
                " copied. Run `sealtrail verify` on it."
            )
        batch.append(row)
        size += len(row[-1]) + len(row[meta])
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass
class _Uncommitted(Readable):
    """Lets a copy be verified before anyone else can see it."""

    session: Session

    def reading(self) -> nullcontext[Session]:
        return nullcontext(self.session)

    def audit(self) -> list[str]:
        return []  # Its tables and indexes were made in this very transaction.
