"""Verifying a whole trail, step by step as docs/format.md gives it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sealtrail.errors import BadInput, NoTrail, Tampered
from sealtrail.proof.checkpoint import Checkpoint, vouched_for
from sealtrail.proof.note import NoteError, UnknownSigner, Verifier
from sealtrail.store import Filter, Readable
from sealtrail.text import count
from sealtrail.trail.keys import read_text
from sealtrail.trail.record import Record
from sealtrail.trail.scan import Progress, Scan
from sealtrail.trail.search import index_faults
from sealtrail.trail.seen import Seen
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.verdict import Problem, Verdict

SavedCheckpoint = Checkpoint | str | os.PathLike[str]
"""A checkpoint, its signed note, or a file that holds the note."""
_BREAKS = {
    "trail.start": "Started anew",
    "trail.restore": "Restored from a copy",
    "trail.lost": "A worker reported a loss through the restore",
}


def verify(
    store: Readable,
    trusted: Collection[Verifier],
    seen: Seen | None,
    since: SavedCheckpoint | None = None,
    progress: Progress | None = None,
) -> Verdict:
    saved = _saved_note(since) if since is not None else None
    here = seen and seen.sighting()  # Before the trail is read, which may grow meanwhile.
    problems: list[Problem] = []
    notes: list[str] = []
    checkpoint = None

    def step(check: Callable[[], Iterable[str | None]]) -> None:
        try:
            problems.extend(p if isinstance(p, Problem) else Problem(p) for p in check() if p)
        except Tampered as error:
            if not problems:  # Otherwise it is only a consequence.
                problems.append(_as_problem(error))

    try:
        with store.reading() as session, ThreadPoolExecutor(1) as beside:
            # The database checks its own indexes, on another core.
            audit, lookup = beside.submit(store.audit), beside.submit(store.lookup_faults)
            try:
                snapshot = Snapshot(session)
            except Tampered:
                step(audit.result)
                raise
            checkpoint = snapshot.checkpoint
            scan = Scan(snapshot, progress)
            step(scan.problems)
            step(audit.result)
            step(lambda: _state_faults(snapshot))
            step(lambda: _key_faults(snapshot))
            if not problems:  # Indexes are judged by the records and the state.
                step(lookup.result)
                step(lambda: index_faults(snapshot))
                step(scan.period_faults)
            if here:
                step(lambda: [snapshot.departure_since(here)])
            if saved:
                step(lambda: [_departure_from_saved(snapshot, saved, trusted)])
            if seen and not problems:
                step(lambda: [_fork(snapshot, seen, notes)])
            if not problems:
                notes += _history(snapshot, scan.erased)
                if not vouched_for(checkpoint.signer, snapshot.key_changes(), trusted):
                    problem = Problem(
                        f"it is signed by a key not trusted here: {checkpoint.signer}"
                    )
                    return Verdict("untrusted", checkpoint.size, [problem], notes, checkpoint)
    except Tampered as error:
        problems.append(_as_problem(error))
    except NoTrail as error:
        if not here:
            return Verdict("missing", problems=[Problem(error)])
        records = count(here.checkpoint.size, "record")
        problem = Problem(f"{error} A trail with {records} was last seen there.")
        return Verdict("tampered" if error.occupied else "missing", problems=[problem])
    size = checkpoint.size if checkpoint else 0
    return Verdict("tampered" if problems else "intact", size, problems, notes, checkpoint)


def _as_problem(error: Tampered) -> Problem:
    return Problem(str(error).partition(" Run `sealtrail verify`")[0].rstrip("."))


def _state_faults(snapshot: Snapshot) -> list[str]:
    added = snapshot.state.count_nodes() != snapshot.session.count("state")
    return ["rows were added to the signed state"] if added else []


def _key_faults(snapshot: Snapshot) -> list[str]:
    try:
        snapshot.signers()
    except Tampered as error:
        return [_as_problem(error)]
    return []


def _saved_note(saved: SavedCheckpoint) -> str:
    text = str(saved)
    if not isinstance(saved, Checkpoint) and "\n" not in text:
        text = read_text(Path(text))
    # Editors and shells add and drop blank lines and spaces, which a checkpoint never holds.
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return "".join(f"{line}\n" for line in (*lines[:4], "", *lines[4:]))


def _departure_from_saved(snapshot: Snapshot, note: str, trusted: Iterable[Verifier]) -> str | None:
    try:
        saved = Checkpoint.open(note, [*trusted, *snapshot.signers()])
    except UnknownSigner:
        return "no key of this trail signed the saved checkpoint, so it is of another trail"
    except NoteError as error:
        raise BadInput(
            f"The saved checkpoint is unusable: {error}."
            " It must be what `sealtrail checkpoint` printed, in UTF-8."
        ) from None
    if saved.origin != snapshot.checkpoint.origin and saved.origin not in snapshot.follows():
        return f"the saved checkpoint is of another trail, {saved.origin}"
    fault = snapshot.difference_from(saved)
    return fault and f"{fault} (against the saved checkpoint)"


def _fork(snapshot: Snapshot, seen: Seen, notes: list[str]) -> str | None:
    """A copy at another path may be behind, as a backup is, but it may not differ."""
    newest = seen.of(snapshot.checkpoint.origin)
    if newest and newest.size > snapshot.size:
        notes.append(
            f"This is an older copy: the trail has since grown to {count(newest.size, 'record')}."
        )
        return None
    return snapshot.difference_from(newest) if newest else None


def _history(snapshot: Snapshot, erased: int) -> list[str]:
    notes = []
    beginnings = Filter(0, snapshot.size, {"kind": list(_BREAKS)})
    for record in map(Record, snapshot.session.select(beginnings, 1000)):
        notes += [
            f"{_BREAKS[record.kind]} at record {record.index}. Its predecessor,"
            f" {cited['origin']}, had {count(cited['size'], 'record')}."
            for cited in record.meta.get("follows", [])[-1:]
        ]
    notes += map(str, snapshot.key_changes())
    if erased:
        notes.append(f"Erased on record: the content of {erased:,} of its records.")
    return notes
