"""`instrument`, `last_run`, and the one place where the capabilities join a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_ai import Agent
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.native_tools import AbstractNativeTool

from sealtrail.adapter import AnyPolicy, Keywords, Location, Options, Original, agents
from sealtrail.adapter.bindings import Binding, last_run_of
from sealtrail.errors import BadInput
from sealtrail.pydantic_ai import outputs, patches  # noqa: F401  # It registers patches.
from sealtrail.pydantic_ai.models import remote_names
from sealtrail.pydantic_ai.runs import RunCapability, name_of, tool_names
from sealtrail.pydantic_ai.tools import ToolCapability
from sealtrail.trail import Run, Trail

if TYPE_CHECKING:
    from typing_extensions import Unpack

A = TypeVar("A", bound=AbstractAgent[Any, Any])


def install() -> None:
    """Have every agent's calls pass the gates around them. Outside a gate, nothing changes."""
    patches.install()


def instrument(
    agent: A, trail: Trail | Location, policy: AnyPolicy = None, **options: Unpack[Keywords]
) -> A:
    """Govern and record every later run of `agent`, and return it.

    The options are those of `Options`. A second call replaces the settings.
    """
    inner = _unwrapped(agent)
    if not isinstance(inner, Agent):
        raise BadInput(f"instrument takes a Pydantic AI Agent, not a {type(agent).__name__}.")
    checked = Options(trail, policy, **options)
    install()
    if inner.name:  # Else it gets the name of its variable when it first runs.
        native = inner.root_capability.get_native_tools()
        remote = remote_names([each for each in native if isinstance(each, AbstractNativeTool)])
        agents.check_remote(checked.gate, [name_of(inner)], remote)
    checked.gate.prepare([name_of(inner)] if inner.name else [], tool_names(inner))
    Binding(checked).attach(inner)
    return agent


def last_run(agent: AbstractAgent[Any, Any]) -> Run | None:
    """The run that `agent` last started or joined: see its `id` and `stats`."""
    return last_run_of(_unwrapped(agent), "agent")


def _unwrapped(agent: object) -> object:
    while isinstance(agent, WrapperAgent):
        agent = agent.wrapped
    return agent


@patches.wrap(Agent, "iter")
def _iter(original: Original, agent: Agent[Any, Any], /, *args: Any, **options: Any) -> Any:
    """Every kind of run starts here. An agent's own capabilities could be overridden."""
    if agents.is_governed(agent):
        run = RunCapability(agent)
        options["capabilities"] = [run, *(options.get("capabilities") or ()), ToolCapability(run)]
    return original(agent, *args, **options)


@patches.wrap(Agent, "_resolve_realtime_session")
def _realtime(original: Original, agent: Agent[Any, Any], /, *args: Any, **options: Any) -> Any:
    agents.refuse_realtime(agent)
    return original(agent, *args, **options)
