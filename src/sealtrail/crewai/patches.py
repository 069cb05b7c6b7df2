"""The places where CrewAI is wrapped.

CrewAI's hooks cannot await, see no task fail, miss delegated work, show a tool's arguments
before they are coerced, and are dropped by `clear_all_hooks()`. So the adapter wraps functions
instead, and leaves the hooks to the user. Outside a governed run a wrapper just calls the original.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from sealtrail.adapter import Patches
from sealtrail.crewai.version import unsupported

if TYPE_CHECKING:
    from crewai.agents.agent_executor import AgentExecutor as AgentExecutor
else:  # The class moved within 1.15, but this module has always imported it.
    from crewai.agent.core import AgentExecutor as AgentExecutor

agent_executor = sys.modules[AgentExecutor.__module__]
_patches = Patches(lambda name: unsupported(f"The installed CrewAI has no {name}"))
wrap, install = _patches.wrap, _patches.install


def notes(model: Any) -> dict[str, Any]:
    """Where the adapter keeps what it knows of a CrewAI object. CrewAI never serializes it."""
    private: dict[str, Any] = model.__pydantic_private__
    return private
