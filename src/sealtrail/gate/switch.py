"""The stop switch: one row of the signed state, read before every call."""

from __future__ import annotations

import time
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.gate.approvals import REQUESTS, AnyState, current_user, settle
from sealtrail.gate.call import Call
from sealtrail.trail import Draft, Trail, Transaction

_ROW = ("stop", "switch")
_ALL = ""
# Seconds for which a dry run may reuse its last reading. `stop` and `resume` sleep as long, so that
# every reading made after they return sees the change.
LEASE = 0.01
Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Stop:
    agent: str | None  # None stops every agent.
    by: str
    time: datetime
    index: int  # Of its record, whose content is the reason.

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "time": self.time.isoformat()}


def stop(
    trail: Trail, agent: str | None = None, *, by: str | None = None, reason: str = ""
) -> Stop:
    """Deny every gated call, or those of one agent and its delegates, until `resume`."""
    key, by = _key_of(trail, agent), trail.capture.label(by or current_user())
    name = trail.capture.label(agent.strip()) if agent else None
    draft = _draft(trail, "stop", name, by, reason)

    def seal(tx: Transaction) -> Stop:
        entry = {"agent": name, "by": by, "time": tx.now, "index": tx.append(draft)}
        tx.state.put(*_ROW, {**read(tx.state), key: entry})
        # Waiting calls are refused here, so that a quick resume cannot let one slip through.
        for _, row in list(tx.state.items(REQUESTS)):
            if row["verdict"] in (None, "approved") and key in (_ALL, *map(_fold, row["agents"])):
                settle(trail, tx, row, "stopped", by, reason)
        return _stop_of(entry)

    stops(trail)  # A mistyped location must fail, not become a new trail that stops nothing.
    made = trail.transact(seal)
    time.sleep(LEASE)
    return made


def resume(
    trail: Trail, agent: str | None = None, *, by: str | None = None, reason: str = ""
) -> list[Stop]:
    """Lift every stop, or one agent's. Returns those that were lifted."""
    key, by = _key_of(trail, agent), trail.capture.label(by or current_user())
    draft = _draft(trail, "resume", agent and agent.strip(), by, reason)

    def seal(tx: Transaction) -> list[Stop]:
        left = dict(read(tx.state))
        lifted = [_stop_of(left.pop(each)) for each in list(left) if key in (_ALL, each)]
        if lifted:
            draft.meta["lifted"] = [each.index for each in lifted]
            tx.append(draft)
            tx.state.put(*_ROW, left)
        return lifted

    lifted = trail.transact(seal) if stops(trail) else []
    time.sleep(LEASE)
    return lifted


def stops(trail: Trail) -> list[Stop]:
    """The stops in force, oldest first."""
    with trail.snapshot() as snapshot:
        entries = read(snapshot.state).values()
    return sorted(map(_stop_of, entries), key=lambda each: each.index)


def read(state: AnyState) -> Entries:
    return state.get(*_ROW) or {}


def why_stopped(trail: Trail, entries: Entries, call: Call) -> str | None:
    agents = (call.actor, *call.delegators) if entries else ()
    for key in (_ALL, *(_fold(trail.capture.label(agent)) for agent in agents)):
        if entry := entries.get(key):
            return f"{entry['by']} has stopped {entry['agent'] or 'all agents'} on this trail"
    return None


def _fold(agent: str) -> str:
    # Whoever pulls the switch is in a hurry: case and spacing must not make it miss.
    return " ".join(agent.casefold().split())


def _key_of(trail: Trail, agent: str | None) -> str:
    if agent is not None and not agent.strip():
        raise BadInput("The agent's name is empty. Name an agent, or leave it out to mean all.")
    return _fold(trail.capture.label(agent)) if agent else _ALL


def _draft(trail: Trail, kind: str, agent: str | None, by: str, reason: str) -> Draft:
    content = {"reason": reason} if reason else None
    return trail.draft(
        kind, content, actor=agent, run=None, meta={"by": by}, capture=trail.capture.full()
    )


def _stop_of(entry: dict[str, Any]) -> Stop:
    since = datetime.fromtimestamp(entry["time"] / 1e6, timezone.utc)
    return Stop(entry["agent"], entry["by"], since, entry["index"])


def has_acted(trail: Trail, agent: str) -> bool:
    """Whether the trail knows this agent, so that a stop with a misspelt name can be noticed."""
    totals = (total for total in trail.totals() if total.kind not in ("stop", "resume"))
    return any(_fold(total.actor or "") == _fold(agent) for total in totals)
