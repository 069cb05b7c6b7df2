"""Real faults of the machine and the store, met by a real crew on each store."""

import gc
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from crewai.tools import tool
from support.command import start_python
from support.gating import limit, requests, verdicts
from support.refund_desk import ALLOW, ASK, kinds
from support.stores import is_postgres

from sealtrail import Trail
from sealtrail.crewai import instrument
from sealtrail.crewai.scripted import call
from sealtrail.errors import KeyProblem, StorageError
from sealtrail.gate import answer
from sealtrail.policy import Policy
from sealtrail.trail.keys import generate

ONE_CALL = [call("refund", amount=20), "done"]


@pytest.fixture
def trail(location):
    with Trail(location) as opened:
        yield opened


@contextmanager
def full(trail, server):
    """The database itself reports that it has no room."""
    if server:
        schema = trail.store.identity.rpartition("/")[2]
        server.admin(
            f"CREATE FUNCTION {schema}.no_room() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN RAISE disk_full; END';"
            f"CREATE TRIGGER no_room BEFORE INSERT ON {schema}.records"
            f" EXECUTE FUNCTION {schema}.no_room()"
        )
        yield
        server.admin(f"DROP FUNCTION {schema}.no_room CASCADE")
    else:
        trail.transact(lambda tx: tx.session.execute("PRAGMA max_page_count = 1"))
        yield
        trail.store._writer.execute("PRAGMA max_page_count = 100000")


@contextmanager
def locked(trail, server):
    if server:
        with server.connect() as other, other.transaction():
            other.execute(f"LOCK TABLE {trail.store.identity.rpartition('/')[2]}.records")
            yield
    else:
        with closing(sqlite3.connect(trail.location, check_same_thread=False)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


@pytest.mark.parametrize(
    ("fault", "message"), [(full, "space"), (locked, "locked|no answer")], ids=["full", "locked"]
)
def test_a_fault_in_mid_run_stops_the_crew_and_loses_nothing(
    desk, trail, location, request, fault, message
):
    @tool("strike")
    def strike() -> str:
        """Bring the fault on."""
        faults.enter_context(fault(trail, server))
        return "More than the free room on a page. " * 2000

    server = is_postgres(location) and request.getfixturevalue("postgres")
    trail.store.patience = 1.5
    agent = desk.agent([call("strike"), *ONE_CALL], tools=[strike, desk.refund])
    with ExitStack() as faults, pytest.raises(StorageError, match=message):
        instrument(desk.crew(agent=agent), trail).kickoff()
    trail.store.patience = 60
    assert desk.paid == []
    assert kinds(trail, name="strike", kind=["tool.start", "tool.end"]) == [
        "tool.start",
        "tool.end",
    ]
    instrument(desk.crew(ONE_CALL), trail).kickoff()
    assert desk.paid == [20]
    assert trail.verify().problems == []


@pytest.mark.parametrize("key", ["missing", "wrong", "damaged"])
def test_a_crew_without_the_trails_key_does_not_start(
    desk, trail, location, tmp_path, monkeypatch, key
):
    trail.log("before")
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "elsewhere"))
    if key != "missing":
        monkeypatch.setenv("SEALTRAIL_KEY", generate().export() if key == "wrong" else "nonsense")
    with pytest.raises(KeyProblem, match="SEALTRAIL_KEY"):
        instrument(desk.crew(ONE_CALL), location).kickoff()
    monkeypatch.undo()
    assert (desk.paid, kinds(trail)) == ([], ["before"])


def test_a_clock_set_back_refills_no_limit(desk, trail, monkeypatch):
    policy = Policy(ALLOW + limit(30, when='when { resource == Tool::"refund" }'))
    instrument(desk.crew(ONE_CALL), trail, policy).kickoff()
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() - 3 * 86400 * 10**9)
    assert instrument(desk.crew(ONE_CALL), trail, policy).kickoff().raw == "done"
    assert desk.paid == [20]
    assert trail.verify().problems == []


def test_a_crew_for_each_request_does_not_pile_up_connections(desk, trail, location):
    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    def serve():
        crew = instrument(desk.crew(["done"]), location)
        crew.kickoff()
        return crew

    crews = [serve()]  # Kept, as they are until the garbage collector comes to them.
    before = descriptors()
    crews += [serve() for _ in range(20)]
    assert descriptors() < before + 10
    assert crews[0].kickoff().raw == "done"
    assert trail.verify().problems == []


WORKER = """
    import multiprocessing, os, signal, sys, time
    sys.path.insert(0, sys.argv[3])
    from support.refund_desk import Desk
    from sealtrail import Trail
    from sealtrail.crewai import instrument
    from sealtrail.crewai.scripted import call
    from sealtrail.policy import Policy

    desk, trail = Desk(), Trail(sys.argv[1])
    def settle():
        crew = desk.crew([call("refund", amount=20), "done"])
        instrument(crew, trail, Policy(sys.argv[2])).kickoff()
"""


@pytest.fixture
def worker(location):
    def start(program, policy=ALLOW):
        tests = Path(__file__).parents[1]
        process = start_python(WORKER + program, location, policy, tests, stderr=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_a_call_waits_runs_nothing(trail, worker, how):
    process = worker("\n    try: settle()\n    finally: print(desk.paid)", ASK)
    [request] = requests(trail)
    process.send_signal(how)
    said, _ = process.communicate(timeout=60)
    assert process.returncode == -how
    assert "tool.start" not in kinds(trail)
    if how == signal.SIGINT:
        assert (said.split()[-1], verdicts(trail)) == ("[]", ["withdrawn"])
        assert "run.error" in kinds(trail)
    else:  # The request is left for the next worker.
        answer(trail, request.id, True)
        assert (
            worker("\n    settle(); print(desk.paid)", ASK).communicate(timeout=60)[0] == "[20.0]\n"
        )
    assert trail.verify().problems == []


def test_crews_in_forked_workers_share_a_limit(trail, worker):
    program = """
    # CrewAI's own threads do not survive a fork, so it comes before the first kickoff.
    trail.log("sealed"); trail.log("queued", wait=False)
    children = [multiprocessing.get_context("fork").Process(target=settle) for _ in range(3)]
    for child in children:
        child.start()
    settle()
    for child in children:
        child.join()
    print([child.exitcode for child in children])
    """
    policy = ALLOW + limit(60, when='when { resource == Tool::"refund" }')
    said, errors = worker(program, policy).communicate(timeout=100)
    assert said == "[0, 0, 0]\n", errors
    counts = trail.summary()["kinds"]
    assert (counts["run.end"], counts["tool.start"], counts["queued"]) == (4, 3, 1)
    assert trail.verify().problems == []


def test_a_crew_does_not_start_in_a_read_only_folder(path):
    program = """
    import ctypes
    if os.geteuid() == 0:  # Give up root's power to ignore permissions.
        header = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
    try: settle()
    finally: print(desk.paid)
    """
    folder = path.parent / "archive"
    with Trail(folder / "audit.db") as trail:
        trail.log("before")
    folder.chmod(0o555)
    arguments = trail.location, ALLOW, Path(__file__).parents[1]
    said, errors = start_python(WORKER + program, *arguments, stderr=subprocess.PIPE).communicate()
    folder.chmod(0o755)
    assert (said, "StorageError" in errors, "writable" in errors) == ("[]\n", True, True), errors
    assert trail.verify().records == 1
