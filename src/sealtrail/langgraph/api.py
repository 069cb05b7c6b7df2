"""`instrument` and `last_run`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from langgraph.pregel import Pregel

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.evidence import Manifest, checked_options
from sealtrail.gate import Gate, marks_of
from sealtrail.gate.asking import Approver
from sealtrail.gate.options import Location, Options, Recording, open_gate
from sealtrail.langgraph import models, nodes, tools  # noqa: F401  # Each registers its seams.
from sealtrail.langgraph.graphs import bind, binding_of
from sealtrail.langgraph.outline import Outline
from sealtrail.langgraph.seams import install
from sealtrail.langgraph.session import Binding
from sealtrail.policy import Policy
from sealtrail.trail import Run, Trail

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])


def instrument(
    graph: Graph,
    trail: Trail | Location,
    policy: Gate | Policy | Location | None = None,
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
    interrupts: bool = True,
) -> Graph:
    """Govern and record every later run of `graph` and of its copies, and return it.

    With a checkpointer and no `approver`, a call that needs a person interrupts the graph; with
    `interrupts=False` it waits instead. The other options are those of the CrewAI adapter. A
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
    gate = open_gate(trail, policy, capture, approver, shadow)
    manifest = checked_options(manifest, timestamp)
    options = Options(gate, name, metadata or {}, record, prompts, manifest, timestamp)
    install()
    outline = Outline(graph)
    for tool in outline.tools:
        tools.check_tool(tool, enforced=options.enforces)
    options.gate.prepare(outline.agents, [tool.name for tool in outline.tools], outline.task_names)
    bind(graph, Binding(options, outline.content(), interrupts))
    return graph


def last_run(graph: Pregel[Any, Any, Any, Any]) -> Run | None:
    """The run that `graph`, or a copy of it, started last: see its `id` and `stats`."""
    binding = binding_of(graph)
    if binding is None:
        raise BadInput("That graph is not instrumented. Call instrument(graph, trail) first.")
    return binding.last_run
