"""The dashboard's pages. Each reads a bounded part of the trail, and names its template."""

from __future__ import annotations

import re
from typing import NoReturn

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from sealtrail import evidence, gate, views
from sealtrail.errors import BadInput, Tampered
from sealtrail.memory import Memory
from sealtrail.views import Page, RunInfo, Selection
from sealtrail.views.tree import start_of_part
from sealtrail.web.render import render
from sealtrail.web.search import Found, look_back
from sealtrail.web.site import Show, Visit

ROWS = 25
RUN_RECORDS = 250
RUN_BYTES = 8 * 2**20
REQUESTS = 50
_OUTCOMES = {"flag": "Flagged", "deny": "Denied", "approve": "Approved", "allow": "Allowed"}


def overview(visit: Visit) -> Show:
    trail = visit.trail
    try:
        shown: dict[str, object] = {
            "overview": views.overview(trail),
            "runs": views.list_runs(trail, limit=6).items,
            "decisions": views.list_decisions(trail, outcome=("flag", "deny"), limit=5).items,
        }
        # Guarded functions need no run.
        shown["latest"] = [] if shown["runs"] else views.list_records(trail, limit=8).items
    except Tampered as error:  # The first page that a person sees should say what is wrong.
        visit.watch.condemn(str(error))
        return integrity(visit)
    return Show("overview.html", shown)


def runs(visit: Visit) -> Show:
    name, status = visit.text("name"), visit.text("status")
    pairs = re.split(r"[,\s]+(?=[^,\s=]+\s*=)", visit.text("meta") or "")
    metadata = views.parse_metadata(filter(None, pairs))

    def read(start: int, end: int | None, limit: int) -> Page[RunInfo]:
        return views.list_runs(
            visit.trail,
            name=name,
            metadata=metadata,
            status=status,
            limit=limit,
            start=start,
            before=end,
        )

    size, before = visit.trail.size, visit.index("before")
    if name or metadata:
        found = look_back(read, size, before, ROWS)
    else:  # An index finds these at once, however far back they lie.
        page = read(0, before, ROWS)
        found = Found(page.items, page.before or 0, size, full=page.before is not None)
    return Show("runs.html", {"found": found, "filtered": bool(name or status or metadata)})


def run(visit: Visit) -> Show:
    run_id = views.find_run(visit.trail, visit.request.path_params["run"])
    start = visit.index("start") or 0
    if visit.text("before"):
        before = None if visit.text("before") == "end" else visit.index("before")
        start = start_of_part(visit.trail, run_id, before, RUN_RECORDS, RUN_BYTES)
    tree = views.run_tree(visit.trail, run_id, start=start, limit=RUN_RECORDS, max_bytes=RUN_BYTES)
    # While a run goes on, its bars show which calls have no outcome yet.
    findings = [each for each in tree.findings if tree.run.end or each.kind != "unknown_outcome"]
    return Show("run.html", {"tree": tree, "findings": findings, "start": start})


def bundle(visit: Visit) -> Response:
    run_id = views.find_run(visit.trail, visit.request.path_params["run"])
    content = (visit.text("content") or "yes").lower()
    if content not in ("yes", "no"):
        raise BadInput("`content` is yes or no.")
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
    return Show("record.html", {"record": found, "proved": proved, "later": later, "size": size})


def policy(visit: Visit) -> Show:
    digest = visit.request.path_params["digest"]
    for found in visit.trail.query("policy", text=digest):
        if found.meta.get("policy_digest") == digest:
            return Show("policy.html", {"record": visit.trail.get(found.index)})
    raise HTTPException(404, "The text of that policy is not in this trail.")


def approvals(visit: Visit) -> Show:
    requests = gate.pending(visit.trail)[:REQUESTS]
    return Show("approvals.html", {"requests": requests, "read_only": visit.why_read_only()})


def decisions(visit: Visit) -> Show:
    chosen = visit.text("outcome")
    page = views.list_decisions(
        visit.trail, outcome=chosen or ("flag", "deny"), limit=ROWS, before=visit.index("before")
    )
    counts = visit.trail.summary()["decisions"]
    return Show("decisions.html", {"page": page, "counts": counts, "outcomes": _OUTCOMES})


def search(visit: Visit) -> Show:
    run_id, since, until = visit.text("run"), visit.text("since"), visit.text("until")
    selection = Selection(
        kind=visit.text("kind"),
        actor=visit.text("actor"),
        name=visit.text("name"),
        run=views.find_run(visit.trail, run_id) if run_id else None,
        about=visit.index("about"),
        text=visit.text("q"),
        since=views.parse_time(since) if since else None,
        until=views.parse_time(until, end=True) if until else None,
    )
    found = look_back(
        lambda start, end, limit: views.list_records(
            visit.trail, selection.within(start, end), limit=limit
        ),
        visit.trail.size,
        visit.index("before"),
        ROWS,
    )
    return Show("search.html", {"found": found, "filtered": bool(selection.given)})


def limits(visit: Visit) -> Show:
    return Show("limits.html", {"limits": gate.usage(visit.trail)})


def memory(visit: Visit) -> Show:
    memories = Memory(visit.trail)
    words, agent, tag = visit.text("q"), visit.text("agent"), visit.text("tag")
    before = None
    if words:
        items = memories.search(words, ROWS, agent, tag)
    elif visit.text("order") == "important":
        items = memories.important(ROWS, agent, tag)
    else:
        items = memories.recent(ROWS + 1, agent, tag, before=visit.index("before"))
        before = items[ROWS - 1].index if len(items) > ROWS else None
    return Show("memory.html", {"page": Page(items[:ROWS], before), "total": len(memories)})


def memory_item(visit: Visit) -> Show:
    memories, memory_id = Memory(visit.trail), visit.request.path_params["id"]
    if not (history := memories.history(memory_id, ROWS * 2)):
        raise HTTPException(404, "There is no memory with that id.")
    shown = {"item": memories.get(memory_id), "id": memory_id, "history": history[::-1]}
    return Show("memory_item.html", {**shown, "cut": len(history) == ROWS * 2})


def integrity(visit: Visit) -> Show:
    return Show("integrity.html")


def stop(visit: Visit) -> Show:
    trail = visit.trail
    stops = [
        (each, trail.get(each.index), not each.agent or gate.has_acted(trail, each.agent))
        for each in gate.stops(trail)
    ]
    agents = [row.name for row in views.usage(trail).agents[:200]]
    shown = {"in_force": stops, "agents": agents, "read_only": visit.why_read_only()}
    return Show("stop.html", shown)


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
        }
    )


def not_found(visit: Visit) -> NoReturn:
    raise HTTPException(404, "There is no page at this address.")
