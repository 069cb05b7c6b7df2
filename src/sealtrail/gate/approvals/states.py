"""A request for approval, as the signed state holds it.

A request is an `approval.request` record and a row of the state. The row says who waits and what
was answered. It goes when the call is released or refused. Each verdict is sealed as an
`approval.answer` record, and `NEXT` has every change that a verdict can make.
"""

from __future__ import annotations

import getpass
import hashlib
import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from sealtrail.trail import PendingState, State, Trail, Transaction
from sealtrail.trail.erasure import erase_within

Verdict = Literal["approved", "rejected", "stopped", "expired", "withdrawn"]
NEXT: dict[Verdict | None, tuple[Verdict, ...]] = {
    None: ("approved", "rejected", "stopped", "expired", "withdrawn"),  # It waits.
    "approved": ("stopped",),  # Until its call has used it.
    "rejected": (),
    "stopped": (),
    "expired": (),
    "withdrawn": (),
}
REFUSALS = {
    "rejected": "{by} rejected the request",
    "stopped": "{by} stopped the agent while the call waited",
    "expired": "Nobody approved the request in time",
    "withdrawn": "The call stopped waiting for an answer",
}
"""The verdicts that deny a call, and what the agent is told."""

GRACE = 2.0  # Seconds that a waiter has to reply to a claim, or to take up a last-moment answer.
REQUESTS = "approval"  # id -> StoredRequest
_BY_CALL = "approval.call"  # a call's keyed digest -> ids
_SAME_CALLS = 16  # Of one call's requests, this many can be found by its digest.
AnyState = State | PendingState


class Need(NamedTuple):
    """So many different people with this role must approve. None is any approver."""

    role: str | None
    quorum: int


class Approval(msgspec.Struct, frozen=True):
    """One person's yes."""

    by: str
    roles: tuple[str, ...] = ()
    index: int | None = None  # Of its record.
    person: str = ""  # Digests of who it was, as `by` may be redacted.
    real_name: str = ""  # Encrypted, where `by` is a pseudonym: for the other approvers.


class StoredRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    index: int  # Of its record.
    digest: str  # Of the call and its context.
    name: str
    agents: tuple[str, ...]  # As records name them.
    run: str | None
    task: str | None
    call: str | None
    holder: str  # The one call that it can release.
    claim: str | None  # Set while another call asks whether the holder is alive.
    expires: int
    verdict: Verdict | None
    by: str = ""
    answer: int | None = None  # The index of the verdict's record.
    agent_digests: tuple[str, ...] = ()
    needs: tuple[Need, ...] = (Need(None, 1),)
    approvals: tuple[Approval, ...] = ()
    requester: str = ""  # Digests of the person who asked, who cannot approve.
    editable: bool = False
    edits: tuple[int, ...] = ()  # The answers that changed arguments, oldest first.
    edited: str = ""  # Encrypted: the values that they gave.
    details: str = ""  # Encrypted: what approvers see besides its record.
    erase: bool = False  # The trail stores no content, so this goes when it is closed.

    def may_become(self, verdict: Verdict) -> bool:
        return verdict in NEXT[self.verdict]

    def is_open(self, now: int) -> bool:
        return self.verdict is None and now < self.expires

    def is_stale(self, now: int) -> bool:
        return now > self.expires + GRACE * 1e6

    def involves(self, agent: str) -> bool:
        if self.agent_digests:
            return name_digest(self.id, agent) in self.agent_digests
        return fold(agent) in map(fold, self.agents)


def unmet(needs: Iterable[Need], approvals: Sequence[Approval]) -> list[Need]:
    """What is still missing, if each person stands for one role at most.

    A need for any approver is met by all who approved, whatever else they stand for.
    """
    quorums: dict[str | None, int] = {}
    for role, quorum in needs:
        role = role and fold(role)
        quorums[role] = max(quorum, quorums.get(role, 0))
    missing: dict[str | None, int] = {None: quorums.pop(None, 0) - len(approvals)}
    seated: dict[int, str] = {}

    def seat(role: str, tried: set[int]) -> bool:
        """Find someone for `role`, moving others to make room: bipartite matching."""
        for person, approval in enumerate(approvals):
            if person not in tried and role in map(fold, approval.roles):
                tried.add(person)
                if person not in seated or seat(seated[person], tried):
                    seated[person] = role
                    return True
        return False

    for role, quorum in quorums.items():
        assert role
        missing[role] = sum(not seat(role, set()) for _ in range(quorum))
    return [Need(role, count) for role, count in missing.items() if count > 0]


def fold(name: str) -> str:
    """Case, spacing and characters that do not show must not make one name two."""
    shown = (c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return " ".join("".join(shown).casefold().split())


def name_digest(salt: str, name: str) -> str:
    """For comparing a name that may not be stored."""
    return hashlib.sha256(ascii((salt, fold(name))).encode()).hexdigest()[:32]


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def load(state: AnyState, request_id: str) -> StoredRequest | None:
    row = state.get(REQUESTS, request_id)
    return _typed(row) if row else None


def load_all(state: AnyState) -> list[StoredRequest]:
    return [_typed(row) for _, row in state.items(REQUESTS)]


def ids_for_call(state: AnyState, digest: str) -> list[str]:
    return list(state.get(_BY_CALL, digest, ()))


def save(state: PendingState, request: StoredRequest) -> StoredRequest:
    state.put(REQUESTS, request.id, msgspec.to_builtins(request))
    return request


def add(state: PendingState, request: StoredRequest) -> StoredRequest:
    if len(same := ids_for_call(state, request.digest)) < _SAME_CALLS:
        state.put(_BY_CALL, request.digest, [*same, request.id])
    return save(state, request)


def seal_answer(
    trail: Trail,
    tx: Transaction,
    request: StoredRequest,
    verdict: Verdict | Literal["partial"],
    content: dict[str, Any],
    **meta: object,
) -> int:
    """Append an `approval.answer`. A partial one is an approval that leaves others to be given."""
    draft = trail.draft(
        "approval.answer",
        {key: value for key, value in content.items() if value} or None,
        name=request.name,
        actor=request.agents[0],
        run=request.run,
        task=request.task,
        call=request.call,
        about=request.index,
        outcome="deny" if verdict in REFUSALS else "allow",
        meta={"request": request.id, "verdict": verdict, **{k: v for k, v in meta.items() if v}},
        capture=trail.capture.full(),
    )
    return tx.append(draft)


def settle(
    trail: Trail,
    tx: Transaction,
    request: StoredRequest,
    verdict: Verdict,
    by: str = "",
    reason: str = "",
    **meta: object,
) -> StoredRequest:
    """Seal a verdict that refuses the call."""
    assert request.may_become(verdict)
    by = trail.capture.label(by)
    index = seal_answer(trail, tx, request, verdict, {"reason": reason}, by=by, **meta)
    return save(tx.state, replace(request, verdict=verdict, by=by, answer=index))


def close(trail: Trail, tx: Transaction, request: StoredRequest, verdict: Verdict) -> None:
    """Drop a request, sealing `verdict` if it still waits. The caller appends a record."""
    if request.verdict is None:
        settle(trail, tx, request, verdict)
    if request.erase:
        erase_within(trail, tx, [request.index])
    state = tx.state
    state.delete(REQUESTS, request.id)
    if request.id in (same := ids_for_call(state, request.digest)):
        same.remove(request.id)
        if same:
            state.put(_BY_CALL, request.digest, same)
        else:
            state.delete(_BY_CALL, request.digest)


def _typed(row: dict[str, Any]) -> StoredRequest:
    request = msgspec.convert(row, StoredRequest)
    if request.verdict == "approved" and not request.approvals:  # As format 1 stored it.
        return replace(request, approvals=(Approval(request.by, index=request.answer),))
    return request
