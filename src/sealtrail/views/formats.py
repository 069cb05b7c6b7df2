"""The text of each export format. In each, what an agent wrote stays text."""

from __future__ import annotations

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

import msgspec

from sealtrail.text import count, utc, visible
from sealtrail.trail import Verdict
from sealtrail.views.words import json_text

Row = dict[str, Any]
"""`Record.to_dict()`, with `integrity`."""

_encode = msgspec.json.Encoder().encode
_ascii_json = json.JSONEncoder(separators=(",", ":")).encode


def json_line(value: Any) -> str:
    """ASCII, so that it is safe on a terminal, and no reader finds a line end inside it."""
    encoded = _encode(value)
    return encoded.decode() if encoded.isascii() and b"\x7f" not in encoded else _ascii_json(value)


@dataclass(frozen=True)
class Heading:
    location: str
    time: datetime
    filters: dict[str, Any]


class Writer(ABC):
    @abstractmethod
    def opening(self, heading: Heading, verdict: Verdict) -> str: ...

    @abstractmethod
    def record(self, row: Row) -> str: ...

    @abstractmethod
    def closing(self, records: int, verdict: Verdict) -> str:
        """This verdict is the last word: it may be worse than the opening's."""


class Json(Writer):
    _separator = "\n"

    def opening(self, heading: Heading, verdict: Verdict) -> str:
        about = {
            "trail": heading.location,
            "exported": heading.time.isoformat(),
            "filters": heading.filters,
        }
        return f'{_ascii_json(about)[:-1]},"records":['

    def record(self, row: Row) -> str:
        separator, self._separator = self._separator, ",\n"
        return separator + json_line(row)

    def closing(self, records: int, verdict: Verdict) -> str:
        return f'\n],"count":{records},"integrity":{_ascii_json(verdict.to_dict())}}}\n'


class _Rows(Writer):
    """A format of nothing but rows. Damage gets a row of its own, even if no record matches."""

    _warned: Verdict | None = None

    def opening(self, heading: Heading, verdict: Verdict) -> str:
        return self.closing(0, verdict)

    def closing(self, records: int, verdict: Verdict) -> str:
        if verdict.status != "tampered" or verdict is self._warned:
            return ""
        self._warned = verdict
        problems = visible("; ".join(verdict.problems))
        return self.record(
            {
                "time": datetime.now(timezone.utc).isoformat(timespec="microseconds"),
                "kind": "export.warning",
                "content": f"TAMPERED: this trail is not what was signed. {problems}",
                "integrity": verdict.status,
            }
        )


class JsonLines(_Rows):
    def record(self, row: Row) -> str:
        return f"{json_line(row)}\n"


class Csv(_Rows):
    COLUMNS = (
        *("index", "time", "integrity", "kind", "run", "seq", "task", "call", "about", "actor"),
        *("name", "outcome", "duration_us", "input_tokens", "output_tokens", "content", "erased"),
        *("capture", "meta", "provenance_status", "provenance", "altered", "cost_micro_usd"),
    )
    _FROM_META = ("duration_us", "input_tokens", "output_tokens", "cost_micro_usd")

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._writer = csv.writer(self._text)

    def opening(self, heading: Heading, verdict: Verdict) -> str:
        # Without the byte order mark, Excel reads UTF-8 as a local code page.
        return f"\ufeff{self._line(self.COLUMNS)}{super().opening(heading, verdict)}"

    def record(self, row: Row) -> str:
        meta = row.get("meta", {})
        row = row | {name: meta.get(name) for name in self._FROM_META}
        values = map(row.get, self.COLUMNS)
        return self._line([each if type(each) in _NEVER_TEXT else _cell(each) for each in values])

    def _line(self, cells: Iterable[object]) -> str:
        self._text.seek(0)
        self._text.truncate()
        self._writer.writerow(cells)
        return self._text.getvalue()


_NEVER_TEXT = {type(None), bool, int, float}
_CELL_LENGTH = 32_000  # Excel holds 32,767 UTF-16 units, and breaks the row at a longer cell.
# A formula, or digits that a spreadsheet would round, such as those of an id.
_NOT_TEXT = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]|\t|(?:\d{16,}|0\d+|\d+[eE]\d+)$")
# Where lists are split at semicolons or tabs, a cell starts after each, and on each line.
_INNER_FORMULA = re.compile(r'[;\t\n](?=[ "]{0,8}(?:[=@]|[-+][^\s\d-]|[-+]\d+[-+*/&|]))')


def _cell(value: Any) -> str:
    if type(value) is str and len(value) < 64:
        return _label_cell(value)
    return "" if value == {} else _text_cell(value)


def _text_cell(value: Any) -> str:
    text = _INNER_FORMULA.sub(r"\g<0>'", _as_text(value))
    if len(text) * 2 > _CELL_LENGTH and len(units := text.encode("utf-16-le")) > _CELL_LENGTH * 2:
        kept = units[: _CELL_LENGTH * 2].decode("utf-16-le", "ignore")
        text = f"{kept} [cut from {len(text):,} characters; the JSON export has them all]"
    return f"'{text}" if _NOT_TEXT.match(text) else text


_label_cell = lru_cache(1024)(_text_cell)  # Kinds, names and ids come again and again.


def _as_text(value: Any) -> str:
    """Text with nothing hidden in it. Other values are JSON, and stay valid as such."""
    if isinstance(value, str):
        return visible(value, keep_lines=True)
    text = json_text(value)
    shown = visible(text)
    return text if shown == text else _PYTHON_ESCAPE.sub(_as_json_escape, shown)


# The two escapes of `visible` that JSON lacks, and an escaped backslash, which begins neither.
_PYTHON_ESCAPE = re.compile(r"\\(?:\\|x(..)|U(.{8}))")


def _as_json_escape(found: re.Match[str]) -> str:
    code = found[1] or found[2]
    return json.dumps(chr(int(code, 16)))[1:-1] if code else found[0]


_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;", "\n": "<br>"}
# The set comes first, which lets the search skip ahead. Its last three are markup only in places.
_MARKUP = re.compile(
    r"[&<>|\n\\`*\[\]~$_:.](?:(?<![_:.])|(?<=_)(?:(?<![^\W_]_)|(?![^\W_]))"
    r"|(?<=:)(?=//)|(?<=[wW]{3}\.))"
)
_VERDICTS = {
    "intact": "**Intact.** The trail's {} were verified against its signed checkpoint."
    " The last line of this export confirms that it is whole.",
    "untrusted": "**UNTRUSTED.** The trail's {} agree with its checkpoint, but the key that signed"
    " it is not trusted here. Anyone could have written it.",
    "tampered": "**TAMPERED.** This trail is not what was signed. Do not rely on these records.",
}


def _inline(value: Any) -> str:
    text = "" if value is None else _as_text(value)
    return _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), text)


_inline_label = lru_cache(1024)(_inline)


class Markdown(Writer):
    _stated: Verdict | None = None

    def opening(self, heading: Heading, verdict: Verdict) -> str:
        facts = {
            "Trail": heading.location,
            "Exported": utc(heading.time),
            "Filters": json.dumps(heading.filters) if heading.filters else "none",
        }
        if checkpoint := verdict.checkpoint:
            facts["Signer"] = str(checkpoint.signer)
            facts["Checkpoint"] = f"{checkpoint.origin}, root {checkpoint.root.hex()}"
        listed = [*facts.items(), *(("Note", note) for note in verdict.notes)]
        return (
            f"# Trail export\n\n{self._verdict(verdict)}\n"
            + "".join(f"- {name}: {_inline(value)}\n" for name, value in listed)
            + "\n| Record | Time (UTC) | Run | Kind | Actor | Name | Outcome |"
            + " Content | Details |\n"
            + "|--:|---|---|---|---|---|---|---|---|\n"
        )

    def record(self, row: Row) -> str:
        index = f"{row['index']} **ALTERED**" if row.get("altered") else str(row["index"])
        labels = (_inline_label(row[name]) for name in ("run", "kind", "actor", "name", "outcome"))
        content = _inline(row["content"])
        if row["content"] is None and (row["erased"] or "mode" in row["capture"]):
            content = "*erased*" if row["erased"] else "*not stored*"
        details = "<br>".join(
            f"{name}: {_inline(row[name])}"
            for name in ("task", "call", "about", "meta", "capture", "provenance")
            if row[name] not in (None, {})
        )
        time = row["time"][:23].replace("T", " ")
        return f"| {' | '.join((index, time, *labels, content, details))} |\n"

    def closing(self, records: int, verdict: Verdict) -> str:
        changed = "" if verdict is self._stated else f"\n{self._verdict(verdict)}"
        return f"{changed}\nEnd of export: {count(records, 'record')}, {verdict.status}.\n"

    def _verdict(self, verdict: Verdict) -> str:
        self._stated = verdict
        problems = verdict.problems if verdict.status == "tampered" else []
        said = _VERDICTS[verdict.status].format(count(verdict.records, "record"))
        return f"> {said}\n" + "".join(f"> - Problem: {_inline(each)}\n" for each in problems)


WRITERS: dict[str, type[Writer]] = {"json": Json, "jsonl": JsonLines, "csv": Csv, "md": Markdown}
