"""Requests for approval, as those who answer them see them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sealtrail.capture import MARK, plain
from sealtrail.errors import BadInput, SealtrailError
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.states import Approval, Need, StoredRequest, current_user, fold, unmet
from sealtrail.trail import Record, Trail, Transaction

Via = Literal["token", "proxy", "key", "callback"]
"""How the author of an answer was identified."""


@dataclass(frozen=True)
class Request:
    """A call that waits for a person. Its text comes from agents: show it as text only."""

    id: str
    action: str
    actor: str
    name: str
    args: Any  # Redacted; None if the record was erased.
    hidden: tuple[str, ...]  # The arguments that are not shown whole.
    redacted: bool
    cut: bool
    reason: str
    policy: str | None
    delegators: tuple[str, ...]
    run: str | None
    index: int  # Of its record.
    time: datetime
    expires: datetime
    needs: tuple[Need, ...] = (Need(None, 1),)  # Each role, and how many people must give it.
    approvals: tuple[Approval, ...] = ()  # Those given so far.
    editable: bool = False
    why: tuple[str, ...] = ()  # Where its arguments were read, in plain sentences.
    # For an approver: set once the call has stopped waiting, so that a prompt can be taken down.
    settled: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    _stored: StoredRequest | None = field(default=None, repr=False, compare=False)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(need.role for need in self.needs if need.role))

    @property
    def quorum(self) -> int:
        """How many different people must approve in all."""
        missing = unmet(self.needs, ())
        named = sum(need.quorum for need in missing if need.role)
        return max(named, *(need.quorum for need in missing))

    @property
    def missing(self) -> list[Need]:
        return unmet(self.needs, self.approvals)

    def refusal(self, by: str, roles: Iterable[str] = (), *, approved: bool = True) -> str | None:
        """Why this person's answer would not count. None if it would."""
        assert self._stored
        return _refusal(self._stored, by, tuple(roles), approved=approved)

    def to_dict(self) -> dict[str, Any]:
        fields = {k: v for k, v in vars(self).items() if k not in ("settled", "_stored")}
        return fields | {
            "time": self.time.isoformat(),
            "expires": self.expires.isoformat(),
            "needs": [need._asdict() for need in self.needs],
            "approvals": [{"by": each.by, "roles": list(each.roles)} for each in self.approvals],
        }


@dataclass(frozen=True)
class Answer:
    """What an approver returns in place of True or False, to say who answered and why.

    `args` replaces some of the call's arguments.
    """

    approved: bool
    by: str = ""
    reason: str = ""
    roles: Iterable[str] = ()
    args: Mapping[str, Any] | None = None


class ApprovalPending(SealtrailError):
    """The call has not run, since it needs an answer. Admit it again under the same key."""

    def __init__(self, request: Request, trail: Trail) -> None:
        super().__init__(f"{request.name} awaits an answer to request {request.id}.")
        self.request, self.trail = request, trail


class NotPending(BadInput):
    """That request cannot be answered: it is unknown, answered or expired."""


class AnswerRefused(BadInput):
    """The answer does not count, and the request goes on waiting."""


def pending(trail: Trail, limit: int | None = None, *, after: int = -1) -> list[Request]:
    """The requests that can be answered now, oldest first. `after` is a request's `index`."""
    if not trail.size:
        return []
    with trail.snapshot() as snapshot:
        now = snapshot.now
        rows = [row for row in states.load_all(snapshot.state) if row.is_open(now)]
        rows = sorted((row for row in rows if row.index > after), key=lambda row: row.index)
        return [request_of(snapshot.record(row.index), row) for row in rows[:limit]]


def answer(
    trail: Trail,
    request_id: str,
    approved: bool,
    *,
    by: str | None = None,
    reason: str = "",
    roles: Iterable[str] = (),
    args: Mapping[str, Any] | None = None,
    via: Via = "key",
) -> Request:
    """Seal an answer, and return the request as it then stands.

    `by` is this machine's user unless it is given. Raises `AnswerRefused` if it does not count.
    """
    if not isinstance(approved, bool):
        raise BadInput(f"An answer is True or False, not {approved!r}.")
    roles = (roles,) if isinstance(roles, str) else tuple(map(str, roles))
    request_id, by = request_id.strip().lower(), by or current_user()
    with trail.snapshot() as snapshot:
        row = states.load(snapshot.state, request_id) if request_id.isalnum() else None
        record = row and snapshot.record(row.index)
    if not (row and record):
        raise _not_pending(trail, request_id)
    if approved and record.content is None:
        raise BadInput(f"The arguments of request {request_id} were erased. Reject it instead.")
    edits = _edits(trail, request_of(record, row), args) if approved and args else {}

    def seal(tx: Transaction) -> StoredRequest | None:
        if (row := states.load(tx.state, request_id)) is None:
            return None
        _require_open(row, tx.now)
        if edits:  # What others approved is no longer what would run.
            row = replace(row, approvals=())
        if refusal := _refusal(row, by, roles, approved=approved):
            raise AnswerRefused(f"{refusal} Request {request_id} goes on waiting.")
        if not approved:
            return states.settle(trail, tx, row, "rejected", by, reason, roles=roles, via=via)
        return _approve(trail, tx, row, _approval(row, by, roles), reason, edits, via)

    if (row := trail.transact(seal)) is None:
        raise _not_pending(trail, request_id)
    return request_of(record, row)


def request_of(record: Record, row: StoredRequest) -> Request:
    meta = record.meta
    return Request(
        id=row.id,
        action=meta["action"],
        actor=record.actor or "",
        name=record.name or "",
        args=record.content,
        hidden=tuple(meta.get("hidden", ())),
        redacted=bool(record.capture.get("redacted")),
        cut=bool(record.capture.get("cut")),
        reason=meta.get("reason", ""),
        policy=meta.get("policy"),
        delegators=tuple(meta.get("delegators", ())),
        run=record.run,
        index=record.index,
        time=record.time,
        expires=datetime.fromtimestamp(row.expires / 1e6, timezone.utc),
        needs=row.needs,
        approvals=row.approvals,
        editable=row.editable,
        why=tuple(meta.get("why", ())),
        _stored=row,
    )


def _approval(row: StoredRequest, by: str, roles: tuple[str, ...]) -> Approval:
    return Approval(by, roles, person=states.name_digest(row.digest, by))


def _refusal(row: StoredRequest, by: str, roles: tuple[str, ...], *, approved: bool) -> str | None:
    wanted = [need.role for need in row.needs]
    if all(wanted) and not {fold(str(role)) for role in wanted} & set(map(fold, roles)):
        return f"This request needs the role {' or '.join(map(str, wanted))}, which {by} lacks."
    if not approved:
        return None
    approval = _approval(row, by, roles)
    if approval.person == row.requester:
        return f"{by} made this request, and so cannot approve it."
    if any(each.person == approval.person for each in row.approvals):
        return f"{by} has approved this request already."
    missing = unmet(row.needs, row.approvals)
    if unmet(row.needs, (*row.approvals, approval)) == missing:
        roles_missing = " or ".join(str(need.role) for need in missing)
        return f"This request still needs the role {roles_missing}, which {by} lacks."
    return None


def _approve(
    trail: Trail,
    tx: Transaction,
    row: StoredRequest,
    approval: Approval,
    reason: str,
    edits: dict[str, Any],
    via: Via,
) -> StoredRequest:
    """An edit goes back to the waiting call at once, which asks anew if others must approve."""
    complete = not unmet(row.needs, (*row.approvals, approval))
    by, content = trail.capture.label(approval.by), {"reason": reason, "args": edits}
    meta = {"by": by, "roles": approval.roles, "via": via, "edited": list(edits)}
    index = states.seal_answer(
        trail, tx, row, "approved" if complete else "partial", content, **meta
    )
    row = replace(row, approvals=(*row.approvals, replace(approval, by=by, index=index)))
    if complete or edits:
        edited = (*row.edits, index) if edits else row.edits
        row = replace(row, verdict="approved", by=by, answer=index, edits=edited)
    return states.save(tx.state, row)


def _edits(trail: Trail, request: Request, args: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `args` that differ from what the approver was shown."""
    if not isinstance(args, Mapping):
        raise AnswerRefused(f"`args` is a dict of arguments, not a {type(args).__name__}.")
    if unknown := [str(name) for name in args if name not in request.args]:
        names = ", ".join(request.args) or "none"
        raise AnswerRefused(f"The call has no argument {unknown[0]!r}. It has: {names}.")
    encode = msgspec.json.encode  # Tells 1 from True, as == does not.
    given = {name: plain(value) for name, value in args.items()}
    edits = {name: new for name, new in given.items() if encode(new) != encode(request.args[name])}
    if edits and not request.editable:
        raise AnswerRefused("This call cannot be edited. Approve it as it is, or reject it.")
    for name, value in edits.items():
        # The waiting call reads the edit from the trail, so the trail must hold it whole.
        stored = trail.capture.full().clean({"args": {name: value}})
        if name in request.hidden or MARK in str(value) or stored != {"args": {name: value}}:
            raise AnswerRefused(
                f"`{name}` cannot be edited, as its old or new value is redacted or not shown "
                "whole. Leave it as it is, or reject the call."
            )
    return edits


def _require_open(row: StoredRequest, now: int) -> None:
    if row.verdict:
        by = f" by {row.by}" if row.by else ""
        raise NotPending(f"Request {row.id} is already {row.verdict}{by}.")
    if not row.is_open(now):
        raise NotPending(f"Request {row.id} has expired. Make the call again to ask anew.")


def _not_pending(trail: Trail, request_id: str) -> NotPending:
    """The request's row is gone, so look for what became of it among the latest answers."""
    for record in trail.query(kind="approval.answer", newest_first=True, limit=1000):
        if record.meta.get("request") == request_id:
            verdict, by = record.meta.get("verdict"), record.meta.get("by")
            fate = {
                "expired": "it has expired. Make the call again to ask anew",
                "withdrawn": "it was withdrawn, as its call stopped waiting or asked anew",
                "partial": f"{by} edited it. See `sealtrail approvals list` for the new request",
            }.get(str(verdict), f"it was {verdict} by {by}")
            return NotPending(f"No request {request_id} is pending: {fate}.")
    return NotPending(
        f"No request {request_id!r} is pending: the id is wrong, or its call has moved on. "
        "See `sealtrail approvals list`."
    )
