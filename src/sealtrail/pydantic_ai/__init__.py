"""Govern and record Pydantic AI agents.

agent = instrument(agent, "audit.db", policy="policy.cedar")
"""

import sys

from sealtrail.adapter.agents import require
from sealtrail.errors import MissingExtra

if sys.version_info < (3, 11):
    raise MissingExtra("sealtrail governs Pydantic AI 2.85 and later, which need Python 3.11.")
require("pydantic-ai-slim", "2.85", "3")

from sealtrail.pydantic_ai.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
