"""The options that every adapter's `instrument` takes, checked before anything runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args
from weakref import WeakKeyDictionary

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.gate.asking import Approver
from sealtrail.gate.core import Gate
from sealtrail.trail import Trail

if TYPE_CHECKING:
    from sealtrail.policy import Policy

Location = str | os.PathLike[str]
Recording = Literal["all", "tasks", "steps"]
_GATE_OPTIONS = ("policy", "approver", "approval_timeout", "webhook", "shadow", "timezone")
_opened: WeakKeyDictionary[Trail, None] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Options:
    gate: Gate
    name: str | None
    metadata: Mapping[str, Any]
    record: Recording
    prompts: bool
    manifest: object  # These two are for `sealtrail.evidence.attest`.
    timestamp: str | None

    def __post_init__(self) -> None:
        if self.record not in get_args(Recording):
            raise BadInput(f"record is 'all', 'tasks' or 'steps', not {self.record!r}.")
        if not isinstance(self.prompts, bool):  # "false", from the environment, would store them.
            raise BadInput(f"prompts is True or False, not {self.prompts!r:.60}.")
        if not isinstance(self.metadata, Mapping):
            raise BadInput(f"metadata is a dict, not a {type(self.metadata).__name__}.")
        object.__setattr__(self, "metadata", dict(self.metadata))

    def __deepcopy__(self, memo: object) -> Options:
        return self

    @property
    def trail(self) -> Trail:
        return self.gate.books.trail

    @property
    def records_tasks(self) -> bool:
        return self.record != "steps"

    @property
    def records_steps(self) -> bool:
        return self.record != "tasks"

    @property
    def enforces(self) -> bool:
        return self.gate.policy is not None and not self.gate.shadow

    def shares_trail(self, other: Options) -> bool:
        return self.trail.store.identity == other.trail.store.identity

    def adds_nothing_to(self, outer: Options) -> bool:
        """Can work under these options simply be part of a run under `outer`?"""
        if not self.shares_trail(outer):
            return False
        capture = self.trail.capture
        withholds = capture.mode != "full" or capture.redactor_id is not None
        if withholds and not _same_capture(capture, outer.trail.capture):
            return False
        if self.manifest not in (None, outer.manifest):
            return False
        if self.timestamp not in (None, outer.timestamp):
            return False
        ours, theirs = self.gate.policy, outer.gate.policy
        if ours is None:
            return True
        return (
            theirs is not None
            and (ours.digest, self.gate.shadow) == (theirs.digest, outer.gate.shadow)
            and ("metadata" not in ours.reads or self.metadata.items() <= outer.metadata.items())
        )


def open_gate(
    trail: Trail | Location,
    policy: Gate | Policy | Location | None,
    capture: Capture | str | None = None,
    approver: Approver | None = None,
    shadow: bool = False,
) -> Gate:
    """A gate that writes to `trail`, from whatever the user gave for the two."""
    if isinstance(trail, Trail) and capture is not None:
        raise BadInput("An open Trail has its own capture. Pass capture= to Trail(...) instead.")
    opened = trail if isinstance(trail, Trail) else _open_trail(trail, capture)
    if not isinstance(policy, Gate):
        return Gate(opened, policy, approver=approver, shadow=shadow)
    if approver is not None or shadow:
        raise BadInput("A Gate has its own approver and shadow mode. Pass them to Gate(...).")
    if policy.trail is None:
        return Gate(opened, **{option: getattr(policy, option) for option in _GATE_OPTIONS})
    if policy.trail.store.identity != opened.store.identity:
        raise BadInput(
            f"That Gate does not write to {opened.location}, and a decision is sealed with the "
            "call that it allows. Make it with Gate(trail, policy), on the same trail."
        )
    if (capture or opened is trail) and not _same_capture(opened.capture, policy.trail.capture):
        raise BadInput("That Gate's trail has another capture. Give both the same Trail object.")
    return policy


def _open_trail(location: Location, capture: Capture | str | None) -> Trail:
    """Also lets go of the idle trails that were opened here, which their users cannot close.

    With a crew for each request, they would pile up until the garbage collector next ran.
    """
    for reference in _opened.keyrefs():  # A copy made in one step, as other threads add to it.
        if (earlier := reference()) and not earlier.open_runs:
            earlier.release()
    trail = Trail(location, capture)
    _opened[trail] = None
    return trail


def _same_capture(one: Capture, other: Capture) -> bool:
    return (one.mode, one.redactor_id) == (other.mode, other.redactor_id)
