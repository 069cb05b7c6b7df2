"""One unchanging view of a trail, with the proofs that tie it to its checkpoint."""

from __future__ import annotations

from functools import lru_cache

from sealtrail.errors import BadInput, StorageError, Tampered
from sealtrail.proof.checkpoint import Checkpoint, KeyChange, NewerFormat, signers
from sealtrail.proof.merkle import Frontier, includes
from sealtrail.proof.note import NoteError, Verifier
from sealtrail.store import Filter, Row, Session
from sealtrail.text import count
from sealtrail.trail.kinds import KEY_KINDS
from sealtrail.trail.record import LEAF, Record
from sealtrail.trail.seen import Sighting
from sealtrail.trail.state import State
from sealtrail.trail.tree import StoredTree
from sealtrail.trail.verdict import Problem

TRAIL_TABLE = "trail"
"""The state table with the trail's own facts."""
_MAX_KEY_CHANGES = 10_000


@lru_cache(maxsize=32)
def _open_head(signer: str, note: str) -> Checkpoint:
    return Checkpoint.open(note, [Verifier.parse(signer)])


class Snapshot:
    """What the key named in the head has signed. Whether to trust that key is for the caller."""

    def __init__(self, session: Session, heads: list[Row] | None = None) -> None:
        heads = session.heads() if heads is None else heads
        try:
            if len(heads) != 1 or tuple(map(type, heads[0])) != (str, str):
                raise NoteError("it is missing, or not the only one")
            self.checkpoint = _open_head(*heads[0])
        except NewerFormat as error:
            raise StorageError(f"The trail is newer than this release: {error}.") from None
        except NoteError as error:
            raise Tampered(
                f"The checkpoint was altered: {error}. Run `sealtrail verify` on the trail."
            ) from None
        self.session = session
        self.size = self.checkpoint.size
        self.state = State(session, self.checkpoint.state)
        self.tree = StoredTree(session)

    @property
    def now(self) -> int:
        """The time by the clock of `Transaction.now`."""
        return self.session.now()

    def record(self, index: int) -> Record:
        """A record, proved to be the one that was sealed at this index."""
        if type(index) is not int or not 0 <= index < self.size:
            raise BadInput(
                f"There is no record {index!r}: the trail has {self.size:,}, numbered from 0."
            )
        rows = self.session.select(Filter(index, index + 1), 1)
        if not rows:
            raise Tampered(f"Record {index} was deleted. Run `sealtrail verify` on the trail.")
        record = Record(rows[0])
        self.prove(record)
        return record

    def prove(self, record: Record) -> list[bytes]:
        """The RFC 6962 inclusion proof of a record. Raises unless it holds."""
        proof = self.tree.inclusion_proof(record.index, self.size)
        root = self.checkpoint.root
        if not (
            record.consistent and includes(root, self.size, record.index, record.row[LEAF], proof)
        ):
            raise Tampered(
                f"Record {record.index} differs from what was signed."
                " Run `sealtrail verify` on the trail."
            )
        return proof

    def key_records(self) -> list[Record]:
        """The changes of key, oldest first. Each has its signed note in `meta["note"]`."""
        rows = self.session.select(Filter(0, self.size, {"kind": KEY_KINDS}), _MAX_KEY_CHANGES)
        return [Record(row) for row in rows]

    def key_changes(self) -> list[KeyChange]:
        changes = []
        for record in self.key_records():
            self.prove(record)
            try:
                change = KeyChange.open(str(record.meta.get("note")))
                if (change.size, change.root) != (record.index, self.tree.root(record.index)):
                    raise NoteError("it was signed for other records")
            except NoteError as error:
                raise Tampered(
                    f"The change of key in record {record.index} is false: {error}."
                ) from None
            changes.append(change)
        return changes

    def signers(self) -> list[Verifier]:
        """Every key that has signed this trail, oldest first."""
        try:
            return signers(self.checkpoint.signer, self.key_changes())
        except NoteError as error:
            raise Tampered(f"The wrong key signed the trail: {error}.") from None

    def follows(self) -> dict[str, int]:
        """The trails whose place this one took on purpose, each with its last known size."""
        return dict(self.state.get(TRAIL_TABLE, "follows", {}))

    def departure_from(self, earlier: Checkpoint) -> str | None:
        """How this trail fails to go on from an earlier checkpoint, if it does."""
        if earlier.origin == self.checkpoint.origin:
            return self.difference_from(earlier)
        if self.follows().get(earlier.origin, -1) >= earlier.size:
            return None
        return (
            f"another trail was put in the place of {earlier.origin},"
            f" which had {count(earlier.size, 'record')}"
        )

    def departure_since(self, seen: Sighting) -> str | None:
        """How this trail fails to go on from what was seen at its location, if it does.

        A restore gives up what was sealed at its own location before it, whoever sealed that. So
        one restore serves every worker. A copy that was restored elsewhere, or while the live
        trail went on, gives up nothing here.
        """
        earlier = seen.checkpoint
        restored = self.state.get(TRAIL_TABLE, "restored")
        if not restored or earlier.origin not in self.follows():
            return self.departure_from(earlier)
        place, time = restored
        if place == seen.place:
            return None if seen.time < time else self.departure_from(earlier)
        fault = self.departure_from(earlier) or self.difference_from(earlier)
        return fault and f"it was restored at another location, and {fault}"

    def difference_from(self, earlier: Checkpoint) -> str | None:
        """How this trail fails to hold the records that an earlier checkpoint signed."""
        if self.size < earlier.size:
            what = "signed earlier but not here; the end was cut off, or this is an older copy"
            return Problem.at(self.size, earlier.size - 1, what)
        same_size = self.size == earlier.size
        root = self.checkpoint.root if same_size else self._proved_root(earlier.size)
        if root != earlier.root:
            return Problem.at(0, earlier.size - 1, "not as signed earlier")
        if same_size and self.checkpoint.state != earlier.state:
            return "its state is not the one that was signed earlier"
        if earlier.signer != self.checkpoint.signer and earlier.signer not in self.signers():
            return f"it was signed again by another key than {earlier.signer}"
        return None

    def _proved_root(self, size: int) -> bytes:
        prefix = self.tree.extended(Frontier(), size)
        if self.tree.extended(prefix, self.size).root() != self.checkpoint.root:
            raise Tampered("The trail differs from what was signed. Run `sealtrail verify` on it.")
        return prefix.root()
