"""Govern and record agents of the OpenAI Agents SDK.

agent = instrument(agent, "audit.db", policy="policy.cedar")
"""

from sealtrail.adapter.agents import require

require("openai-agents", "0.20", "0.31")

from sealtrail.openai_agents.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
