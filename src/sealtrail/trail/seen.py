"""The newest checkpoints that this machine has signed, kept away from the trails."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from sealtrail.files import FolderWatch, lock, read_start, unlock, write_start
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.note import Verifier

_FILE_BYTES = 1024  # Padded, so that one write replaces the whole of it.
_UNKNOWN_TIME = 2**62


class Sighting(NamedTuple):
    """That a checkpoint was the newest at a location."""

    checkpoint: Checkpoint
    place: str
    """The digest of the location."""
    time: int
    """By the store's clock."""


class Seen:
    """One file for each location, and one for each origin, which follows a trail that moves."""

    def __init__(self, home: Path, location: str) -> None:
        self._held: list[int] = []
        """The origin's file and the location's, kept open as every commit writes to them."""
        self._origin = ""
        self._folder = str(home / "seen")
        self.place = _name(f"location {location}")
        self._watch = FolderWatch(self._folder)

    def sighting(self) -> Sighting | None:
        return self._read(self.place)

    def here(self) -> Checkpoint | None:
        return found.checkpoint if (found := self.sighting()) else None

    def of(self, origin: str) -> Checkpoint | None:
        return found.checkpoint if (found := self._read(_name(f"origin {origin}"))) else None

    def remember(self, checkpoint: Checkpoint, time: int) -> None:
        """Never moves back. A home that cannot be written only loses this protection."""
        data = f"{checkpoint.signer}\n{checkpoint.note}@{time}".encode().ljust(_FILE_BYTES)
        try:
            is_new = self._watch.changed() or checkpoint.origin != self._origin or not self._held
            if is_new:
                self._open(checkpoint.origin)
            for_origin, for_place = self._held
            lock(for_origin)  # It stands for both, as a location's writers share the origin.
            stored = read_start(for_origin, len(data) + 1)
            if is_new or len(stored) != len(data) or _is_ahead(stored, checkpoint):
                _replace(for_place, data, checkpoint)
                _replace(for_origin, data, checkpoint)
            else:
                write_start(for_place, data)
                write_start(for_origin, data)
            unlock(for_origin)
        except BaseException as error:  # Ctrl-C may have struck the unlocking itself.
            self.close()
            if not isinstance(error, OSError):
                raise

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())

    __del__ = close

    def _open(self, origin: str) -> None:
        self.close()
        if not os.path.isdir(self._folder):
            for folder in (os.path.dirname(self._folder), self._folder):
                os.makedirs(folder, 0o700, exist_ok=True)
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        for name in (_name(f"origin {origin}"), self.place):
            self._held.append(os.open(os.path.join(self._folder, name), flags, 0o600))
        self._origin = origin

    def _read(self, name: str) -> Sighting | None:
        """It takes no lock: a read that meets a write fails its signature, and is made again.

        The file is not synced, so a power cut may also have left it empty.
        """
        before = None
        with suppress(OSError):
            while (stored := Path(self._folder, name).read_bytes()) != before:
                with suppress(ValueError):
                    signer, _, rest = stored.decode().partition("\n")
                    note, _, time = rest.rpartition("\n")
                    checkpoint = Checkpoint.open(f"{note}\n", [Verifier.parse(signer)])
                    return Sighting(checkpoint, self.place, int(time.strip("@ ") or _UNKNOWN_TIME))
                before = stored
        return None


def _name(key: str) -> str:
    return sha256(os.fsencode(key)).hexdigest()[:32]


def _is_ahead(stored: bytes, checkpoint: Checkpoint) -> bool:
    lines = stored.split(b"\n", 3)
    same_trail = len(lines) == 4 and lines[1] == checkpoint.origin.encode() and lines[2].isdigit()
    return same_trail and int(lines[2]) > checkpoint.size


def _replace(descriptor: int, data: bytes, checkpoint: Checkpoint) -> None:
    """Store a checkpoint over a file of any length, unless that has a later one."""
    stored = read_start(descriptor, os.lseek(descriptor, 0, os.SEEK_END))
    if not _is_ahead(stored, checkpoint):
        write_start(descriptor, data)
        if len(stored) > len(data):
            os.ftruncate(descriptor, len(data))
