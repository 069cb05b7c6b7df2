"""Govern and record CrewAI crews, Flows and agents.

crew = instrument(crew, "audit.db", policy="policy.cedar")

with governed("audit.db", policy="policy.cedar") as run:
    flow.kickoff()
"""

from sealtrail.crewai.version import require_crewai

require_crewai()

from sealtrail.crewai.api import governed, install, instrument, last_run  # noqa: E402

install()  # Now, so that work which was saved under a policy cannot go on without one.

__all__ = ["governed", "install", "instrument", "last_run"]
