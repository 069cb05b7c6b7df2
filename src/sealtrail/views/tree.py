"""One run as a tree: tasks, and in them steps, calls, decisions and approvals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import merge
from typing import TYPE_CHECKING, Literal

from sealtrail.errors import BadInput
from sealtrail.trail import Record, Trail
from sealtrail.trail.reading import MAX_ALTERNATIVES
from sealtrail.trail.record import BODY
from sealtrail.views.decisions import DecisionInfo, describe_decision
from sealtrail.views.model import ending, number, word
from sealtrail.views.runs import RunInfo, get_run

if TYPE_CHECKING:
    from sealtrail.evidence import Finding

NodeType = Literal["task", "tool", "model", "step", "approval", "record"]
MAX_RECORDS = 2000
MAX_BYTES = 32 * 2**20
"""Of content, for each `MAX_RECORDS` records."""
_MAX_DEPTH = 24
_MICROSECOND = timedelta(microseconds=1)
_PLAIN: dict[str, NodeType] = {"model.call": "model", "step": "step"}


@dataclass(eq=False)
class Node:
    type: NodeType
    name: str | None
    actor: str | None
    index: int
    """Of its first record."""
    started: datetime
    status: str | None = None
    """A task or tool: finished, failed, denied, repeated, waiting (for approval), paused (it
    goes on later, as another node), allowed (no start is recorded), unfinished, or unknown (its
    end may be among the records left out). An approval: waiting, or its verdict.
    A model call: failed, if so."""
    duration_us: int | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    """Both include those of its children."""
    start: Record | None = None
    """The task's or tool's start, the request for approval, or the node's one record."""
    end: Record | None = None
    """The result, the error or the answer."""
    decision: DecisionInfo | None = None
    altered: bool = False
    children: list[Node] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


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
) -> RunTree:
    """The run with this whole id, from the index `start` on.

    It holds up to `limit` records, and fewer if their content passes `max_bytes`.
    """
    from sealtrail.evidence import reconcile  # Slow to load, and no other view needs it.

    if limit < 1:
        raise BadInput(f"A tree holds at least one record, not {limit}.")
    info = get_run(trail, run)
    max_bytes = max_bytes or MAX_BYTES * max(1, limit // MAX_RECORDS)
    records, next_start = _window(trail.query(run=run, start=start), limit, max_bytes)
    builder = _Builder()
    for record in merge(records, _answers(trail, records), key=lambda record: record.index):
        if record not in (info.start, info.end) or not record.kind.startswith("run."):
            builder.add(record)
    builder.finish(cut=next_start is not None, paused=info.status == "paused")
    earlier = start > info.start.index
    numbers = [record.seq for record in records if record.seq is not None]
    missing = 0
    if numbers:
        last = numbers[-1] if next_start is not None else max(numbers[-1], (info.records or 0) - 1)
        missing = abs(last + 1 - (numbers[0] if earlier else 0) - len(numbers))
    altered = info.altered or bool(missing) or any(node.altered for node in builder.parents)
    found = [f for f in reconcile(records) if next_start is None or f.kind != "unknown_outcome"]
    return RunTree(info, builder.roots, len(records), earlier, next_start, missing, altered, found)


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


def _answers(trail: Trail, records: list[Record]) -> list[Record]:
    """People answer from other processes, so their answers are not among the run's records."""
    asked = [record.index for record in records if record.kind == "approval.request"]
    held = {record.index for record in records}
    answers = [
        answer
        for first in range(0, len(asked), MAX_ALTERNATIVES)
        for answer in trail.query("approval.answer", about=asked[first : first + MAX_ALTERNATIVES])
        if answer.index not in held
    ]
    return sorted(answers, key=lambda record: record.index)


class _Builder:
    """Takes records in order. One that does not fit the usual shape becomes a plain node."""

    def __init__(self) -> None:
        self.roots: list[Node] = []
        self.parents: dict[Node, Node | None] = {}
        self._depths: dict[Node | None, int] = {None: 0}
        self._tasks: dict[str | None, Node] = {}
        self._calls: dict[str | None, Node] = {}
        self._holders: dict[int | None, Node] = {}

    def add(self, record: Record) -> None:
        node = self._place(record)
        node.altered |= not record.consistent
        self._holders[record.index] = node

    def _place(self, record: Record) -> Node:
        family, _, phase = record.kind.partition(".")
        subject = self._holders.get(record.about)
        if family in ("task", "tool") and (work := self._work(family, record)):
            if phase == "start" and not work.start:
                work.start, work.started = record, record.time
                return work
            if phase in ("end", "error") and not work.end:
                work.end, work.status = record, ending(record)
                work.duration_us = number(record.meta, "duration_us")
                return work
        elif record.kind in ("decision", "approval.request"):
            work = self._work(word(record.meta, "action"), record)
            if work and record.kind == "approval.request":
                return self._new("approval", record, work, start=record, status="waiting")
            if work and not work.decision:
                work.decision = describe_decision(record)
                return work
        elif record.kind == "approval.answer" and subject and subject.status == "waiting":
            subject.end, subject.status = record, word(record.meta, "verdict") or "answered"
            subject.duration_us = max(0, (record.time - subject.started) // _MICROSECOND)
            return subject
        parent = subject or self._calls.get(record.call) or self._tasks.get(record.task)
        node = self._new(_PLAIN.get(record.kind, "record"), record, parent, start=record)
        node.duration_us = number(record.meta, "duration_us")
        if node.type == "model":
            self._measure(node, record)
        return node

    def _measure(self, node: Node, record: Record) -> None:
        node.input_tokens = number(record.meta, "input_tokens") or 0
        node.output_tokens = number(record.meta, "output_tokens") or 0
        node.status = "failed" if record.meta.get("failed") is True else None
        if node.duration_us and node.duration_us < 10**12:  # It is recorded when it ends.
            node.started -= node.duration_us * _MICROSECOND

    def _work(self, action: str | None, record: Record) -> Node | None:
        """The task or the call that a record is of, made when it is first heard of."""
        if action == "task" and record.task:
            if record.task not in self._tasks:
                delegator = self._tasks.get(word(record.meta, "parent_task"))
                parent = self._calls.get(record.call) or delegator
                self._tasks[record.task] = self._new("task", record, parent)
            return self._tasks[record.task]
        if action == "tool" and record.call:
            if record.call not in self._calls:
                self._calls[record.call] = self._new("tool", record, self._tasks.get(record.task))
            return self._calls[record.call]
        return None

    def _new(
        self,
        what: NodeType,
        record: Record,
        parent: Node | None,
        *,
        start: Record | None = None,
        status: str | None = None,
    ) -> Node:
        if parent and self._depths[parent] >= _MAX_DEPTH:
            parent = self.parents[parent]
        node = Node(what, record.name, record.actor, record.index, record.time, status, start=start)
        (parent.children if parent else self.roots).append(node)
        self.parents[node], self._depths[node] = parent, self._depths[parent] + 1
        return node

    def finish(self, *, cut: bool, paused: bool) -> None:
        for node, parent in reversed(self.parents.items()):  # Children come before their parents.
            if node.decision and node.start:
                node.decision = describe_decision(node.decision.record, node.start)
            if node.type in ("task", "tool") and not node.end:
                node.status = _without_end(node, cut, paused)
            if parent:
                parent.input_tokens += node.input_tokens
                parent.output_tokens += node.output_tokens


def _without_end(node: Node, cut: bool, paused: bool) -> str:
    if node.decision and not node.start:
        if node.decision.outcome == "deny" and not node.decision.shadow:
            return "denied"
        return "repeated" if "repeats" in node.decision.record.meta else "allowed"
    approvals = [child.status for child in node.children if child.type == "approval"]
    if approvals and paused and not (node.start or cut):
        return "paused"
    if "waiting" in approvals:
        return "waiting"
    return "unknown" if cut else "unfinished"
