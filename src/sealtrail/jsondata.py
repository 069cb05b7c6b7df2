"""JSON that someone else wrote."""

from __future__ import annotations

import json
import math
from typing import Any


class Ambiguous(ValueError):
    """JSON that two readers may take to mean different things."""

    def __init__(self, message: str, fault: str) -> None:
        super().__init__(message)
        self.fault = fault
        """What is wrong, in words that quote nothing of the JSON."""


def parse_strictly(text: str) -> Any:
    """Raises `Ambiguous`, another `ValueError` if it is not JSON at all, or `RecursionError`."""
    return _decoder.decode(text)


def mapping(value: object) -> dict[str, Any]:
    """The value if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise Ambiguous(f"the key {key!r:.60} is there twice", "gives a key twice")
            seen.add(key)
    return fields


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Ambiguous(f"{text:.30} is not a finite number", "holds a number that is not finite")
    return number


_decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
