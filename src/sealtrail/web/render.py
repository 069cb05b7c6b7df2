"""The templates, and the filters that keep untrusted text as text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath
from urllib.parse import parse_qs, quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sealtrail.text import count, dollars, visible
from sealtrail.trail import Record
from sealtrail.views import Node, RunTree, words
from sealtrail.views.model import texts

_MICROSECOND = timedelta(microseconds=1)
_SPACES = re.compile("[\xa0\u2009\u202f\u3000]|\r\n")
_OPEN = ("unfinished", "waiting")
_TONES = {
    "good": "intact finished allow allowed approve approved valid",
    "warn": "flag would_deny unused waiting paused untrusted incomplete expired withdrawn",
    "bad": "tampered failed deny denied rejected stopped altered",
    "busy": "unfinished released",
}
_TONE_OF = {word: tone for tone, listed in _TONES.items() for word in listed.split()}
_TONE_OF["not started"] = "warn"


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def asset(name: str) -> str:
    return (files("sealtrail.web") / "static" / name).read_text(encoding="utf-8")


def title_of(location: str) -> str:
    """A trail's file name, or its database and its name there."""
    if "://" not in location:
        return PurePath(location).name
    address, _, options = location.partition("?")
    return " · ".join([address.rpartition("/")[2], *parse_qs(options).get("trail", [])])


def marked(text: str) -> Markup:
    """Text with its unseen characters spelled out, and marked so that no text can pose as one."""
    # Escaping comes first, and adds only ASCII. A spelling has no markup in it.
    spell = '<mark class="unseen">{}</mark>'.format
    html = visible(str(escape(text)), keep_lines=True, spell=spell)
    return Markup(html.replace('</mark><mark class="unseen">', ""))


@dataclass(frozen=True)
class Bar:
    """A row of a waterfall. Its place is in percent of the time that the rows cover."""

    node: Node
    depth: int
    left: float
    width: float


def waterfall(tree: RunTree) -> tuple[list[Bar], int]:
    """The rows, and the microseconds that they cover."""
    rows = list(tree.walk())
    # What reaches into another part of a long run is cut off at the edge.
    own = [node for _, node in rows if not node.continued]
    origin = min((node.started for node in own), default=tree.run.started)
    places = {}
    for _, node in rows:
        start = (node.started - origin) // _MICROSECOND
        places[node] = start, start + (node.duration_us or 0)
    edge = math.inf if tree.next_start is None else tree.next_start
    span = max([1, *(places[n][0 if n.end and n.end.index >= edge else 1] for n in own)])
    bars = []
    for depth, node in rows:
        start, end = places[node]
        start, end = max(start, 0), span if node.status in _OPEN else min(end, span)
        left, width = min(100 * start / span, 99.4), max(100 * (end - start) / span, 0.6)
        bars.append(Bar(node, depth, round(left, 2), round(width, 2)))
    return bars, span


def _as_text(value: object) -> object:
    if type(value) is int or isinstance(value, Markup):
        return value
    return "" if value is None else visible(str(value), keep_lines=True)


def _compact(amount: int) -> str:
    for size, letter in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if amount >= size:
            return f"{amount / size:,.1f}{letter}"
    return f"{amount:,}"


def _number(amount: int | Decimal | None) -> str:
    if isinstance(amount, Decimal):
        return re.sub(r"\.0+$", "", f"{amount:,f}")
    return "" if amount is None else f"{amount:,}"


def _moment(time: datetime, digits: int = 0) -> str:
    """With that many digits of a second's fraction."""
    return f"{time:%Y-%m-%d %H:%M:%S.%f}"[: 20 + digits].rstrip(".") + " UTC"


def _query(given: Mapping[str, object], **changes: object) -> str:
    return "?" + urlencode({name: value for name, value in {**given, **changes}.items() if value})


def _message(text: str) -> Markup:
    """One of sealtrail's messages, whose commands are in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(marked(text))))


def _has_unseen(value: object) -> bool:
    """An unusual space is marked, but is too common in ordinary text to raise an alarm."""
    plain = (_SPACES.sub(" ", text) for text in _texts(value))
    return any(visible(text, keep_lines=True) != text for text in plain)


def _texts(value: object) -> Iterator[str]:
    """Each key, text and number in a JSON value, in order."""
    stack = [value]
    while stack:
        part = stack.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, int | float):
            yield words.json_text(part)
        elif isinstance(part, dict | list | tuple):
            stack += reversed(part.items() if isinstance(part, dict) else part)


def _excerpt(record: Record, sought: str) -> Markup | None:
    """The place in a record that a search found."""
    pattern = re.compile(re.escape(sought), re.IGNORECASE)
    source = record.provenance and list(record.provenance.to_dict().values())
    named = pattern.search(f"{record.name} {record.actor}")  # Then the row shows it already.
    rest = [] if named else [record.meta, source]
    for text in _texts([words.gist(record, 160), record.content, rest]):
        if found := pattern.search(text):
            start, end = found.span()
            before = ("…" if start > 60 else "") + text[max(start - 60, 0) : start]
            after = text[end : end + 90] + ("…" if len(text) > end + 90 else "")
            return Markup("{}<mark>{}</mark>{}").format(*map(marked, (before, found[0], after)))
    return None


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sealtrail.web"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # Folding constants takes longer than the report takes to draw them.
    )
    environment.filters.update(
        absence=words.absence,
        compact=_compact,
        cost=words.cost,
        count=count,
        dollars=dollars,
        duration=words.duration,
        excerpt=_excerpt,
        gist=words.gist,
        has_unseen=_has_unseen,
        content_line=words.content_line,
        line=words.line,
        spelled=words.spelled,
        marked=marked,
        message=_message,
        why=lambda record: texts(record.meta, "why"),
        witnessing=words.witnessing,
        moment=_moment,
        number=_number,
        segment=lambda text: quote(text, safe=""),
        tone=lambda word: _TONE_OF.get(word, "plain"),
    )
    edition = sha256((asset("style.css") + asset("live.js")).encode()).hexdigest()[:8]
    environment.globals.update(waterfall=waterfall, query=_query, edition=edition)
    return environment
