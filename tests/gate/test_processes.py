"""Approvals and the stop switch, with the worker and the operator in different processes."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest
from support.command import sealtrail, start_python
from support.gating import (
    ALLOW,
    APPROVE,
    allowed,
    aside,
    gate_with,
    kinds,
    limit,
    payer,
    requests,
    until,
    verdicts,
)

from sealtrail import Denied, Gate, Trail
from sealtrail.errors import NoTrail, Tampered
from sealtrail.gate import Call, answer, pending, resume, stop, stops

WORKER = """
    import os, signal, sys, time
    from sealtrail import Denied, Gate
    from sealtrail.policy import Policy

    signal.signal(signal.SIGINT, signal.default_int_handler)

    # Signals take effect between looks at the trail, where the worker holds no lock.
    due, sleep = [], time.sleep
    signal.signal(signal.SIGUSR1, lambda *_: due.append(signal.SIGSTOP))
    signal.signal(signal.SIGUSR2, lambda *_: due.append(signal.SIGINT))
    time.sleep = lambda pause: os.kill(os.getpid(), due.pop()) if due else sleep(pause)

    @Gate(sys.argv[1], Policy(sys.argv[2]), approval_timeout=120).guard(actor="billing")
    def pay(amount, note=""):
        print("paid")

    try:
        pay(500, sys.argv[3])
    except Denied as denied:
        print(denied.reason)
"""


@pytest.fixture
def worker(location):
    started = []

    def start(note=""):
        started.append(start_python(WORKER, location, ALLOW + APPROVE, note))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_command_lists_approves_and_rejects(trail, location, worker, tmp_path):
    first = worker("\x1b[2J\u202e\nApprove? [y/N] [bold]")
    requests(trail)
    second = worker()
    requests(trail, 2)
    keyless = {"SEALTRAIL_HOME": tmp_path / "no keys"}
    one, two = json.loads(sealtrail("approvals", "list", location, "--json", env=keyless).stdout)
    shown = sealtrail("approvals", "list", location).stdout
    assert r"\u001b[2J\u202e\nApprove? [y/N] [bold]" in shown
    assert sealtrail("approvals", "approve", location, one["id"], env=keyless).returncode == 2
    assert sealtrail("approvals", "approve", location, one["id"]).returncode == 0
    sealtrail("approvals", "reject", location, two["id"], "--by", "lead", "--reason", "too much")
    assert first.communicate()[0] == "paid\n"
    assert second.communicate()[0] == "lead rejected the request: too much\n"
    again = sealtrail("approvals", "approve", location, one["id"])
    assert (again.returncode, "is pending" in again.stderr) == (2, True)


@pytest.mark.parametrize("given", [None, True, False])
def test_a_restarted_worker_adopts_the_request_and_its_answer(trail, worker, given):
    killed = worker()
    [request] = requests(trail)
    killed.kill()
    killed.wait()
    if given is not None:
        answer(trail, request.id, given)
    call = aside(payer(gate_with(trail, APPROVE)), 500)
    if given is None:
        until(lambda: kinds(trail).count("approval.claim") == 2)
        answer(trail, request.id, True)
    assert (call.exception(60) is None) == (given is not False)
    assert kinds(trail).count("approval.request") == 1


def test_a_restarted_worker_adopts_an_edit(trail, worker):
    killed = worker()
    [request] = requests(trail)
    killed.kill()
    answer(trail, request.id, True, args={"amount": 100})
    assert payer(gate_with(trail, APPROVE))(500) == "paid 100"


def test_an_orphaned_approval_serves_one_identical_call_and_no_other(trail, worker):
    killed = worker("password=first")
    [request] = requests(trail)
    killed.kill()
    answer(trail, request.id, True)
    pay = payer(gate_with(trail, APPROVE))
    calls = [aside(pay, 500, f"password={secret}") for secret in ("other", "first", "first")]
    requests(trail, 2)
    until(lambda: pay.paid)
    stop(trail)
    assert isinstance(calls[0].exception(60), Denied)
    assert [call.exception(60) for call in calls].count(None) == len(pay.paid) == 1


def test_a_live_waiter_keeps_its_request_and_a_frozen_one_asks_anew(trail, worker):
    first = worker()
    [request] = requests(trail)
    second = worker()
    other = next(each for each in requests(trail, 2) if each != request)
    answer(trail, other.id, False)
    until(lambda: first.poll() is not None or second.poll() is not None)
    waiter = first if first.poll() is None else second
    waiter.send_signal(signal.SIGUSR1)
    os.waitpid(waiter.pid, os.WUNTRACED)
    answer(trail, request.id, True)
    assert payer(gate_with(trail, APPROVE))(500) == "paid 500"
    waiter.send_signal(signal.SIGCONT)
    [anew] = requests(trail)
    answer(trail, anew.id, False, by="lead")
    assert waiter.communicate()[0] == "lead rejected the request\n"


def test_a_stop_releases_a_call_that_is_about_to_adopt(trail, worker):
    killed = worker()
    requests(trail)
    killed.kill()
    call = aside(payer(gate_with(trail, APPROVE)), 500)
    until(lambda: "approval.claim" in kinds(trail))
    stop(trail)
    assert "stopped" in call.exception(60).reason
    assert pending(trail) == []


def test_ctrl_c_withdraws_the_request(trail, worker):
    waiter = worker()
    requests(trail)
    waiter.send_signal(signal.SIGUSR2)
    assert waiter.wait(60) != 0
    assert (pending(trail), verdicts(trail)) == ([], ["withdrawn"])


def test_stop_and_resume_from_another_process(trail, location, worker):
    gate = Gate(trail)
    pay, waiter = payer(gate), worker()
    requests(trail)
    assert gate.check("billing", "pay")
    assert "all agents, by lead" in sealtrail("stop", location, "--by", "lead").stdout
    assert "lead stopped" in waiter.communicate()[0]
    assert not gate.check("billing", "pay")
    assert not allowed(pay, 1)
    assert not allowed(gate.admit, Call("task", "other", "plan", record=False))
    assert not allowed(payer(gate_with(trail, shadow=True)), 1)
    assert json.loads(sealtrail("resume", location, "--json").stdout)["stops"] == []
    assert allowed(pay, 1)
    assert "Nothing is stopped" in sealtrail("stop", location, "--status").stdout
    assert "Check the spelling" in sealtrail("stop", location, "--agent", "biling").stderr
    assert sealtrail("stop", location, "--agent", "Billing").stderr == ""


def test_stopping_one_agent_stops_its_delegates_and_no_one_else(trail):
    gate = gate_with(trail)
    gate.prepare()
    stop(trail, " BILLING ")
    stop(trail, "support")
    assert not gate.check("Billing", "pay")
    assert not allowed(gate.admit, Call("tool", "helper", "pay", delegators=("Billing",)))
    assert allowed(gate.admit, Call("tool", "helper", "pay"))
    assert [each.agent for each in resume(trail, "billing")] == ["BILLING"]
    assert gate.check("Billing", "pay")
    assert [each.agent for each in stops(trail)] == ["support"]
    assert len(resume(trail)) == 1
    assert resume(trail) == []


def test_stopping_a_mistyped_trail_creates_nothing(path):
    with pytest.raises(NoTrail):
        stop(Trail(path))
    assert sealtrail("stop", path).returncode == 2
    assert not path.exists()


def edit(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute(sql).rowcount > 0


@pytest.mark.parametrize("table", ["stop", "limit.window"])
def test_a_deleted_row_lifts_nothing(path, table):
    with Trail(path) as trail:
        payer(gate_with(trail, limit(5)))(5 if table != "stop" else 1)
        if table == "stop":
            stop(trail)
    edit(path, f"DELETE FROM state WHERE path = '{table}/'")
    with Trail(path) as trail, pytest.raises(Tampered):
        payer(gate_with(trail, limit(5)))(1)


def test_an_edited_row_or_a_logged_answer_approves_nothing(path):
    with Trail(path) as trail:
        pay = payer(gate_with(trail, APPROVE))
        call = aside(pay, 500)
        [request] = requests(trail)
        meta = {"request": request.id, "verdict": "approved"}
        trail.queue(trail.draft("approval.answer", outcome="allow", about=request.index, meta=meta))
        assert pending(trail) == [request]
        forged = """replace(CAST(node AS TEXT), '"verdict":null', '"verdict":"approved"')"""
        edit(path, f"UPDATE state SET node = CAST({forged} AS BLOB) WHERE path = 'approval/'")
        assert isinstance(call.exception(60), Tampered)
        assert pay.paid == []


def test_the_arguments_shown_cannot_be_edited(path):
    with Trail(path) as trail:
        call = aside(payer(gate_with(trail, APPROVE)), 500)
        [request] = requests(trail)
        forged = "CAST(replace(CAST(body AS TEXT), '500', '5') AS BLOB)"
        edit(path, f"UPDATE records SET body = {forged} WHERE idx = {request.index}")
        with pytest.raises(Tampered):
            pending(trail)
        with pytest.raises(Tampered):
            answer(trail, request.id, True)
        stop(trail)
        assert call.exception(60)
