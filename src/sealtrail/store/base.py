"""What a trail needs from a database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue

from sealtrail.errors import StorageError, Tampered
from sealtrail.store.session import Session

Pause = Callable[[], AbstractContextManager[object]]
"""Keeps other threads from calling `writing` for the length of a block."""


class ConnectionLost(StorageError):
    """The database went away, perhaps in mid-commit. Trying again may succeed."""


class Turns:
    """Lets many threads share a few connections. One that nests its reads is only delayed."""

    def __init__(self, connections: int) -> None:
        self._free: SimpleQueue[bool] = SimpleQueue()
        for _ in range(connections):
            self._free.put(True)

    def take(self) -> bool:
        try:
            return self._free.get(timeout=1)
        except Empty:
            return False

    def give_back(self, taken: bool) -> None:
        if taken:
            self._free.put(True)


class Readable(ABC):
    """What it takes to verify a trail."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Session]:
        """One unchanging view. Creates nothing; raises `NoTrail` where there is none."""

    @abstractmethod
    def audit(self) -> list[str]:
        """How the schema and the indexes differ from what they should be."""

    def lookup_faults(self) -> list[str]:
        """How a table that only serves to find records differs from them."""
        return []


class Store(Readable):
    """Safe to share between threads; raises only sealtrail's own errors."""

    location: str
    """How to name the trail to a person. It holds no password."""
    identity: str
    """The same for every spelling of the location."""
    passwords: tuple[str, ...] = ()
    """Those that open the database, to be kept from other programs."""
    patience = 30.0
    """Seconds to wait for a database that is locked or away."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Session]:
        """A transaction that excludes all other writers and is synced when it ends.

        It creates the tables where there are none. One thread at a time calls this.
        """

    @abstractmethod
    def settle(self, pause: Pause, *, last: bool = False) -> None:
        """Leave the trail in the form in which people copy it: now, or as soon as readers allow.

        With `last` there is no later, so it waits longer.
        """

    @abstractmethod
    def scrub(self, pause: Pause) -> None:
        """Remove what remains of erased values."""

    @abstractmethod
    def close(self) -> None:
        """Let go of every idle connection. The next use opens a new one."""

    @abstractmethod
    def wait(self, timeout: float) -> None:
        """Return when the trail may have grown, and within `timeout` seconds."""

    def _altered(self, faults: list[str]) -> Tampered:
        return Tampered(f"{self.location} was altered: {faults[0]}. Run `sealtrail verify` on it.")


def schema_changes(
    expected: Mapping[tuple[str, str], object], found: Mapping[tuple[str, str], object]
) -> list[str]:
    """How definitions, by kind and name, differ. Indexes come last, as they follow their tables."""
    changes = dict.fromkeys(found.keys() - expected.keys(), "added")
    for key, definition in expected.items():
        if key not in found:
            changes[key] = "dropped"
        elif found[key] != definition:
            changes[key] = "changed"
    ordered = sorted(changes, key=lambda key: (key[0] == "index", str(key)))
    return [f"the {kind} {name!r} was {changes[kind, name]}" for kind, name in ordered]
