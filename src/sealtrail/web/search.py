"""Looking back through a long trail for a moment at a time, where no index can answer."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sealtrail.views import Page

T = TypeVar("T")
SECONDS = 0.05
_STRIDE = 250  # The first is short, as each record may hold hundreds of kilobytes.
_LONGEST_STRIDE = 32_000  # A quick stretch says little about the next.


@dataclass(frozen=True)
class Found(Generic[T]):
    items: list[T]
    before: int
    """Every record from this index on has been looked at."""
    size: int
    full: bool
    """It stopped for want of room, not of time."""


def at_once(page: Page[T], size: int) -> Found[T]:
    """What an index found, however far back it lies."""
    return Found(page.items, page.before or 0, size, full=page.before is not None)


def look_back(
    read: Callable[[int, int, int], Page[T]], size: int, before: int | None, limit: int
) -> Found[T]:
    """`read(start, end, limit)` gives the matches in one stretch of indexes, newest first."""
    items: list[T] = []
    end, stride = size if before is None else min(before, size), _STRIDE
    deadline = time.monotonic() + SECONDS
    while end:
        began, start = time.monotonic(), max(end - stride, 0)
        page = read(start, end, limit - len(items))
        items += page.items
        end = start if page.before is None else page.before
        if len(items) == limit or time.monotonic() >= deadline:
            break
        if time.monotonic() - began < SECONDS / 8:
            stride = min(stride * 4, _LONGEST_STRIDE)
    return Found(items, end, size, len(items) == limit)
