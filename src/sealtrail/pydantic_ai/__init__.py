"""Govern and record Pydantic AI agents.

agent = instrument(agent, "audit.db", policy="policy.cedar")
"""

import sys

from sealtrail.errors import MissingExtra
from sealtrail.pydantic_ai.patches import RELEASES

if sys.version_info < (3, 11):
    raise MissingExtra("sealtrail governs Pydantic AI 2.85 and later, which need Python 3.11.")
RELEASES.require()

from sealtrail.pydantic_ai.api import install, instrument, last_run  # noqa: E402

__all__ = ["install", "instrument", "last_run"]
