"""Calls that must not run twice: under `@once`, or sent again under the same key."""

from __future__ import annotations

from typing import Any

from sealtrail.gate.accounts import SHADOW, account_of, account_of_key, recall, remember
from sealtrail.gate.approvals.states import AnyState
from sealtrail.gate.call import Arguments, Call
from sealtrail.gate.identity import fingerprint
from sealtrail.trail import PendingState, Record, Trail

Fate = int | str | dict[str, Any]
"""What became of a call: the index of its result, one of the words below, or its rejection."""

# These are stored in the signed state, so they are part of the format.
STARTED = "started"
FAILED = "failed"
NOT_WHOLE = "finished"
PAUSED = "paused"
PAUSED_APPROVED = "paused-approved"
PAUSES = (PAUSED, PAUSED_APPROVED)
KEY_LOST = "key-lost"
_WORDS = {
    FAILED: "it failed",
    NOT_WHOLE: "its result was not kept whole",
    **dict.fromkeys(PAUSES, "it is paused"),
}


class OnceRow:
    """Where the state keeps the fate of a call with these arguments."""

    def __init__(self, trail: Trail, call: Call, args: Arguments, *, shadow: bool) -> None:
        self._account, group = self._place(call, shadow)
        self._group, self._key_id = fingerprint(group).hex()[:32], key_id(trail)
        # Format 1 did not tell a method's objects apart, and what it stored still binds.
        forms = [True, False] if call.receiver is not None else [True]
        digests = (trail.keyed_digest(call.fingerprint(args, receiver=form)) for form in forms)
        self._keys = [f"{self._group}/{digest[:32]}" for digest in digests]
        self.id = self._account, self._keys[0]
        self.fate_if_paused: str | None = PAUSED

    def _place(self, call: Call, shadow: bool) -> tuple[str, object]:
        return account_of(call), (SHADOW if shadow else "", call.name)

    def fate(self, state: AnyState) -> Fate | None:
        """None if the call is new."""
        # Digests survive a rotation of the key but not its loss, when a repeat would look new.
        if recall(state, self._account, self._group) not in (None, self._key_id):
            return KEY_LOST
        fates = (recall(state, self._account, key) for key in self._keys)
        return next((fate for fate in fates if fate is not None), None)

    def open(self, state: PendingState, fate: Fate = STARTED) -> None:
        if recall(state, self._account, self._group) is None:
            remember(state, self._account, self._group, self._key_id)
        remember(state, *self.id, fate)

    def close(self, state: PendingState, fate: Fate | None) -> None:
        if recall(state, *self.id) is not None:  # Else its run has ended.
            remember(state, *self.id, fate)


class KeyRow(OnceRow):
    """The same for a call's key. A framework may retry a call that failed, or resume one."""

    def _place(self, call: Call, shadow: bool) -> tuple[str, object]:
        self._replay = call.replay and not shadow
        return account_of_key(call), ("key", shadow, call.key)

    def fate(self, state: AnyState) -> Fate | None:
        fate = super().fate(state)
        return fate if self._replay or fate in PAUSES or isinstance(fate, dict) else None

    def close(self, state: PendingState, fate: Fate | None) -> None:
        super().close(state, None if fate == FAILED else fate)


def key_id(trail: Trail) -> str:
    """Names the secret behind the trail's keyed digests."""
    return trail.keyed_digest(b"key id")[:16]


def is_whole(record: Record) -> bool:
    """Whether a record holds exactly the value that it was given."""
    altered = any(record.capture.get(flag) for flag in ("cut", "redacted", "lossy", "withheld"))
    return record.capture.get("mode", "full") == "full" and not (record.erased or altered)


def why_refused(earlier: int | str) -> str:
    if earlier == KEY_LOST:
        return (
            "The signing key was lost since this tool last ran here, so a repeat cannot be "
            "told from a new call. Make the call in a new `trail.run`"
        )
    fate = NOT_WHOLE if isinstance(earlier, int) else earlier
    return f"The same call was already made, and {_WORDS.get(fate, 'its outcome is unknown')}"
