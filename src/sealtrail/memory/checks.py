"""Refusing arguments that `Memory` cannot use, before anything is read or changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import isnan
from numbers import Real

from sealtrail.errors import BadInput
from sealtrail.memory.item import Note


def checked_id(id: object) -> str:
    if not isinstance(id, str):
        raise BadInput(f"A memory's id is a text, such as `item.id`, not {id!r:.60}.")
    return id.encode(errors="replace").decode()


def checked_ids(ids: str | Iterable[str]) -> list[str]:
    given = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids
    return [checked_id(id) for id in given]


def checked_importance(importance: float) -> float:
    if isinstance(importance, bool) or not isinstance(importance, Real) or not 0 <= importance <= 1:
        raise BadInput(f"Importance is a number from 0 to 1, not {importance!r:.60}.")
    return float(importance)


def checked_score(score: float) -> float:
    if not isinstance(score, Real) or isnan(score):
        raise BadInput(f"`min_score` is a number from -1 to 1, not {score!r:.60}.")
    return float(score)


def checked_limit(number: int, what: str = "The limit") -> int:
    if type(number) is not int or number < 0:
        raise BadInput(f"{what} is a whole number from 0, not {number!r:.60}.")
    return min(number, 2**40)  # More than any trail holds, and safe to multiply in SQL.


def checked_notes(notes: Iterable[Note | str]) -> list[Note]:
    if isinstance(notes, str | Mapping) or not isinstance(notes, Iterable):
        raise BadInput("`save_many` takes a list of texts or `Note`s. For one memory, use `save`.")
    return [note if isinstance(note, Note) else Note(note) for note in notes]


def check_where(where: object) -> None:
    if where is not None and not callable(where):
        raise BadInput(f"`where` is a function from a memory to true or false, not {where!r:.60}.")
