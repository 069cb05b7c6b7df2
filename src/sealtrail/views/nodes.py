"""Arranging a run's records under the tasks and calls that they belong to."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Literal

from sealtrail.trail import Record
from sealtrail.trail.calls import PHASES, Pairing, key_of, status_of
from sealtrail.views.decisions import DecisionInfo, describe_decision
from sealtrail.views.model import ends_wait, expiry_of, name_of, number, word
from sealtrail.views.surroundings import MAX_DEPTH

NodeType = Literal["task", "tool", "model", "step", "approval", "record"]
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
    """A task or tool: finished, failed, denied, repeated, waiting (for approval), not started (its
    request is over), paused (it goes on later, as another node), allowed (no start is recorded)
    or unfinished. An approval: waiting, or its verdict. A model call: failed or denied, if so."""
    duration_us: int | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_micro_usd: int = 0
    """These three include the model calls below it, also those in other parts of the run."""
    undercounted: bool = False
    """Some of those were too far away to be read, so the three may be too low."""
    start: Record | None = None
    """The task's or tool's start, the request for approval, or the node's one record."""
    end: Record | None = None
    """The result, the error or the answer."""
    decision: DecisionInfo | None = None
    altered: bool = False
    continued: bool = False
    """It began in an earlier part of the run."""
    children: list[Node] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Builder:
    """Takes records in order. One that does not fit the usual shape becomes a plain node."""

    def __init__(self, start: int) -> None:
        self.roots: list[Node] = []
        self.parents: dict[Node, Node | None] = {}
        self._start = start
        self._depths: dict[Node | None, int] = {None: 0}
        self._pairing = Pairing(self._new_work)
        self._tasks: dict[str | None, Node] = {}
        self._calls: dict[str | None, Node] = {}
        self._askers: dict[str | None, Node] = {}
        self._holders: dict[int | None, Node] = {}

    def add(self, record: Record) -> None:
        work = self._pairing.add(record)
        node = self._join(work, record) if work else self._place(record)
        node.altered |= not record.consistent
        self._holders[record.index] = node

    def _join(self, work: Node, record: Record) -> Node:
        phase = PHASES[record.kind]
        request = word(record.meta, "request")
        if phase == "request":
            self._askers[request or ""] = work
            return self._new("approval", record, work, start=record, status="waiting")
        if phase == "end":
            work.end, work.status = record, status_of(record)
            work.duration_us = number(record.meta, "duration_us")
        elif phase == "start":
            work.start, work.started, work.name = record, record.time, name_of(record)
            if work.type == "task":  # Only its start says which task it is part of.
                self._move(work, self._above_task(record))
        elif work.decision:
            return self._new("record", record, work, start=record)
        else:
            work.decision = describe_decision(record)
            if (asker := self._askers.get(request, work)) is not work:  # The call was made again.
                asker.status = "paused"
        return work

    def _place(self, record: Record) -> Node:
        subject = self._holders.get(record.about)
        waiting = record.kind == "approval.answer" and subject and subject.status == "waiting"
        if subject and waiting and ends_wait(record):
            verdict = word(record.meta, "verdict") or "answered"
            subject.end, subject.status = record, "edited" if verdict == "partial" else verdict
            subject.duration_us = max(0, (record.time - subject.started) // _MICROSECOND)
            return subject
        parent = subject or self._around(record)
        if record.kind == "decision" and record.meta.get("action") == "model":
            node = self._new("model", record, parent)
            node.decision = describe_decision(record)
            node.status = "denied" if node.decision.denied else None
            return node
        node = self._new(_PLAIN.get(record.kind, "record"), record, parent, start=record)
        node.duration_us = number(record.meta, "duration_us")
        if node.type == "model":
            _spend(node, record)
            node.status = "failed" if record.meta.get("failed") is True else None
            if node.duration_us and node.duration_us < 10**12:  # It is recorded when it ends.
                node.started -= node.duration_us * _MICROSECOND
        return node

    def _around(self, record: Record) -> Node | None:
        return self._calls.get(record.call) or self._tasks.get(record.task)

    def _above_task(self, record: Record) -> Node | None:
        return self._calls.get(record.call) or self._tasks.get(word(record.meta, "parent_task"))

    def _new_work(self, record: Record) -> Node:
        if (key := key_of(record)) and key[1] == "task":
            node = self._new("task", record, self._above_task(record))
            ids, id = self._tasks, record.task
        else:
            node = self._new("tool", record, self._tasks.get(record.task))
            ids, id = self._calls, record.call
        if id:
            ids[id] = node
        return node

    def _new(
        self,
        what: NodeType,
        record: Record,
        parent: Node | None,
        *,
        start: Record | None = None,
        status: str | None = None,
    ) -> Node:
        node = Node(
            what, name_of(record), record.actor, record.index, record.time, status, start=start
        )
        node.continued = record.index < self._start
        self._attach(node, parent)
        return node

    def _attach(self, node: Node, parent: Node | None) -> None:
        if parent and self._depths[parent] >= MAX_DEPTH:
            parent = self.parents[parent]
        (parent.children if parent else self.roots).append(node)
        self.parents[node], self._depths[node] = parent, self._depths[parent] + 1

    def _move(self, node: Node, parent: Node | None) -> None:
        """Only under an older node, so that no record can make a circle."""
        if parent and parent.index < node.index and self.parents[node] is None:
            if self.roots[-1] is node:
                self.roots.pop()
            else:
                self.roots.remove(node)
            self._attach(node, parent)

    def count_others(self, records: Iterable[Record], added: Container[int]) -> None:
        """Add each model call that has no node to the nearest node above it."""
        for record in records:
            if record.index in added:
                continue
            if record.kind == "model.call":
                if node := self._around(record):
                    _spend(node, record)
            elif record.task and (node := self._above_task(record)):
                self._tasks.setdefault(record.task, node)

    def finish(self, *, paused: bool) -> None:
        now = datetime.now(timezone.utc)
        for node, parent in reversed(self.parents.items()):  # Children come before their parents.
            if node.decision and node.start:
                node.decision = describe_decision(node.decision.record, node.start)
            if node.status == "waiting" and node.start and (expiry_of(node.start) or now) < now:
                node.status = "expired"  # Its worker is gone, so nobody has sealed that.
            if node.type in ("task", "tool") and not node.end:
                node.status = _without_end(node, paused)
            if parent:
                parent.input_tokens += node.input_tokens
                parent.output_tokens += node.output_tokens
                parent.cost_micro_usd += node.cost_micro_usd
                parent.undercounted |= node.undercounted


def _spend(node: Node, model_call: Record) -> None:
    meta = model_call.meta
    node.input_tokens += number(meta, "input_tokens") or 0
    node.output_tokens += number(meta, "output_tokens") or 0
    node.cost_micro_usd += number(meta, "cost_micro_usd") or 0


def _without_end(node: Node, paused: bool) -> str:
    if node.start:
        return "unfinished"
    if node.decision:
        if node.decision.denied:
            return "denied"
        return "repeated" if "repeats" in node.decision.record.meta else "allowed"
    if paused or node.status == "paused":
        return "paused"
    approvals = [child.status for child in node.children if child.type == "approval"]
    return "waiting" if "waiting" in approvals else "not started"
