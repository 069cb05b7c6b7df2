"""The approvals page, and answering from it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from starlette.responses import Response

from sealtrail import gate
from sealtrail.errors import BadInput, SealtrailError
from sealtrail.gate.approvals.requests import find, with_details
from sealtrail.text import visible
from sealtrail.trail import Trail
from sealtrail.views.approvals import (
    ApprovalInfo,
    describe_approval,
    list_approvals,
    open_rows,
    requests_of,
)
from sealtrail.web import editing
from sealtrail.web.actions import acting, done, field
from sealtrail.web.shown import records_in
from sealtrail.web.site import Show, Visit, parse_indexes

REQUESTS = 50
PAST_ROWS = 25
_PATIENCE = 0.5  # Seconds for a waiting worker to take up an approval, before the reply.


@dataclass(frozen=True)
class Card:
    request: gate.Request
    cannot_approve: str | None
    """Why this person's approval would not count."""
    can_reject: bool
    fields: dict[str, str]


def approvals(visit: Visit) -> Show:
    trail, person, read_only = visit.trail, visit.person, visit.why_read_only()
    show = visit.choice("show", ("mine", "all", "past")) or ("all" if read_only else "mine")
    agent, tool, rule = visit.text("agent"), visit.text("tool"), visit.text("rule")
    shown: dict[str, Any] = {"show": show, "read_only": read_only}
    if show == "past":
        if rule:
            raise BadInput("For past calls under a rule, filter the decisions.")
        before = visit.index("before")
        past = list_approvals(trail, actor=agent, name=tool, limit=PAST_ROWS, before=before)
        return Show("approvals.html", {**shown, "page": past})

    def refusal(request: gate.Request, approved: bool) -> str | None:
        return request.refusal(person.name, person.roles, approved=approved)

    def wanted(request: gate.Request) -> bool:
        given = (agent, request.actor), (tool, request.name), (rule, request.policy)
        fits = all(typed in (None, value) for typed, value in given)
        return fits and (show == "all" or not refusal(request, False))

    start = visit.index("start") or 0
    rows = [row for row in open_rows(trail) if row.index >= start]
    found = list(islice(filter(wanted, requests_of(trail, rows)), REQUESTS + 1))
    page = found[:REQUESTS]
    # Only those who may answer see what the trail holds as pseudonyms.
    mine = [] if read_only else [each for each in page if not refusal(each, False)]
    detailed = {each.id: each for each in with_details(trail, mine)}
    shown["cards"] = [
        Card(each, refusal(each, True), each.id in detailed, editing.fields_of(each))
        for each in (detailed.get(request.id, request) for request in page)
    ]
    shown["onward"] = {"start": found[-1].index} if len(found) > REQUESTS else None
    answered = visit.index("answered")
    shown["answered"] = None if answered is None else next(_fates(trail, [answered]), None)
    return Show("approvals.html", shown)


def fates(visit: Visit) -> dict[int, dict[str, Any]]:
    """What became of the requests, by their records' indexes, that an open page still follows."""
    if not (followed := visit.text("follow")):
        return {}
    indexes = parse_indexes("follow", followed)[:REQUESTS]
    try:
        found = list(_fates(visit.trail, indexes))
    except SealtrailError as error:  # The status must still come, to say what is wrong.
        visit.watch.take_note(error)
        return {}
    visit.watch.prove(records_in(found))
    return {each.request.index: _told(each) for each in found}


def approve(visit: Visit) -> Response:
    return _answer(visit, True)


def reject(visit: Visit) -> Response:
    return _answer(visit, False)


def _answer(visit: Visit, approved: bool) -> Response:
    trail, form = visit.trail, visit.request.state.form
    edited = [name for name in form if name.startswith(editing.PREFIX)]
    person, request_id = acting(visit, "reason", *edited), visit.request.path_params["id"]
    edits = editing.edits_in(form, find(trail, request_id)) if approved and edited else {}
    request = gate.answer(
        trail,
        request_id,
        approved,
        by=person.name,
        reason=field(visit, "reason"),
        roles=person.roles,
        args=edits,
        via=person.via,
    )
    deadline, record = time.monotonic() + _PATIENCE, trail.get(request.index)
    while True:
        size, fate = trail.size, describe_approval(trail, record)
        left = deadline - time.monotonic()
        if fate.status != "not started" or left <= 0 or not trail.wait_for_change(size, left):
            return done(visit, f"/approvals?answered={request.index}", settled=True, **_told(fate))


def _fates(trail: Trail, indexes: list[int]) -> Iterator[ApprovalInfo]:
    for index in indexes:
        for record in trail.query("approval.request", start=index, end=index + 1):
            yield describe_approval(trail, record)


def _told(fate: ApprovalInfo) -> dict[str, Any]:
    unmet = fate.status in ("denied", "failed", "unused", "stopped", "expired")
    return {"message": visible(fate.story), "final": fate.final, "failed": unmet}
