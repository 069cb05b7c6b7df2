"""A request for approval, from the side of the call that waits.

A request outlives a worker that dies. Whether its holder is alive is learnt by asking through the
trail, which works across machines and costs nothing until the same call is made twice: the newcomer
seals a claim, and a live holder seals a reply. Silence hands the request over. A wrong guess is
safe, since a request has one holder at a time, and a call that lost its own files another.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from time import monotonic
from typing import Any

from msgspec.structs import replace

from sealtrail.errors import StorageError
from sealtrail.gate.approvals import states, watcher
from sealtrail.gate.approvals.card import MOST_NAMES, card_of
from sealtrail.gate.approvals.cipher import Cipher
from sealtrail.gate.approvals.people import requester_digests
from sealtrail.gate.approvals.states import GRACE, Need, StoredRequest, name_digest
from sealtrail.gate.call import Call
from sealtrail.gate.history import history_of
from sealtrail.gate.identity import fingerprint, object_state
from sealtrail.gate.steps import Signal, give
from sealtrail.trail import Draft, Trail, Transaction, new_id

_KEYED = "key:"
_SWEEP_AFTER = 3600 * 1_000_000  # How long an expired request is left for its own call to close.

_held_here: set[str] = set()  # Requests whose holders are in this process, and need not be asked.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held_here.clear)


class Waiter:
    """Its methods that take a transaction may be run again, so they go by the state.

    `policy` names the policy that asks. Unless it `waits`, the call comes back under its key.
    """

    def __init__(
        self, trail: Trail, trail_id: str, call: Call, policy: object, timeout: float, waits: bool
    ) -> None:
        self.trail, self._trail_id, self.call, self._timeout = trail, trail_id, call, timeout
        self.waits = waits
        self._holder = new_id() if waits else _KEYED + fingerprint(call.key).hex()
        self._digest = trail.keyed_digest(_with_context(call, policy, None if waits else call.key))
        self.id = ""
        self.deadline = monotonic() + timeout
        self.signal = Signal()
        self.failure: Exception | None = None  # Why the trail cannot be watched.
        self._claims: dict[str, str] | None = None
        self._claims_end = 0.0

    @property
    def wake_at(self) -> float:
        return min(self._claims_end, self.deadline) if self._claims else self.deadline

    def wake(self, failure: Exception | None = None) -> None:
        self.failure = self.failure or failure
        give(self.signal)

    def is_wanted(self) -> bool:
        return self.call.is_wanted()

    def look(self, tx: Transaction) -> StoredRequest | None:
        """Its request, having replied to any claim, and ended one that should wait no longer."""
        if (request := self._held(tx)) is None or request.verdict:
            return request
        if tx.now >= request.expires or (self.waits and monotonic() >= self.deadline):
            return states.settle(self.trail, tx, request, "expired")
        if self.waits and not self.is_wanted():
            return states.settle(self.trail, tx, request, "withdrawn")
        return self._note(tx, request, "held", claim=None) if request.claim else request

    def take_over(self, tx: Transaction) -> bool:
        """Try for the request of a dead worker. False if there is none, and one must be filed."""
        if not self.waits:
            return False
        if self._claims is None:
            self._claims, self._claims_end = self._claim(tx), monotonic() + GRACE
        found = (states.load(tx.state, request_id) for request_id in self._claims)
        silent = [r for r in found if r and r.claim == self._claims[r.id] and _adoptable(r, tx.now)]
        if silent and monotonic() < self._claims_end:
            self._watch(*self._claims)
            return True
        self._claims = {}
        if silent:
            request = min(silent, key=lambda each: not each.verdict)  # An answered one comes first.
            self._hold(request.id)
            self._note(tx, request, "adopted", claim=None, **self._holder_fields(request.id))
            self.deadline = monotonic() + (request.expires - tx.now) / 1e6
            self.wake()
        return bool(silent)

    def file(
        self,
        tx: Transaction,
        draft: Draft,
        needs: Sequence[Need],
        earlier: StoredRequest | None,
        *,
        editable: bool,
        call: Call,
    ) -> StoredRequest:
        """Open a request for `call` as it now is, with an `earlier` one's edits and approvals."""
        erase = self.trail.capture.mode != "full"
        if erase and not tx.session.may_erase():  # Or the call would hang once it was approved.
            raise StorageError(
                f"In {self.trail.capture.mode} capture, a request for approval is erased when it "
                "closes, and this database role may not erase. Run "
                "`GRANT UPDATE (salt, body) ON records` for it."
            )
        if earlier:
            states.close(self.trail, tx, earlier, "withdrawn")
            draft.meta["replaces"] = earlier.id
        self._hold(new_id())
        hidden, details = card_of(call, draft, self.trail.capture)
        draft.meta["hidden"] = hidden
        if call.receiver is not None:
            draft.meta["object"] = type(call.receiver).__name__
        expires = tx.now + int(self._timeout * 1e6)
        draft.meta.update(request=self.id, digest=self._digest, expires_us=expires)
        # Format 1 had another digest, under which one person would seem to be two.
        same = earlier if earlier and earlier.digest == self._digest else None
        kept = same.approvals if same else ()
        requester = same.requester if same else ""
        requester = requester or requester_digests(self._digest, _requesters(self.call))
        if kept:
            draft.meta["approved_by"] = [each.by for each in kept]
        self.deadline = monotonic() + self._timeout
        request = StoredRequest(
            id=self.id,
            index=tx.append(draft),
            digest=self._digest,
            name=draft.name,
            claim=None,
            expires=expires,
            verdict=None,
            needs=tuple(needs),
            approvals=kept,
            edited=earlier.edited if earlier else "",
            details=Cipher(self.trail).encrypt(details) if details else "",
            edits=earlier.edits if earlier else (),
            requester=requester,
            editable=editable and len(hidden) <= MOST_NAMES,
            erase=erase,
            **self._holder_fields(self.id),
        )
        return states.add(tx.state, request)

    def edits(self, request: StoredRequest) -> dict[str, Any]:
        """The arguments that approvers have replaced. Empty if they cannot be read."""
        return Cipher(self.trail).decrypt(request.edited)

    def close(self, tx: Transaction) -> StoredRequest | None:
        """Drop its request, which is withdrawn if it still waits. The caller appends a record."""
        if request := self._held(tx):
            states.close(self.trail, tx, request, "withdrawn")
        return request

    def leave(self) -> None:
        _held_here.discard(self.id)
        watcher.unwatch(self._trail_id, self)

    def _held(self, tx: Transaction) -> StoredRequest | None:
        """Its request, unless that is gone or another call has taken it."""
        ids = [self.id] if self.id else []
        if not self.waits:
            ids += states.ids_for_call(tx.state, self._digest)
            # Format 1 knew a keyed call by the call alone.
            ids += states.ids_for_call(tx.state, self.trail.keyed_digest(self.call.fingerprint()))
        for request_id in ids:
            if (request := states.load(tx.state, request_id)) and request.holder == self._holder:
                self.id = request.id
                return request
        return None

    def _hold(self, request_id: str) -> None:
        _held_here.discard(self.id)
        self.id = request_id
        if self.waits:
            _held_here.add(request_id)
            self._watch(request_id)

    def _watch(self, *request_ids: str) -> None:
        watcher.watch(self._trail_id, self, request_ids)

    def _holder_fields(self, request_id: str) -> dict[str, Any]:
        call, links = self.call, self.call.links
        return {
            "holder": self._holder,
            "agents": tuple(map(self.trail.capture.label, call.agents)),
            "agent_digests": tuple(name_digest(request_id, agent) for agent in call.agents),
            "run": call.run.id if call.run else None,
            "task": links["task"],
            "call": links["call"],
        }

    def _claim(self, tx: Transaction) -> dict[str, str]:
        claims = {}
        for request_id in set(states.ids_for_call(tx.state, self._digest)) - _held_here:
            if (request := states.load(tx.state, request_id)) and _adoptable(request, tx.now):
                claims[request_id] = request.claim or new_id()
                if not request.claim:
                    self._note(tx, request, "claimed", claim=claims[request_id])
        return claims

    def _note(
        self, tx: Transaction, request: StoredRequest, event: str, **changes: Any
    ) -> StoredRequest:
        meta, links = {"request": request.id, "event": event}, self.call.links
        tx.append(self.trail.draft("approval.claim", about=request.index, meta=meta, **links))
        return states.save(tx.state, replace(request, **changes))


def sweep(trail: Trail, tx: Transaction) -> None:
    """Drop requests that expired with nobody waiting. The caller appends a record."""
    for request in states.load_all(tx.state):
        if tx.now > request.expires + _SWEEP_AFTER:
            states.close(trail, tx, request, "expired")


def _requesters(call: Call) -> list[object]:
    """A run inside another, such as a crew that a tool starts, works for the same person."""
    runs = (*history_of(call.run).parents, call.run) if call.run else ()
    return [who for run in runs if (who := run.sealed_metadata.get("requested_by")) is not None]


def _with_context(call: Call, policy: object, key: str | None) -> bytes:
    """An approval is for a call in its whole context, and releases no other."""
    metadata = call.run.sealed_metadata if call.run else {}
    task = call.task and (call.task.name, call.task.description)
    receiver = None if call.receiver is None else object_state(call.receiver)
    context = policy, object_state(metadata), task, call.delegators, call.changed, receiver
    # A keyed call may be resumed outside the runs that were around it, and keeps its requesters.
    whose = object_state(_requesters(call)) if key is None else key
    return fingerprint((call.fingerprint(receiver=False), context, whose))


def _adoptable(request: StoredRequest, now: int) -> bool:
    waits = not request.holder.startswith(_KEYED)
    return waits and request.verdict in (None, "approved", "rejected") and now < request.expires
