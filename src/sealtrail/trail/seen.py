"""The newest checkpoints that this machine has signed, kept away from the trails."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from sealtrail.files import FolderWatch, lock, unlock
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.note import Verifier

_FILE_BYTES = 1024  # Padded, so that one write replaces the whole of it.


class Seen:
    """One file for each location, and one for each origin, which follows a trail that moves."""

    def __init__(self, home: Path, location: str) -> None:
        self._held: dict[str, int] = {}
        """Descriptors by path, kept open as every commit writes to them."""
        self._folder = str(home / "seen")
        self._here = _file(self._folder, f"location {location}")
        self._watch = FolderWatch(self._folder)

    def here(self) -> Checkpoint | None:
        return _read(self._here)

    def of(self, origin: str) -> Checkpoint | None:
        return _read(_file(self._folder, f"origin {origin}"))

    def remember(self, checkpoint: Checkpoint) -> None:
        """Never moves back. A home that cannot be written only loses this protection."""
        data = f"{checkpoint.signer}\n{checkpoint.note}".encode().ljust(_FILE_BYTES)
        with suppress(OSError):
            if self._watch.changed():
                self.close()
            for path in (self._here, _file(self._folder, f"origin {checkpoint.origin}")):
                if (descriptor := self._held.get(path)) is None:
                    descriptor = self._held[path] = self._open(path)
                try:
                    lock(descriptor)
                    os.lseek(descriptor, 0, os.SEEK_SET)
                    stored = os.read(descriptor, len(data) + 1)
                    if not _is_ahead(stored, checkpoint):
                        os.lseek(descriptor, 0, os.SEEK_SET)
                        os.write(descriptor, data)
                        if len(stored) > len(data):
                            os.ftruncate(descriptor, len(data))
                    unlock(descriptor)
                except BaseException:  # Ctrl-C may have struck the unlocking itself.
                    self.close()
                    raise

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    __del__ = close

    def _open(self, path: str) -> int:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            for folder in (os.path.dirname(self._folder), self._folder):
                os.makedirs(folder, 0o700, exist_ok=True)
            return os.open(path, flags, 0o600)


@lru_cache(maxsize=256)
def _file(folder: str, key: str) -> str:
    return os.path.join(folder, sha256(os.fsencode(key)).hexdigest()[:32])


def _is_ahead(stored: bytes, checkpoint: Checkpoint) -> bool:
    lines = stored.split(b"\n", 3)
    same_trail = len(lines) == 4 and lines[1] == checkpoint.origin.encode() and lines[2].isdigit()
    return same_trail and int(lines[2]) >= checkpoint.size


def _read(path: str) -> Checkpoint | None:
    try:
        with open(path, "rb") as file:
            try:
                lock(file.fileno())
                signer, _, note = file.read().decode().rstrip(" ").partition("\n")
            finally:
                unlock(file.fileno())
        return Checkpoint.open(note, [Verifier.parse(signer)])
    except (OSError, ValueError):  # It is not synced, so a power cut may have left it empty.
        return None
