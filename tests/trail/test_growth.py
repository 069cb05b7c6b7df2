"""What keeps the signed state, and the cost of a query, from growing with the trail."""

import random
from datetime import timedelta

import pytest

from sealtrail import Trail
from sealtrail.trail import periods, totals
from sealtrail.trail.open_runs import OPEN_RUNS
from sealtrail.trail.record import EPOCH


def open_runs(trail):
    with trail.signed_state() as view:
        return {run for run, _ in view.state.items(OPEN_RUNS)}


def pass_days(monkeypatch, trail, days):
    with trail.snapshot() as snapshot:
        session = type(snapshot.session)
    now = session.now
    monkeypatch.setattr(session, "now", lambda self: now(self) + days * 86_400 * 10**6)


def test_a_silent_run_leaves_the_state_and_goes_on_if_it_was_alive(trail, location, monkeypatch):
    dead, slow, busy = runs = [trail.run(name) for name in ("dead", "slow", "busy")]
    for run in runs:
        run.start()
        trail.log("step", run=run)
    pass_days(monkeypatch, trail, 20)
    trail.log("step", run=busy)
    pass_days(monkeypatch, trail, 20)
    with Trail(location) as other, other.run("another"):
        pass
    assert open_runs(trail) == {busy.id}
    assert {record.run for record in trail.query("run.abandon")} == {dead.id, slow.id}
    trail.log("step", run=slow, wait=False)
    slow.end()
    assert trail.log("note", run=slow).seq is None
    *records, _ = trail.query(run=slow)
    assert [record.seq for record in records] == [0, 1, 2, 3, 4]
    assert (records[-1].meta["records"], records[-1].meta["stats"]["steps"]) == (5, 2)
    assert open_runs(trail) == {busy.id}
    assert trail.verify()


def test_new_names_and_actors_stop_adding_totals(path, monkeypatch):
    monkeypatch.setattr(totals, "MAX_TOTALS", 10)
    with Trail(path) as trail:
        for n in range(100):
            task = {"outcome": "allow", "meta": {"action": "task"}}
            trail.queue(trail.draft("decision", name=f"ticket {n}", **task))
        assert len(trail.totals()) == 1
        for n in range(100):
            trail.log("tool.start", name=f"tool {n}", actor=f"agent {n}", wait=False)
        trail.log("tool.start", name="tool 0", actor="agent 0")
        assert len(trail.totals()) == 21
        assert trail.summary()["tool_calls"] == 101
        assert trail.summary()["actors"]["agent 0"] == 2


def test_costs_shadow_denials_and_rules_are_counted(trail):
    with trail.run("r") as run:
        for meta in ({"cost_micro_usd": 70}, {"cost_micro_usd": 0}, {}):
            trail.log("model.call", meta=meta)
        for meta in ({"policies": ["a", "b"]}, {"policies": [], "policy": "a", "shadow": True}):
            trail.queue(trail.draft("decision", outcome="deny", meta=meta))
    [end] = trail.query("run.end")
    expected = {"cost_micro_usd": 70, "unpriced": 1, "denied": 1, "would_deny": 1}
    for stats in (run.stats, end.meta["stats"], trail.summary(), trail.summary(run)):
        assert expected.items() <= stats.items()
    assert trail.rule_totals() == {("a", "deny"): 1, ("a", "would_deny"): 1, ("b", "deny"): 1}


@pytest.mark.parametrize("seed", [1, 2])
def test_a_time_filter_is_exact_and_reads_little_whatever_the_clock_did(trail, monkeypatch, seed):
    monkeypatch.setattr(periods, "STEP", 128)
    monkeypatch.setattr(periods, "_MAX_STRETCHES", 8)
    monkeypatch.setattr(periods.Periods.__new__, "__defaults__", (0, 128, []))
    chance, times = random.Random(seed), [10**15 + 1000 * n for n in range(3000)]
    times[100], times[2000] = times[2900], times[0] - 5
    for moment in times:
        draft = trail.draft("n")
        draft.time = moment
        trail.queue(draft)
        if chance.random() < 0.01:
            trail.flush()
    for _ in range(20):
        since, until = sorted(chance.sample(times, 2))
        expected = [n for n, moment in enumerate(times) if since <= moment < until]
        bounds = {"since": EPOCH + timedelta(0, 0, since), "until": EPOCH + timedelta(0, 0, until)}
        assert [r.index for r in trail.query(**bounds)] == expected
        assert [r.index for r in trail.query("n", newest_first=True, **bounds)] == expected[::-1]
    with trail.signed_state() as view:
        stretches = periods.Periods.of(view.state).stretches(times[2890], times[2910], 0, 3000)
    assert stretches == [(0, 512), (2560, 3000)]
    assert trail.verify().problems == []
