"""The report: one HTML file that needs nothing else, and runs no script."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from hashlib import sha256
from typing import Any

from markupsafe import Markup

from sealtrail import evidence, views
from sealtrail.errors import NoTrail, Tampered
from sealtrail.trail import Problem, Trail, Verdict
from sealtrail.trail.reading import Keys
from sealtrail.trail.scan import Progress
from sealtrail.views import Selection
from sealtrail.views.approvals import list_approvals
from sealtrail.views.policies import policies_of_run
from sealtrail.views.tree import MAX_BYTES
from sealtrail.web.render import asset, render, title_of
from sealtrail.web.shown import records_in, why_unproved

ROWS = 200
"""The most that each list holds."""
POLICIES = 5
TIMELINES = 20
TIMELINE_RECORDS = 3000
"""Shared among the timelines."""


@dataclass(frozen=True)
class Report:
    html: str
    verdict: Verdict


def make_report(
    trail: Trail, run: str | None = None, key: Keys | None = None, progress: Progress | None = None
) -> Report:
    """Of the whole trail, or of one run. It is read first, so the verdict covers all it shows."""
    sections: dict[str, Any] = {}
    faults = []
    for name, read in _readers(trail, run).items():
        try:
            sections[name] = read()
            for record in records_in(sections[name]):
                record.to_dict()  # One that cannot be decoded costs its section, not the report.
        except Tampered as error:
            sections[name] = None
            faults.append(Problem(error))
    verdict = trail.verify(key, None, progress)
    if verdict.status == "missing":
        raise NoTrail(verdict.problems[0])
    if verdict.status != "tampered" and (faults := faults or _unproved(trail, verdict, sections)):
        verdict = replace(verdict, status="tampered", problems=faults)
    style = asset("style.css")
    html = render(
        "report.html",
        **sections,
        base=None,
        only_run=run,
        verdict=verdict,
        trail_name=title_of(trail.location),
        location=trail.location,
        made=datetime.now(timezone.utc),
        rows=ROWS,
        style=Markup(style),
        style_digest=b64encode(sha256(style.encode()).digest()).decode(),
    )
    return Report(html, verdict)


def _readers(trail: Trail, run: str | None) -> dict[str, Callable[[], object]]:
    def runs(limit: int) -> list[views.RunInfo]:
        return [views.get_run(trail, run)] if run else views.list_runs(trail, limit=limit).items

    def timelines() -> list[views.RunTree]:
        latest, room, trees = runs(TIMELINES), TIMELINE_RECORDS, []
        for place, each in enumerate(latest):
            share = max(room // (len(latest) - place), room // 2, 1)
            trees.append(
                views.run_tree(trail, each.id, limit=share, max_bytes=MAX_BYTES // len(latest))
            )
            room -= trees[-1].shown
        return trees

    def records(**filters: Any) -> views.Page[Any]:
        return views.list_records(trail, replace(Selection(run=run), **filters), limit=ROWS)

    def policies() -> views.Page[Any]:
        if run:
            return policies_of_run(trail, run, ROWS)
        return views.list_records(trail, Selection("policy"), limit=POLICIES)

    return {
        "overview": lambda: views.overview(trail),
        "witnesses": trail.witnesses.status,
        "summary": lambda: trail.summary(run),
        "usage": lambda: views.usage(trail, run),
        "runs": lambda: runs(ROWS),
        "tasks": lambda: views.list_tasks(trail, run=run, limit=ROWS),
        "timelines": timelines,
        "decisions": lambda: views.list_decisions(
            trail, outcome=("flag", "deny", "would_deny", "approve"), run=run, limit=ROWS
        ),
        "approvals": lambda: list_approvals(trail, run=run, limit=ROWS),
        "sources": lambda: records(provenance=("valid", "incomplete")),
        "findings": lambda: evidence.findings(trail, run),
        "policies": policies,
        "notes": lambda: records(
            kind=("annotation", "erasure", "stop", "resume", "policy.publish")
        ),
        "loose": lambda: views.Page([]) if run else records(run=""),
    }


def _unproved(trail: Trail, verdict: Verdict, sections: object) -> list[Problem]:
    """Something may have been changed for the reading, and put back for the verification."""
    assert verdict.checkpoint
    try:
        with trail.snapshot() as snapshot:
            fault = snapshot.difference_from(verdict.checkpoint)
            fault = fault or why_unproved(records_in(sections), snapshot)
    except Tampered as error:
        fault = str(error)
    return [Problem(fault)] if fault else []
