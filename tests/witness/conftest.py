import pytest
from support.witnesses import witness_in

from sealtrail import Trail
from sealtrail.trail import witness_submitter


@pytest.fixture
def witness(tmp_path):
    with witness_in(tmp_path / "witness") as server:
        yield server


@pytest.fixture
def audit(path, witness):
    """A SQLite trail that `witness` has cosigned. It is closed before the witness stops."""
    with Trail(path) as trail:
        trail.log("note", "first")
        witness.watch(trail)
        yield trail


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """So that a loaded machine cannot cut a last submission short."""
    monkeypatch.setattr(witness_submitter, "CLOSE_SECONDS", 30)


@pytest.fixture
def _quick(monkeypatch):
    monkeypatch.setattr(witness_submitter, "INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(witness_submitter, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(witness_submitter, "_TICK_SECONDS", 0.01)


@pytest.fixture
def _by_hand(monkeypatch):
    """Writers submit nothing, as an owner who has something to hide would arrange."""
    monkeypatch.setattr(witness_submitter.Submitter, "committed", lambda *_: None)
