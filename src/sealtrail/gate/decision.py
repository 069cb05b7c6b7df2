"""What the gate decides, and what that changes in the signed state."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from sealtrail.errors import Denied
from sealtrail.gate.call import Call

if TYPE_CHECKING:
    from sealtrail.policy import Evaluation, Rule


class AlreadyRan(Denied):
    """The same call was made before, and its result cannot be given again."""


@dataclass(slots=True, repr=False)
class Decision:
    outcome: str  # allow, flag, approve or deny
    reason: str = ""  # Permanent in the trail, so it never quotes an argument.
    # policy, marks, self, stop, limit, once, approval, halt, arguments or nested; or else empty.
    cause: str = "policy"
    rule: Rule | None = None  # The one that decided.
    rules: tuple[Rule, ...] = ()  # All that matched.
    halt: bool = False
    detail: str = ""  # May quote arguments or people, so it is sealed as content.
    evaluations: tuple[Evaluation, ...] = ()  # The policy's, for the actor and each delegator.
    why: tuple[str, ...] = ()  # Where its values were read, for people. It quotes none.
    approved: bool = False  # The outcome is "approve", and people have done so.
    resumed: bool = False  # The call was paused, and goes on.
    repeats: int | None = None  # The record of an earlier result, given in place of running.

    def __repr__(self) -> str:
        return f"Decision({self.outcome!r}, policy={self.policy!r}, reason={self.reason!r})"

    def __bool__(self) -> bool:
        """Whether the call may go ahead at once."""
        return self.outcome in ("allow", "flag")

    @property
    def policy(self) -> str | None:
        return self.rule.id if self.rule else None

    def refuse(
        self, cause: str, reason: str, rule: Rule | None = None, detail: str = ""
    ) -> Decision:
        """A denial for another cause than the policy's own rules."""
        why = self.why if cause == "approval" else ()
        return Decision("deny", reason, cause, rule, self.rules, detail=detail, why=why)

    def error(self, call: Call) -> Denied:
        reason = ": ".join(filter(None, (self.reason.rstrip("."), self.detail)))
        message = f"{call.actor} may not run the {call.action} {call.name}. {reason.rstrip('.')}."
        condition = self.rule.condition if self.rule else None
        if self.rule:
            message += f" Policy {self.rule.id}" + (f": {condition}" if condition else ".")
        return (AlreadyRan if self.cause == "once" else Denied)(
            message,
            policy=self.policy,
            reason=reason if self.detail else self.reason,
            condition=condition,
            halt=self.halt,
            why=self.why,
        )


class Charge(NamedTuple):
    """An amount to add to a limit's total. Under `@by`, `key` says which total."""

    rule: Rule
    key: str | None
    amount: Decimal


class Changes(NamedTuple):
    """What to write to the signed state if the decision is carried out."""

    charges: tuple[Charge, ...] = ()
    remember_key: bool = False  # So that the call is known when it is sent again.
    remember_once: bool = False


NO_CHANGES = Changes()
