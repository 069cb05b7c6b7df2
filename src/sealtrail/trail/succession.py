"""Deliberate breaks in a trail's life: a new key, or going on from a copy. Each is a record."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from sealtrail.errors import BadInput, KeyProblem, NoTrail, Tampered
from sealtrail.proof.checkpoint import Checkpoint, KeyChange
from sealtrail.proof.merkle import Frontier
from sealtrail.proof.note import Signer, Verifier
from sealtrail.trail import keys
from sealtrail.trail.head import adopt, checked_head, new_origin
from sealtrail.trail.record import Draft, Record
from sealtrail.trail.seen import Seen
from sealtrail.trail.snapshot import TRAIL_TABLE, Snapshot
from sealtrail.trail.transaction import Batch
from sealtrail.trail.verify import verify
from sealtrail.trail.writer import Writer, cite


def rotate_key(writer: Writer, new: Signer | None) -> Record:
    """Hand the trail to a new key, in a record that both keys sign."""
    if new is None and writer.keys.supplied:
        spare = writer.keys.signers()[0]
        with writer.store.reading() as session:
            if spare.verifier == Snapshot(session).checkpoint.signer:
                raise KeyProblem(
                    "The key comes from SEALTRAIL_KEY, so its successor must too. Put a key from"
                    " `sealtrail keys generate` in front of the present one, with a space between,"
                    " on every worker; then rotate."
                )
        new = spare
    successor = new or keys.generate()

    def change(snapshot: Snapshot) -> Batch:
        location = writer.store.location
        head, _ = adopt(snapshot.session, location, writer.head, writer.keys, writer.seen)
        if successor.verifier in snapshot.signers():
            raise BadInput("That key has signed this trail before. Rotate to a new one.")
        if not writer.keys.signer_for(successor.verifier):
            writer.keys.keep(successor)  # First, so that a crash cannot lose it.
        batch = Batch(snapshot.session, replace(head, signer=successor), {})
        return _hand_over(batch, "key.rotate", snapshot.checkpoint, head.signer)

    return _commit(writer, change)


def recover_key(writer: Writer, trusted: Collection[Verifier]) -> Record:
    """Go on under this machine's key, in a record that says the old one is lost."""
    verified = _verified(writer, trusted, writer.seen)
    if writer.keys.signer_for(verified.signer):
        raise BadInput("This trail's key is here, so it is not lost. Use `sealtrail keys rotate`.")

    def change(snapshot: Snapshot) -> Batch:
        _require_unchanged(snapshot, verified)
        successor = writer.keys.default()
        if successor.verifier in snapshot.signers():  # A retired key never signs again.
            if writer.keys.supplied:
                raise KeyProblem(
                    "The first key in SEALTRAIL_KEY was retired from this trail. Put a key from"
                    " `sealtrail keys generate` in front of it, with a space between; then recover."
                )
            writer.keys.keep(successor := keys.generate())
        batch = Batch(snapshot.session, checked_head(snapshot, successor, Frontier()), {})
        return _hand_over(batch, "key.lost", verified, None)

    return _commit(writer, change)


def restore(writer: Writer) -> Record:
    """Go on from a copy that is behind, or out of place, under a new origin."""
    verified = _verified(writer, writer.keys.trusted(), None)
    if (signer := writer.keys.signer_for(verified.signer)) is None:
        raise KeyProblem(f"Restoring needs the trail's key, {verified.signer}. Set SEALTRAIL_KEY.")

    def change(snapshot: Snapshot) -> Batch:
        _require_unchanged(snapshot, verified)
        seen = (writer.seen.here(), writer.seen.of(verified.origin))
        left = [c for c in dict.fromkeys(seen) if c and snapshot.departure_from(c)]
        head = replace(checked_head(snapshot, signer, Frontier()), origin=new_origin())
        batch = Batch(snapshot.session, head, {})
        cite(batch, "trail.restore", [verified, *left])
        batch.state.put(TRAIL_TABLE, "restored", [writer.seen.place, snapshot.now])
        return batch

    return _commit(writer, change)


def _hand_over(batch: Batch, kind: str, after: Checkpoint, old: Signer | None) -> Batch:
    new = batch.head.signer
    batch.state.put(TRAIL_TABLE, "secret", batch.head.wrapped_secret())
    note = KeyChange.sign(after, old, new)
    batch.add(Draft.own(kind, {"old": str(after.signer), "new": str(new.verifier), "note": note}))
    return batch


def _verified(writer: Writer, trusted: Collection[Verifier], seen: Seen | None) -> Checkpoint:
    """Nothing is signed over that has not been checked."""
    verdict = verify(writer.store, trusted, seen)
    if verdict.intact and verdict.checkpoint:
        return verdict.checkpoint
    problem = verdict.problems[0]
    if verdict.status == "missing":
        raise NoTrail(problem)
    if verdict.status == "untrusted":
        raise KeyProblem(
            f"{writer.store.location} is consistent, but {problem}\nIf your own records show that"
            " this is the trail's key, run `sealtrail keys trust` with it, and try again."
        )
    raise Tampered(f"{writer.store.location} does not verify: {problem}. Use a sound copy.")


def _require_unchanged(snapshot: Snapshot, verified: Checkpoint) -> None:
    if snapshot.checkpoint != verified:
        raise BadInput("The trail is being written. Stop its writers, and try again.")


def _commit(writer: Writer, change: Callable[[Snapshot], Batch]) -> Record:
    with writer.store.reading():  # Raises where there is no trail, rather than create one.
        pass
    with writer.queue.alone:
        with writer.store.writing() as session:
            batch = change(Snapshot(session))
            head, now = batch.seal(), session.now()
        writer.advance(head, now)
    writer.settle()
    return Record(batch.rows[-1])
