"""Making a bundle from a trail."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence.bundles import (
    Bundle,
    Proved,
    RecordSubject,
    RunSubject,
    erased_by,
    open_bundle,
    stretches,
    union,
)
from sealtrail.evidence.entries import Entries, Entry
from sealtrail.evidence.reconciling import RUN_ENDS
from sealtrail.evidence.timestamps import KIND, Stamp, holds_stamp
from sealtrail.proof.note import to_base64
from sealtrail.store import Filter
from sealtrail.trail import Record, Run, Snapshot, Trail

_PAGE = 256
_STAMPS_LOOKED_AT = 64


def bundle(
    trail: Trail, index: int | None = None, *, run: Run | str | None = None, content: bool = True
) -> Bundle:
    """The proof of one record, or of one run. `content=False` leaves out what can be erased."""
    return prove(trail, index, run, content)[0]


def prove(
    trail: Trail, index: int | None, run: Run | str | None, content: bool
) -> tuple[Bundle, Proved]:
    """A bundle, checked as its reader will check it."""
    if (index is None) == (run is None):
        raise BadInput("Name what to prove: a record's index or a run, and not both.")
    with trail.snapshot() as snapshot:
        subject: RecordSubject | RunSubject
        if index is not None:
            entries = Entries.of([snapshot.record(index)], content=content)
            subject = RecordSubject(index)
        else:
            run_id = run.id if isinstance(run, Run) else trail.capture.label(str(run))
            records = _select(snapshot, 0, "run", run_id) if run_id else ()
            entries = Entries.of(records, content=content)
            if not entries:
                raise BadInput(f"There is no run {run_id!r} in {trail.location}. Check its id.")
            ended = any(each.kind in RUN_ENDS and each.seq is not None for each in entries.records)
            subject = RunSubject(run_id, ended)
        made = _assemble(snapshot, subject, entries)
    try:
        return made, open_bundle(made)
    except Tampered as fault:
        raise Tampered(
            f"That cannot be proved: {fault}. Run `sealtrail verify` on the trail."
        ) from None


def _select(snapshot: Snapshot, start: int, column: str, value: str) -> Iterator[Record]:
    while rows := snapshot.session.select(Filter(start, snapshot.size, {column: [value]}), _PAGE):
        yield from map(Record, rows)
        start = rows[-1][0] + 1


def _assemble(snapshot: Snapshot, subject: RecordSubject | RunSubject, entries: Entries) -> Bundle:
    erasures = list(_erasures(snapshot, entries))
    stamps = _stamps(snapshot, entries.records)
    stamped = [stamp.record for stamp in stamps]
    changes = snapshot.key_records()
    shown = {each.index for each in (*entries.records, *erasures, *stamped)}
    sizes = {snapshot.size, *(r.index for r in changes), *(s.checkpoint.size for s in stamps)}
    return Bundle(
        "sealtrail-bundle/1",
        subject,
        str(snapshot.checkpoint.signer),
        snapshot.checkpoint.note,
        entries,
        _supporting(erasures),
        _supporting(stamped),
        [str(record.meta.get("note")) for record in changes],
        [
            to_base64(node)
            for start, end in stretches(shown, sizes)
            if start not in shown
            for _, node in snapshot.tree.covering(start, end)
        ],
    )


def _supporting(records: list[Record]) -> list[Entry]:
    """Without content, such as an erasure's reason, and without a word on whether it is erased."""
    return [Entry.of(each.row) for each in Entries.of(records, content=False).records]


def _erasures(snapshot: Snapshot, entries: Entries) -> Iterator[Record]:
    """The records that account for erased content."""
    pairs = zip(entries.records, entries.disclosures, strict=True)
    erased = [record.index for record, disclosure in pairs if disclosure == "erased"]
    unexplained = set(range(len(erased)))
    for record in _select(snapshot, erased[0], "kind", "erasure") if erased else ():
        if explained := unexplained & union(erased_by(record, erased)):
            yield record
            unexplained -= explained
            if not unexplained:
                return


def _stamps(snapshot: Snapshot, records: list[Record]) -> list[Stamp]:
    """Each authority's first stamp after the run's end, and after the last record."""
    numbered = [record.index for record in records if record.seq is not None]
    keys = snapshot.signers()
    chosen: dict[tuple[int, object], Stamp] = {}
    for last in {records[-1].index, *numbered[-1:]}:
        later = filter(holds_stamp, _select(snapshot, last + 1, "kind", KIND))
        for record in islice(later, _STAMPS_LOOKED_AT):
            if (last, record.name) not in chosen:
                stamp = Stamp.open(record, keys)
                if stamp.checkpoint.size > last:
                    chosen[last, record.name] = stamp
    return [stamp for _, stamp in sorted({s.record.index: s for s in chosen.values()}.items())]
