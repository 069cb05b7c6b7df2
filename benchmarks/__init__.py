"""Speed and memory, beside AGT, Edictum, Provena and Aevum. Run `./dev bench`."""

import os

# CrewAI would otherwise call its makers' servers, and the figures would include that.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
)
