"""Calls that are shaped or timed so that a rule might miss them."""

import pytest

from sealtrail import Denied, Gate
from sealtrail.errors import BadInput
from sealtrail.gate import Call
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
