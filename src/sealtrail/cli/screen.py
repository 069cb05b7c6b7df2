"""Lines, tables and fields for a terminal or a pipe. Everything printed here is made visible."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from rich.cells import cell_len, chop_cells, set_cell_size

from sealtrail.text import visible

T = TypeVar("T")
Span = str | tuple[str, str]
"""Text, perhaps with a style."""

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_ASCII = str.maketrans({"├": "|", "└": "`", "│": "|", "─": "-", "→": "->", "…": "...", "·": "-"})
_WORD = re.compile(r" ((?:[\d,:]+ (?=[a-zA-Z]))?[^ ]*)")  # A number stays with its unit.
_SAMPLED_ROWS = 200
_GAP = 2
_LEAST_WIDTH = 40


@dataclass(frozen=True)
class Column:
    title: str
    right: bool = False
    least: int | None = None
    """How narrow it may be cut to fit a terminal. By default, it is never cut."""
    needs: int = 0
    """The width of terminal below which it is left out."""


class Screen:
    """On a terminal, output is coloured and cut to fit. In a pipe it is plain and not cut."""

    def __init__(self) -> None:
        terminal = sys.stdout.isatty()
        self.width = max(shutil.get_terminal_size().columns, _LEAST_WIDTH) if terminal else None
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._coloured = terminal and not plain
        self._encoding = sys.stdout.encoding or "utf-8"
        self._unicode = self._encoding.lower().startswith("utf")

    def clean(self, text: str) -> str:
        text = visible(text)
        if self._unicode or text.isascii():
            return text
        encoded = text.translate(_ASCII).encode(self._encoding, "backslashreplace")
        return encoded.decode(self._encoding)

    def line(self, *spans: Span) -> None:
        """Print one line, whole."""
        self._write(self._paint(*self._parts(span)) for span in spans)

    def title(self, *spans: Span) -> None:
        """Print one line, with its longest part cut if that makes it fit."""
        cell = self._cell(list(spans))
        if self.width and (excess := _length(cell) - self.width) > 0:
            longest = max(range(len(cell)), key=lambda n: cell_len(cell[n][0]))
            size = max(cell_len(cell[longest][0]) - excess, 8)
            cell[longest : longest + 1] = self._cut([cell[longest]], size)
        self.line(*cell)

    def apart(self, items: Iterable[T]) -> Iterator[T]:
        """The items, with an empty line printed between them."""
        for number, item in enumerate(items):
            if number:
                self.line()
            yield item

    def fields(self, fields: Iterable[tuple[str, Span | None]], indent: int = 0) -> None:
        """Labelled values, wrapped under themselves. Those that are empty are left out."""
        given = [(label, _split(value)) for label, value in fields if value]
        width = max((len(label) for label, _ in given), default=0) + _GAP
        for label, (text, style) in given:
            for number, piece in enumerate(self.wrapped(text, indent + width)):
                shown = "" if number else label
                self.line(" " * indent, (shown.ljust(width), "dim"), (piece, style))

    def wrapped(self, text: str, taken: int) -> Iterator[str]:
        """The lines of a text, to go beside `taken` columns of something else."""
        for paragraph in text.replace("\r\n", "\n").rstrip("\n").split("\n"):
            paragraph = self.clean(paragraph.expandtabs(4))
            yield from _wrap(paragraph, max(self.width - taken, 16)) if self.width else [paragraph]

    def table(
        self,
        columns: Sequence[Column],
        rows: Iterable[Sequence[Span | list[Span]]],
        *,
        sample: int = _SAMPLED_ROWS,
        widths: Sequence[int] = (),
    ) -> None:
        """Stream rows, in columns as wide as `widths` and the first `sample` rows need."""
        kept = [n for n, column in enumerate(columns) if column.needs <= (self.width or 10**6)]
        shown = [columns[n] for n in kept]
        cells = ([self._cell(row[n]) for n in kept] for row in rows)
        first = [[[(column.title, "dim")] for column in shown], *islice(cells, sample)]
        # In a pipe, text at the end of a line is neither cut nor padded, so it is not measured.
        measured = kept if self.width or shown[-1].right else kept[:-1]
        sizes = [
            max(widths[n] if widths else 0, *(_length(row[place]) for row in first))
            for place, n in enumerate(measured)
        ]
        if self.width:
            _share(sizes, shown, self.width)
        else:
            sizes = [min(size, 100) for size in sizes] + [0]
        for row in chain(first, cells):
            while row and not any(text for text, _ in row[-1]):
                row.pop()
            self._write([(" " * _GAP).join(map(self._fitted, row, shown, sizes)).rstrip(" ")])

    def _cell(self, cell: Span | list[Span]) -> list[tuple[str, str]]:
        return [self._parts(span) for span in (cell if isinstance(cell, list) else [cell])]

    def _fitted(self, cell: list[tuple[str, str]], column: Column, size: int) -> str:
        spare = size - _length(cell) if size else 0
        if spare < 0 and self.width and column.least is not None:
            cell = self._cut(cell, size)
        text = "".join(self._paint(*span) for span in cell)
        return " " * spare + text if column.right else text + " " * spare

    def _cut(self, cell: list[tuple[str, str]], size: int) -> list[tuple[str, str]]:
        mark = self.clean("…")
        room = size - len(mark)
        kept: list[tuple[str, str]] = []
        for text, style in cell:
            if cell_len(text) > room:
                return [*kept, (set_cell_size(text, room) + mark, style)]
            kept.append((text, style))
            room -= cell_len(text)
        return kept

    def _parts(self, span: Span) -> tuple[str, str]:
        text, style = _split(span)
        return self.clean(text), style

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._coloured and style and text else text

    def _write(self, pieces: Iterable[str]) -> None:
        sys.stdout.write(f"{''.join(pieces)}\n")


def _split(span: Span) -> tuple[str, str]:
    return (span, "") if isinstance(span, str) else span


def _length(cell: list[tuple[str, str]]) -> int:
    return sum(len(text) if text.isascii() else cell_len(text) for text, _ in cell)


def _share(sizes: list[int], columns: Sequence[Column], width: int) -> None:
    """Narrow the columns that can best spare it until all fit. A last one of text gets the rest."""
    least = {n: column.least for n, column in enumerate(columns) if column.least is not None}
    room = width - _GAP * (len(sizes) - 1)
    sizes[:] = [min(size, width) for size in sizes]
    while least and sum(sizes) > room:
        widest = max(least, key=lambda n: sizes[n] / least[n])
        if sizes[widest] <= 4:
            break
        sizes[widest] -= 1
    if len(sizes) - 1 in least:
        sizes[-1] += max(room - sum(sizes), 0)


def _wrap(text: str, width: int) -> Iterator[str]:
    line = None
    for word in _WORD.findall(f" {text}"):
        if line is not None and cell_len(line) + 1 + cell_len(word) <= width:
            line = f"{line} {word}"
            continue
        if line:
            yield line
        *whole, line = chop_cells(word, width) or [""]
        yield from whole
    yield line or ""
