"""What a manifest says of a run, taken from its proved records and their permanent fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from sealtrail.evidence.reconciling import reconcile
from sealtrail.evidence.statements import (
    Counts,
    DecisionCount,
    FindingFacts,
    RunFacts,
    TaskFacts,
    ToolFailure,
    Usage,
)
from sealtrail.trail import Record
from sealtrail.trail.calls import pair, status_of


def facts_of(records: Sequence[Record]) -> dict[str, Any]:
    """Fields of `ManifestFile`, from the records of a finished run."""
    numbered = [record for record in records if record.seq is not None]
    start, end = numbered[0], numbered[-1]
    stats = end.meta["stats"]
    keys, metadata = start.meta.get("input_keys"), start.meta.get("metadata")
    failures = Counter((r.name, _text(r, "error_type")) for r in numbered if r.kind == "tool.error")
    decisions = Counter(
        (r.outcome, r.actor, r.name, _text(r, "policy"), bool(r.meta.get("shadow")))
        for r in numbered
        if r.kind == "decision"
    )
    return {
        "run": RunFacts(
            id=str(start.run),
            name=start.name,
            status="succeeded" if end.kind == "run.end" else "failed",
            error_type=_text(end, "error_type"),
            started_at=start.time.isoformat(timespec="microseconds"),
            ended_at=end.time.isoformat(timespec="microseconds"),
            duration_us=end.meta["duration_us"],
            framework=_text(start, "framework"),
            metadata=metadata if isinstance(metadata, dict) else {},
            records=len(numbered),
        ),
        "input_keys": list(map(str, keys)) if isinstance(keys, list) else [],
        "counts": Counts(
            stats["tasks"], stats["task_errors"], stats["tool_calls"], stats["tool_errors"]
        ),
        "tasks": _tasks(numbered),
        "tool_failures": [ToolFailure(*key, count) for key, count in failures.items()],
        "decisions": [DecisionCount(*key, count) for key, count in decisions.items()],
        "findings": [FindingFacts(f.kind, f.index, f.message) for f in reconcile(records)],
        "usage": Usage(stats["model_calls"], stats["input_tokens"], stats["output_tokens"]),
    }


def _tasks(records: Sequence[Record]) -> list[TaskFacts]:
    works = pair(r for r in records if r.kind in ("task.start", "task.end", "task.error"))
    return [
        TaskFacts(start.task, start.name, start.actor, _status(work.end))
        for work in sorted(works, key=lambda work: work.first.index)
        if (start := work.start)
    ]


def _status(end: Record | None) -> Literal["succeeded", "failed", "unknown"]:
    return "unknown" if end is None else "failed" if status_of(end) == "failed" else "succeeded"


def _text(record: Record, name: str) -> str | None:
    value = record.meta.get(name)
    return None if value is None else str(value)
