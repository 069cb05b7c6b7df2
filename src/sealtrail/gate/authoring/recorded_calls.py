"""The calls that records describe, each at the moment that it was decided."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sealtrail.gate.authoring.recorded_runs import RecordedRun, RecordedRuns
from sealtrail.gate.call import Call, Task
from sealtrail.gate.history.recorded import stored
from sealtrail.gate.marks import Marks
from sealtrail.policy import Unknown
from sealtrail.trail import Record
from sealtrail.trail.calls import STARTS, is_final, key_of


class RecordedCall(NamedTuple):
    call: Call
    decisions: list[Record]  # One for each gate on this trail that judged it, outermost first.
    record: Record  # Its start, or a model's reply. Failing that, its last decision.
    run: RecordedRun | None  # Its history stands as it did then, until the next call is taken.


def recorded_calls(records: Iterable[Record], runs: RecordedRuns) -> Iterator[RecordedCall]:
    """A call's decisions and its start are sealed together, so they follow one another."""
    tasks: dict[str | None, Task] = {}
    held: list[Record] = []

    def described(record: Record) -> RecordedCall:
        decisions, held[:] = held[:], []
        run = runs.of(decisions[-1] if decisions else record)
        return RecordedCall(_call(decisions, record, run, tasks), decisions, record, run)

    for record in records:
        if held and not _is_same_call(held[-1], record):
            yield described(held[-1])
        if record.kind == "decision":
            held.append(record)
            if is_final(record):
                yield described(record)
            continue
        if record.kind in (*STARTS, "model.call"):
            yield described(record)
        elif record.kind in ("task.end", "task.error"):
            tasks.pop(record.task, None)
        runs.add(record)
    if held:
        yield described(held[-1])


def _is_same_call(decision: Record, record: Record) -> bool:
    """The runs may differ, as a gate around another has a run of its own."""
    if record.kind not in ("decision", *STARTS):
        return False
    one, other = key_of(decision), key_of(record)
    if one is None or other is None:  # A model call has no start.
        return one is other and decision.call == record.call
    return one[1:] == other[1:]


def _call(
    decisions: list[Record], record: Record, run: RecordedRun | None, tasks: dict[str | None, Task]
) -> Call:
    meta = (decisions[-1] if decisions else record).meta
    action = str(meta.get("action", "tool")) if decisions else record.kind.partition(".")[0]
    args = {} if action == "model" else _arguments(record)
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
    if task and record.kind != "model.call":
        task.marks = _marks(meta.get("task_marks", ()))
    call = Call(
        action,
        record.actor or ("agent" if action == "model" else ""),
        name,
        run=run.run if run else None,
        task=task,
        delegators=tuple(meta.get("delegators", ())),
        marks=_marks(meta.get("marks", ())),
        changed=bool(meta.get("changed")),
    )
    call.args = args  # They may be Unknown, which a live call's never are.
    return call


def _marks(names: Any) -> Marks:
    return Marks(*(field in names for field in Marks._fields))


def _arguments(record: Record) -> Any:
    args = stored(record)
    if record.kind == "decision" and isinstance(args, dict):
        args = args.get("args")
    if isinstance(args, dict):
        return dict(args)
    return args if isinstance(args, Unknown) else Unknown("was not stored")
