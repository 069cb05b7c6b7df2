"""`instrument` and `last_run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from agents import Agent
from agents.realtime import RealtimeSession

from sealtrail.adapter import AnyPolicy, Keywords, Location, Options, Original
from sealtrail.adapter.agents import check_remote, refuse_realtime
from sealtrail.adapter.bindings import Binding, binding_of, last_run_of
from sealtrail.errors import BadInput
from sealtrail.openai_agents import local_tools, patches  # noqa: F401  # It registers patches.
from sealtrail.openai_agents.models import remote_names
from sealtrail.openai_agents.names import check_names, name_of, outline_of
from sealtrail.trail import Run, Trail

if TYPE_CHECKING:
    from typing_extensions import Unpack

A = TypeVar("A", bound=Agent[Any])


def install() -> None:
    """Have every agent's calls pass the gates around them. Outside a gate, nothing changes."""
    patches.install()


def instrument(
    agent: A, trail: Trail | Location, policy: AnyPolicy = None, **options: Unpack[Keywords]
) -> A:
    """Govern and record every later run of `agent` and of its copies, and return it.

    The options are those of `Options`. A second call replaces the settings.
    """
    if not isinstance(agent, Agent):
        raise BadInput(f"instrument takes an agents.Agent, not a {type(agent).__name__}.")
    checked = Options(trail, policy, **options)
    install()
    check_remote(checked.gate, [name_of(agent)], remote_names(agent.tools))
    check_names(checked.gate, agent)
    outline = outline_of(agent)
    checked.gate.prepare(outline, [tool for tools in outline.values() for tool in tools])
    _bind(agent, Binding(checked))
    return agent


def last_run(agent: Agent[Any]) -> Run | None:
    """The run that `agent` last started or joined: see its `id` and `stats`."""
    return last_run_of(agent, "agent")


class _Config(dict[str, Any]):
    """An agent's `mcp_config`, with its binding: `dataclasses.replace` copies only fields."""


def _bind(agent: Any, binding: Binding) -> None:
    agent.mcp_config = _Config(agent.mcp_config)
    binding.attach(agent.mcp_config)
    binding.attach(agent)


@patches.wrap(Agent, "__post_init__")
def _made(original: Original, agent: Agent[Any], /) -> None:
    original(agent)
    if binding := binding_of(agent.mcp_config):
        binding.attach(agent)


@patches.wrap(Agent, "clone")
def _clone(original: Original, agent: Agent[Any], /, **changes: Any) -> Any:
    clone = original(agent, **changes)
    if binding := binding_of(agent):
        _bind(clone, binding)
    return clone


@patches.wrap(RealtimeSession, "__aenter__")
async def _realtime(original: Original, session: RealtimeSession, /) -> Any:
    refuse_realtime(session._current_agent)
    return await original(session)
