"""Where in a governed run the current code is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crewai.hooks.dispatch import HookAborted

from sealtrail.errors import Denied
from sealtrail.gate import Gate
from sealtrail.gate.options import Options
from sealtrail.gate.place import Place

if TYPE_CHECKING:
    from sealtrail.crewai.session import CrewSession  # noqa: F401  # Named in a string below.


class Halted(HookAborted):
    """Carries `cause` out through an agent: CrewAI neither retries nor wraps a HookAborted."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(str(cause), source="sealtrail")
        self.cause = cause


@dataclass
class Turn:
    """What an agent has said and seen so far in one task."""

    thought: str = ""
    action: tuple[str, str] | None = None  # Asked for in text, and not answered yet.
    unreported_model: str | None = None  # Being called, and has not announced its reply.
    observed: set[int] = field(default_factory=set)  # Hashes of what its tools really returned.


@dataclass(eq=False)
class Scope(Place["CrewSession"]):
    """A run, a crew, a task or a tool's body. Threads that CrewAI starts inherit it."""

    parent: Scope | None = None
    crew: Any = None
    work: Any = None  # The CrewAI task, or the agent that was kicked off alone.
    agent: Any = None
    tool: Any = None  # The tool whose body this is.
    turn: Turn = field(default_factory=Turn)
    failed: bool = False

    @property
    def gates(self) -> list[Gate]:
        return [at.session.gate for at in self.positions]

    def child(self, **changes: Any) -> Scope:
        return super().child(parent=self, failed=False, **changes)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _scope.set(self)
        try:
            yield
        except BaseException as error:
            self.failed = True  # Threads that CrewAI leaves behind can start nothing more.
            if isinstance(error, Halted):
                raise error.cause from error.cause.__cause__
            raise
        finally:
            _scope.reset(token)

    def is_within(self, other: Scope) -> bool:
        return self is other or (self.parent is not None and self.parent.is_within(other))

    def obstacle(self) -> BaseException | None:
        if obstacle := super().obstacle():
            return obstacle
        scope: Scope | None = self
        while scope and not scope.failed:
            scope = scope.parent
        return Denied("The work that this belongs to has failed or timed out.") if scope else None


_scope: ContextVar[Scope | None] = ContextVar("sealtrail_crewai_scope", default=None)
current_scope = _scope.get


def scope_around(options: Options | None) -> Scope | None:
    """The scope that a run with these options starts in. `None` options: it is not instrumented.

    A callback or a tool can hand a crew to a background thread, which outlasts the runs around
    it. That crew leaves them behind, unless it would thereby shed a policy, or be started by a
    `with` block and go unrecorded.
    """
    scope = current_scope()
    own_policy = options.gate.policy if options and options.enforces else None
    for at in scope.positions if scope else ():
        policy = at.session.gate.policy
        sheds_policy = policy is not None and not (
            own_policy and own_policy.digest == policy.digest
        )
        unrecorded = options is None and at.session.kickoff is None
        if not at.session.ended or sheds_policy or unrecorded:
            return scope
    return None


@contextmanager
def moved_to(scope: Scope | None) -> Iterator[None]:
    """Only changes the current scope: an error in the block is not a failure of `scope`."""
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)
