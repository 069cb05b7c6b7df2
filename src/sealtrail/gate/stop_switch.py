"""The stop switch: one row of the signed state, read before every call."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from sealtrail.capture import MARK, Capture
from sealtrail.errors import BadInput
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.states import AnyState, current_user, fold, name_digest
from sealtrail.trail import Draft, Trail, Transaction, new_id

_ROW = ("stop", "switch")
_ALL = ""
# Seconds for which a dry run may reuse its last reading. `stop` and `resume` sleep as long, so that
# every reading made after they return sees the change.
LEASE = 0.01
Entries = dict[str, dict[str, Any]]
"""By the agent's folded name or its digest, and for a further stop, a line with its index."""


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
    agent, by = _checked(agent), trail.capture.label(by or current_user())
    label = agent and trail.capture.label(agent)
    entry: dict[str, Any] = {"agent": label, "by": by}
    key = fold(agent) if agent else _ALL
    if agent and label != agent:  # It cannot be stored, and others may be redacted alike.
        entry["salt"] = new_id()
        key = name_digest(entry["salt"], agent)
    draft = _draft(trail, "stop", agent, by, reason)

    def seal(tx: Transaction) -> Stop:
        entries, made = read(tx.state), {**entry, "time": tx.now, "index": tx.append(draft)}
        own_key = f"{key}\n{made['index']}" if key in entries else key
        tx.state.put(*_ROW, {**entries, own_key: made})
        # Waiting calls are refused here, so that a quick resume cannot let one slip through.
        for request in states.load_all(tx.state):
            if request.may_become("stopped") and (agent is None or request.involves(agent)):
                states.settle(trail, tx, request, "stopped", by, reason)
        return _stop_of(made)

    trail.checkpoint()  # A mistyped location must fail, not become a new trail that stops nothing.
    made = trail.transact(seal)
    time.sleep(LEASE)
    return made


def resume(
    trail: Trail,
    agent: str | None = None,
    *,
    by: str | None = None,
    reason: str = "",
    only: Collection[int] | None = None,
) -> list[Stop]:
    """Lift every stop, or one agent's, or `only` those with these indexes. Returns them."""
    agent, by = _checked(agent), trail.capture.label(by or current_user())
    draft = _draft(trail, "resume", agent, by, reason)

    def seal(tx: Transaction) -> list[Stop]:
        left, lifted = {}, []
        for key, entry in read(tx.state).items():
            named = agent is None or _names(key, entry, agent)
            if named and (only is None or entry["index"] in only):
                lifted.append(_stop_of(entry))
            else:
                left[key] = entry
        if lifted:
            draft.meta["lifted"] = sorted(each.index for each in lifted)
            tx.append(draft)
            tx.state.put(*_ROW, left)
        return sorted(lifted, key=lambda each: each.index)

    trail.checkpoint()
    lifted = trail.transact(seal) if stops(trail) else []
    time.sleep(LEASE)
    return lifted


def stops(trail: Trail) -> list[Stop]:
    """The stops in force, oldest first."""
    with trail.signed_state() as view:
        return sorted(map(_stop_of, read(view.state).values()), key=lambda each: each.index)


def has_acted(trail: Trail, agent: str) -> bool:
    """Whether the trail knows this agent, so that a stop with a misspelt name can be noticed."""
    totals = (total for total in trail.totals() if total.kind not in ("stop", "resume"))
    wanted = fold(trail.capture.label(agent))
    return any(fold(total.actor or "") == wanted for total in totals)


def read(state: AnyState) -> Entries:
    return state.get(*_ROW) or {}


def why_stopped(entries: Entries, agents: Iterable[str]) -> str | None:
    for key, entry in entries.items():
        if entry["agent"] is None or any(_names(key, entry, agent) for agent in agents):
            return f"{entry['by']} has stopped {entry['agent'] or 'all agents'} on this trail"
    return None


def _names(key: str, entry: dict[str, Any], agent: str) -> bool:
    key = key.partition("\n")[0]
    if "salt" in entry:
        return key == name_digest(entry["salt"], agent)
    if fold(MARK) in key:  # Format 1 stored such a name redacted.
        agent = Capture().label(agent)
    return key == fold(agent) != _ALL


def _checked(agent: str | None) -> str | None:
    if agent is not None and not agent.strip():
        raise BadInput("The agent's name is empty. Name an agent, or leave it out to mean all.")
    return agent and agent.strip()


def _draft(trail: Trail, kind: str, agent: str | None, by: str, reason: str) -> Draft:
    content = {"reason": reason} if reason else None
    return trail.draft(
        kind, content, actor=agent, run=None, meta={"by": by}, capture=trail.capture.full()
    )


def _stop_of(entry: dict[str, Any]) -> Stop:
    since = datetime.fromtimestamp(entry["time"] / 1e6, timezone.utc)
    return Stop(entry["agent"], entry["by"], since, entry["index"])
