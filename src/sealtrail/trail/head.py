"""The signed head of a trail, and the checks that come before anything is signed over it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from hashlib import sha256
from shlex import quote

from nacl.secret import SecretBox

from sealtrail.errors import KeyProblem, Tampered
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.merkle import Frontier
from sealtrail.proof.note import Signer
from sealtrail.store import Session
from sealtrail.trail.keys import Keyring
from sealtrail.trail.seen import Seen, Sighting
from sealtrail.trail.snapshot import TRAIL_TABLE, Snapshot


@dataclass(slots=True)
class Head:
    """A head that this process has signed or checked, with what it takes to extend it."""

    origin: str
    frontier: Frontier
    signer: Signer
    secret: bytes = field(repr=False)
    """Keys the digests of calls. It is stored encrypted, so it can outlast a signing key."""
    checkpoint: Checkpoint | None
    witnessed: bool = False
    """Whether the trail has ever had a witness."""
    time: int = 0
    """When it was last seen to be the newest, by the store's clock."""

    @classmethod
    def first(cls, signer: Signer) -> Head:
        return cls(new_origin(), Frontier(), signer, os.urandom(32), None)

    def wrapped_secret(self) -> str:
        return bytes(_box(self.signer).encrypt(self.secret)).hex()


def new_origin() -> str:
    return f"sealtrail/{os.urandom(16).hex()}"


def _box(signer: Signer) -> SecretBox:
    return SecretBox(sha256(b"sealtrail secret\n" + signer.seed).digest())


def _unwrapped(snapshot: Snapshot, signer: Signer) -> bytes:
    return _box(signer).decrypt(bytes.fromhex(snapshot.state.get(TRAIL_TABLE, "secret")))


def stored_secret(snapshot: Snapshot, keys: Keyring) -> bytes:
    """The trail's secret, for a reader that has its key."""
    if (signer := keys.signer_for(snapshot.checkpoint.signer)) is None:
        raise KeyProblem("This needs the trail's signing key. Set SEALTRAIL_KEY to it.")
    return _unwrapped(snapshot, signer)


def checked_head(
    snapshot: Snapshot, signer: Signer, frontier: Frontier, secret: bytes = b""
) -> Head:
    """The stored head, once its stored hashes are shown to lead from `frontier` to its root."""
    checkpoint = snapshot.checkpoint
    grown = snapshot.tree.extended(frontier, checkpoint.size)
    if grown.root() != checkpoint.root:
        raise Tampered("The trail differs from what was signed. Run `sealtrail verify` on it.")
    if not secret and signer.verifier == checkpoint.signer:
        secret = _unwrapped(snapshot, signer)
    witnessed = snapshot.state.digest("witness") is not None
    return Head(checkpoint.origin, grown, signer, secret or os.urandom(32), checkpoint, witnessed)


def adopt(
    session: Session, location: str, known: Head | None, keys: Keyring, seen: Seen
) -> tuple[Head, list[Checkpoint]]:
    """The head to extend, or an error that says why this trail must not be extended.

    With it come the checkpoints seen here that a restore gave up without knowing of them.
    """
    before = known.checkpoint if known else None
    stored = session.heads()
    if known and before and stored == [(str(before.signer), before.note)]:
        return known, []
    snapshot = Snapshot(session, stored)
    now = snapshot.checkpoint
    same_hand = before and (before.origin, before.signer) == (now.origin, now.signer)
    if known and before and same_hand and now.size > before.size:  # Another writer went on.
        return checked_head(snapshot, known.signer, known.frontier, known.secret), []

    sightings = [Sighting(before, seen.place, known.time)] if known and before else []
    sightings += filter(None, [seen.sighting()])
    for sighting in sightings:
        if fault := snapshot.departure_since(sighting):
            raise Tampered(
                f"{location} cannot be extended: {fault}. Put the right file back, or if this is"
                f" intended, run `sealtrail restore {quote(location)}`."
            )
    if (signer := keys.signer_for(now.signer)) is None:
        raise KeyProblem(
            f"{location} is signed by a key that is not here: {now.signer}\n"
            "Set SEALTRAIL_KEY to that key (`sealtrail keys export` prints it where it is kept),"
            " point SEALTRAIL_HOME at the folder that holds it, or use another path for a new"
            f" trail. If the key is lost, run `sealtrail keys recover {quote(location)}`."
        )
    if (elsewhere := seen.of(now.origin)) and (fault := snapshot.departure_from(elsewhere)):
        raise Tampered(
            f"{location} is a copy of a trail that went on elsewhere: {fault}. Use the newest"
            f" copy, or run `sealtrail restore {quote(location)}` to go on from this one."
        )
    snapshot.signers()  # A retired key may still be here, for the sake of other trails.
    lost = {each.checkpoint for each in sightings if snapshot.departure_from(each.checkpoint)}
    return checked_head(snapshot, signer, Frontier()), sorted(lost, key=lambda each: each.size)
