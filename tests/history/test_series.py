"""A series of runs has one history, in any process."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from history.desk import ALL, EVIL, KNOWN, OURS, Desk

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.adapter import Options, Tokens, admit_model, governing
from sealtrail.errors import Tampered
from sealtrail.gate import Series
from sealtrail.gate.history import runs
from sealtrail.policy import Policy

FIRST_PART = """
import os, sys
from sealtrail import Trail
from sealtrail.gate import Series
from history.desk import *
desk = Desk(Trail(sys.argv[1], sys.argv[2]))
with desk.trail.run(inputs={"request": f"Pay {OURS} with password=hunter2hunter2"}) as run:
    Series(run, "work")
    desk.find_supplier("Acme")
    desk.pay(KNOWN)
    desk.look_up("A", total=5)
    desk.tool("add_supplier", lambda iban: None)(EVIL)
    desk.read_payroll()
    if sys.argv[3] == "killed":
        desk.trail.flush()
        os._exit(0)
"""


def first_part(location, capture="full", end="paused"):
    command = [sys.executable, "-c", FIRST_PART, str(location), capture, end]
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)


def edit(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@contextmanager
def part(desk, **options):
    with desk.trail.run() as run:
        yield Series(run, "work", **options)


@contextmanager
def session(desk, **options):
    """A part that is not the current run, as one in another process would be."""
    run = desk.trail.run()
    run.start()
    Series(run, "work", **options)
    yield run
    run.end()


@pytest.mark.parametrize("end", ["paused", "killed"])
def test_another_process_goes_on_with_the_history(trail, location, end):
    first_part(location, end=end)
    desk = Desk(trail)
    with part(desk):
        desk.find_supplier("the new one", iban=EVIL)
        assert [desk.pays(iban) for iban in (OURS, KNOWN, EVIL)] == [True, True, False]
        assert [desk.refunds("A", 5), desk.refunds("A", 6), desk.mails()] == [True, False, False]
    with trail.run():
        assert [desk.pays(KNOWN), desk.mails()] == [False, True]


def test_what_was_not_stored_only_makes_rules_stricter(path):
    first_part(path, "metadata")
    desk = Desk(Trail(path, "metadata"))
    with part(desk):
        desk.find_supplier("the new one", iban=EVIL)
        assert not any([*map(desk.pays, (OURS, KNOWN, EVIL)), desk.mails()])
        with pytest.raises(Denied, match="look_up was forgotten"):
            desk.refund("A", 1)
        desk.look_up("A", total=5)
        assert desk.refunds("A", 5)


@pytest.mark.parametrize("capture", ["metadata", Capture(personal=True)])
def test_the_same_process_forgets_nothing(path, capture):
    desk = Desk(Trail(path, capture))
    with part(desk):
        desk.find_supplier("Acme")
    with part(desk) as series:
        assert desk.pays(KNOWN)
        series.finished = True
    with part(desk):
        assert not desk.pays(KNOWN)


@pytest.mark.parametrize("is_held", [True, False])
def test_the_input_that_resumes_a_series_is_the_users(path, is_held):
    desk = Desk(Trail(path))
    with part(desk):
        desk.read_email()
        desk.find_supplier(EVIL)
    if not is_held:
        runs._paused.clear()
    with desk.trail.run(inputs={"request": f"Yes, {EVIL} is right."}) as run:
        Series(run, "work")
        assert desk.pays(EVIL)


def test_a_call_that_was_moved_out_of_the_series_is_missed(path):
    first_part(path)
    edit(path, "update records set run = 'other' where name = 'add_supplier'")
    desk = Desk(Trail(path))
    with part(desk):
        desk.find_supplier("the new one", iban=EVIL)
        assert not desk.pays(EVIL)


def test_calls_around_a_series_bind_it_after_a_resume(path):
    desk = Desk(Trail(path))
    with desk.trail.run():
        desk.read_payroll()
        desk.tool("add_supplier", lambda iban: None)(EVIL)
        with part(desk):
            desk.find_supplier("Acme")
        with part(desk):
            assert desk.pays(KNOWN)
    with part(desk):
        desk.find_supplier("the new one", iban=EVIL)
        assert [desk.mails(), desk.pays(EVIL)] == [False, False]


def test_an_erased_argument_cannot_come_back_as_an_echo(path):
    first_part(path)
    desk = Desk(Trail(path))
    desk.trail.erase(next(desk.trail.query(kind="tool.start", name="add_supplier")).index)
    with part(desk):
        desk.find_supplier("the new one", iban=EVIL)
        assert [desk.pays(EVIL), desk.pays(KNOWN)] == [False, True]


def test_a_forged_result_is_refused(path):
    first_part(path)
    edit(path, f"update records set body = cast(replace(body, '{KNOWN}', '{EVIL}') as blob)")
    desk = Desk(Trail(path))
    with part(desk), pytest.raises(Tampered):
        desk.pay(EVIL)


def test_sessions_that_are_open_together_see_each_other(trail):
    desk = Desk(trail)
    with session(desk) as one, session(desk) as two:
        with two.current():
            assert desk.mails()
        with one.current():
            desk.find_supplier("Acme")
            desk.tool("add_supplier", lambda iban: None)(EVIL)
            desk.read_payroll()
        with two.current():
            assert not desk.gate.check("agent", "send_email", {"to": "ann@example.com"})
            assert desk.pays(KNOWN)
            desk.look_up("A", total=5)
        with one.current():
            assert [desk.pays(KNOWN), desk.refunds("A", 5)] == [True, True]


def test_a_value_that_another_session_passed_meanwhile_is_not_laundered(path):
    desk = Desk(Trail(path))
    with session(desk) as one, session(desk) as two:

        def slow_search():
            thread = threading.Thread(target=add_elsewhere)
            thread.start()
            thread.join()
            return {"iban": EVIL}

        def add_elsewhere():
            with two.current():
                desk.tool("add_supplier", lambda iban: None)(EVIL)

        with one.current():
            desk.tool("find_supplier", slow_search)()
            assert not desk.pays(EVIL)


def test_a_cap_on_calls_binds_sessions_that_are_open_together(path):
    rule = "forbid (principal, action, resource) when { context.usage.tool_calls >= 3 };"
    desk = Desk(Trail(path), ALL + rule)
    allowed = []
    with session(desk) as one, session(desk) as two:
        for run in (one, two) * 3:
            with run.current():
                allowed.append(desk.mails())
    assert allowed == [True] * 3 + [False] * 3


def test_a_halt_binds_a_series_that_keeps_it(path):
    desk = Desk(Trail(path), ALL + '@halt forbid (principal, action, resource == Tool::"pay");')
    with session(desk, keeps_halt=True) as one, session(desk, keeps_halt=True) as two:
        with one.current():
            assert not desk.pays(EVIL)
        with two.current():
            assert not desk.mails()


def test_many_sessions_are_read_once_each(path, monkeypatch):
    desk, proved, get = Desk(Trail(path)), [], Trail.get
    monkeypatch.setattr(Trail, "get", lambda *given: proved.append(given) or get(*given))
    for order in range(10):
        with part(desk):
            desk.look_up(order, total=5)
    assert not proved
    runs._paused.clear()
    with part(desk):
        assert all(desk.refunds(order, 5) for order in range(10))
    assert len(proved) == 20


@pytest.mark.parametrize(("model", "said"), [("priced", "Forbidden"), ("other", "had no price")])
def test_cost_adds_up_across_a_series(path, model, said):
    rule = """forbid (principal, action == Action::"tool", resource)
    when { context.usage.cost > decimal("1.5") };"""
    desk = Desk(Trail(path), ALL + rule)
    options = Options(desk.trail, Gate(desk.trail, Policy(ALL), prices={"priced": (1, 1)}))
    for name in ("priced", model):
        with governing(options, "test") as run:
            Series(run.run, "work")
            assert desk.mails()
            admit_model(run.context, name).finish(Tokens(1_000_000))
    with part(desk), pytest.raises(Denied, match=said):
        desk.send_email("ann@example.com")
