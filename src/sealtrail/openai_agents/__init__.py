"""Govern and record agents of the OpenAI Agents SDK.

agent = instrument(agent, "audit.db", policy="policy.cedar")
"""

from sealtrail.openai_agents.patches import RELEASES

RELEASES.require()

from sealtrail.openai_agents.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
