"""Where in a governed run the current code is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp

from sealtrail.gate.place import Place
from sealtrail.langgraph.outline import DEFAULT_ROLE
from sealtrail.langgraph.session import GraphSession

if TYPE_CHECKING:
    from sealtrail.langgraph.reruns import Rerun

IN_CONFIG = "__pregel_sealtrail"  # With this prefix, LangGraph keeps it out of what it emits.


class Halted(GraphBubbleUp):
    """Carries `cause` out of a graph: no error handler or retry policy takes a GraphBubbleUp."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(str(cause))
        self.cause = cause


@dataclass(eq=False)
class Execution:
    """One invocation of a graph or a subgraph."""

    graph: Any
    session: GraphSession | None = None  # If it is a run of its own.
    loop: Any = None  # LangGraph's, once it has loaded its checkpoint.
    leaving: bool = False  # The loop has ended, and waits for its threads.


@dataclass(eq=False)
class Scope(Place[GraphSession]):
    """A graph, a node or a tool's body. Threads and tasks that LangGraph starts inherit it."""

    actor: str = DEFAULT_ROLE
    executions: tuple[Execution, ...] = ()
    rerun: Rerun | None = None  # Of the nearest node that has a checkpoint to go back to.
    tallies: tuple[Counter[str], ...] = ()  # Of the tool calls under way in this node.

    def __deepcopy__(self, memo: object) -> Scope:
        return self

    def goes_on(self) -> bool:
        return super().goes_on() and not any(each.leaving for each in self.executions)

    def stop_if_halted(self) -> None:
        if cause := self.halted:
            raise Halted(cause) from None

    @contextmanager
    def entered(self) -> Iterator[None]:
        before = _scope.get()
        token = _scope.set(self)
        try:
            if before and before.session is self.session:  # Its runs are current already.
                yield
                return
            with ExitStack() as stack:
                for at in self.positions:
                    stack.enter_context(at.session.run.current())
                yield
        finally:
            _scope.reset(token)


_scope: ContextVar[Scope | None] = ContextVar("sealtrail_langgraph_scope", default=None)
current_scope = _scope.get


def scope_for(config: Mapping[str, Any] | None) -> Scope | None:
    """A thread of the user's own has no context, but may have been given a node's config."""
    return _scope.get() or ((config or {}).get("configurable") or {}).get(IN_CONFIG)
