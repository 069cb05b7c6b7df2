"""What the adapter carries in the context: the crew, task, agent and tool around the code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from crewai import CrewOutput, TaskOutput
from crewai.hooks.dispatch import HookAborted
from crewai.lite_agent_output import LiteAgentOutput

from sealtrail.adapter import Context, FrameworkState
from sealtrail.crewai.events import listening
from sealtrail.errors import Denied


class Halted(HookAborted):
    """Carries `cause` out through an agent: CrewAI neither retries nor wraps a HookAborted."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(str(cause), source="sealtrail")
        self.cause = cause


class Refused(Halted, Denied):
    """A denial that CrewAI lets through as an abort, and that a user's code can catch as it is."""

    def __init__(self, cause: Denied) -> None:
        super().__init__(cause)
        vars(self).update(vars(cause))


@contextmanager
def aborting() -> Iterator[None]:
    """CrewAI would answer any other error by running the task again, or by falling back."""
    try:
        yield
    except Halted:
        raise
    except Denied as denial:
        raise Refused(denial) from None
    except Exception as error:
        raise Halted(error) from None


@dataclass
class Turn:
    """What an agent has said and seen so far in one task."""

    thought: str = ""
    action: tuple[str, str] | None = None  # Asked for in text, and not answered yet.
    models: set[str] = field(default_factory=set)  # Those that it was allowed to call.
    observed: set[int] = field(default_factory=set)  # Hashes of what its tools really returned.


@dataclass(eq=False)
class CrewState(FrameworkState):
    parent: CrewState | None = None
    crew: Any = None
    work: Any = None  # The CrewAI task, or the agent that was kicked off alone.
    agent: Any = None
    tool: Any = None  # The tool whose body this is.
    turn: Turn = field(default_factory=Turn)
    failed: bool = False

    def is_within(self, other: CrewState) -> bool:
        return self is other or (self.parent is not None and self.parent.is_within(other))

    def obstacle(self) -> BaseException | None:
        state: CrewState | None = self
        while state and not state.failed:
            state = state.parent
        return Denied("The work that this belongs to has failed or timed out.") if state else None


def state_of(context: Context) -> CrewState:
    return context.state(CrewState)


@contextmanager
def entered(context: Context, **changes: Any) -> Iterator[None]:
    """Around a crew, a task or a tool's body, with those changes to the state."""
    outer = state_of(context)
    state = replace(outer, parent=outer, failed=False, **changes)
    try:
        with context.having(state).entered(), listening():
            yield
    except BaseException as error:
        state.failed = True  # Threads that CrewAI leaves behind can start nothing more.
        if isinstance(error, Halted):
            raise error.cause from error.cause.__cause__
        raise


def answer_in(result: Any) -> Any:
    """CrewAI's output objects hold the whole conversation, which is stored only on request."""
    return result.raw if isinstance(result, (CrewOutput, TaskOutput, LiteAgentOutput)) else result
