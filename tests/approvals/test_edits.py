"""An approver replaces some of a call's arguments."""

from dataclasses import dataclass
from decimal import Decimal

import pytest
from support.gating import APPROVE, ONCE, aside, gate_with, limit, payer, requests, until
from support.stores import sql

from sealtrail import Capture, Denied, Trail
from sealtrail.gate import Answer, AnswerRefused, ApprovalPending, Call, answer, pending, usage

TWO = '@quorum("2") ' + APPROVE


def editing(trail, *rules, **args):
    return gate_with(trail, *rules, approver=lambda request: Answer(True, "ann", args=args))


def test_the_body_the_limit_and_the_trail_get_the_edit(trail):
    pay = payer(editing(trail, APPROVE, limit(1000), amount=100))
    assert (pay(500, note="x"), usage(trail)[0].used) == ("paid 100", 100)
    asked, given, decision, start = trail.query(
        ("approval.request", "approval.answer", "decision", "tool.start")
    )
    assert (asked.content["amount"], given.content["args"]) == (500, {"amount": 100})
    assert (decision.meta["edited"], start.content) == (True, {"amount": 100, "note": "x"})


@pytest.mark.parametrize(
    ("amount", "why"),
    [("lots", "does not accept"), (True, "does not accept"), (2000, "Policy cap"), (13, "unlucky")],
)
def test_an_edit_passes_the_tool_the_policy_and_the_limits(trail, amount, why):
    forbid = '@id("unlucky") forbid (principal, action, resource) when {context.args.amount == 13};'
    pay = payer(editing(trail, APPROVE, limit(1000), forbid, amount=amount))
    with pytest.raises(Denied, match=why):
        pay(500)
    assert (pay.paid, pending(trail), usage(trail)[0].used) == ([], [], 0)


@dataclass
class Payee:
    name: str


def test_the_body_gets_the_types_that_it_declares():
    @editing(None, APPROVE, amount="9.50", to={"name": "Acme"}, memo="new").guard
    def pay(amount: Decimal, /, *, to: Payee, **more):
        return amount, to, more

    assert pay(Decimal(20), to=Payee("?"), memo="") == (
        Decimal("9.50"),
        Payee("Acme"),
        {"memo": "new"},
    )


def test_earlier_approvals_lapse_and_edits_add_up(trail):
    call = aside(payer(gate_with(trail, TWO)), 500)
    answer(trail, requests(trail)[0].id, True, by="ann")
    for by, edit in [("bob", {"amount": 100}), ("ann", {"note": "part"})]:
        answer(trail, requests(trail)[0].id, True, by=by, args=edit)
        assert [each.by for each in requests(trail)[0].approvals] == [by]
    [last] = requests(trail)
    assert (last.args, last.edited) == ({"amount": 100, "note": "part"}, True)
    answer(trail, last.id, True, by="bob", args=last.args)  # Nothing differs, so it is no edit.
    assert call.result(60) == "paid 100"


def test_an_edit_that_needs_another_role_asks_it(trail):
    board = (
        '@approve("board") permit (principal, action, resource) when {context.args.amount > 900};'
    )
    call = aside(payer(editing(trail, APPROVE, board, amount=1000)), 500)
    [request] = until(lambda: [each for each in pending(trail) if each.roles])
    assert (request.missing, call.done()) == ([("board", 1)], False)
    answer(trail, request.id, True, by="chair", roles=["board"])
    assert call.result(60) == "paid 1000"


def test_a_callback_is_not_asked_again_about_what_it_has_edited(trail):
    seen = []

    def approver(request):
        seen.append(request.args["amount"])
        return Answer(True, f"person {len(seen)}", args={"amount": 100})

    assert payer(gate_with(trail, TWO, approver=approver))(500) == "paid 100"
    assert seen == [500, 100]


def test_under_once_neither_version_runs_again(trail):
    pay = payer(editing(trail, APPROVE, ONCE, amount=100))
    with trail.run():
        assert [pay(amount) for amount in (500, 500, 100, 300)] == ["paid 100"] * 4
    assert pay.paid == [100]


def keyed(args, **options):
    return Call("tool", "billing", "pay", args, key="a", **{"validate": dict, **options})


def ask(gate, call):
    with pytest.raises(ApprovalPending) as caught:
        gate.admit(call, wait=False)
    return caught.value.request


def test_what_is_hidden_is_never_written_back(trail):
    args = {"amount": 500, "note": "", "login": {"user": "ann", "password": "hunter2"}}
    gate = gate_with(trail, APPROVE)
    request = ask(gate, keyed(args))
    for edit, why in [
        ({"login": {**request.args["login"], "user": "bob"}}, "not shown whole"),
        ({"login": {"user": "bob"}}, "not shown whole"),
        ({"note": [request.args["login"]["password"]]}, "stands for"),
        ({"note": "to [EMAIL:abcdefghijklmnop]"}, "stands for"),
        ({"note": "x" * 300_000}, "KiB"),
        ({"amout": 1}, "It has: amount, note, login"),
        ([("amount", 1)], "is a dict"),
    ]:
        with pytest.raises(AnswerRefused, match=why):
            answer(trail, request.id, True, args=edit)
    answer(trail, request.id, True, args={**request.args, "amount": 100})
    assert gate.admit(keyed(args), wait=False).args == {**args, "amount": 100}


def test_a_tool_that_cannot_validate_cannot_be_edited(trail):
    request = ask(gate_with(trail, APPROVE), keyed({"amount": 5}, validate=None))
    with pytest.raises(AnswerRefused, match="cannot be edited"):
        answer(trail, request.id, True, args={"amount": 1})


def stored(location):
    rows = sql(location, "SELECT body, meta FROM records") + sql(location, "SELECT node FROM state")
    return str([cell if isinstance(cell, str) else bytes(cell) for row in rows for cell in row])


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(
    "capture", [Capture("metadata"), Capture(personal=True)], ids=["meta", "personal"]
)
def test_the_workers_capture_holds_for_edits_from_another_process(location, capture, approved):
    with Trail(location, capture) as trail, Trail(location) as desk:
        pay = gate_with(trail, TWO).guard(lambda to: to, name="pay")
        call = aside(pay, "old@example.com")
        answer(desk, requests(trail)[0].id, True, by="ann", args={"to": "new@example.com"})
        [request] = requests(desk)
        assert (request.args, request.hidden) == ({"to": "new@example.com"}, ())
        assert capture.mode == "metadata" or "@example.com" not in stored(location)
        answer(desk, request.id, approved, by="bob")
        assert call.result(60) == "new@example.com" if approved else call.exception(60)
        assert trail.verify()
        assert "@example.com" not in stored(location)


def test_a_request_that_was_erased_by_hand_still_closes_under_metadata(location):
    with Trail(location, "metadata") as trail:
        call = aside(payer(gate_with(trail, APPROVE)), 5)
        [request] = requests(trail)
        trail.erase(request.index)
        answer(trail, request.id, False)
        assert isinstance(call.exception(60), Denied)
        assert trail.verify().problems == []
