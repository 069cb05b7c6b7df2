"""Which records an erasure reaches: those of a run, of an age, or that hold a text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

from sealtrail.errors import BadInput
from sealtrail.trail.erasure import Erasable, Erasure, erase, ranges_of
from sealtrail.trail.mentions import CONTENT, Mention
from sealtrail.trail.query import Moment, microseconds
from sealtrail.trail.record import BODY, EPOCH, Record
from sealtrail.trail.scan import Progress
from sealtrail.trail.search import SAVED
from sealtrail.trail.transaction import Transaction

_POLICY = "policy"
_KEPT_KINDS = ("erasure", _POLICY, "policy.publish")
"""These explain other records, so their age is no reason to erase them."""
_SWEPT = "erasure", "swept"
"""A row of the signed state, `(size, time)`: of the first so many records, all that are older
than that time are erased. So erasing by age never reads them again."""
_SEARCH_STEP = 20_000
_SHORTEST_TEXT = 3  # bytes


class Request(NamedTuple):
    reason: str | None
    actor: str | None
    dry_run: bool
    progress: Progress | None


def erase_run(trail: Erasable, run: object, request: Request) -> Erasure:
    if not any(trail.query(run=run, limit=1)):
        raise BadInput(f"There is no run {run!r}, so nothing was erased. Give its whole id.")
    return erase(trail, _unless_kept(trail.query(run=run)), *request)


def erase_older(trail: Erasable, moment: Moment, request: Request) -> Erasure:
    until = microseconds(moment)
    with trail.snapshot() as snapshot:
        size, (swept_size, swept_time) = snapshot.size, snapshot.state.get(*_SWEPT, (0, until))
    before, since = (EPOCH + timedelta(microseconds=time) for time in (until, swept_time))
    found = chain(
        trail.query(since=since, until=before, end=swept_size) if since < before else (),
        trail.query(until=before, start=swept_size, end=size),
    )

    def note_sweep(tx: Transaction) -> None:
        tx.state.put(*_SWEPT, (size, until))

    return erase(trail, _unless_kept(found), *request, note_sweep if since <= before else None)


def erase_text(
    trail: Erasable, text: str, digest: Callable[[bytes], str], partial: bool, request: Request
) -> Erasure:
    """Erase each run, memory and other record that holds the text, and say where it remains."""
    if not isinstance(text, str) or len(text.strip().encode(errors="replace")) < _SHORTEST_TEXT:
        raise BadInput(
            f"The text to erase must have at least {_SHORTEST_TEXT} characters, or it would be"
            " found nearly everywhere. Give a whole name, address or id."
        )
    text = text.strip()
    mention = Mention(text, digest)
    permanent: dict[str, list[int]] = defaultdict(list)
    spared: list[int] = []

    def chosen() -> Iterator[Record]:
        followed = set[tuple[str, str]]()
        for record in _holding(trail, text, request.progress):
            fields = mention.fields_in(record, whole=not partial)
            if not fields and record.row[BODY]:
                spared.append(record.index)
            for name in fields:
                if name != CONTENT or record.kind == _POLICY:  # Replay needs a policy whole.
                    permanent["policy" if name == CONTENT else name].append(record.index)
            if not fields or record.kind == _POLICY:
                continue
            yield record
            if record.run and ("run", record.run) not in followed:
                followed.add(("run", record.run))
                yield from _unless_kept(trail.query(run=record.run))
            if record.kind == SAVED and ("memory", record.name or "") not in followed:
                followed.add(("memory", record.name or ""))
                yield from trail.query(SAVED, name=record.name)

    reason, actor = map(mention.removed_from, (request.reason, request.actor))
    done = erase(trail, chosen(), reason, actor, request.dry_run, _second_half(request.progress))
    done.permanent = {name: ranges_of(indexes) for name, indexes in permanent.items()}
    done.spared = ranges_of(_outside(done.ranges, spared))
    return done


def _unless_kept(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if record.kind not in _KEPT_KINDS)


def _holding(trail: Erasable, text: str, progress: Progress | None) -> Iterator[Record]:
    size = trail.size
    for start in range(0, size, _SEARCH_STEP):
        if progress:
            progress(start, 2 * size)
        yield from trail.query(text=text, start=start, end=min(start + _SEARCH_STEP, size))


def _second_half(progress: Progress | None) -> Progress | None:
    """The search reports the first half itself."""
    return progress and (lambda done, total: progress(done, total) if 2 * done > total else None)


def _outside(ranges: list[list[int]], indexes: list[int]) -> Iterator[int]:
    """Both are in order."""
    ahead = ranges[::-1]
    for index in indexes:
        while ahead and ahead[-1][1] < index:
            ahead.pop()
        if not ahead or index < ahead[-1][0]:
            yield index
