"""Making a bundle from a trail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence.bundles import (
    POLICY,
    POLICY_DIGEST,
    Bundle,
    Bundle2,
    Cosigned,
    Proved,
    RecordSubject,
    RunSubject,
    cited_policies,
    erased_by,
    open_bundle,
    stretches,
    union,
)
from sealtrail.evidence.entries import Entries, Entry, require_room
from sealtrail.evidence.timestamps import KIND, Stamp, holds_stamp
from sealtrail.proof.cosignature import Cosignature
from sealtrail.proof.note import to_base64
from sealtrail.store import Filter
from sealtrail.trail import Record, Run, Snapshot, Trail
from sealtrail.trail.kinds import RUN_ENDS
from sealtrail.trail.witnesses import first_cosignature, witnessed

_PAGE = 256
_STAMPS_LOOKED_AT = 64


def bundle(
    trail: Trail, index: int | None = None, *, run: Run | str | None = None, content: bool = True
) -> Bundle:
    """The proof of one record, or of one run with its policies. Nobody is contacted.

    `content=False` leaves out the policies, and all that can be erased.
    """
    return prove(trail, index, run, content)[0]


def prove(
    trail: Trail,
    index: int | None,
    run: Run | str | None,
    content: bool,
    fresh: Sequence[Cosignature] = (),
    *,
    for_manifest: bool = False,
) -> tuple[Bundle, Proved]:
    """A bundle, checked as its reader will check it.

    `fresh` are cosignatures that are not on the trail. A manifest has no place for any, and can
    sum up a run that is too large for a file.
    """
    if (index is None) == (run is None):
        raise BadInput("Name what to prove: a record's index or a run, and not both.")
    with trail.snapshot() as snapshot:
        subject: RecordSubject | RunSubject
        if index is not None:
            entries = Entries.of([snapshot.record(index)], content=content)
            subject = RecordSubject(index)
        else:
            run_id = run.id if isinstance(run, Run) else trail.capture.identifier(str(run))
            if run_id and not for_manifest:
                require_room(_select(snapshot, 0, "run", run_id), content=content)
            records = _select(snapshot, 0, "run", run_id) if run_id else ()
            entries = Entries.of(records, content=content, must_fit=not for_manifest)
            if not entries:
                raise BadInput(f"There is no run {run_id!r} in {trail.location}. Check its id.")
            ended = any(each.kind in RUN_ENDS and each.seq is not None for each in entries.records)
            subject = RunSubject(run_id, ended)
        judged = entries.records if content and run is not None else []
        policies, erasures = _policies(snapshot, judged), list(_erasures(snapshot, entries))
        cosigned = [] if for_manifest else _cosignatures(snapshot, entries.records, erasures, fresh)
        made = _assemble(snapshot, subject, entries, erasures, policies, cosigned)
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


def _assemble(
    snapshot: Snapshot,
    subject: RecordSubject | RunSubject,
    entries: Entries,
    erasures: list[Record],
    policies: list[Record],
    cosignatures: list[Cosignature],
) -> Bundle:
    stamps = _stamps(snapshot, entries.records)
    stamped = [stamp.record for stamp in stamps]
    changes = snapshot.key_records()
    shown = {each.index for each in (*entries.records, *erasures, *stamped, *policies)}
    sizes = {snapshot.size, *(r.index for r in changes), *(s.checkpoint.size for s in stamps)}
    sizes.update(each.head.size for each in cosignatures)
    fields = (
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
    if not (policies or cosignatures):
        return Bundle("sealtrail-bundle/1", *fields)
    cosigned = [Cosigned(str(each.witness), each.note) for each in cosignatures]
    return Bundle2(
        "sealtrail-bundle/2", *fields, list(Entries.of(policies, content=True)), cosigned
    )


def _policies(snapshot: Snapshot, records: list[Record]) -> list[Record]:
    """The text of each policy that these records cite, as it was last sealed before they did."""
    found = []
    for digest, end in cited_policies(records).items():
        policies = {"kind": [POLICY]}
        while rows := snapshot.session.select(Filter(0, end, policies), 1, newest_first=True):
            record = Record(rows[0])
            if record.meta.get(POLICY_DIGEST) == digest and not record.erased:
                found.append(record)
                break
            end = record.index
    return sorted(found, key=lambda record: record.index)


def _cosignatures(
    snapshot: Snapshot, records: list[Record], erasures: list[Record], fresh: Sequence[Cosignature]
) -> list[Cosignature]:
    """Each witness's first after the run's end, its last record and its erasure; or its newest."""
    chosen = []
    for witness in witnessed(snapshot, removed=True):
        for last in [*_ends(records), *(each.index for each in erasures[-1:])]:
            found = first_cosignature(snapshot, witness.key, last)
            if not found or found.head.size <= last:
                found = next((each for each in fresh if each.witness == witness.key), found)
            if found and found.head.size > records[0].index:
                chosen.append(found)
    return list(dict.fromkeys(chosen))


def _ends(records: list[Record]) -> list[int]:
    """The index of a run's last numbered record, and that of the last record of all."""
    numbered = next((record for record in reversed(records) if record.seq is not None), records[-1])
    return sorted({numbered.index, records[-1].index})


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
    keys = snapshot.signers()
    chosen: dict[tuple[int, object], Stamp] = {}
    for last in _ends(records):
        later = filter(holds_stamp, _select(snapshot, last + 1, "kind", KIND))
        for record in islice(later, _STAMPS_LOOKED_AT):
            if (last, record.name) not in chosen:
                stamp = Stamp.open(record, keys)
                if stamp.checkpoint.size > last:
                    chosen[last, record.name] = stamp
    return [stamp for _, stamp in sorted({s.record.index: s for s in chosen.values()}.items())]
