"""What the adapter carries in the context: the invocations and the node around the code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphBubbleUp

from sealtrail.adapter import Context, FrameworkState, current_context
from sealtrail.errors import Denied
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
    run: Any = None  # Its GraphRun, if it is a run of its own.
    loop: Any = None  # LangGraph's, once it has loaded its checkpoint.
    leaving: bool = False  # The loop has ended, and waits for its threads.
    thoughts: dict[str, str] = field(default_factory=dict)  # Said with a tool call, by its id.


@dataclass(eq=False)
class Node:
    """One attempt at a node."""

    denial: Denied | None = None  # Of a model call. It ends the node.
    notes: dict[str, str] = field(default_factory=dict)  # Still to be told, by tool call id.


@dataclass(eq=False)
class GraphState(FrameworkState):
    executions: tuple[Execution, ...] = ()
    node: Node | None = None  # None inside a tool.
    rerun: Rerun | None = None  # Of the nearest node that has a checkpoint to go back to.
    tallies: tuple[Counter[str], ...] = ()  # Of the tool calls under way in this node.

    def changed(self, **changes: Any) -> GraphState:
        return GraphState(**vars(self) | changes)

    def obstacle(self) -> BaseException | None:
        return self.node.denial if self.node else None

    def may_wait(self) -> bool:
        return not any(each.leaving for each in self.executions)


def state_of(context: Context) -> GraphState:
    return context.state(GraphState)


def changed(context: Context, *, actor: str | None = None, **changes: Any) -> Context:
    return context.having(state_of(context).changed(**changes), actor=actor)


def context_in(config: Mapping[str, Any] | None) -> Context | None:
    """A thread of the user's own has no context, but may have been given a node's config."""
    return current_context() or ((config or {}).get("configurable") or {}).get(IN_CONFIG)


def stop_if_halted(context: Context) -> None:
    state = state_of(context)
    if cause := context.halted or state.obstacle():
        raise (Halted(cause) if state.executions else cause) from None
