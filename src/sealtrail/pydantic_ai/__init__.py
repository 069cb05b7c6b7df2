"""Govern and record Pydantic AI agents.

agent = instrument(agent, "audit.db", policy="policy.cedar")
"""

from sealtrail.adapter.agents import require

require("pydantic-ai-slim", "2.85", "3")

from sealtrail.pydantic_ai.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
