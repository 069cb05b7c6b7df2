"""Wrapping a framework's functions, and the releases of it that allow that."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypeVar

from sealtrail.errors import MissingExtra

Original = Callable[..., Any]
Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


@dataclass(frozen=True)
class Releases:
    """Those from a patch of one minor series on, to the end of that series or to `too_new`.

    The package and its extra are `title` in lower case, unless they are given.
    """

    title: str
    series: str
    oldest_patch: int = 0
    too_new: str | None = None
    package: str | None = None
    extra: str | None = None

    def require(self, found: str | None = None) -> None:
        """Raise unless `found`, or else the installed release, is one of these."""
        try:
            found = found or metadata.version(self.package or self.title.lower())
        except metadata.PackageNotFoundError:
            raise self.absent() from None
        if not _numbers(self._oldest) <= _numbers(found) < _numbers(self._too_new):
            raise self.unsupported(f"{self.title} {found} is installed")

    def absent(self) -> MissingExtra:
        return MissingExtra(
            f"{self.title} is not installed. Install sealtrail with its "
            f"{self.extra or self.title.lower()} extra, or run: {self._install}"
        )

    def unsupported(self, finding: str) -> MissingExtra:
        return MissingExtra(
            f"{finding}, and sealtrail can only govern {self.title} from {self._oldest} "
            f"to before {self._too_new}. Run: {self._install}"
        )

    @property
    def _oldest(self) -> str:
        return f"{self.series}.{self.oldest_patch}"

    @property
    def _too_new(self) -> str:
        major, minor = _numbers(self.series)
        return self.too_new or f"{major}.{minor + 1}"

    @property
    def _install(self) -> str:
        package = self.package or self.title.lower()
        return f"pip install '{package}>={self._oldest},<{self._too_new}'"


def _numbers(release: str) -> list[int]:
    """A pre-release or a local build has none, and so is in no range."""
    parts = release.split(".")
    return [int(part) for part in parts] if all(map(str.isdecimal, parts)) else []


class Patches:
    """For a framework that has no hook that can stop a call."""

    def __init__(self, missing: Callable[[str], Exception]) -> None:
        """`missing` makes the error for a function that the installed framework lacks."""
        self._missing = missing
        self._patches: list[tuple[Any, str, Callable[..., Any]]] = []
        self._wrapped: set[tuple[Any, str]] = set()
        self._lock = threading.Lock()

    def wrap(self, owner: Any, *names: str) -> Callable[[Wrapper], Wrapper]:
        """Once installed, `owner.name(...)` calls the decorated `wrapper(original, ...)`."""

        def register(wrapper: Wrapper) -> Wrapper:
            self._patches.extend((owner, name, wrapper) for name in names)
            return wrapper

        return register

    def install(self, subclass: type | None = None) -> None:
        """Wrap every function, and those that `subclass` overrides. Safe to repeat."""
        with self._lock:
            for owner, name, wrapper in self._patches:
                if name not in vars(owner):
                    raise self._missing(f"{owner.__name__}.{name}")
                self._apply(owner, name, wrapper)
                if subclass and owner in subclass.__mro__:
                    for child in subclass.__mro__[: subclass.__mro__.index(owner)]:
                        if name in vars(child):
                            self._apply(child, name, wrapper)

    def _apply(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        if (owner, name) in self._wrapped:
            return
        original = vars(owner)[name]

        def call(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(original, *args, **kwargs)

        replacement = acall if inspect.iscoroutinefunction(wrapper) else call
        setattr(owner, name, functools.wraps(original)(replacement))
        self._wrapped.add((owner, name))
