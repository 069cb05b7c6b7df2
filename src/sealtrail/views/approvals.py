"""Requests for approval: those that wait, and what became of the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from sealtrail.gate import Request
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.requests import request_of
from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import ENDS, key_of, status_of
from sealtrail.views.decisions import DecisionInfo, describe_decision
from sealtrail.views.model import Page, ends_wait, expiry_of, texts, word
from sealtrail.views.records import Selection, list_records
from sealtrail.views.words import changes, grounds

_CLOCKS_DIFFER = timedelta(hours=1)
_BATCH = 64
_SEQUELS = {
    "waiting": "It still waits for an answer.",
    "not started": "The call has not started, as no worker has taken up the approval.",
    "unused": "The call never ran: the approval expired before a worker took it up.",
    "asked again": "It was asked anew, in a later request.",
    "released": "The call was released, and has no outcome yet.",
    "finished": "The call ran and finished.",
    "failed": "The call ran and failed.",
    "paused": "The call ran, and has paused.",
    "rejected": "Rejected by {by}.",
    "stopped": "The call never ran: {by} stopped the agent.",
    "expired": "The request expired.",
    "withdrawn": "The request was withdrawn, as its call stopped waiting.",
    "denied": "The call was then denied: {grounds}",
}


@dataclass(frozen=True)
class ApprovalInfo:
    request: Record
    answers: list[Record]
    status: str
    """waiting, rejected, stopped, expired, withdrawn or asked again; or, once it is approved: not
    started, unused, denied, released, finished, failed or paused."""
    decision: DecisionInfo | None = None
    end: Record | None = None

    @property
    def final(self) -> bool:
        return self.status not in ("waiting", "not started", "released")

    @property
    def story(self) -> str:
        """Who approved, and what became of the call, in a sentence or two."""
        approvals = [answer for answer in self.answers if answer.outcome == "allow"]
        people = texts(self.request.meta, "approved_by")  # Kept from the request that it replaces.
        for answer in approvals:
            standing = [] if texts(answer.meta, "edited") else people
            people = [*standing, word(answer.meta, "by") or "someone"]
        sequel = _SEQUELS[self.status].format(
            by=(self.answers and word(self.answers[-1].meta, "by")) or "someone",
            grounds=self.decision and grounds(self.decision.policy, self.decision.reason),
        )
        if self.decision and word(self.answers[-1].meta, "verdict") == "withdrawn":
            sequel = f"The request was withdrawn, as no answer was needed any more. {sequel}"
        changed = f", with {edits}" if (edits := changes(approvals)) else ""
        return f"Approved by {', '.join(people)}{changed}. {sequel}" if people else sequel


def open_rows(trail: Trail) -> list[states.StoredRequest]:
    """The requests that wait, oldest first, without the cost of reading their records."""
    with trail.snapshot() as snapshot:
        now = snapshot.now
        rows = [row for row in states.load_all(snapshot.state) if row.is_open(now)]
    return sorted(rows, key=lambda row: row.index)


def requests_of(trail: Trail, rows: list[states.StoredRequest]) -> Iterator[Request]:
    """Each is read and proved only when it is asked for."""
    for first in range(0, len(rows), _BATCH):
        with trail.snapshot() as snapshot:
            some = [request_of(snapshot.record(r.index), r) for r in rows[first : first + _BATCH]]
        yield from some


def list_approvals(
    trail: Trail,
    *,
    run: str | None = None,
    actor: str | None = None,
    name: str | None = None,
    limit: int = 50,
    before: int | None = None,
) -> Page[ApprovalInfo]:
    """Requests for approval, newest first, each with what became of it."""
    wanted = Selection("approval.request", actor, name, run)
    page = list_records(trail, wanted, limit=limit, before=before)
    return Page([describe_approval(trail, request) for request in page.items], page.before)


def describe_approval(trail: Trail, request: Record) -> ApprovalInfo:
    answers = list(trail.query("approval.answer", about=request.index))
    verdict = word(answers[-1].meta, "verdict") if answers else None
    expires = expiry_of(request)
    expired = expires is not None and expires < datetime.now(timezone.utc)
    if verdict in ("rejected", "stopped", "expired"):
        return ApprovalInfo(request, answers, verdict)
    if not (answers and ends_wait(answers[-1])):
        return ApprovalInfo(request, answers, "expired" if expired else "waiting")
    sequel = _sequel(trail, request, expires)
    if sequel and sequel.kind == "approval.request":
        return ApprovalInfo(request, answers, "asked again")
    # A new policy or a limit may have decided the call without waiting for its answer.
    if verdict == "withdrawn" and (sequel is None or word(sequel.meta, "cause") == "approval"):
        return ApprovalInfo(request, answers, verdict)
    if sequel is None:
        return ApprovalInfo(request, answers, "unused" if expired else "not started")
    decision = describe_decision(sequel)
    if decision.denied:
        return ApprovalInfo(request, answers, "denied", decision)
    links: dict[str, Any] = {"run": sequel.run, "task": sequel.task, "call": sequel.call}
    later = trail.query(ENDS, name=sequel.name, start=sequel.index, **links)
    end = next((record for record in later if key_of(record) == key_of(sequel)), None)
    return ApprovalInfo(request, answers, status_of(end) if end else "released", decision, end)


def _sequel(trail: Trail, request: Record, expires: datetime | None) -> Record | None:
    """The decision that closed a request, or the request that replaced it.

    Another worker may have taken the call over, so only the request's id links them.
    """
    if (id := word(request.meta, "request")) is None:
        return None
    until = expires and expires + _CLOCKS_DIFFER
    kinds, start = ("decision", "approval.request"), request.index + 1
    later = trail.query(kinds, name=request.name, text=id, start=start, until=until, limit=1)
    return next((r for r in later if id in (r.meta.get("request"), r.meta.get("replaces"))), None)
