"""A bundle, and how it is checked with nothing else at hand."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import msgspec

from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence.documents import Document, readable, require_fit
from sealtrail.evidence.entries import Disclosure, Entries, Entry
from sealtrail.evidence.timestamps import Stamp
from sealtrail.proof.checkpoint import Checkpoint, KeyChange, NewerFormat, signers
from sealtrail.proof.cosignature import Cosignature, TreeHead, WitnessKey
from sealtrail.proof.merkle import Frontier, subtrees
from sealtrail.proof.note import NoteError, Verifier, from_base64, open_note
from sealtrail.trail import Record
from sealtrail.trail.kinds import RUN_ENDS
from sealtrail.trail.record import LEAF

POLICY, POLICY_DIGEST = "policy", "policy_digest"
_CITING = ("decision", "approval.request")


class RecordSubject(Document, tag="record"):
    index: int


class RunSubject(Document, tag="run"):
    id: str
    complete: bool


class Cosigned(Document):
    """A checkpoint of the trail's first records, signed by the trail and by a witness."""

    witness: str
    note: str


class Bundle(Document):
    """Records, and what ties them to one signed checkpoint."""

    format: Literal["sealtrail-bundle/1"]
    subject: RecordSubject | RunSubject
    signer: str
    checkpoint: str
    records: Sequence[Entry]
    erasures: list[Entry]
    timestamps: list[Entry]
    key_changes: list[str]
    proof: list[str]

    def _pieces(self) -> Iterator[bytes]:
        """The records one by one, so that the text of a long run is never in memory whole."""
        rest = readable(msgspec.structs.replace(self, records=[]))
        before, opening, after = rest.partition(b'\n  "records": [')
        if isinstance(self.records, Entries):  # Before any of it is written.
            require_fit(len(rest) + self.records.text_bytes + len(b"\n  "))
        yield before + opening
        for at, entry in enumerate(self.records):
            yield (b"," if at else b"") + entry.text()
        yield b"\n  " + after


class Bundle2(Bundle):
    """A bundle with policies or cosignatures, which a reader of version 1 would take for edits."""

    format: Literal["sealtrail-bundle/2"]  # type: ignore[assignment]
    policies: list[Entry]
    cosignatures: list[Cosigned]


@dataclass(frozen=True)
class Proved:
    """What a bundle's signer has signed. Whether to trust that key is for the caller."""

    checkpoint: Checkpoint
    records: list[Record]
    disclosures: list[Disclosure]
    erasures: list[Record]
    changes: list[KeyChange]
    stamps: list[Stamp]
    policies: dict[str, Record]
    """The `policy` records, by the digest under which the run's decisions cite them."""
    cosignatures: list[Cosignature]


def open_bundle(bundle: Bundle) -> Proved:
    """Check a bundle in the order of docs/format.md. Raises `Tampered` at the first fault."""
    judged_by, cosigned = (
        (bundle.policies, bundle.cosignatures) if isinstance(bundle, Bundle2) else ([], [])
    )

    # 1. The signatures.
    try:
        checkpoint = Checkpoint.open(bundle.checkpoint, [Verifier.parse(bundle.signer)])
        changes = [KeyChange.open(note) for note in bundle.key_changes]
        keys = signers(checkpoint.signer, changes)
    except NewerFormat as error:
        raise BadInput(f"The checkpoint is newer than this release: {error}.") from None
    except NoteError as error:
        raise Tampered(f"its checkpoint or a key was altered: {error}") from None
    for note, change in zip(bundle.key_changes, changes, strict=True):
        if signatures(note) != (1 if change.lost else 2):
            raise Tampered("a change of key has a line that none of its keys signed")
    cosignatures = [_cosignature(each, checkpoint.origin, keys) for each in cosigned]
    if len(set(cosignatures)) < len(cosignatures):
        raise Tampered("a cosignature was repeated")

    # 2. Each record's leaf, from what is shown of it.
    shown, erasing, stamping = map(_in_order, (bundle.records, bundle.erasures, bundle.timestamps))
    records, erasures, stamped = shown.records, erasing.records, stamping.records
    judging = _in_order(judged_by)
    leaves: dict[int, bytes] = {}
    for record in (*records, *erasures, *stamped, *judging.records):
        if leaves.setdefault(record.index, record.row[LEAF]) != record.row[LEAF]:
            raise Tampered(f"record {record.index}: it is shown twice, in different forms")

    # 3. The tree, now and as it was at each change of key, timestamp and cosignature.
    stamps = [Stamp.open(record, keys) for record in stamped]
    signed: list[Checkpoint | KeyChange | TreeHead] = [checkpoint, *changes]
    signed += [stamp.checkpoint for stamp in stamps]
    signed += [cosignature.head for cosignature in cosignatures]
    roots = _roots(leaves, {each.size for each in signed}, checkpoint.size, bundle.proof)
    if any(roots[each.size] != each.root for each in signed):
        raise Tampered("its records do not lead to what was signed: one, or the proof, was edited")

    # 4. What the bundle says about those records.
    _check_erasures(shown, erasures)
    if "erased" in erasing.disclosures + stamping.disclosures + judging.disclosures:
        raise Tampered("a supporting record is shown as erased, with no proof of that")
    _check_subject(bundle.subject, records)
    policies = _policies(judging.records, records)
    return Proved(
        checkpoint, records, shown.disclosures, erasures, changes, stamps, policies, cosignatures
    )


def cited_policies(records: Iterable[Record]) -> dict[str, int]:
    """The digest of each policy that judged a call, with the first record that cites it."""
    cited: dict[str, int] = {}
    for record in records:
        # Read through a copy, so that a long run's records do not all keep their meta decoded.
        if record.kind in _CITING and (digest := Record(record.row).meta.get(POLICY_DIGEST)):
            cited.setdefault(str(digest), record.index)
    return cited


def _policies(shown: list[Record], records: list[Record]) -> dict[str, Record]:
    """One that was sealed after a decision could have been written to fit it."""
    cited = cited_policies(records) if shown else {}
    policies = {str(each.meta.get(POLICY_DIGEST)): each for each in shown}
    if len(policies) < len(shown) or not all(
        each.kind == POLICY and each.index < cited.get(digest, 0)
        for digest, each in policies.items()
    ):
        raise Tampered("it shows as a policy a record that judged none of its calls")
    return policies


def _cosignature(given: Cosigned, origin: str, keys: list[Verifier]) -> Cosignature:
    """Whether to trust that witness is for the caller."""
    try:
        open_note(given.note, keys)
        found = Cosignature.open(given.note, [WitnessKey.parse(given.witness)])
        if found.note != given.note or found.head.origin != origin:
            raise NoteError("it is not of this trail alone")
    except NoteError as error:
        raise Tampered(f"a cosignature was altered: {error}") from None
    return found


def signatures(note: str) -> int:
    return note.rpartition("\n\n")[2].count("\n")


def _in_order(given: Sequence[Entry]) -> Entries:
    entries = Entries.checked(given)
    if any(first.index >= second.index for first, second in pairwise(entries.records)):
        raise Tampered("its records were repeated or reordered")
    return entries


def stretches(shown: Collection[int], sizes: Collection[int]) -> Iterator[tuple[int, int]]:
    """Cut a tree's leaves before and after each one that is shown, and at each earlier size."""
    return pairwise(sorted({0, *sizes, *shown, *(index + 1 for index in shown)}))


def _roots(
    leaves: Mapping[int, bytes], sizes: Collection[int], size: int, proof: Sequence[str]
) -> dict[int, bytes]:
    """The root at each size, with the proof's hashes standing for the leaves that are not shown."""
    if any(not 0 <= index < size for index in leaves) or max(sizes) > size:
        raise Tampered("it holds records that its checkpoint does not sign")
    frontier, hashes = Frontier(), iter(proof)
    roots = {0: frontier.root()}
    for start, end in stretches(leaves, sizes):
        if start in leaves:
            frontier.extend([leaves[start]])
        else:
            for level, _ in subtrees(start, end):
                frontier.extend([_hash(next(hashes, ""))], level)
        if end in sizes:
            roots[end] = frontier.root()
    if next(hashes, None) is not None:
        raise _misfit()
    return roots


def _hash(text: str) -> bytes:
    try:
        node = from_base64(text)
    except NoteError:
        raise _misfit() from None
    if len(node) != 32:
        raise _misfit()
    return node


def _misfit() -> Tampered:
    return Tampered("its proof does not fit its records: one of them was added, removed or edited")


def erased_by(erasure: Record, indexes: Sequence[int]) -> list[range]:
    """The places, among some ascending indexes, of those that a record says it erased."""
    try:
        ranges = msgspec.convert(erasure.meta.get("ranges"), list[tuple[int, int]])
    except msgspec.ValidationError:
        return []
    places = (range(bisect_left(indexes, a), bisect_right(indexes, z)) for a, z in ranges)
    return list(filter(None, places)) if erasure.kind == "erasure" else []


def union(ranges: Iterable[range]) -> set[int]:
    """Each number is visited once, however much the ranges overlap."""
    numbers: set[int] = set()
    reached = 0
    for each in sorted(ranges, key=lambda each: each.start):
        numbers.update(range(max(each.start, reached), each.stop))
        reached = max(reached, each.stop)
    return numbers


def _check_erasures(entries: Entries, erasures: Sequence[Record]) -> None:
    indexes = [record.index for record in entries.records]
    ranges = []
    for erasure in erasures:
        if not (erased := erased_by(erasure, indexes)):
            raise Tampered(f"record {erasure.index}: it is not an erasure of these records")
        ranges += erased
    sealed = union(ranges)
    for place, (index, disclosure) in enumerate(zip(indexes, entries.disclosures, strict=True)):
        if disclosure == "erased" and place not in sealed:
            raise Tampered(f"record {index}: content removed with no erasure record")
        if disclosure != "erased" and place in sealed:
            raise Tampered(f"record {index}: its content was erased, and is not shown so")


def _check_subject(subject: RecordSubject | RunSubject, records: Sequence[Record]) -> None:
    if isinstance(subject, RecordSubject):
        if [record.index for record in records] != [subject.index]:
            raise Tampered(f"it does not hold record {subject.index} alone, as it says")
        return
    if not records or any(record.run != subject.id for record in records):
        raise Tampered("its records are not those of the run that it names")
    numbered = [record for record in records if record.seq is not None]
    for seq, record in enumerate(numbered):
        if record.seq != seq:
            raise Tampered(f"the run's record number {seq} was left out")
    last = numbered[-1] if numbered else None
    finished = last and last.kind in RUN_ENDS and last.meta.get("records") == len(numbered)
    if subject.complete != bool(finished):
        said = "complete" if subject.complete else "unfinished"
        raise Tampered(f"it calls the run {said}, which its records do not bear out")
