"""`instrument`, `governed` and `last_run`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from crewai import Crew

from sealtrail.capture import Capture
from sealtrail.crewai.kickoffs import Binding, bind, binding_of
from sealtrail.crewai.seams import install
from sealtrail.crewai.session import prepare, running
from sealtrail.crewai.threads import follow_threads
from sealtrail.errors import BadInput
from sealtrail.evidence import Manifest, checked_options
from sealtrail.gate import Gate
from sealtrail.gate.asking import Approver
from sealtrail.gate.options import Location, Options, Recording, open_gate
from sealtrail.policy import Policy
from sealtrail.trail import Run, Trail

AnyCrew = TypeVar("AnyCrew", bound=Crew)


def instrument(
    crew: AnyCrew,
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
) -> AnyCrew:
    """Govern and record every later run of `crew` and of its copies, and return it.

    `record` limits the trail to "tasks", or to "steps" (with their model and tool calls).
    `prompts` also stores what is sent to the model. `manifest` is a folder, or options, for a
    manifest of each run; `timestamp` is an RFC 3161 authority's URL. A second call replaces the
    options.
    """
    if not isinstance(crew, Crew):
        advice = (
            "Pass what its crew() method returns."
            if callable(getattr(crew, "crew", None))
            else "For a Flow or a lone agent, use `with governed(trail, policy):`."
        )
        raise BadInput(f"instrument takes a Crew, not a {type(crew).__name__}. {advice}")
    gate = open_gate(trail, policy, capture, approver, shadow)
    manifest = checked_options(manifest, timestamp)
    options = Options(gate, name, metadata or {}, record, prompts, manifest, timestamp)
    install(type(crew))
    prepare(options, crew)
    bind(crew, Binding(options))
    return crew


@contextmanager
def governed(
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
) -> Iterator[Run]:
    """Govern and record, as one run, every Flow, agent and crew that starts in the block.

    The options are those of `instrument`. Threads that the block starts, and work that it
    submits to a `ThreadPoolExecutor`, are inside it.
    """
    gate = open_gate(trail, policy, capture, approver, shadow)
    manifest = checked_options(manifest, timestamp)
    options = Options(gate, name, metadata or {}, record, prompts, manifest, timestamp)
    install()
    follow_threads()
    opened_here = not isinstance(trail, Trail) and not isinstance(policy, Gate)
    with options.trail if opened_here else nullcontext(), running(options) as run:
        yield run


def last_run(crew: Crew) -> Run | None:
    """The run that `crew`, or a copy of it, started last: see its `id` and `stats`."""
    binding = binding_of(crew) if isinstance(crew, Crew) else None
    if binding is None:
        raise BadInput("That crew is not instrumented. Call instrument(crew, trail) first.")
    return binding.last_run
