"""How much of a list is printed, as JSON or for a screen, and what is said after it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from itertools import chain
from typing import TypeVar

from sealtrail.cli.common import say
from sealtrail.cli.screen import Screen
from sealtrail.errors import Tampered
from sealtrail.text import count
from sealtrail.trail import Record, Trail
from sealtrail.views import Page, RunInfo, Selection, TaskInfo, as_data, list_records
from sealtrail.views.formats import json_line
from sealtrail.views.model import parts_of

T = TypeVar("T", Record, RunInfo, TaskInfo)


def page_size(limit: int | None, on_terminal: int, every: bool, as_json: bool) -> int | None:
    """How many to list, or `None` for all: only a person can notice that a list was cut unasked."""
    if every:
        return None
    return limit or (on_terminal if sys.stdout.isatty() and not as_json else None)


def newest_records(
    trail: Trail, selection: Selection, limit: int | None
) -> Page[Record] | Iterable[Record]:
    """Oldest first."""
    if limit is None:
        return selection.read(trail)
    page = list_records(trail, selection, limit=limit)
    return Page(page.items[::-1], page.before)


def print_list(
    found: Page[T] | Iterable[T],
    noun: str,
    draw: Callable[[Screen, Iterable[T]], None],
    as_json: bool,
    hints: Callable[[], str] = lambda: "",
) -> None:
    """Print items as they come. `hints` says what may have been meant, if there is none."""
    with refusing_altered(found.items if isinstance(found, Page) else found) as items:
        if as_json:
            _print_array(items)
        elif first := next(items, None):
            draw(Screen(), chain([first], items))
        else:
            remark(f"No {noun} was found.{hints()}")
        if isinstance(found, Page) and found.before is not None:
            shown = count(len(found.items), noun)
            remark(f"Showing the newest {shown}. For more, add --before {found.before} or --all.")


def _print_array(items: Iterable[object]) -> None:
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n{json_line(as_data(item))}")
        separator = ","
    sys.stdout.write("[]\n" if separator == "[" else "\n]\n")


def json_pieces(view: object, margin: str = "\n") -> Iterator[str]:
    """`as_data(view)` as indented JSON with a record to a line, decoding one record at a time."""
    if is_dataclass(view):
        brackets, parts = "{}", ((f'"{name}": ', part) for name, part in parts_of(view))
    elif isinstance(view, list) and view and is_dataclass(view[0]):
        brackets, parts = "[]", (("", part) for part in view)
    else:
        yield json_line(as_data(view))
        return
    for number, (key, part) in enumerate(parts):
        yield f"{',' if number else brackets[0]}{margin}  {key}"
        yield from json_pieces(part, f"{margin}  ")
    yield margin + brackets[1]


def remark(text: str) -> None:
    """Say something about the output, after it and apart from it."""
    sys.stdout.flush()
    say(text, stderr=True)


@contextmanager
def refusing_altered(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """The items to go through. Afterwards, it raises if any of those taken was altered."""
    altered = False

    def watched() -> Iterator[T]:
        nonlocal altered
        for item in items:
            altered |= not item.consistent if isinstance(item, Record) else item.altered
            yield item

    yield watched()
    refuse_if_altered(altered)


def refuse_if_altered(altered: bool) -> None:
    if altered:
        sys.stdout.flush()
        raise Tampered("Some of this was altered after it was sealed. Run `sealtrail verify`.")
