"""Calls that are shaped or timed so that a rule might miss them."""

import gc

import pytest
from support.gating import ONCE, allowed, aside, gate_with

from sealtrail import Denied, Gate
from sealtrail.errors import BadInput
from sealtrail.gate import Call, resume, stop, stops
from sealtrail.gate.marks import Marks
from sealtrail.policy import Policy

ALL = "permit (principal, action, resource);\n"


def test_a_halt_ends_the_run_even_if_it_is_caught(trail):
    gate = Gate(
        trail, Policy(ALL + '@halt forbid (principal, action, resource == Tool::"export");')
    )
    export, pay = (gate.guard(lambda: "ran", name=name) for name in ("export", "pay"))
    with trail.run("first"):
        for tool in (export, pay):
            with pytest.raises(Denied) as denied:
                tool()
            assert denied.value.halt
            assert "Forbidden by policy" in denied.value.reason
    with trail.run("second"):
        assert pay() == "ran"


def test_a_dotted_key_cannot_stand_in_for_a_nested_amount():
    gate = Gate(None, Policy(f'{ALL}@limit("100") @of("order.total") {ALL}'))
    assert gate.check("a", "pay", {"order": {"total": 900}, "order.total": 0}).outcome == "deny"
    assert gate.check("a", "pay", {"order.total": 5}).outcome == "allow"


def test_a_keyword_named_like_a_parameter_hides_no_other():
    rule = "forbid (principal, action, resource) when { context.args has force };"
    delete = Gate(None, Policy(ALL + rule)).guard(lambda *args, **kwargs: "ran", name="delete")
    with pytest.raises(Denied):
        delete(force=True, args=1)


def test_a_start_with_no_decision_keeps_what_a_policy_would_read(trail):
    call = Call("tool", "a", "pay", delegators=("b",), marks=Marks(irreversible=True))
    Gate(trail).admit(call).finish()
    [start] = trail.query(kind="tool.start")
    assert (start.meta["delegators"], start.meta["marks"]) == (["b"], ["irreversible"])


def test_objects_that_differ_in_their_only_slot_are_different_calls():
    class Money:
        __slots__ = "cents"

        def __init__(self, cents):
            self.cents = cents

    pay = Gate(None, Policy(f"{ALL}@once {ALL}")).guard(lambda money: money.cents, name="pay")
    assert [pay(Money(cents)) for cents in (1, 2)] == [1, 2]


def test_one_name_is_not_taken_for_a_list_of_delegators():
    with pytest.raises(BadInput, match="list of names"):
        Gate().check("a", "pay", delegators="intern")


def test_a_timeout_too_large_for_a_float_is_refused():
    with pytest.raises(BadInput, match="up to a year"):
        Gate(approval_timeout=10**400)


def test_check_denies_in_a_halted_run(trail):
    gate = Gate(trail, Policy(ALL + '@halt forbid (principal, action, resource == Tool::"x");'))
    with trail.run():
        with pytest.raises(Denied):
            gate.guard(lambda: None, name="x")()
        assert gate.check("a", "pay").outcome == "deny"


def test_metadata_cannot_change_once_the_run_is_made(trail):
    rule = (
        'forbid (principal, action, resource) when { context.metadata.customer.plan == "trial" };'
    )
    gate, metadata = Gate(trail, Policy(ALL + rule)), {"customer": {"plan": "trial"}}
    with trail.run(metadata=metadata) as run:
        metadata["customer"]["plan"] = run.metadata["customer"]["plan"] = "paid"
        assert not gate.check("a", "pay")


def test_one_gate_does_not_change_a_shared_policy_for_another():
    shared = Policy(ALL + 'forbid (principal, action, resource == Tool::"pay_bill");')
    Gate(None, shared).prepare(tools=["pay_bill"])
    assert not Gate(None, shared).check("a", "Pay Bill")


@pytest.mark.parametrize("slots", [True, False])
def test_a_method_runs_once_on_each_object_though_it_changes_that(trail, slots):
    gate = Gate(trail, Policy(f"{ALL}@once {ALL}"))

    class Account:
        if slots:
            __slots__ = ("balance", "number")

        def __init__(self, number):
            self.number, self.balance = number, 100

        @gate.guard
        def pay(self, amount):
            self.balance -= amount

    accounts = [Account("sandbox"), Account("live")]
    for account in accounts * 2:
        account.pay(5)
    assert [account.balance for account in accounts] == [95, 95]


def test_a_stop_finds_a_redacted_name_and_no_other(trail):
    gate = Gate(trail)
    gate.prepare()
    stop(trail, "password: reset desk")
    agents = "Password: Reset Desk", "password: audit desk"
    assert [bool(gate.check(agent, "pay")) for agent in agents] == [False, True]
    assert len(resume(trail, "PASSWORD: RESET DESK")) == 1


def test_a_second_stop_stands_beside_the_first(trail):
    gate = Gate(trail)
    gate.prepare()
    first, second = stop(trail, by="security"), stop(trail, by="operations")
    assert resume(trail, only=[second.index]) == [second]
    assert (stops(trail), bool(gate.check("a", "pay"))) == ([first], False)


def test_models_that_differ_only_in_a_private_attribute_are_different_objects(trail):
    pydantic = pytest.importorskip("pydantic")

    class Account(pydantic.BaseModel):
        _number: int = 1

        @gate_with(trail, ONCE).guard
        def close(self):
            return self._number

    one, other = Account(), Account()
    other._number = 2
    assert (one.close(), other.close()) == (1, 2)


def test_a_repeat_does_not_wait_for_a_generator_that_was_dropped(trail):
    lines = gate_with(trail, ONCE).guard(lambda: (line for line in "ab"), name="lines")
    lines()
    gc.collect()
    assert not aside(allowed, lines).result(60)


@pytest.mark.parametrize("parts", [("run", "a", "b"), ("tool", None, "b"), ("tool", "a", "b", "c")])
def test_a_malformed_call_is_refused(parts):
    with pytest.raises(BadInput):
        Call(*parts)
