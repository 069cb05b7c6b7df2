"""A request for approval, from the side of the call that waits.

Whether a request's first waiter is alive is learnt by asking it through the trail, which works
across machines and costs nothing until the same call is made twice: the newcomer seals a claim,
and a live waiter seals a reply. Silence hands the request over. Nothing unsafe follows from a wrong
guess, since a request has one holder at a time and a waiter that lost its own files another.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from functools import partial
from time import monotonic
from typing import Any

from sealtrail.capture import plain
from sealtrail.gate import approvals
from sealtrail.gate.approvals import BY_CALL, REQUESTS, AnyState, Request, Row
from sealtrail.gate.call import Call
from sealtrail.gate.identity import fingerprint
from sealtrail.trail import Draft, Trail, Transaction, new_id

GRACE = 2.0  # Seconds that a waiter has to reply to a claim, or to take up a last-moment answer.
_SWEEP_AFTER = 3600 * 1_000_000  # How long an expired request is left for its own call to close.
_KEYED = "key:"

_waiting_here: set[str] = set()  # Holders in this process, which need not be asked.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting_here.clear)


def pauses() -> Iterator[float]:
    """How long to sleep between looks: briefly at first, for answers that come at once."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.2)


class Ticket:
    def __init__(self, trail: Trail, call: Call, timeout: float, *, waits: bool) -> None:
        self._trail, self.call, self._timeout = trail, call, timeout
        self._fingerprint = call.fingerprint()
        self._digest = trail.keyed_digest(self._fingerprint)
        self._holder = new_id() if waits else _KEYED + fingerprint(call.key).hex()
        self._deadline = monotonic() + timeout
        self.id, self.waits = "", waits
        _waiting_here.add(self._holder)

    def close(self) -> None:
        _waiting_here.discard(self._holder)

    def call_changed(self) -> bool:
        return self.call.fingerprint() != self._fingerprint

    def held(self, state: AnyState) -> Row | None:
        """The request's row, unless it is gone or another call has taken it."""
        row: Row | None = state.get(REQUESTS, self.id)
        return row if row and row["holder"] == self._holder else None

    def request(self) -> Request | None:
        """The request, while it is open."""
        with self._trail.snapshot() as snapshot:
            row = self.held(snapshot.state)
            if row is None or row["verdict"]:
                return None
            return approvals.request_of(snapshot.record(row["index"]), row)

    def file(self, tx: Transaction, draft: Draft) -> bool:
        """Open a request. False if this call's key holds one already, which is taken up."""
        if own := [
            row for row in self._requests_for_call(tx.state) if row["holder"] == self._holder
        ]:
            self.id = own[0]["id"]
            return False
        self.id = new_id()
        expires = tx.now + int(self._timeout * 1e6)
        draft.meta.update(request=self.id, digest=self._digest, expires_us=expires)
        row = {
            "id": self.id,
            "index": tx.append(draft),
            "digest": self._digest,
            "name": draft.name,
            **self._holder_fields(),
            "expires": expires,
            "verdict": None,
        }
        approvals.add(tx.state, row)
        self._deadline = monotonic() + self._timeout
        return True

    def draft(self, meta: dict[str, Any]) -> Draft:
        capture, args = self._trail.capture.full(), dict(self.call.args)
        shown = capture.clean(args)
        shown = shown if isinstance(shown, dict) else {}
        hidden = [str(name) for name in args if not _is_whole(args[name], shown.get(name, ...))]
        return self._trail.draft(
            "approval.request",
            args,
            meta={**meta, "hidden": hidden[:100]},
            capture=capture,
            outcome="approve",
            **self.call.links,
        )

    def adopt(self) -> Generator[float, None, bool]:
        """Take over the request of the same call, if its waiter is gone."""
        claims = self._trail.transact(self._claim)
        until = monotonic() + GRACE
        for pause in pauses():
            with self._trail.snapshot() as snapshot:
                if not self._unanswered(snapshot.state, claims):
                    return False
            if monotonic() >= until:
                break
            yield pause
        return self._trail.transact(partial(self._take, claims))

    def look(self) -> Row | None:
        """The row as it stands, having replied to any claim and applied the expiry."""
        with self._trail.snapshot() as snapshot:
            row, now = self.held(snapshot.state), snapshot.now
        if row and not row["verdict"] and (row["claim"] or self._overdue(row, now)):
            return self._trail.transact(self._expire_or_reply)
        return row

    def too_late(self, row: Row, now: int) -> bool:
        return bool(now > row["expires"] + GRACE * 1e6)

    def finish(self, tx: Transaction, verdict: str) -> None:
        """Close the request, sealing a verdict if it has none. The caller appends a record."""
        if row := self.held(tx.state):
            approvals.close(self._trail, tx, row, verdict)

    def _holder_fields(self) -> Row:
        call = self.call
        return {
            "holder": self._holder,
            "claim": None,
            "agents": [self._trail.capture.label(each) for each in (call.actor, *call.delegators)],
            "run": call.run.id if call.run else None,
            "task": call.links["task"],
            "call": call.links["call"],
        }

    def _overdue(self, row: Row, now: int) -> bool:
        return now >= row["expires"] or monotonic() >= self._deadline

    def _expire_or_reply(self, tx: Transaction) -> Row | None:
        row = self.held(tx.state)
        if row is None or row["verdict"]:
            return row
        if self._overdue(row, tx.now):
            return approvals.settle(self._trail, tx, row, "expired")
        return self._note(tx, row, "held", claim=None) if row["claim"] else row

    def _requests_for_call(self, state: AnyState) -> list[Row]:
        return [state.get(REQUESTS, each) for each in state.get(BY_CALL, self._digest) or ()]

    def _claim(self, tx: Transaction) -> dict[str, str]:
        claims = {}
        for row in self._requests_for_call(tx.state):
            if row["holder"] in _waiting_here or row["holder"].startswith(_KEYED):
                continue
            if _adoptable(row, tx.now):
                if not row["claim"]:
                    row = self._note(tx, row, "claimed", claim=new_id())
                claims[row["id"]] = row["claim"]
        return claims

    def _unanswered(self, state: AnyState, claims: dict[str, str]) -> list[Row]:
        rows = (state.get(REQUESTS, each) for each in claims)
        return [row for row in rows if row and row["claim"] == claims[row["id"]]]

    def _take(self, claims: dict[str, str], tx: Transaction) -> bool:
        rows = [row for row in self._unanswered(tx.state, claims) if _adoptable(row, tx.now)]
        if not rows:
            return False
        row = min(rows, key=lambda row: not row["verdict"])  # One that has its answer comes first.
        self._note(tx, row, "adopted", **self._holder_fields())
        self.id = row["id"]
        self._deadline = monotonic() + (row["expires"] - tx.now) / 1e6
        return True

    def _note(self, tx: Transaction, row: Row, event: str, **changes: object) -> Row:
        meta = {"request": row["id"], "event": event}
        links = self.call.links
        tx.append(self._trail.draft("approval.claim", about=row["index"], meta=meta, **links))
        row = {**row, **changes}
        tx.state.put(REQUESTS, row["id"], row)
        return row


def sweep(trail: Trail, tx: Transaction) -> None:
    """Drop requests that expired with nobody waiting. The caller appends a record."""
    for _, row in list(tx.state.items(REQUESTS)):
        if tx.now > row["expires"] + _SWEEP_AFTER:
            approvals.close(trail, tx, row, "expired")


def _is_whole(value: object, shown: object) -> bool:
    masked = hasattr(value, "get_secret_value") or shown == f"<{type(value).__name__}>"
    return not masked and shown == plain(value)


def _adoptable(row: Row, now: int) -> bool:
    return row["verdict"] in (None, "approved", "rejected") and now < row["expires"]
