"""`instrument`, `governed` and `last_run`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from crewai import Crew

from sealtrail.adapter import AnyPolicy, Keywords, Location, Options
from sealtrail.crewai import artifacts, flows, models, patches, tools  # noqa: F401  # For patches.
from sealtrail.crewai.kickoffs import Binding, bind, binding_of
from sealtrail.crewai.runs import block, prepare
from sealtrail.errors import BadInput
from sealtrail.gate import Gate
from sealtrail.trail import Run, Trail

if TYPE_CHECKING:
    from typing_extensions import Unpack

AnyCrew = TypeVar("AnyCrew", bound=Crew)


def install() -> None:
    """Have CrewAI's calls pass the gates around them. Outside a gate, nothing changes."""
    models.follow_model_classes()


def instrument(
    crew: AnyCrew, trail: Trail | Location, policy: AnyPolicy = None, **options: Unpack[Keywords]
) -> AnyCrew:
    """Govern and record every later run of `crew` and of its copies, and return it.

    The options are those of `sealtrail.adapter.Options`. A second call replaces them.
    """
    if not isinstance(crew, Crew):
        advice = (
            "Pass what its crew() method returns."
            if callable(getattr(crew, "crew", None))
            else "For a Flow or a lone agent, use `with governed(trail, policy):`."
        )
        raise BadInput(f"instrument takes a Crew, not a {type(crew).__name__}. {advice}")
    checked = Options(trail, policy, **options)
    patches.install(type(crew))
    prepare(checked.gate, crew)
    bind(crew, Binding(checked))
    return crew


@contextmanager
def governed(
    trail: Trail | Location, policy: AnyPolicy = None, **options: Unpack[Keywords]
) -> Iterator[Run]:
    """Govern and record, as one run, every Flow, agent and crew that starts in the block.

    The options are those of `instrument`. Threads that the block starts, and work that it
    submits to a `ThreadPoolExecutor`, are inside it.
    """
    checked = Options(trail, policy, **options)
    opened_here = not isinstance(trail, Trail) and not isinstance(policy, Gate)
    with checked.trail if opened_here else nullcontext(), block(checked) as run:
        yield run


def last_run(crew: Crew) -> Run | None:
    """The run that `crew`, or a copy of it, started last: see its `id` and `stats`."""
    binding = binding_of(crew) if isinstance(crew, Crew) else None
    if binding is None:
        raise BadInput("That crew is not instrumented. Call instrument(crew, trail) first.")
    return binding.last_run
