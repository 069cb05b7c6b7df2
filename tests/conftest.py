import os
import signal
import tempfile

import pytest
from hypothesis import settings

# The frameworks read these when they are imported.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
_crewai_storage = tempfile.TemporaryDirectory(prefix="crewai-")
os.environ["CREWAI_STORAGE_DIR"] = _crewai_storage.name

# A background job ignores Ctrl-C and passes that on, to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["support.stores"]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test, and each process that it starts, gets its own keys."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SEALTRAIL_HOME", str(folder))
    monkeypatch.delenv("SEALTRAIL_KEY", raising=False)
    return folder


@pytest.fixture
def path(tmp_path):
    """Where a SQLite trail can be made, for tests of the file itself."""
    return tmp_path / "audit.db"


@pytest.fixture
def trail(location):
    from sealtrail import Trail

    with Trail(location) as opened:
        yield opened
