"""`instrument` and `last_run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from langgraph.pregel import Pregel

from sealtrail.adapter import AnyPolicy, Keywords, Location, Options
from sealtrail.adapter.bindings import last_run_of
from sealtrail.errors import BadInput
from sealtrail.gate import marks_of
from sealtrail.langgraph import nodes, patches  # noqa: F401  # `nodes` registers its patches.
from sealtrail.langgraph.graphs import prepared
from sealtrail.trail import Run, Trail

if TYPE_CHECKING:
    from typing_extensions import Unpack

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])


def install() -> None:
    """Have LangGraph's calls pass the gates around them. Outside a gate, nothing changes."""
    patches.install()


def instrument(
    graph: Graph,
    trail: Trail | Location,
    policy: AnyPolicy = None,
    *,
    interrupts: bool = True,
    **options: Unpack[Keywords],
) -> Graph:
    """Govern and record every later run of `graph` and of its copies, and return it.

    With a checkpointer and no `approver`, a call that needs a person interrupts the graph; with
    `interrupts=False` it waits instead. The other options are those of `Options`. A
    second call replaces the settings.
    """
    if not isinstance(graph, Pregel):
        advice = (
            "Call its compile() first."
            if callable(getattr(graph, "compile", None))
            else "Instrument the graph itself, before wrapping it, in the process where it runs."
        )
        raise BadInput(f"instrument takes a compiled graph, not a {type(graph).__name__}. {advice}")
    if marks_of(graph).names:
        raise BadInput("A run as a whole cannot be marked. Mark a node or a tool of this graph.")
    if not isinstance(interrupts, bool):  # "false" would let whoever resumes the graph approve.
        raise BadInput(f"`interrupts` is True or False, not {interrupts!r:.60}.")
    checked = Options(trail, policy, **options)
    install()
    prepared(graph, checked, interrupts=interrupts).attach(graph)
    return graph


def last_run(graph: Pregel[Any, Any, Any, Any]) -> Run | None:
    """The run that `graph`, or a copy of it, started last: see its `id` and `stats`."""
    return last_run_of(graph, "graph")
