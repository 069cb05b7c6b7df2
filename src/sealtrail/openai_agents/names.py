"""What a policy and the trail call agents and their tools."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from agents import Agent, Handoff

from sealtrail.errors import PolicyError
from sealtrail.gate.base import BaseGate


def name_of(agent: Any) -> str:
    return str(agent.name).strip() or "agent"


def tool_name(tool: Any, agent: Any) -> str:
    """With its namespace only if the agent has another tool of that name."""
    name: str = tool.name
    qualified: str = getattr(tool, "qualified_name", name)
    others = getattr(agent, "tools", ()) if qualified != name else ()
    return qualified if sum(each.name == name for each in others) > 1 else name


def check_names(gate: BaseGate, agent: Agent[Any], delegators: Sequence[str] = ()) -> None:
    """Refuse a rule that calls a tool in a namespace by the name that it does not go by."""
    if not (gate.enforces and (policy := gate.policy)):
        return
    for tool in agent.tools:
        if (qualified := getattr(tool, "qualified_name", tool.name)) == tool.name:
            continue
        real = tool_name(tool, agent)
        wrong = tool.name if real == qualified else qualified
        if any(tool_name(each, agent) == wrong for each in agent.tools):
            continue
        # A rule that has one of these too is written for agents of both sorts.
        rights = [tool_name(each, agent) for each in agent.tools if each.name == tool.name]
        for clause in policy.clauses:
            rule, text = clause.rule, clause.rule.condition
            if clause.scope.actor not in (None, name_of(agent), *delegators):
                # That is another agent's tool. An earlier call may still be this one's.
                text = text.replace(f'Tool::"{wrong}"', "")
            if _names(text, [wrong]) and not (rule.exact or _names(text, rights)):
                raise PolicyError(
                    f"The rule {rule.id} names {wrong}, and would never apply to the tool {real} "
                    f"of {name_of(agent)}. Write {real}, or add @exact to the rule if it means "
                    "another tool. A tool's name has its namespace only where the agent has "
                    "another tool of that name."
                )


def _names(text: str, tools: Sequence[str]) -> bool:
    """As an entity, a source or a field of one, or an earlier call."""
    name = f"({'|'.join(map(re.escape, tools))})"
    return bool(re.search(rf'"{name}[".]|earlier(\.|\s+has\s+){name}\b', text))


def outline_of(first: Agent[Any]) -> dict[str, list[str]]:
    """The tools and handoffs of each agent that this one can reach."""
    outline: dict[str, list[str]] = {}
    agents: list[Any] = [first]
    for agent in agents:
        if isinstance(agent, Agent) and name_of(agent) not in outline:
            names = outline[name_of(agent)] = [tool_name(tool, agent) for tool in agent.tools]
            agents += [getattr(tool, "_agent_instance", None) for tool in agent.tools]
            for each in agent.handoffs:
                if isinstance(each, Handoff):
                    names.append(each.tool_name)
                    agents.append(each._agent_ref and each._agent_ref())
                else:
                    names.append(Handoff.default_tool_name(each))
                    agents.append(each)
    return outline
