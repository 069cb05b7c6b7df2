"""The options that every adapter's `instrument` takes, checked before anything runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, get_args
from weakref import WeakKeyDictionary

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.evidence import Manifest, checked_options
from sealtrail.gate import Gate
from sealtrail.gate.approvals.approver import Approver
from sealtrail.policy import Policy, Published
from sealtrail.trail import Trail

Location = str | os.PathLike[str]
AnyPolicy = Gate | Policy | Published | Location | None
Recording = Literal["all", "tasks", "steps"]
_GATE_OPTIONS = (
    "approver",
    "approval_timeout",
    "webhook",
    "shadow",
    "timezone",
    "prices",
    "self_guard",
)
_opened: WeakKeyDictionary[Trail, None] = WeakKeyDictionary()


class Keywords(TypedDict, total=False):
    """The keywords of `Options`, for an adapter to pass on."""

    name: str | None
    metadata: Mapping[str, Any] | None
    capture: Capture | str | None
    approver: Approver | None
    shadow: bool
    record: Recording
    prompts: bool
    manifest: Manifest | Location | None
    timestamp: str | None


class Options:
    """How runs are governed and recorded.

    `record` limits the trail to "tasks", or to "steps" (with their model and tool calls).
    `prompts` also stores what is sent to the model. `manifest` is a folder, or options, for a
    manifest of each run; `timestamp` is an RFC 3161 authority's URL.
    """

    def __init__(
        self,
        trail: Trail | Location,
        policy: AnyPolicy = None,
        *,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        capture: Capture | str | None = None,
        approver: Approver | None = None,
        shadow: bool = False,
        record: Recording = "all",
        prompts: bool = False,
        manifest: Manifest | Location | None = None,
        timestamp: str | None = None,
    ) -> None:
        if record not in get_args(Recording):
            raise BadInput(f"record is 'all', 'tasks' or 'steps', not {record!r}.")
        if not isinstance(prompts, bool):  # "false", from the environment, would store them.
            raise BadInput(f"prompts is True or False, not {prompts!r:.60}.")
        if not isinstance(metadata or {}, Mapping):
            raise BadInput(f"metadata is a dict, not a {type(metadata).__name__}.")
        self.gate = _open_gate(trail, policy, capture, approver, shadow)
        self.trail = self.gate.log
        self.name, self.metadata = name, dict(metadata or {})
        self.record, self.prompts = record, prompts
        self.manifest, self.timestamp = checked_options(manifest, timestamp), timestamp

    def __deepcopy__(self, memo: object) -> Options:
        return self

    def adds_nothing_to(self, outer: Options) -> bool:
        """Can work under these options simply be part of a run under `outer`?"""
        policy = self.gate.policy
        reads_metadata = policy and (self.gate.follows or "metadata" in policy.reads)
        wanted = [name for name in self.metadata if reads_metadata or name == "requested_by"]
        return (
            self.gate.adds_nothing_to(outer.gate)
            and self.manifest in (None, outer.manifest)
            and self.timestamp in (None, outer.timestamp)
            and all(outer.metadata.get(name, ...) == self.metadata[name] for name in wanted)
        )


def _open_gate(
    trail: Trail | Location,
    policy: AnyPolicy,
    capture: Capture | str | None,
    approver: Approver | None,
    shadow: bool,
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
        return Gate(
            opened, policy.policy, **{option: getattr(policy, option) for option in _GATE_OPTIONS}
        )
    if policy.trail.store.identity != opened.store.identity:
        raise BadInput(
            f"That Gate does not write to {opened.location}, and a decision is sealed with the "
            "call that it allows. Make it with Gate(trail, policy), on the same trail."
        )
    if (capture or opened is trail) and not _same_capture(opened.capture, policy.trail.capture):
        raise BadInput("That Gate's trail has another capture. Give both the same Trail object.")
    return policy


def opened_trails() -> list[Trail]:
    """Those that were opened here, from a location, and are still in use."""
    references = _opened.keyrefs()  # A copy made in one step, as other threads add to it.
    return [trail for reference in references if (trail := reference())]


def _open_trail(location: Location, capture: Capture | str | None) -> Trail:
    """Also lets go of the idle trails that were opened here, which their users cannot close.

    With a crew for each request, they would pile up until the garbage collector next ran.
    """
    for earlier in opened_trails():
        if not earlier.open_runs:
            earlier.release()
    trail = Trail(location, capture)
    _opened[trail] = None
    return trail


def _same_capture(one: Capture, other: Capture) -> bool:
    return (one.mode, one.redactor_id) == (other.mode, other.redactor_id)
