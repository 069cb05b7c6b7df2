"""`Gate`: the front door."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta, tzinfo
from datetime import timezone as fixed_zone
from typing import TYPE_CHECKING, Any, TypeVar, overload
from zoneinfo import ZoneInfo

from sealtrail.errors import BadInput, PolicyError
from sealtrail.gate import drivers
from sealtrail.gate.admission import Admission
from sealtrail.gate.asking import Approver, check_webhook
from sealtrail.gate.books import Books
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision, judge
from sealtrail.gate.guard import guarded
from sealtrail.gate.marks import UNMARKED, Marks, mark
from sealtrail.gate.permit import Permit
from sealtrail.gate.unsealed import Unsealed
from sealtrail.trail import Trail

if TYPE_CHECKING:
    from sealtrail.policy import Policy

F = TypeVar("F", bound=Callable[..., Any])
_LONGEST_WAIT = timedelta(days=366).total_seconds()


class Gate:
    """Decides on each call before it runs, and seals what it decided.

    A call that needs a person goes to `approver`, or else waits for `sealtrail approvals`, for at
    most `approval_timeout` seconds; `webhook` is an address to announce it to. With `shadow`, what
    the policy says is recorded and not enforced. Policies read the time in `timezone`.
    """

    def __init__(
        self,
        trail: Trail | str | os.PathLike[str] | None = None,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        approver: Approver | None = None,
        approval_timeout: float | timedelta = 3600,
        webhook: str | None = None,
        shadow: bool = False,
        timezone: tzinfo | str = fixed_zone.utc,
    ) -> None:
        if approver is not None and not callable(approver):
            raise BadInput(f"`approver` is a function of the request, not {approver!r:.60}.")
        if not isinstance(shadow, bool):  # "false", from the environment, would turn the gate off.
            raise BadInput(f"`shadow` is True or False, not {shadow!r:.60}.")
        self.trail = trail if trail is None or isinstance(trail, Trail) else Trail(trail)
        self.policy = None if policy is None else _load(policy)
        self.approver = approver
        self.approval_timeout = _seconds(approval_timeout)
        self.webhook = None if webhook is None else check_webhook(webhook)
        self.shadow = shadow
        self.timezone = _zone(timezone)
        self.books = Books(Unsealed() if self.trail is None else self.trail, self.policy, shadow)

    def prepare(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> None:
        """Fail now if a rule misspells one of these names, or if the trail cannot be extended."""
        if self.policy and (misses := self.policy.near_misses(agents, tools, tasks)):
            raise PolicyError("\n".join(misses))
        self.books.trail.ready()

    def check(
        self,
        actor: str,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        action: str = "tool",
        marks: Marks = UNMARKED,
        delegators: Iterable[str] = (),
    ) -> Decision:
        """What the policy, the limits and the stop switch say now. Nothing is written."""
        if not (isinstance(actor, str) and isinstance(name, str)):
            raise BadInput("`check` takes the agent's name and the tool's name, both as text.")
        if args is not None and type(args) is not dict and not isinstance(args, Mapping):
            raise BadInput(f"A call's arguments are a dict, not a {type(args).__name__}.")
        if isinstance(delegators, str):
            raise BadInput(f"`delegators` is a list of names, as in [{delegators!r:.60}].")
        books = self.books
        run, above = books.trail.current_run, tuple(delegators)
        call = Call(action, actor, name, args or {}, run=run, delegators=above, marks=marks, id="")
        return books.dry_run(call, judge(self.policy, call, self.timezone))

    def admit(self, call: Call, *, wait: bool = True) -> Permit:
        """Decide, wait for any approval, and seal the call's start. Raises `Denied`.

        With `wait=False` a call that needs an answer raises `ApprovalPending`; admit it again,
        with the same `key`, to pick the answer up. Any other error means that nothing may run.
        """
        return drivers.block(Admission(self, call, wait, threading.get_ident()).steps())

    async def aadmit(self, call: Call, *, wait: bool = True) -> Permit:
        """`admit`, without blocking the event loop. Cancelling it withdraws its request."""
        admission = Admission(self, call, wait, asyncio.current_task(), asyncio.get_running_loop())
        return await drivers.run(admission.steps())

    @overload
    def guard(self, function: F, /, **options: Any) -> F: ...

    @overload
    def guard(self, /, **options: Any) -> Callable[[F], F]: ...

    def guard(  # type: ignore[misc]
        self,
        function: Any = None,
        /,
        *,
        actor: str = "agent",
        name: str | None = None,
        consequential: bool = False,
        irreversible: bool = False,
    ) -> Any:
        """Put a function, method or generator behind the gate, as a tool that `actor` calls."""

        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            return mark(guarded(self, function, actor, name), consequential, irreversible)

        return decorate if function is None else decorate(function)

    def __repr__(self) -> str:
        return f"Gate({self.trail!r}, {self.policy!r}{', shadow=True' if self.shadow else ''})"


def _load(policy: Policy | str | os.PathLike[str]) -> Policy:
    from sealtrail.policy import Policy

    if isinstance(policy, Policy):
        return policy
    if not isinstance(policy, str | os.PathLike):
        raise BadInput(f"A policy is a file's path or a Policy, not a {type(policy).__name__}.")
    return Policy.load(policy)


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
