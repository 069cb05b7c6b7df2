"""A call passes every gate around it, all or nothing, and each trail records it once."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.gating import ALLOW, allowed, aside, gate_with, kinds, limit, payer, requests

from sealtrail import Denied, Gate, Trail
from sealtrail.adapter import Options, governing
from sealtrail.adapter.conformance import Job
from sealtrail.errors import StorageError
from sealtrail.gate import Call, answer, pending, stop, usage

PAY = '(principal, action, resource == Tool::"pay")'
CAP = f'@id("cap") @limit("100") @of("amount") @per("day") permit {PAY};'
ASK = f"@approve permit {PAY};"


def over(amount):
    return f"forbid {PAY} when {{ context.args.amount > {amount} }};"


def inside(gate, work, actor="front"):
    return gate.guard(lambda: work(), actor=actor, name="hand_over")()


@pytest.fixture(params=["same", "before", "after", "none"])
def other(request, trail, tmp_path):
    """The inner gate's trail. Trails are locked in the order of their names."""
    names = {"same": trail.location, "before": tmp_path / "0.db", "after": tmp_path / "z.db"}
    if request.param == "none":
        yield None
        return
    with Trail(names[request.param]) as opened:
        yield opened


def test_a_crew_in_a_graph_in_a_guarded_function_is_stopped_by_each_policy(tmp_path):
    graph = pytest.importorskip("support.drivers.graph").DRIVER
    crew, paid = pytest.importorskip("support.drivers.crew").DRIVER, []
    for name, amount in (("function", 1), ("graph", 2), ("crew", 3)):
        rule = f'@id("{name}") forbid {PAY} when {{ context.args.amount == {amount} }};'
        (tmp_path / f"{name}.cedar").write_text(ALLOW + rule)

    def job(name, tool, body, *amounts):
        turns = [[(tool, amount)] for amount in amounts]
        return Job(name, {tool: body}, turns, tmp_path / f"{name}.db", tmp_path / f"{name}.cedar")

    def start_crew(_):
        return crew.run(job("crew", "pay", lambda amount: str(paid.append(amount)), 1, 2, 3, 4))

    gate = Gate(tmp_path / "function.db", tmp_path / "function.cedar")
    inside(gate, lambda: graph.run(job("graph", "start_crew", start_crew, 0)))
    gate.trail.close()

    assert paid == [4]
    for place, name in enumerate(("function", "graph", "crew")):
        with Trail(tmp_path / f"{name}.db") as trail:
            denials = list(trail.query(kind="decision", outcome="deny"))
            assert [r.meta.get("policy") for r in denials] == [
                name if n == place else None for n in range(3)
            ]
            assert kinds(trail, name="pay").count("tool.start") == 1
            assert trail.verify()


@pytest.mark.parametrize("loaded", ["before", "inside"])
def test_a_framework_is_governed_though_its_adapter_was_never_imported(tmp_path, loaded):
    pytest.importorskip("langgraph.graph")
    load = "from langchain_core.tools import tool; from langgraph.graph import StateGraph"
    program = f"""
{load if loaded == "before" else ""}
from sealtrail import Denied, Gate
from sealtrail.policy import Policy

@Gate(None, Policy({ALLOW + over(1)!r})).guard
def handle():
    {load}
    pay = tool("pay", description="Pay.")(lambda amount: print("paid"))
    graph = StateGraph(dict).add_node("n", lambda state: pay.invoke({{"amount": 5}}))
    graph.set_entry_point("n").compile().invoke({{}})

try:
    handle()
except Denied:
    print("denied")
"""
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert ran.stdout == "denied\n"


def test_neither_limit_is_charged_unless_the_call_runs(trail, other):
    outer, inner = gate_with(trail, CAP, over(95)), gate_with(other, limit(60, name="inner"))
    pay = payer(inner)
    assert inside(outer, lambda: [allowed(pay, n) for n in (96, 70, 50, 20, 10)]) == [0, 0, 1, 0, 1]
    assert {each.used for each in usage(trail)} == {60}
    for each in filter(None, (trail, other)):
        assert kinds(each, name="pay").count("tool.start") == 2
        assert len(list(each.query(kind="decision", outcome="deny"))) == 3


def test_a_total_that_two_gates_share_is_charged_once(trail):
    inside(gate_with(trail, CAP), lambda: payer(gate_with(trail, CAP, over(95)))(60))
    assert [each.used for each in usage(trail)] == [60]


def test_threads_pass_neither_limit_whichever_gate_is_outside(trail, tmp_path):
    with Trail(tmp_path / "other.db") as second:
        gates = [gate_with(trail, CAP), gate_with(second, CAP.replace("100", "70"))]

        def attempt(n):
            return inside(gates[n % 2], lambda: allowed(payer(gates[1 - n % 2]), 1))

        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(attempt, range(120))) == 70
        assert usage(trail)[0].used == usage(second)[0].used == 70


def test_an_inner_trail_that_fails_costs_the_outer_nothing(trail, tmp_path):
    with Trail(tmp_path / "z.db") as second:
        pay = payer(Gate(second))
        pay(1)
        second.transact = lambda work: (_ for _ in ()).throw(StorageError("The disk is full."))
        with pytest.raises(StorageError, match="full"):
            inside(gate_with(trail, CAP), lambda: pay(5))
    assert (pay.paid, usage(trail)[0].used, kinds(trail, name="pay")) == ([1], 0, [])


def test_each_gate_asks_its_own_approver_and_the_same_gate_asks_once(trail, other):
    asked = []

    def gate(where, name, says):
        return gate_with(where, ASK, approver=lambda request: asked.append(name) or says)

    outer = gate(trail, "outer", True)
    assert not inside(outer, lambda: allowed(payer(gate(other, "inner", False)), 5))
    assert inside(outer, lambda: allowed(payer(outer), 5))
    assert (asked, pending(trail)) == (["outer", "inner", "outer"], [])


def test_an_inner_approver_does_not_answer_for_an_outer_gate_that_asks_people(trail):
    pay = payer(gate_with(trail, ASK, approver=lambda request: True))
    call = aside(inside, gate_with(trail, ASK), lambda: allowed(pay, 5))
    answer(trail, requests(trail)[0].id, False)
    assert call.result(60) is False


def test_an_inner_gate_keeps_its_time_zone(trail):
    hour = datetime.now(ZoneInfo("Asia/Tokyo")).hour
    rule = f"forbid {PAY} when {{ [{hour}, {(hour + 1) % 24}].contains(context.time.hour) }};"
    pay = payer(gate_with(trail, rule, timezone="Asia/Tokyo"))
    assert not inside(gate_with(trail, rule), lambda: allowed(pay, 5))


def test_check_asks_the_gates_around_it(trail, other):
    inner = gate_with(other)
    outcomes = inside(
        gate_with(trail, over(10)),
        lambda: [bool(inner.check("a", "pay", {"amount": n})) for n in (5, 50)],
    )
    assert outcomes == [True, False]


def test_a_stop_reaches_all_that_an_agents_tool_calls(trail, other):
    pay, gate = payer(gate_with(other), "payments"), Gate(trail)
    assert not inside(gate, lambda: stop(trail, "Front") and allowed(pay, 1))
    assert inside(gate, lambda: allowed(pay, 1), actor="back")


def test_a_tool_cannot_refill_a_limit_by_opening_a_run(trail):
    gate = gate_with(trail, f'@limit("1") permit {PAY};')

    def pay_in_new_run():
        with trail.run():
            return allowed(payer(gate), 1)

    with trail.run():
        assert [inside(gate, pay_in_new_run) for _ in range(2)] == [True, False]


def test_a_generators_body_is_inside_the_gate_and_its_reader_is_not(trail):
    pay = payer(Gate())

    @gate_with(trail, over(1)).guard
    def lines():
        yield allowed(pay, 5)

    assert [(inner, allowed(pay, 5)) for inner in lines()] == [(False, True)]


def test_cancelling_withdraws_the_requests_of_every_gate(trail, tmp_path):
    with Trail(tmp_path / "z.db") as second:

        @gate_with(second, ASK).guard
        async def pay():
            raise AssertionError

        async def main():
            task = asyncio.create_task(gate_with(trail, ASK).guard(lambda: pay(), name="outer")())
            [first] = await asyncio.to_thread(requests, trail)
            answer(trail, first.id, True)
            await asyncio.to_thread(requests, second)
            task.cancel()
            await asyncio.wait([task])

        asyncio.run(main())
        for each in (trail, second):
            with each.signed_state() as view:
                assert list(view.state.items("approval")) == []


def test_a_cap_on_calls_holds_for_parallel_calls(trail):
    pay = payer(gate_with(trail, f"forbid {PAY} when {{ context.usage.tool_calls >= 3 }};"))
    together = threading.Barrier(8)

    def attempt():
        together.wait(60)
        with suppress(Denied):
            pay(1)

    for round_ in range(1, 6):
        with trail.run():
            for call in [aside(attempt) for _ in range(8)]:
                call.result(60)
        assert len(pay.paid) == 3 * round_


@pytest.mark.parametrize("shadow_is_outside", [True, False])
@pytest.mark.parametrize("as_body", [True, False])
def test_a_gate_in_shadow_mode_does_not_waive_the_approval_of_marks(
    trail, shadow_is_outside, as_body
):
    gates = gate_with(trail, ASK, shadow=True), Gate(trail, approval_timeout=0.01)
    outer, inner = gates if shadow_is_outside else reversed(gates)
    wipe = inner.guard(lambda: "wiped", name="pay", consequential=True, irreversible=True)
    assert not allowed(outer.guard(lambda: wipe(), name="pay" if as_body else "hand_over"))


def test_check_does_not_give_the_answer_of_another_gate_in_shadow_mode(trail, other):
    gate, trial = gate_with(trail), gate_with(other, over(1), shadow=True)

    def outcomes():
        return [each.check("a", "pay", {"amount": 5}).outcome for each in (gate, trial)]

    assert inside(gate, lambda: inside(trial, outcomes)) == ["allow", "deny"]


@pytest.mark.parametrize(
    ("rule", "runs"),
    [
        (f"forbid {PAY} when {{ context.args has force && context.args.force }};", False),
        (f"forbid {PAY} when {{ context.tool.irreversible }};", False),
        (f"@approve permit {PAY} when {{ context.args has force }};", False),
        (f'@limit("1") permit {PAY};', True),
    ],
)
def test_the_body_of_a_tool_cannot_hide_its_defaults_or_marks(trail, other, rule, runs):
    gate = gate_with(trail, rule, approver=lambda request: False)
    for own in (gate, Gate(other)):
        pay = own.guard(lambda amount, force=True: "paid", name="pay", irreversible=True)
        with (
            trail.run(),
            gate.admit(Call("tool", "a", "pay", {"amount": 1}, run=trail.current_run)).running(),
        ):
            assert allowed(pay, 1) is runs


def test_the_gate_of_a_tools_body_takes_no_edit_that_the_others_would_miss(trail, other):
    editable = []
    pay = payer(gate_with(other, ASK, approver=lambda r: editable.append(r.editable) or True))
    gate_with(trail, over(100)).guard(pay)(5)
    pay(5)
    assert editable == [False, True]


def test_background_work_can_open_a_run_once_that_of_its_guarded_call_has_ended(trail):
    gate = gate_with(trail, f'@limit("1") permit {PAY};')
    pay, left = payer(gate), []

    def job():
        with trail.run() as run:
            assert gate.check("billing", "pay")
            assert [allowed(pay, 1), allowed(pay, 1)] == [True, False]
        assert kinds(trail, run=run.id).count("tool.end") == 1

    with trail.run():
        inside(gate, lambda: left.append(copy_context()))
    assert not left[0].run(allowed, pay, 1)
    left[0].run(job)


@pytest.mark.parametrize("governed", [True, False])
def test_background_work_stays_a_delegate_after_its_run(trail, governed):
    gate = gate_with(
        trail, 'forbid (principal == Agent::"intern", action, resource == Tool::"pay");'
    )
    left = {}
    for actor in ("intern", "clerk"):
        with governing(Options(trail, gate), "test") if governed else trail.run():
            inside(gate, lambda actor=actor: left.update({actor: copy_context()}), actor)
    assert [each.run(allowed, payer(gate), 1) for each in left.values()] == [False, True]
