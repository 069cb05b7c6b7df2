"""One run as a tree: tasks, and in them steps, calls, decisions and approvals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sealtrail.errors import BadInput
from sealtrail.trail import Record, Trail
from sealtrail.trail.record import BODY
from sealtrail.views.nodes import Builder, Node
from sealtrail.views.runs import RunInfo, get_run
from sealtrail.views.surroundings import answers_to, surroundings

if TYPE_CHECKING:
    from sealtrail.evidence import Finding

MAX_RECORDS = 2000
MAX_BYTES = 32 * 2**20
"""Of content, for each `MAX_RECORDS` records."""
LONG_RUN = 10_000
NEARBY = 1000
"""On each side of a part, how many model calls and tasks a quick count reads."""
_SPENDING = ("task.start", "model.call")


@dataclass(frozen=True)
class RunTree:
    run: RunInfo
    nodes: list[Node]
    shown: int
    """How many of the run's records this holds."""
    earlier: bool
    """Records before these were left out."""
    next_start: int | None
    """Records from this index on were left out. Pass it as `start` to see them."""
    missing: int
    """How many numbered records are gone from among those read. Any means tampering."""
    altered: bool
    findings: list[Finding]
    """Those that these records show."""
    witnessed: dict[str, bool]
    """By each witness's name, whether it has cosigned the whole run, as the trail tells it."""

    def walk(self) -> Iterator[tuple[int, Node]]:
        """Each node with its depth, from 0, parents first."""
        stack = [(0, node) for node in reversed(self.nodes)]
        while stack:
            depth, node = stack.pop()
            yield depth, node
            stack += [(depth + 1, child) for child in reversed(node.children)]


def run_tree(
    trail: Trail,
    run: str,
    *,
    start: int = 0,
    limit: int = MAX_RECORDS,
    max_bytes: int | None = None,
    quick: bool = False,
) -> RunTree:
    """The run with this whole id, from the index `start` on.

    It holds up to `limit` records, and fewer if their content passes `max_bytes`. With `quick`,
    the cost does not grow with a long task's model calls, and its node is `undercounted`.
    """
    from sealtrail.evidence import reconcile  # Slow to load, and no other view needs it.

    if limit < 1:
        raise BadInput(f"A tree holds at least one record, not {limit}.")
    info = get_run(trail, run)
    max_bytes = max_bytes or MAX_BYTES * max(1, limit // MAX_RECORDS)
    records, next_start = _window(trail.query(run=run, start=start), limit, max_bytes)
    earlier = start > info.start.index
    cut = bool(records) and (earlier or next_start is not None)
    span = range(info.start.index, info.end.index + 1 if info.end else trail.size)
    known = [*records, *(surroundings(trail, run, records, span) if cut else ())]
    by_index = {record.index: record for record in (*answers_to(trail, known), *known)}
    known = [by_index[index] for index in sorted(by_index)]
    builder = Builder(start)
    for record in known:
        if record not in (info.start, info.end) or not record.kind.startswith("run."):
            builder.add(record)
    if cut:
        quick = quick and (info.records or len(span)) > LONG_RUN
        builder.count_others(_spending(trail, run, builder, records, span, quick), by_index)
    builder.finish(paused=info.status == "paused")
    numbers = [record.seq for record in records if record.seq is not None]
    missing = 0
    if numbers:
        last = numbers[-1] if next_start is not None else max(numbers[-1], (info.records or 0) - 1)
        missing = abs(last + 1 - (numbers[0] if earlier else 0) - len(numbers))
    altered = info.altered or bool(missing) or any(node.altered for node in builder.parents)
    part = {record.index for record in records}
    found = [finding for finding in reconcile(known) if finding.index in part]
    witnessed = {
        each.name: bool(info.end) and each.size >= span.stop for each in trail.witnesses.status()
    }
    return RunTree(
        info, builder.roots, len(records), earlier, next_start, missing, altered, found, witnessed
    )


def start_of_part(trail: Trail, run: str, before: int | None, limit: int, max_bytes: int) -> int:
    """The `start` with which `run_tree` reaches up to the index `before`, or to the run's end."""
    records, older = _window(trail.query(run=run, end=before, newest_first=True), limit, max_bytes)
    return 0 if older is None else records[-1].index


def _window(found: Iterator[Record], limit: int, room: int) -> tuple[list[Record], int | None]:
    """The first records that fit, at least one, and the index of the first that does not."""
    records: list[Record] = []
    for record in found:
        room -= len(record.row[BODY])
        if len(records) == limit or (records and room < 0):
            return records, record.index
        records.append(record)
    return records, None


def _spending(
    trail: Trail, run: str, builder: Builder, part: list[Record], span: range, quick: bool
) -> Iterable[Record]:
    """The model calls and the tasks, for as long as anything in this part was under way."""
    works = {
        node: node.end.index if node.end else span.stop
        for node in builder.parents
        if node.start and node.type in ("task", "tool")
    }
    start = min((node.index for node in works), default=span.stop)
    end, first, last = max(works.values(), default=0), part[0].index, part[-1].index
    if start >= first and end <= last:
        return ()
    if not quick:
        return trail.query(_SPENDING, run=run, start=start, end=end)
    # By kind alone, as these may be few among the run's records.
    before = list(trail.query(_SPENDING, limit=NEARBY, start=start, end=first, newest_first=True))
    after = list(trail.query(_SPENDING, limit=NEARBY, start=last + 1, end=end))
    start = before[-1].index if len(before) == NEARBY else start
    end = after[-1].index if len(after) == NEARBY else end
    for node, its_end in works.items():
        node.undercounted = node.index < start or its_end > end
    return (record for record in (*reversed(before), *after) if record.run == run)
