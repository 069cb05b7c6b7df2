"""The dashboard's pages. Each reads a bounded part of the trail, and names its template."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from sealtrail import evidence, gate, views
from sealtrail.errors import BadInput, SealtrailError, Tampered
from sealtrail.memory import Memory
from sealtrail.trail import Record, Trail
from sealtrail.trail.witnesses import COSIGN
from sealtrail.views import DecisionInfo, Page, RunInfo, Selection
from sealtrail.views.approvals import describe_approval
from sealtrail.views.decisions import OUTCOMES, WOULD_DENY
from sealtrail.views.tree import start_of_part
from sealtrail.web.actions import NOT_AN_OPERATOR
from sealtrail.web.inbox import fates
from sealtrail.web.render import render
from sealtrail.web.search import at_once, look_back
from sealtrail.web.site import Show, Visit

ROWS = 25
RUN_RECORDS = 250
RUN_BYTES = 8 * 2**20
MAX_SKIPPED = 10_000
COUNTED = 1000
"""How many matches past its page a search counts, at most."""
_FOR_REVIEW = ("flag", "deny", WOULD_DENY)


def overview(visit: Visit) -> Show:
    trail = visit.trail
    try:
        shown: dict[str, object] = {
            "overview": views.overview(trail),
            "runs": views.list_runs(trail, limit=6).items,
            "decisions": views.list_decisions(trail, outcome=_FOR_REVIEW, limit=5).items,
        }
        # Guarded functions need no run.
        shown["latest"] = [] if shown["runs"] else _latest(trail)
    except Tampered as error:  # The first page that a person sees should say what is wrong.
        visit.watch.condemn(str(error))
        return integrity(visit)
    return Show("overview.html", shown)


def _latest(trail: Trail) -> list[Record]:
    """Cosignatures come every few seconds, and would crowd the rest out."""
    newest = trail.query(limit=200, newest_first=True)
    return list(islice((each for each in newest if each.kind != COSIGN), 8))


def runs(visit: Visit) -> Show:
    pairs = re.split(r"[,\s]+(?=[^,\s=]+\s*=)", visit.text("meta") or "")
    since, until = visit.period()
    unindexed: dict[str, Any] = {
        "name": visit.text("name"),
        "metadata": views.parse_metadata(filter(None, pairs)),
        "actor": visit.text("agent"),
        "tool": visit.text("tool"),
        "outcome": visit.choice("outcome", OUTCOMES),
        "rule": visit.text("rule"),
        "until": until,
    }
    wanted = {**unindexed, "since": since, "status": visit.choice("status", views.RUN_STATUSES)}

    def read(start: int, end: int | None, limit: int) -> Page[RunInfo]:
        return views.list_runs(visit.trail, **wanted, limit=limit, start=start, before=end)

    size, before = visit.trail.size, visit.index("before")
    if any(unindexed.values()):
        found = look_back(read, size, before, ROWS)
    else:
        found = at_once(read(0, before, ROWS), size)
    return Show("runs.html", {"found": found, "filtered": any(wanted.values())})


def run(visit: Visit) -> Show:
    run_id = views.find_run(visit.trail, visit.request.path_params["run"])
    start = visit.index("start") or 0
    if visit.text("before"):
        before = None if visit.text("before") == "end" else visit.index("before")
        start = start_of_part(visit.trail, run_id, before, RUN_RECORDS, RUN_BYTES)
    quick = not visit.choice("count", ["all"])
    tree = views.run_tree(
        visit.trail, run_id, start=start, limit=RUN_RECORDS, max_bytes=RUN_BYTES, quick=quick
    )
    # While a run goes on, its bars show which calls have no outcome yet.
    findings = [each for each in tree.findings if tree.run.end or each.kind != "unknown_outcome"]
    return Show("run.html", {"tree": tree, "findings": findings, "start": start})


def bundle(visit: Visit) -> Response:
    run_id = views.find_run(visit.trail, visit.request.path_params["run"])
    content = visit.choice("content", ("yes", "no")) or "yes"
    made = evidence.bundle(visit.trail, run=run_id, content=content == "yes")
    name = f"run-{re.sub('[^A-Za-z0-9-]', '_', run_id)[:64]}.bundle.json"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(made.to_json(), headers=headers, media_type="application/json")


def record(visit: Visit) -> Show:
    trail, index = visit.trail, visit.index("index") or 0
    if index >= (size := trail.size):
        raise HTTPException(404, f"There is no record {index}: the trail has {size:,}, from 0.")
    try:
        found, proved = trail.get(index), True
    except Tampered as error:  # What is stored there is still evidence.
        visit.watch.condemn(str(error))
        if not (stored := list(trail.query(start=index, end=index + 1))):
            raise
        found, proved = stored[0], False
    later = views.list_records(trail, Selection(about=index), limit=ROWS)
    fate = describe_approval(trail, found) if proved and found.kind == "approval.request" else None
    shown = {"record": found, "proved": proved, "later": later, "size": size, "fate": fate}
    return Show("record.html", shown)


def decisions(visit: Visit) -> Show:
    run_id, (since, until) = visit.text("run"), visit.period()
    chosen = visit.choice("outcome", (*OUTCOMES, "any"))
    wanted: dict[str, Any] = {
        "run": views.find_run(visit.trail, run_id) if run_id else None,
        "actor": visit.text("agent"),
        "name": visit.text("tool"),
        "rule": visit.text("rule"),
        "since": since,
        "until": until,
    }
    outcome = None if chosen == "any" else chosen or _FOR_REVIEW

    def read(start: int, end: int | None, limit: int) -> Page[DecisionInfo]:
        return views.list_decisions(
            visit.trail, outcome=outcome, **wanted, limit=limit, start=start, before=end
        )

    counts = visit.trail.summary()["decisions"]
    size, before = visit.trail.size, visit.index("before")
    # No index tells rules apart, nor denials from those of shadow mode.
    if wanted["rule"] or (chosen in ("deny", WOULD_DENY) and WOULD_DENY in counts):
        found = look_back(read, size, before, ROWS)
    else:
        found = at_once(read(0, before, ROWS), size)
    filtered = any(wanted.values())
    return Show("decisions.html", {"found": found, "counts": counts, "filtered": filtered})


def search(visit: Visit) -> Show:
    run_id, (since, until) = visit.text("run"), visit.period()
    selection = Selection(
        kind=visit.text("kind"),
        actor=visit.text("actor"),
        name=visit.text("name"),
        run=views.find_run(visit.trail, run_id) if run_id else None,
        about=visit.index("about"),
        text=visit.text("q"),
        since=since,
        until=until,
    )

    def read(start: int, end: int, limit: int) -> Page[Record]:
        return views.list_records(visit.trail, selection.within(start, end), limit=limit)

    found = look_back(read, visit.trail.size, visit.index("before"), ROWS)
    seen = matches = visit.number("seen") + len(found.items)
    uncounted = found.before
    if selection.given and found.full:
        rest = look_back(read, found.size, found.before, COUNTED)
        matches, uncounted = seen + len(rest.items), rest.before
    counts = {"seen": seen, "matches": matches, "all_counted": not uncounted}
    return Show("search.html", {"found": found, "filtered": bool(selection.given), **counts})


def limits(visit: Visit) -> Show:
    return Show("limits.html", {"limits": gate.usage(visit.trail)})


def memory(visit: Visit) -> Show:
    memories = Memory(visit.trail)
    words, agent, tag = visit.text("q"), visit.text("agent"), visit.text("tag")
    order, skip = visit.choice("order", ("important",)), visit.number("skip")
    if skip > MAX_SKIPPED:
        raise BadInput(f"Only the best {MAX_SKIPPED:,} can be paged through. Narrow the search.")
    if words:
        items = memories.search(words, skip + ROWS + 1, agent, tag)[skip:]
    elif order:
        items = memories.important(skip + ROWS + 1, agent, tag)[skip:]
    else:
        items = memories.recent(ROWS + 1, agent, tag, before=visit.index("before"))
    onward = None
    if len(items) > ROWS:
        onward = {"skip": skip + ROWS} if words or order else {"before": items[ROWS - 1].index}
    return Show("memory.html", {"items": items[:ROWS], "onward": onward, "total": len(memories)})


def memory_item(visit: Visit) -> Show:
    memories, memory_id = Memory(visit.trail), visit.request.path_params["id"]
    if not (history := memories.history(memory_id, ROWS * 2)):
        raise HTTPException(404, "There is no memory with that id.")
    shown = {"item": memories.get(memory_id), "id": memory_id, "history": history[::-1]}
    return Show("memory_item.html", {**shown, "cut": len(history) == ROWS * 2})


def integrity(visit: Visit) -> Show:
    witnesses = None
    with suppress(SealtrailError):  # This page must open however damaged the trail is.
        visit.watch.require_database()
        witnesses = visit.trail.witnesses.status()
    return Show("integrity.html", {"witnesses": witnesses})


def stop(visit: Visit) -> Show:
    trail = visit.trail
    stops = [
        (each, trail.get(each.index), not each.agent or gate.has_acted(trail, each.agent))
        for each in gate.stops(trail)
    ]
    read_only = visit.why_read_only()
    agents = [row.name for row in views.usage(trail).agents[:200]]
    shown = {"in_force": stops, "agents": agents, "read_only": read_only}
    cannot_resume = read_only or (None if visit.person.may_resume else NOT_AN_OPERATOR)
    return Show("stop.html", {**shown, "cannot_resume": cannot_resume})


def status(visit: Visit) -> Response:
    """What an open page asks for, to learn whether it is out of date."""
    frame = visit.frame()
    return JSONResponse(
        {
            "stamp": frame["stamp"],
            "integrity": frame["integrity"].status,
            "waiting": frame["waiting"],
            "stopped": bool(frame["stops"]),
            "badge": render("badge.html", **frame),
            "fates": fates(visit) if frame["integrity"].status != "missing" else {},
            "banners": render("banners.html", **frame),
        }
    )


def not_found(visit: Visit) -> NoReturn:
    raise HTTPException(404, "There is no page at this address.")
