"""Optional dependencies, and what to say when one is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.errors import MissingExtra


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Put this around the imports of a feature. If one fails, the error names the extra."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the `{extra}` extra ({error}). Run: pip install 'sealtrail[{extra}]'"
        ) from None
