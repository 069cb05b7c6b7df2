"""What a witness signs (c2sp.org/tlog-cosignature), and what it is sent (c2sp.org/tlog-witness)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from hashlib import sha256

from sealtrail.proof.note import (
    COSIGNATURE_V1,
    NoteError,
    Signer,
    Verifier,
    from_base64,
    open_note,
    split_note,
    to_base64,
)

MAX_PROOF_HASHES = 63
_SIZE = r"(0|[1-9][0-9]{0,17})"
_TREE_HEAD = re.compile(rf"([^\n]+)\n{_SIZE}\n(\S{{44}})\n(?:[^\n]+\n)*")
_OLD_SIZE = re.compile(rf"old {_SIZE}")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LAST_SECOND = 253_402_300_799  # Of the year 9999, where `datetime` ends.


@dataclass(frozen=True)
class TreeHead:
    """The three standard lines of a checkpoint. Some witnesses refuse any more than these."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, text: str) -> TreeHead:
        """From a checkpoint's text, whatever its extension lines."""
        if not (match := _TREE_HEAD.fullmatch(text)):
            raise NoteError("it is not a checkpoint")
        return cls(match[1], int(match[2]), _hash(match[3]))

    def __str__(self) -> str:
        return f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"


class WitnessKey(Verifier):
    """A witness's public key. Its signatures start with the time at which they were made."""

    TYPE = COSIGNATURE_V1

    @classmethod
    def of(cls, signer: Signer) -> WitnessKey:
        return cls(signer.name, signer.verifier.public_key)

    def check(self, text: str, signature: bytes) -> None:
        super().check(_cosigned_message(text, _seconds(signature)), signature[8:])


@dataclass(frozen=True)
class Cosignature:
    """A witness's word that, at this time, this tree extended all that it had seen of the trail."""

    witness: WitnessKey
    head: TreeHead
    time: datetime
    note: str
    """The checkpoint with two signatures: the trail's, then the witness's."""

    @staticmethod
    def line(text: str, signer: Signer, seconds: int) -> str:
        """What a witness adds to the checkpoint with this text."""
        signature = signer.sign(_cosigned_message(text, seconds))
        return WitnessKey.of(signer).line(seconds.to_bytes(8, "big") + signature)

    @classmethod
    def open(cls, note: str, witnesses: Iterable[WitnessKey]) -> Cosignature:
        """The cosignature in `note`, if one of `witnesses` made it; else raises `NoteError`."""
        text, signed = open_note(note, witnesses)
        witness, signature = next(iter(signed.items()))
        if not 0 < (seconds := _seconds(signature)) <= _LAST_SECOND:
            raise NoteError("its time is impossible")
        first_line = note[len(text) + 1 :].partition("\n")[0]
        kept = f"{text}\n{first_line}\n{witness.line(signature)}"
        return cls(witness, TreeHead.parse(text), _EPOCH + timedelta(seconds=seconds), kept)


@dataclass(frozen=True)
class Submission:
    """The body of an `add-checkpoint` request. `str` gives it. Nothing in it is verified."""

    old_size: int
    proof: Sequence[bytes]
    note: str

    @classmethod
    def parse(cls, body: str) -> Submission:
        top, _, note = body.partition("\n\n")
        first, *lines = top.split("\n")
        if not (match := _OLD_SIZE.fullmatch(first)):
            raise NoteError("it does not start with the old size")
        if len(lines) > MAX_PROOF_HASHES:
            raise NoteError(f"its proof has more than {MAX_PROOF_HASHES} hashes")
        return cls(int(match[1]), list(map(_hash, lines)), note)

    @property
    def head(self) -> TreeHead:
        return TreeHead.parse(split_note(self.note)[0])

    def __str__(self) -> str:
        proof = "".join(f"{to_base64(node)}\n" for node in self.proof)
        return f"old {self.old_size}\n{proof}\n{self.note}"


def checkpoint_path(origin: str) -> str:
    """Where, under its address, a witness serves its newest checkpoint of a trail."""
    return f"/{sha256(origin.encode()).hexdigest()}/checkpoint"


def _cosigned_message(text: str, seconds: int) -> str:
    return f"cosignature/v1\ntime {seconds}\n{text}"


def _seconds(signature: bytes) -> int:
    return int.from_bytes(signature[:8], "big")


def _hash(text: str) -> bytes:
    if len(node := from_base64(text)) != 32:
        raise NoteError("it holds a hash of the wrong length")
    return node
