from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import start_python
from support.gating import ALLOW, allowed, gate_with, limit, payer

from sealtrail import Denied, Trail
from sealtrail.gate import Call, usage
from sealtrail.gate.no_trail import MemoryState
from sealtrail.gate.window import SECOND, Window


def test_a_limit_holds_to_the_cent(trail):
    pay = payer(gate_with(trail, limit("0.30")))
    amounts = 0.1, Decimal("0.10"), 0.11, 0.1, 0.01, 1e-300
    assert [allowed(pay, n) for n in amounts] == [True, True, False, True, False, False]


def test_a_negative_amount_buys_no_room_and_erasure_refills_nothing(trail):
    pay = payer(gate_with(trail, limit(10)))
    with trail.run() as run:
        assert [allowed(pay, n) for n in (10, -10, -0.5, 1)] == [True, True, True, False]
    trail.erase(run=run.id)
    assert not allowed(pay, 1)


@pytest.mark.parametrize(
    "amount", ["5", None, True, [5], float("nan"), float("-inf"), Decimal("sNaN")]
)
def test_what_is_no_number_is_denied(trail, amount):
    with pytest.raises(Denied, match="missing or not a number") as caught:
        payer(gate_with(trail, limit(10)))(amount)
    assert caught.value.policy == "cap"


def test_missing_and_huge_amounts_are_denied(trail):
    gate = gate_with(trail, limit(10))
    assert not gate.check("a", "pay", {"total": 1})
    assert not any(allowed(payer(gate), n) for n in (10**5000, Decimal("1e999999999"), 1e308))


def test_a_call_that_one_limit_refuses_is_charged_to_none(trail):
    pay = payer(gate_with(trail, limit(100, name="daily"), limit(10, "hour", name="hourly")))
    assert [allowed(pay, n) for n in (8, 8)] == [True, False]
    assert [each.used for each in usage(trail)] == [8, 8]


def test_each_run_has_its_own_total_which_ends_with_it(trail):
    gate = gate_with(trail, limit(2, "run", of=None))
    pay = payer(gate)
    for _ in range(2):
        with trail.run() as run:
            assert [allowed(pay, 1) for _ in range(3)] == [True, True, False]
            assert [(each.run, each.used) for each in usage(trail)] == [(run.id, 2)]
    with pytest.raises(Denied, match="run has ended"):
        gate.admit(Call("tool", "billing", "pay", run=run))
    assert [(each.run, each.used) for each in usage(trail)] == [(None, 0)]


def test_calls_outside_any_run_share_one_total_across_restarts(location):
    with Trail(location) as trail:
        payer(gate_with(trail, limit(1, "run")))(1)
    with Trail(location) as trail, pytest.raises(Denied, match=r"outside `trail\.run`"):
        payer(gate_with(trail, limit(1, "run")))(1)


def test_the_window_rolls_and_a_clock_set_back_refills_nothing(trail, shift):
    pay = payer(gate_with(trail, limit(10, "hour")))
    for seconds, amount, fits in [
        (0, 6, True),
        (1800, 4, True),
        (-86400, 1, False),
        (3400, 1, False),
        (3700, 7, False),
        (3700, 5, True),
        (-86400, 1, True),
        (3800, 1, False),
        (7500, 10, True),
    ]:
        shift(seconds)
        assert allowed(pay, amount) == fits, (seconds, amount)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 999)), max_size=80))
def test_the_window_agrees_with_a_plain_list(steps):
    state, charges, clock = MemoryState(), [], 1000
    for jump, cents in steps:
        now = clock = clock + jump
        window = Window(state, "t", "k", 60, clock * SECOND)
        assert window.used == sum(amount for moment, amount in charges if moment > now - 60)
        window.charge(Decimal(cents) / 100)
        charges.append((now, Decimal(cents) / 100))


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0, 0, -1000])), max_size=80))
def test_a_clock_that_is_behind_now_and_then_frees_nothing_early(steps):
    state, charges, now = MemoryState(), [], 10_000
    for passed, error in [(0, 0), *steps]:
        now += passed
        window = Window(state, "t", "k", 60, (now + error) * SECOND)
        assert window.used >= sum(moment > now - 60 for moment in charges)
        window.charge(Decimal(1))
        charges.append(now)


def test_a_full_window_is_read_in_logarithmic_steps_and_old_rows_go():
    class Counting(MemoryState):
        reads = 0

        def get(self, *args):
            self.reads += 1
            return super().get(*args)

    state, start = Counting(), 10**6
    for second in range(start, start + 20_000):
        Window(state, "t", "k", 10_000, second * SECOND).charge(Decimal(1))
    assert len(list(state.items("t"))) <= 10_001
    state.reads = 0
    assert Window(state, "t", "k", 10_000, (start + 27_000) * SECOND).used == 2999
    assert state.reads < 32


SMALL, LARGE = "when { context.args.amount < 50 }", "when { context.args.amount >= 50 }"


@pytest.mark.parametrize("per", ["day", "run"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"when": SMALL}),
        ({}, {"name": None}),
        ({"name": None}, {"name": None}),
        ({"name": None}, {"name": None, "when": SMALL}),
        ({"name": None}, {"when": SMALL}),
    ],
)
def test_editing_the_policy_refills_nothing(trail, per, before, after):
    other = limit(500, per, name=None, when=LARGE)
    payer(gate_with(trail, limit(10, per, **before), other))(10)
    pay = payer(gate_with(trail, "// edited\n", other, limit(12, per, **after)))
    assert [allowed(pay, n) for n in (3, 2)] == [False, True]


def test_usage_is_read_without_key_or_policy(location, monkeypatch, tmp_path):
    with Trail(location) as trail:
        payer(gate_with(trail, limit(5, name="old", of=None)))(1)
        payer(gate_with(trail, limit("5000.00"), limit(9, "hour", name="idle", when=LARGE)))(19.99)
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "elsewhere"))
    with Trail(location, readonly=True) as trail:
        shown = [each.to_dict() for each in usage(trail)]
    assert [(each["policy"], each["used"], each["limit"]) for each in shown] == [
        ("cap", "19.99", "5000.00"),
        ("idle", "0", "9"),
        ("old", "1", "5"),
    ]


def test_threads_share_a_limit_exactly(trail):
    pay = payer(gate_with(trail, limit("1.00")))
    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(allowed, [pay] * 160, [0.01] * 160)) == len(pay.paid) == 100


SPENDER = """
    import sys
    from sealtrail import Denied, Gate
    from sealtrail.policy import Policy

    pay = Gate(sys.argv[1], Policy(sys.argv[2])).guard(lambda amount: print("paid", flush=True))
    for _ in range(60):
        try:
            pay(0.07)
        except Denied:
            pass
"""


def test_processes_share_a_limit_exactly_though_one_is_killed(location):
    workers = [start_python(SPENDER, location, ALLOW + limit(7)) for _ in range(4)]
    first = workers[0].stdout.readline()
    workers[0].kill()
    paid = (first + "".join(worker.communicate()[0] for worker in workers)).count("paid")
    with Trail(location) as trail:
        assert paid <= len(list(trail.query(kind="tool.start"))) == 100
        assert usage(trail)[0].used == 7
        assert trail.verify()


def keyed(amount, by, per="day"):
    return f'@id("each") @by("{by}") ' + limit(amount, per, name=None)


@pytest.mark.parametrize("per", ["run", "hour", "week", "month", "ever"])
def test_each_key_has_its_own_total_however_it_is_spelled(trail, per):
    pay = payer(gate_with(trail, keyed(10, "args.note", per)))
    with trail.run():
        fits = [
            allowed(pay, 6, to) for to in ("Acme-17", "Globex", " acme-17\u200b", 17, "17", 17.0)
        ]
        assert fits == [True, True, False, True, False, False]
        assert not any(allowed(pay, 1, to) for to in (None, "", ["Acme"], True))
        with trail.signed_state() as view:
            tables = ("limit.window", "limit.ever", "limit.keyed", "account.row")
            assert "acme" not in str([list(view.state.items(each)) for each in tables]).lower()


@pytest.mark.parametrize(("per", "days"), [("week", 7), ("month", 30), ("ever", None)])
def test_long_periods(trail, shift, per, days):
    pay = payer(gate_with(trail, limit(10, per)))
    pay(10)
    shift((days or 5000) * 86400 - 60)
    assert not allowed(pay, 1)
    shift((days or 5000) * 86400 + 60)
    assert allowed(pay, 1) == bool(days)


def test_a_limit_by_tenant_or_by_agent(trail):
    pay = payer(gate_with(trail, keyed(10, "metadata.tenant")))
    for tenant, fits in (("a", True), ("b", True), ("a", False)):
        with trail.run(metadata={"tenant": tenant}):
            assert allowed(pay, 6) == fits
    gate = gate_with(trail, keyed(10, "principal"))
    gate.admit(Call("tool", "helper", "pay", {"amount": 6}, delegators=("lead",)))
    assert [bool(gate.check(a, "pay", {"amount": 6})) for a in ("helper", "lead", "x")] == [0, 0, 1]


def test_idle_keys_leave_the_state(trail, shift):
    pay = payer(gate_with(trail, keyed(10, "args.note", "hour")))
    for hour in range(6):
        shift(hour * 4000)
        for customer in range(20):
            pay(1, f"{hour}-{customer}")
    with trail.signed_state() as view:
        assert len(list(view.state.items("limit.window"))) <= 40


def test_limits_with_other_ids_have_their_own_totals(trail):
    for name in ("europe", "america"):
        assert allowed(payer(gate_with(trail, limit(1, name=name))), 1)
    assert {(each.policy, each.retired) for each in usage(trail)} == {("europe", 1), ("america", 0)}


@pytest.mark.parametrize("spent_ahead", [1, 5])
def test_a_clock_that_was_ahead_freezes_nothing(trail, shift, spent_ahead):
    pay = payer(gate_with(trail, limit(5)))
    shift(365 * 86400)
    pay(spent_ahead)
    for day, room in ((0, 5 - spent_ahead), (2, 5), (4, 5)):
        shift(day * 86400)
        assert sum(allowed(pay, 1) for _ in range(7)) == room


def test_a_killed_runs_total_lapses_and_a_live_run_is_not_refilled(trail, shift):
    pay = payer(gate_with(trail, limit(5, "run")))
    with trail.run():
        pay(5)
        shift(400 * 86400)
        with trail.run():
            pay(1)
        assert [each.used for each in usage(trail)] == [0]
        with pytest.raises(Denied, match="unused for a year"):
            pay(1)
