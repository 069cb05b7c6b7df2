"""`Gate`: the front door."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

from sealtrail.errors import BadInput
from sealtrail.gate import frameworks
from sealtrail.gate.admission import aadmit, admit
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision
from sealtrail.gate.dry_run import dry_run
from sealtrail.gate.guard import guarded
from sealtrail.gate.marks import UNMARKED, Marks, mark
from sealtrail.gate.permit import Permit

F = TypeVar("F", bound=Callable[..., Any])


class Gate(BaseGate):
    """Decides on each call before it runs, and seals what it decided.

    A call that needs a person goes to `approver`, or else waits for `sealtrail approvals`, for at
    most `approval_timeout` seconds; `webhook` is an address to announce it to. With `shadow`, what
    the policy says is recorded and not enforced. Policies read the time in `timezone`. `prices`
    gives models' prices. `self_guard=False` lets tools name the gate's key, policy and trail.
    """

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
        """What would become of this call now, at this gate and those around it. Writes nothing."""
        if isinstance(delegators, str):
            raise BadInput(f"`delegators` is a list of names, as in [{delegators!r:.60}].")
        call = Call(action, actor, name, {} if args is None else args, id="")
        call.marks, call.delegators = marks, tuple(delegators)
        return dry_run(self, call)

    def admit(self, call: Call, *, wait: bool = True) -> Permit:
        """Decide, wait for any approval, and seal the call's start. Raises `Denied`.

        With `wait=False` a call that needs an answer raises `ApprovalPending`; admit it again,
        with the same `key`, to pick the answer up. Any other error means that nothing may run.
        """
        frameworks.follow()
        return admit(call, gate=self, wait=wait)

    async def aadmit(self, call: Call, *, wait: bool = True) -> Permit:
        """`admit`, without blocking the event loop. Cancelling it withdraws its request."""
        frameworks.follow()
        return await aadmit(call, gate=self, wait=wait)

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
        frameworks.follow()

        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            return mark(guarded(self, function, actor, name), consequential, irreversible)

        return decorate if function is None else decorate(function)

    def __repr__(self) -> str:
        return f"Gate({self.trail!r}, {self.policy!r}{', shadow=True' if self.shadow else ''})"
