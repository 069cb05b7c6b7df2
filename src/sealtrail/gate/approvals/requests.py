"""Requests for approval, as those who answer them see them."""

from __future__ import annotations

import dataclasses
import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sealtrail.capture import MARK, PSEUDONYM, Capture, plain
from sealtrail.errors import BadInput, KeyProblem, SealtrailError
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.cipher import Cipher
from sealtrail.gate.approvals.people import is_same, may_be_same, person_digests, spellings
from sealtrail.gate.approvals.states import Approval, Need, StoredRequest, current_user, fold, unmet
from sealtrail.trail import Record, Trail, Transaction

Via = Literal["token", "proxy", "key", "callback"]
"""How the author of an answer was identified."""
_LONGEST_NAME = 1000
_EDITED = "{by} edited it. See `sealtrail approvals list` for any new request"
_ALIKE = "To tell two such people apart, name both by their whole addresses."
_EDIT_BYTES = 256 * 1024
_STANDS_IN = re.compile(rf"{re.escape(MARK)}|{PSEUDONYM.pattern}|\[cut: ")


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
    edited: bool = False  # An approver has changed what the agent asked for.
    # The next two, and the real values behind pseudonyms, need the signing key: see `with_details`.
    left_out: tuple[str, ...] = ()  # Parts that `args` lacks without a mark, as `order.fee`.
    context: Mapping[str, Any] = field(default_factory=dict)  # Its object, task and metadata.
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

    @property
    def is_answered(self) -> bool:
        """Whether it had its last answer. After an edit, its call may make a new request."""
        return bool(self._stored and self._stored.verdict)

    def refusal(self, by: str, roles: Iterable[str] = (), *, approved: bool = True) -> str | None:
        """Why this person's answer would not count. None if it would."""
        assert self._stored
        return _refusal(self._stored, by, _roles(roles), approved=approved)

    def to_dict(self) -> dict[str, Any]:
        fields = {k: v for k, v in vars(self).items() if k not in ("settled", "_stored")}
        return fields | {
            "time": self.time.isoformat(),
            "expires": self.expires.isoformat(),
            "needs": [need._asdict() for need in self.needs],
            "missing": [need._asdict() for need in self.missing],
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
        found = [request_of(snapshot.record(row.index), row) for row in rows[:limit]]
    return with_details(trail, found)


def find(trail: Trail, request_id: str) -> Request:
    """One request that can be answered now. Raises `NotPending` with what became of it."""
    return _find(trail, request_id)[0]


def with_details(trail: Trail, requests: list[Request]) -> list[Request]:
    """The requests as their approvers see them. Without the signing key, they stay as they are."""
    texts = [each._stored.details if each._stored else "" for each in requests]
    if not any(texts) and not any(a.real_name for each in requests for a in each.approvals):
        return requests
    try:
        cipher = Cipher(trail)
    except KeyProblem:
        return requests
    pairs = zip(requests, texts, strict=True)
    return [_detailed(_with_real_names(each, cipher), cipher.decrypt(text)) for each, text in pairs]


def without_real_names(request: Request) -> Request:
    """With approvers named as on the trail, for a copy that outlasts the request."""
    assert request._stored
    return dataclasses.replace(request, approvals=request._stored.approvals)


def answer(
    trail: Trail,
    request_id: str,
    approved: bool,
    *,
    by: str | None = None,
    reason: str = "",
    roles: Iterable[str] | None = (),
    args: Mapping[str, Any] | None = None,
    via: Via = "key",
) -> Request:
    """Seal an answer, and return the request as it then stands.

    `by` is this machine's user unless it is given. Raises `AnswerRefused` if it does not count.
    """
    if not isinstance(approved, bool):
        raise BadInput(f"An answer is True or False, not {approved!r}.")
    by, roles = by or current_user(), _roles(roles)
    if not (isinstance(by, str) and len(by) <= _LONGEST_NAME and spellings(by)):
        raise AnswerRefused(f"`by` is the name of the person who answers, not {by!r:.60}.")
    request, record = _find(trail, request_id)
    if approved and not isinstance(request.args, dict):
        raise AnswerRefused(
            f"The arguments of request {request.id} were erased or withheld. Reject it instead."
        )
    edits = _edits(request, args) if approved and args else {}
    cipher = Cipher(trail) if edits else None
    if trail.capture.personal:  # The key of its pseudonyms cannot be read within a first commit.
        trail.ready()

    def seal(tx: Transaction) -> StoredRequest | None:
        if (row := states.load(tx.state, request.id)) is None:
            return None
        _require_open(row, tx.now)
        if cipher:  # What others approved is no longer what would run.
            edited = cipher.encrypt(cipher.decrypt(row.edited) | edits)
            row = replace(row, approvals=(), edited=edited)
        if refusal := _refusal(row, by, roles, approved=approved):
            raise AnswerRefused(refusal + still_waits(request.id))
        if not approved:
            return states.settle(trail, tx, row, "rejected", by, reason, roles=roles, via=via)
        # This process may lack the worker's capture. Then only the worker records the new values.
        is_filtered = row.erase or "redactor_id" in record.meta
        content = {"reason": reason, "args": None if is_filtered else edits}
        return _approve(trail, tx, row, _approval(row, by, roles), content, list(edits), via)

    if (row := trail.transact(seal)) is None:
        raise _not_pending(trail, request.id)
    request = dataclasses.replace(request, approvals=row.approvals, _stored=row)
    return with_details(trail, [request])[0]


def still_waits(request_id: str) -> str:
    return f" Request {request_id} goes on waiting."


def request_of(record: Record, row: StoredRequest) -> Request:
    meta = record.meta
    return Request(
        id=row.id,
        action=meta.get("action", "tool"),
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
        edited=bool(row.edits),
        context={"object": meta["object"]} if "object" in meta else {},
        _stored=row,
    )


def _find(trail: Trail, request_id: str) -> tuple[Request, Record]:
    request_id = str(request_id).strip().lower()
    with trail.snapshot() as snapshot:
        row = states.load(snapshot.state, request_id) if request_id.isalnum() else None
        record, now = row and snapshot.record(row.index), snapshot.now
    if not (row and record):
        raise _not_pending(trail, request_id)
    _require_open(row, now)
    return with_details(trail, [request_of(record, row)])[0], record


def _with_real_names(request: Request, cipher: Cipher) -> Request:
    approvals = (replace(each, **cipher.decrypt(each.real_name)) for each in request.approvals)
    return dataclasses.replace(request, approvals=tuple(approvals))


def _detailed(request: Request, details: dict[str, Any]) -> Request:
    if not (details and isinstance(request.args, dict)):  # Erasing the record takes these too.
        return request
    hidden = tuple(details.get("hidden", request.hidden))
    return dataclasses.replace(
        request,
        args=request.args | details.get("args", {}),
        hidden=hidden,
        redacted=request.redacted and bool(hidden),
        left_out=tuple(details["left_out"]),
        context=details["context"],
    )


def _roles(roles: Iterable[str] | None) -> tuple[str, ...]:
    return (roles,) if isinstance(roles, str) else tuple(map(str, roles or ()))


def _approval(row: StoredRequest, by: str, roles: tuple[str, ...]) -> Approval:
    return Approval(by, roles, person=person_digests(row.digest, by))


def _refusal(row: StoredRequest, by: str, roles: tuple[str, ...], *, approved: bool) -> str | None:
    wanted = dict.fromkeys(need.role for need in row.needs)
    if all(wanted) and not {fold(str(role)) for role in wanted} & set(map(fold, roles)):
        return f"This request needs the role {' or '.join(map(str, wanted))}, which {by} lacks."
    if not approved:
        return None
    approval = _approval(row, by, roles)
    if is_same(approval.person, row.requester):
        return f"{by} made this request, and so cannot approve it."
    if may_be_same(approval.person, row.requester):
        return f"{by} may be the person who made this request, and so cannot approve it. {_ALIKE}"
    if any(is_same(each.person, approval.person) for each in row.approvals):
        return f"{by} has approved this request already."
    for each in row.approvals:
        if may_be_same(each.person, approval.person):
            return f"{by} may be {each.by}, who has approved this request already. {_ALIKE}"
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
    content: dict[str, Any],
    edits: list[str],
    via: Via,
) -> StoredRequest:
    """An edit goes back to the waiting call at once, which asks anew if others must approve."""
    complete = not unmet(row.needs, (*row.approvals, approval))
    by = trail.capture.label(approval.by)
    if PSEUDONYM.search(by) and by != approval.by:
        real_name = Cipher(trail).encrypt({"by": Capture().label(approval.by)})
        approval = replace(approval, real_name=real_name)
    meta = {"by": by, "roles": approval.roles, "via": via, "edited": edits}
    index = states.seal_answer(
        trail, tx, row, "approved" if complete else "partial", content, **meta
    )
    row = replace(row, approvals=(*row.approvals, replace(approval, by=by, index=index)))
    if complete or edits:
        edited = (*row.edits, index) if edits else row.edits
        everyone = ", ".join(each.by for each in row.approvals)  # The decision will name them.
        row = replace(row, verdict="approved", by=everyone, answer=index, edits=edited)
    return states.save(tx.state, row)


def _edits(request: Request, args: Mapping[str, Any]) -> dict[str, Any]:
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
    if len(encode(edits)) > _EDIT_BYTES:
        raise AnswerRefused(f"The new values take more than {_EDIT_BYTES // 1024} KiB.")
    for name, value in edits.items():
        if name in request.hidden:
            raise AnswerRefused(
                f"`{name}` cannot be edited, as it is not shown whole. Leave it as it is, or "
                "reject the call."
            )
        if mark := _STANDS_IN.search(encode(value).decode()):
            raise AnswerRefused(
                f"The new `{name}` holds {mark[0].strip()}, which stands for something that was "
                "redacted or cut. Give the real value."
            )
    return edits


def _require_open(row: StoredRequest, now: int) -> None:
    if row.answer in row.edits:
        raise NotPending(f"No request {row.id} is pending: {_EDITED.format(by=row.by)}.")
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
                "partial": _EDITED.format(by=by),
            }.get(str(verdict), f"it was {verdict} by {by}")
            return NotPending(f"No request {request_id} is pending: {fate}.")
    return NotPending(
        f"No request {request_id!r} is pending: the id is wrong, or its call has moved on. "
        "See `sealtrail approvals list`."
    )
