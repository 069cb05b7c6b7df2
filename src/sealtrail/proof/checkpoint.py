"""What a trail's key signs: checkpoints (c2sp.org/tlog-checkpoint) and changes of key."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sealtrail.proof.note import (
    NoteError,
    Signer,
    Verifier,
    from_base64,
    open_note,
    sign_note,
    to_base64,
)

FORMAT = 2
_SIZE = r"(0|[1-9][0-9]{0,17})"
_CHECKPOINT = re.compile(rf"(\S+)\n{_SIZE}\n(\S{{44}})\nsealtrail/([0-9]{{1,9}}) (\S{{44}})\n")
_KEY_CHANGE = re.compile(rf"sealtrail key (rotated|lost)\n(\S+)\n(\S+)\n{_SIZE}\n(\S{{44}})\n")


class NewerFormat(NoteError):
    """A checkpoint is properly signed, in a format that this release does not know."""


@dataclass(frozen=True)
class Checkpoint:
    """A signed statement of a trail's size, records and state. `str` gives the signed note."""

    origin: str
    size: int
    root: bytes
    state: bytes
    signer: Verifier
    note: str

    @classmethod
    def sign(cls, origin: str, size: int, root: bytes, state: bytes, signer: Signer) -> Checkpoint:
        text = f"{origin}\n{size}\n{to_base64(root)}\nsealtrail/{FORMAT} {to_base64(state)}\n"
        return cls(origin, size, root, state, signer.verifier, sign_note(text, signer))

    @classmethod
    def open(cls, note: str, verifiers: Iterable[Verifier]) -> Checkpoint:
        """The checkpoint in `note`, if one of `verifiers` signed it; else raises `NoteError`."""
        text, (signer, *_) = open_note(note, verifiers)
        if not (match := _CHECKPOINT.fullmatch(text)):
            raise NoteError("it is not a sealtrail checkpoint")
        origin, size, root, version, state = match.groups()
        if not 1 <= int(version) <= FORMAT:
            raise NewerFormat(f"it has format {version}; upgrade sealtrail to read it")
        return cls(origin, int(size), from_base64(root), from_base64(state), signer, note)

    def __str__(self) -> str:
        return self.note


@dataclass(frozen=True)
class KeyChange:
    """From the tree with this size and root on, `new` signs in the place of `old`."""

    old: Verifier
    new: Verifier
    size: int
    root: bytes
    lost: bool
    """The old key did not sign the change, so trust in it does not pass to the new one."""

    @staticmethod
    def sign(after: Checkpoint, old: Signer | None, new: Signer) -> str:
        text = (
            f"sealtrail key {'rotated' if old else 'lost'}\n{after.signer}\n{new.verifier}\n"
            f"{after.size}\n{to_base64(after.root)}\n"
        )
        return sign_note(text, old, new) if old else sign_note(text, new)

    @classmethod
    def open(cls, note: str) -> KeyChange:
        """The change in `note`, if the keys that it names signed it; else raises `NoteError`."""
        if not (match := _KEY_CHANGE.match(note)):
            raise NoteError("it is not a change of key")
        old, new, lost = Verifier.parse(match[2]), Verifier.parse(match[3]), match[1] == "lost"
        needed = [new] if lost else [old, new]
        text, signed = open_note(note, needed)
        if (text, list(signed)) != (match[0], needed):
            raise NoteError("it lacks a signature")
        return cls(old, new, int(match[4]), from_base64(match[5]), lost)

    def __str__(self) -> str:
        if self.lost:
            return (
                f"At record {self.size} the key {self.old} was declared lost, and {self.new} took"
                " over without its consent."
            )
        return f"At record {self.size} the key was rotated from {self.old} to {self.new}."


def signers(last: Verifier, changes: Sequence[KeyChange]) -> list[Verifier]:
    """Every key that has signed a trail, oldest first. Raises unless each handed on to the next."""
    keys = [*(change.old for change in changes), last]
    for change, successor in zip(changes, keys[1:], strict=True):
        if change.new != successor:
            raise NoteError(
                f"record {change.size} hands the trail to {change.new}, but {successor} went on"
            )
    return keys


def vouched_for(
    last: Verifier, changes: Sequence[KeyChange], trusted: Collection[Verifier]
) -> bool:
    """Whether `last` is trusted, or took over from a trusted key by rotations alone."""
    key = last
    for change in reversed(changes):
        if key in trusted or change.lost or change.new != key:
            break
        key = change.old
    return key in trusted
