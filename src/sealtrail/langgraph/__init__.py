"""Govern and record LangGraph graphs and agents.

graph = instrument(graph, "audit.db", policy="policy.cedar")
"""

from sealtrail.langgraph.patches import require_langgraph

require_langgraph()

from sealtrail.langgraph.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
