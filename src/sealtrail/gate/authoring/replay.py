"""What another policy would have said of the calls on a trail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, cast

from sealtrail.capture import MARK
from sealtrail.gate.authoring.inventory import Inventory
from sealtrail.gate.authoring.rehearsal import CannotJudge, Rehearsal
from sealtrail.gate.call import Call, Task
from sealtrail.gate.marks import Marks
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Draft, Record, Run, Trail

_STARTS = ("tool.start", "task.start")
_RUN_ENDS, _TASK_ENDS = ("run.end", "run.error"), ("task.end", "task.error")
_KINDS = ("run.start", "decision", "model.call", *_STARTS, *_RUN_ENDS, *_TASK_ENDS)
_NOT_BY_POLICY = {
    "stop": "The stop switch decided",
    "halt": "Its run was halted",
    "nested": "Another gate around it decided",
    "arguments": "Its arguments were refused",
}


@dataclass(frozen=True)
class Replayed:
    """One recorded call. `now` is None if it cannot be judged, and `reason` then says why."""

    index: int
    action: str
    actor: str
    name: str
    was: str
    now: str | None
    policy: str | None
    reason: str


def replay(trail: Trail, policy: Policy, zone: tzinfo) -> Iterator[Replayed]:
    """Every call, oldest first. Limits are counted anew, and the time is read in `zone`."""
    seen = Inventory.of(trail)
    rehearsal = Rehearsal(policy, seen.agents, seen.tools, seen.tasks)
    runs: dict[str | None, Run] = {}
    tasks: dict[str | None, Task] = {}
    for decision, record in _paired(trail):
        if record.kind == "run.start":
            run = runs[record.run] = Run(trail, record.name, None, None, None)
            run.id = record.run or ""
            run.sealed_metadata = _masked(record.meta.get("metadata", {}))
        elif record.kind in _RUN_ENDS:
            runs.pop(record.run, None)
        elif record.kind in _TASK_ENDS:
            tasks.pop(record.task, None)
        elif record.kind != "model.call":
            call = _call(decision, record, runs.get(record.run), tasks)
            yield _judged(rehearsal, call, decision, record, zone)
        if record.run in runs:
            runs[record.run].count(cast(Draft, record))


def _paired(trail: Trail) -> Iterator[tuple[Record | None, Record]]:
    """Each record, with its call's decision. A call that never began has only that."""
    held = None
    for record in trail.query(kind=_KINDS):
        if held and record.kind in _STARTS and (record.call, record.task) == (held.call, held.task):
            yield held, record
            held = None
            continue
        if held:
            yield held, held
        held = record if record.kind == "decision" else None
        if not held:
            yield None, record
    if held:
        yield held, held


def _call(
    decision: Record | None, record: Record, run: Run | None, tasks: dict[str | None, Task]
) -> Call:
    meta, args = (decision or record).meta, _arguments(record)
    action = "task" if meta.get("action") == "task" or record.kind == "task.start" else "tool"
    task, name = tasks.get(record.task), record.name or ""
    if action == "task":
        fields = ("description", "expected_output")
        texts: list[Any] = [args if isinstance(args, Unknown) else args.get(f, "") for f in fields]
        if meta.get("unnamed") and isinstance(args, dict):
            name = args.pop("name", name)
        task = Task(record.task or "", name, *texts)
        if record.kind == "task.start":
            tasks[record.task] = task
    elif record.task and task is None:
        absent: Any = Unknown("was not recorded")
        task = Task(record.task, absent, absent, absent)
    if task:
        task.marks = _marks(meta.get("task_marks", ()))
    return Call(
        action,
        record.actor or "",
        name,
        args,
        run=run,
        task=task,
        delegators=tuple(meta.get("delegators", ())),
        marks=_marks(meta.get("marks", ())),
        changed=bool(meta.get("changed")),
    )


def _judged(
    rehearsal: Rehearsal, call: Call, decision: Record | None, record: Record, zone: tzinfo
) -> Replayed:
    cause = str(decision.meta.get("cause")) if decision else ""
    was = (decision and decision.outcome) or "allow"
    was = "approve" if cause == "approval" else was
    which = (decision or record).index, call.action, call.actor, call.name, was
    if cause in _NOT_BY_POLICY or (cause == "once" and was == "deny"):
        return Replayed(*which, None, None, _NOT_BY_POLICY.get(cause, "It was a refused repeat"))
    when, lossy = record.time.astimezone(zone), bool(record.capture.get("lossy"))
    try:
        now = rehearsal.decide(call, when, runs=cause != "approval", lossy=lossy)
    except CannotJudge as why:
        return Replayed(*which, None, None, str(why))
    return Replayed(*which, now.outcome, now.policy, now.reason)


def _marks(names: Any) -> Marks:
    return Marks(*(field in names for field in Marks._fields))


def _arguments(record: Record) -> Any:
    capture, content = record.capture, record.content
    if record.erased:
        return Unknown("was erased")
    if capture.get("mode", "full") != "full" or capture.get("withheld"):
        return Unknown("was not stored")
    masked = _masked(content) if capture.get("redacted") or capture.get("cut") else content
    if capture.get("redacted") and (masked == content or "redactor_id" in record.meta | capture):
        return Unknown("may have been changed by a redactor")
    if record.kind == "decision" and isinstance(masked, dict):
        masked = masked.get("args")
    return masked if isinstance(masked, dict | Unknown) else Unknown("was not stored")


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_masked, value))
    if isinstance(value, dict):
        if "[cut: " in str(value.get("…")):
            return Unknown("was cut short")
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, str) and (MARK in value or "[cut: " in value):
        return Unknown("was redacted" if MARK in value else "was cut short")
    return value
