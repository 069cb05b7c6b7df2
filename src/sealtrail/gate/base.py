"""A gate's settings, and the policy that it has in force."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta, tzinfo
from datetime import timezone as fixed_zone
from decimal import Decimal
from time import monotonic
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from sealtrail.errors import BadInput, NoTrail, PolicyError
from sealtrail.gate import policies, stop_switch
from sealtrail.gate.approvals.approver import Approver
from sealtrail.gate.approvals.states import AnyState
from sealtrail.gate.approvals.webhook import check_webhook
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.gate.own_files import OwnFiles
from sealtrail.gate.policies import PolicyFile, PolicyOnTrail
from sealtrail.gate.prices import checked as checked_prices
from sealtrail.trail import Trail

if TYPE_CHECKING:
    from sealtrail.policy import Policy, Published

_LONGEST_WAIT = timedelta(days=366).total_seconds()
_KEYS_LAST = 1.0  # Seconds until the keys are read again, as one may have been added.


class BaseGate:
    """What `Gate` is made of. The code that `Gate`'s methods call knows only this."""

    def __init__(
        self,
        trail: Trail | str | os.PathLike[str] | None = None,
        policy: Policy | Published | str | os.PathLike[str] | None = None,
        *,
        approver: Approver | None = None,
        approval_timeout: float | timedelta = 3600,
        webhook: str | None = None,
        shadow: bool = False,
        timezone: tzinfo | str = fixed_zone.utc,
        prices: Mapping[str, tuple[float | Decimal, float | Decimal]] | None = None,
        self_guard: bool = True,
    ) -> None:
        if approver is not None and not callable(approver):
            raise BadInput(f"`approver` is a function of the request, not {approver!r:.60}.")
        for name, switch in (("shadow", shadow), ("self_guard", self_guard)):
            if not isinstance(switch, bool):  # "false", from the environment, would count as true.
                raise BadInput(f"`{name}` is True or False, not {switch!r:.60}.")
        self.trail = trail if trail is None or isinstance(trail, Trail) else Trail(trail)
        self.log: Trail = MemoryTrail() if self.trail is None else self.trail
        """The trail, or what stands in for it."""
        self.trail_id = f"memory {id(self)}" if self.trail is None else self.trail.store.identity
        self.approver = approver
        self.approval_timeout = _seconds(approval_timeout)
        self.webhook = None if webhook is None else check_webhook(webhook)
        self.shadow = shadow
        self.timezone = _zone(timezone)
        self.prices, self.self_guard = checked_prices(prices), self_guard
        self.follows: str | None = None
        """The name of the published policy, if it uses one."""
        self.policy_on_trail: PolicyOnTrail | None = None
        self.is_ready = False
        """Whether the trail was found writable, which also loads the secret for keyed digests."""
        self.next_sweep = 0.0
        self._names: tuple[set[str], set[str], set[str]] = set(), set(), set()
        self._recent: tuple[float, stop_switch.Entries] = (0.0, {})
        self._keys: tuple[float, list[str]] = (0.0, [])
        self.own_files: OwnFiles | None = None
        self.policy_file: PolicyFile | None = None
        if policy is not None:
            self._use(loaded := self._load(policy))
            self.policy_file = None if self.follows else PolicyFile(loaded)
            if self_guard:
                self.own_files = OwnFiles(self.trail, None if self.follows else loaded.source)

    @property
    def policy(self) -> Policy | None:
        return self.policy_on_trail.policy if self.policy_on_trail else None

    @property
    def enforces(self) -> bool:
        return self.policy_on_trail is not None and not self.shadow

    @property
    def may_ask(self) -> bool:
        """Whether its policy can have a call wait for a person."""
        rules = self.policy.rules if self.policy else ()
        return self.follows is not None or any(rule.approve for rule in rules)

    def prepare(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> None:
        """Fail now if a rule misspells one of these names, or if the trail cannot be extended."""
        names = list(agents), list(tools), list(tasks)
        if sealed := self.policy_on_trail:
            if misses := sealed.policy.near_misses(*names, sealed.real_names):
                raise PolicyError("\n".join(misses))
            self.know(*names)
        self.log.ready()
        self.is_ready = True

    def know(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> None:
        """Note that these names exist, so that a rule that names one is no near miss of another."""
        names = list(agents), list(tools), list(tasks)
        if sealed := self.policy_on_trail:
            sealed.real_names |= sealed.policy.real_names(*names)
        for known, new in zip(self._names, names, strict=True) if self.follows else ():
            known.update(new)

    def is_outdated(self, sealed: PolicyOnTrail | None, state: AnyState) -> bool:
        """Whether another policy has been published in the place of `sealed`."""
        if self.follows is None or sealed is None:
            return False
        return bool(state.get(policies.PUBLISHED, self.follows)["digest"] != sealed.policy.digest)

    def follow(self) -> None:
        """Take up the policy that is published now."""
        assert self.follows
        policy = policies.published(self.log, self.follows)
        if not self.policy or policy.digest != self.policy.digest:
            self._use(policy)

    @property
    def knows_stops(self) -> bool:
        """Whether `recent_stops` can answer without reading the trail."""
        return monotonic() < self._recent[0]

    def note_stops(self, state: AnyState) -> stop_switch.Entries:
        """Under the write lock, with a current policy. This spares `recent_stops` a read."""
        entries = stop_switch.read(state)
        self._recent = monotonic() + stop_switch.LEASE, entries
        return entries

    def recent_stops(self) -> stop_switch.Entries:
        """The stop switch as it was a moment ago. A published policy is kept as fresh."""
        until, entries = self._recent
        if (now := monotonic()) >= until:
            with self.log.signed_state(flush=False) as view:
                entries = stop_switch.read(view.state)
                outdated = view.size and self.is_outdated(self.policy_on_trail, view.state)
            if outdated:
                self.follow()
            elif not view.size and self.follows:
                raise NoTrail(f"{self.log.location} is gone, and its policy with it.")
            if self.policy_file:
                self.policy_file.warn_if_changed()
            self._recent = now + stop_switch.LEASE, entries
        return entries

    def signing_keys(self) -> list[str]:
        """The secret part of each key that can sign here, to be kept out of results."""
        until, keys = self._keys
        if self.trail and self.self_guard and (now := monotonic()) >= until:
            keys = [key.export().split("+", 4)[-1] for key in self.trail.keys.signers()]
            self._keys = now + _KEYS_LAST, keys
        return keys

    def has_policy_of(self, other: BaseGate) -> bool:
        def identity(gate: BaseGate) -> object:
            if gate.follows:
                return gate.follows, gate.trail_id, gate.shadow
            return gate.policy and gate.policy.digest, gate.shadow

        return identity(self) == identity(other)

    def adds_nothing_to(self, other: BaseGate) -> bool:
        """Whether a call that has passed `other` need not pass this gate too."""
        if self is other:
            return True
        if self.trail_id != other.trail_id:
            return False
        mine, theirs = self.log.capture, other.log.capture
        if (mine.mode, mine.redactor_id) not in (("full", None), (theirs.mode, theirs.redactor_id)):
            return False
        if self.approver not in (None, other.approver) or self.webhook not in (None, other.webhook):
            return False
        if self.policy is None:  # It still enforces marks, which a gate in shadow mode does not.
            return self.shadow or not other.shadow
        reads_time = self.follows or "time" in self.policy.reads
        return (
            self.has_policy_of(other)
            and self.self_guard <= other.self_guard
            and self.prices.items() <= other.prices.items()
            and self.approval_timeout >= other.approval_timeout
            and (not reads_time or self.timezone == other.timezone)
        )

    def stands_in_for(self, outer: BaseGate) -> bool:
        """The same for a gate further in. Its approver must not answer in the place of people."""
        return outer.adds_nothing_to(self) and self.approver in (None, outer.approver)

    def _load(self, policy: Policy | Published | str | os.PathLike[str]) -> Policy:
        from sealtrail.policy import Policy, Published

        if isinstance(policy, Published):
            if self.trail is None:
                raise BadInput("A published policy is read from the trail. Give the Gate one.")
            self.follows = policy.name
            return policies.published(self.trail, policy.name)
        if isinstance(policy, Policy):
            return policy
        if not isinstance(policy, str | os.PathLike):
            raise BadInput(f"A policy is a file's path or a Policy, not a {type(policy).__name__}.")
        return Policy.load(policy)

    def _use(self, policy: Policy) -> None:
        sealed = PolicyOnTrail(policy, self.log, shadow=self.shadow)
        sealed.real_names = policy.real_names(*(list(names) for names in self._names))
        sealed.is_sealed = self.follows is not None
        self.policy_on_trail = sealed


def _seconds(timeout: float | timedelta) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if type(seconds) not in (int, float) or not 0 < seconds <= _LONGEST_WAIT:
        raise BadInput(f"`approval_timeout` is seconds, above 0 and up to a year, not {timeout!r}.")
    return seconds


def _zone(zone: tzinfo | str) -> tzinfo:
    try:
        return zone if isinstance(zone, tzinfo) else ZoneInfo(zone)
    except (KeyError, ValueError, TypeError, OSError):
        raise BadInput(f"Unknown time zone {zone!r}. Use a name like 'Europe/Paris'.") from None
