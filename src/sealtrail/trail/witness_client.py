"""Asking one witness to cosign a trail, and for the newest checkpoint that it holds."""

from __future__ import annotations

import json
import os
import re
import shlex
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Literal

from sealtrail.errors import BadInput, KeyProblem, SealtrailError, Tampered
from sealtrail.outbound import PostFailed, http_address, request
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.cosignature import (
    Cosignature,
    Submission,
    TreeHead,
    WitnessKey,
    checkpoint_path,
)
from sealtrail.proof.merkle import consistency_path, extends, fold
from sealtrail.proof.note import NoteError, Signer, sign_note
from sealtrail.store import Store
from sealtrail.text import count
from sealtrail.trail.keys import Keyring, read_text
from sealtrail.trail.snapshot import Snapshot

Cause = Literal["unreachable", "refused", "conflict"]
"""It gave no valid answer; its operator must let the trail in; it holds another history."""

MAX_REPLY_BYTES = 128 * 1024
_ATTEMPTS = 8
_CLOCK_SKEW = timedelta(days=1)
_SIZE_REPLY = re.compile(rb"[0-9]{1,19}\n")


class WitnessFailed(SealtrailError):
    """A witness gave no cosignature. The next one that it gives covers these records too."""

    def __init__(self, message: str, cause: Cause = "unreachable") -> None:
        super().__init__(message)
        self.cause: Cause = cause


def parse_witness_key(given: str | os.PathLike[str] | WitnessKey) -> WitnessKey:
    """A witness's verifier key, given as itself or as a file that holds it."""
    text, source = str(given), "That"
    if os.path.exists(text):
        text, source = read_text(Path(text)), text
    words = [word for line in text.splitlines() for word in line.partition("#")[0].split()]
    try:
        if len(words) != 1:
            raise NoteError(f"it has {count(len(words), 'word')}, and a key is one")
        if "+" not in words[0]:
            raise NoteError("it is neither a file nor a key")
        return WitnessKey.parse(words[0].strip("\"'"))
    except NoteError as error:
        raise KeyProblem(
            f"{source} is not a witness's verifier key: {error}."
            " Use what `sealtrail witness init` printed."
        ) from None


def parse_witness_url(url: str) -> str:
    """The address under which a witness has its paths."""
    parts = http_address(url)
    if not parts or not re.fullmatch("[!-~]{1,2000}", url.strip()):
        raise BadInput("A witness's address is an http:// or https:// URL, in ASCII.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise BadInput(
            "A witness's address is no secret, so it takes no user, password or query."
            " A witness knows a trail by its signature."
        )
    return parts.geturl().rstrip("/").removesuffix("/add-checkpoint")


def newest_checkpoint(url: str, origin: str, timeout: float) -> tuple[str | None, bool]:
    """The note that a witness serves for an origin, unverified, and whether it has closed that."""
    status, reply = _ask(url, checkpoint_path(origin), timeout)
    if status not in (200, 404, 410):
        raise _unusable(url, f"it answered with HTTP status {status}")
    return None if status == 404 else reply.decode(errors="replace"), status == 410


@dataclass(frozen=True)
class WitnessClient:
    store: Store
    keys: Keyring
    url: str
    key: WitnessKey
    timeout: float

    def submit(self, old_size: int, *, again: bool = False) -> Cosignature:
        """Get the newest checkpoint cosigned, and verify the answer. Raises `WitnessFailed`.

        `old_size` is where the witness is thought to be. With `again`, the tree of that size is
        submitted once more, which shows whether the witness still agrees.
        """
        rotating, deadline = False, time.monotonic() + self.timeout
        for _ in range(_ATTEMPTS):
            with self.store.reading() as session:  # Let go before the witness is asked.
                snapshot = Snapshot(session)
                checkpoint = snapshot.checkpoint
                command = allow_command(checkpoint, snapshot.follows())
                if old_size > snapshot.size:
                    raise self._conflict(f"it has seen {count(old_size, 'record')}")
                size = old_size if again else snapshot.size
                head = TreeHead(checkpoint.origin, size, root_at(snapshot, size))
                note = sign_note(str(head), self._signer(checkpoint))
                path, body = "/add-checkpoint", str(_submission(snapshot, old_size, size, note))
                if rotating:
                    if not (rotations := _rotations(snapshot)):
                        raise self._refusal(command, "does not accept this trail's key")
                    path, body = "/rotate-key", json.dumps([*rotations, body])
            if (left := deadline - time.monotonic()) <= 0:
                raise _unusable(self.url, "it is too slow")
            status, reply = _ask(self.url, path, left, body)
            told = int(reply) if status == 409 and _SIZE_REPLY.fullmatch(reply) else None
            if status == 200:
                return self._verified(note, head, reply)
            if told is not None and told != old_size:
                old_size, again = told, False
            elif status in (409, 422):  # Version 1.0 of the protocol has 409 for another root.
                raise self._conflict(f"its first {count(old_size, 'record')} are different")
            elif status == 410:
                raise self._conflict("its operator let in a restored trail in this one's place")
            elif status == 403 and not rotating:
                rotating, again = True, False
            elif rotating and 400 <= status < 500:  # Only our witness follows a rotation.
                raise self._refusal(command, "does not accept this trail's key")
            elif status == 404:
                raise self._refusal(command, "does not know this trail, or is at another path")
            else:
                raise _unusable(self.url, f"it answered with HTTP status {status}")
        raise _unusable(self.url, "it named another size at each attempt")

    def _signer(self, checkpoint: Checkpoint) -> Signer:
        if signer := self.keys.signer_for(checkpoint.signer):
            return signer
        raise KeyProblem(
            f"Asking a witness needs the trail's key, which is not here: {checkpoint.signer}"
        )

    def _verified(self, note: str, head: TreeHead, reply: bytes) -> Cosignature:
        try:
            cosignature = Cosignature.open(note + reply.decode(errors="replace"), [self.key])
            if cosignature.head != head or not cosignature.note.startswith(note):
                raise NoteError("it is for another checkpoint")
            if cosignature.time > datetime.now(timezone.utc) + _CLOCK_SKEW:
                raise NoteError("it is dated more than a day ahead")
        except NoteError as error:
            raise WitnessFailed(
                f"The answer from {self.url} is no cosignature by {self.key}: {error}."
                " Check the address and the key with the witness's operator."
            ) from None
        return cosignature

    def _refusal(self, command: str, what: str) -> WitnessFailed:
        return WitnessFailed(
            f"The witness at {self.url} {what}. Its operator must let in a new or restored trail,"
            f" or a recovered key, with: {command}",
            "refused",
        )

    def _conflict(self, how: str) -> WitnessFailed:
        return WitnessFailed(
            f"The witness at {self.url} holds another history of this trail: {how}. This is an"
            " older copy, or one of the two was rewritten. Put the right one back; or run"
            " `sealtrail restore` on this one, and have the witness's operator let it in.",
            "conflict",
        )


def allow_command(checkpoint: Checkpoint, replaces: Iterable[str] = ()) -> str:
    """What a witness's operator runs to let this trail in, in the place of any others."""
    words = [checkpoint.origin, str(checkpoint.signer)]
    words += [word for origin in replaces for word in ("--replaces", origin)]
    return f"sealtrail witness allow FOLDER {shlex.join(words)}"


def root_at(snapshot: Snapshot, size: int) -> bytes:
    """The root over the first records, proved against the checkpoint."""
    root, signed = snapshot.tree.root(size), snapshot.checkpoint
    if not extends(signed.root, signed.size, root, size, _proof(snapshot, size, signed.size)):
        raise Tampered("The trail differs from what was signed. Run `sealtrail verify` on it.")
    return root


def _proof(snapshot: Snapshot, old_size: int, size: int) -> list[bytes]:
    path = consistency_path(old_size, size)
    return [fold([node for _, node in snapshot.tree.covering(*span)]) for span in path]


def _submission(snapshot: Snapshot, old_size: int, size: int, note: str) -> Submission:
    root_at(snapshot, old_size)  # Damaged storage must not look like a rewrite to the witness.
    return Submission(old_size, _proof(snapshot, old_size, size), note)


def _rotations(snapshot: Snapshot) -> list[str]:
    """Each rotation since the last lost key, with the proof that it belongs to this tree."""
    rotations: list[str] = []
    for record in snapshot.key_records():
        if record.kind == "key.lost":
            rotations.clear()
        else:
            note = str(record.meta.get("note"))
            rotations.append(str(_submission(snapshot, record.index, snapshot.size, note)))
    return rotations


def _ask(url: str, path: str, timeout: float, body: str = "") -> tuple[int, bytes]:
    headers = {"Content-Type": "text/plain; charset=utf-8"} if body else {}
    try:
        return request(url + path, timeout, MAX_REPLY_BYTES, body.encode() or None, headers)
    except PostFailed as error:
        raise _unusable(url, str(error)) from None


def _unusable(url: str, why: str) -> WitnessFailed:
    return WitnessFailed(
        f"The witness at {url} cannot be reached: {why}. Check the address, or try again later."
    )
