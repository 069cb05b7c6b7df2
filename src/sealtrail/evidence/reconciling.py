"""Where what a run claims and what it recorded do not add up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.trail import Record, Run, Trail
from sealtrail.trail.calls import ENDS, STARTS, Pairing
from sealtrail.trail.kinds import RUN_ENDS
from sealtrail.trail.record import without_content


@dataclass(frozen=True)
class Finding:
    """Something for a person to look into. It is made of permanent fields, never of content."""

    kind: str
    """`claimed_result`, `unknown_outcome`, or what a `finding` record calls itself."""
    index: int
    """The record that shows it."""
    run: str | None
    actor: str | None
    name: str | None
    message: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def findings(trail: Trail, run: Run | str | None = None) -> list[Finding]:
    """The findings of one run, or of the whole trail, oldest first."""
    if run is not None and not any(trail.query(run=run, limit=1)):
        raise BadInput(f"There is no run {run!r}. Give its whole id.")
    return reconcile(trail.query(("step", "finding", *STARTS, *ENDS, *RUN_ENDS), run=run))


def reconcile(records: Iterable[Record]) -> list[Finding]:
    """The findings among records that are in the trail's order."""
    found = []
    starts = Pairing(lambda start: without_content(start.row))
    ended = set()
    for record in records:
        kind = record.kind
        if kind in STARTS or kind in ENDS:
            starts.add(record)
        elif kind in RUN_ENDS:
            ended.add(record.run)
        elif kind == "step" and (tool := record.meta.get("claimed_tool")):
            message = f"The model wrote a result of the tool {tool} itself; no tool produced it."
            found.append(_finding("claimed_result", record, message, str(tool)))
        elif kind == "finding":
            found.append(_logged(record))
    found += [_unknown(start, start.run in ended) for start in map(Record, starts.unfinished())]
    return sorted(found, key=lambda finding: finding.index)


def _unknown(start: Record, run_ended: bool) -> Finding:
    when = "The run ended without it" if run_ended else "It is still under way, or its process died"
    message = (
        f"The {start.kind.partition('.')[0]} {start.name} started, and has no recorded outcome."
        f" {when}; it may have had its effect."
    )
    return _finding("unknown_outcome", start, message)


def _logged(record: Record) -> Finding:
    kind = str(record.meta.get("finding") or record.outcome or "finding")
    words = kind.replace("_", " ").capitalize() + (f": {record.name}." if record.name else ".")
    return _finding(kind, record, str(record.meta.get("message") or words))


def _finding(kind: str, record: Record, message: str, name: str | None = None) -> Finding:
    return Finding(kind, record.index, record.run, record.actor, name or record.name, message)
