"""When a witness cosigns: the checks of c2sp.org/tlog-witness, in its order."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from sealtrail.proof.checkpoint import KeyChange
from sealtrail.proof.cosignature import Cosignature, Submission, TreeHead
from sealtrail.proof.merkle import extends
from sealtrail.proof.note import NoteError, Verifier, open_note
from sealtrail.witness.folder import Held, WitnessFolder

_log = logging.getLogger("sealtrail")


class Reply(NamedTuple):
    status: int
    text: str
    content_type: str = "text/plain; charset=utf-8"


def add_checkpoint(folder: WitnessFolder, body: str, rotations: Sequence[str] = ()) -> Reply:
    """Answer a submission. Whatever the answer rests on is on disk before it is returned."""
    try:
        submission = Submission.parse(body)
        head = submission.head
    except NoteError as error:
        return Reply(400, f"The request is malformed: {error}.\n")

    # One transaction from the comparison to the update, or a race could take the witness back.
    with folder.transaction():
        # 1. The origin is known, and not closed.
        if (held := folder.held(head.origin)) is None:
            return Reply(404, "This trail is not let in. See `sealtrail witness allow`.\n")
        if held.successor:
            return Reply(410, "Another trail has taken the place of this one.\n")

        # 2. Its key signed the checkpoint.
        try:
            held = _rotated(held, head, rotations)
            key = Verifier.parse(held.key)
            text, signed = open_note(submission.note, [key])
        except NoteError as error:
            return Reply(403, f"The checkpoint is refused: {error}.\n")

        # 3. The old size is the one that was last cosigned.
        if submission.old_size > head.size:
            return Reply(400, "The old size is above the checkpoint's.\n")
        if submission.old_size != held.size:
            if head.size == held.size and head.root != held.root:  # A rewrite, whatever it says.
                _keep_conflict(folder, held, head, body)
            return Reply(409, f"{held.size}\n", "text/x.tlog.size")

        # 4. The new tree extends that one.
        if not extends(head.root, head.size, held.root, held.size, submission.proof):
            if held.size and (head.size, head.root) != (held.size, held.root):
                _keep_conflict(folder, held, head, body)
            return Reply(422, "The checkpoint does not extend the one that was last cosigned.\n")

        now = int(time.time())
        line = Cosignature.line(text, folder.signer, now)
        note = f"{text}\n{key.line(signed[key])}{line}"
        folder.hold(replace(held, size=head.size, root=head.root, note=note, time=now))
        return Reply(200, line)


def rotate_key(folder: WitnessFolder, body: str) -> Reply:
    """Our one addition to the protocol: a submission that comes with the trail's rotations."""
    try:
        *rotations, submission = msgspec.json.decode(body, type=list[str])
    except (ValueError, msgspec.DecodeError):
        return Reply(400, "The request is not a JSON list of rotations and a submission.\n")
    return add_checkpoint(folder, submission, rotations)


def _rotated(held: Held, head: TreeHead, rotations: Sequence[str]) -> Held:
    """Follow the rotations from the key that is held. A lost key is for the operator alone."""
    for rotation in map(Submission.parse, rotations):
        if rotation.note.split("\n", 2)[1:2] != [held.key]:  # It was followed earlier.
            continue
        change = KeyChange.open(rotation.note)
        retired = f"{held.retired} {held.key}".strip()
        if change.lost or str(change.new) in retired.split():
            raise NoteError("that change of key needs the witness's operator")
        # A key may sign several trails, and a rotation hands on only the one that it was made in.
        if not change.size or not extends(
            head.root, head.size, change.root, change.size, rotation.proof
        ):
            raise NoteError("the rotation is not of this trail")
        held = replace(held, key=str(change.new), retired=retired)
    return held


def _keep_conflict(folder: WitnessFolder, held: Held, head: TreeHead, body: str) -> None:
    if folder.keep_conflict(held, head.size, head.root, body):
        _log.warning(
            "%s was submitted with a history that does not extend its first %d records."
            " `sealtrail witness status` shows the evidence.",
            held.origin,
            held.size,
        )
