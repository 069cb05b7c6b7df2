"""Answering from the dashboard: who may, with what changes, and what the page then says."""

import html
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field
from support.command import sealtrail
from support.gating import aside, until

from sealtrail import Capture, Denied, Gate, Trail, gate, views
from sealtrail.gate import ApprovalPending, Call
from sealtrail.policy import Policy
from sealtrail.store import Session
from sealtrail.web import inbox
from sealtrail.web.report import make_report
from sealtrail.web.tokens import Tokens

POLICY = """
permit (principal, action, resource);
@id("two") @approve("finance") @quorum("2") permit (principal, action, resource == Tool::"wire");
@id("one") @approve permit (principal, action, resource == Tool::"pay");
@id("cap") @limit("600") @of("amount") @per("day")
permit (principal, action, resource == Tool::"pay");
"""


@pytest.fixture
def trail(path):
    with Trail(path) as opened:
        opened.ready()
        yield opened


@pytest.fixture
def client(trail, path, dashboard):
    return dashboard(path)


def words(source):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", source)).split())


def attempt(trail, name, key, **args):
    """Gives the request while the call waits, and later the permit."""
    call = Call("tool", "Billing", name, {"amount": 500, **args}, key=key, run=trail.current_run)
    try:
        return Gate(trail, Policy(POLICY)).admit(call, wait=False)
    except ApprovalPending as pending:
        return pending.request


def signed_in(trail, name, *roles):
    return {"Authorization": f"Bearer {Tokens(trail).add(name, roles=roles)}", "X-Live": "1"}


def fate(client, request):
    return client.get(f"/status?follow={request.index}").json()["fates"][str(request.index)]


def test_the_inbox_shows_what_i_can_answer_and_who_has_approved(trail, client):
    wire, pay = attempt(trail, "wire", "a"), attempt(trail, "pay", "b")
    ada, ben = signed_in(trail, "ada", "finance"), signed_in(trail, "ben", "Finance")
    assert [each.id in client.get("/approvals").text for each in (wire, pay)] == [False, True]
    assert "needs the role finance" in client.get("/approvals?show=all").text
    approve = f"/approvals/{wire.id}/approve"
    assert client.post(approve).status_code == 403

    assert "still waits" in client.post(approve, headers=ada).json()["message"]
    again = client.post(approve, headers=ada)
    assert (again.status_code, again.json()["settled"]) == (403, False)
    card = words(client.get("/approvals", headers=ben).text)
    assert "Approved so far by ada . Still needs 1 approval from finance" in card
    client.post(approve, headers=ben)
    attempt(trail, "wire", "a").finish("sent")
    assert fate(client, wire)["message"] == "Approved by ada, ben. The call ran and finished."
    assert "identified by token" in make_report(trail).html


def test_the_pages_name_exactly_those_whose_approval_released_the_call(trail, client):
    def wire():
        call = Call("tool", "Billing", "wire", {"amount": 500}, key="a", validate=dict)
        try:
            return Gate(trail, Policy(POLICY)).admit(call, wait=False)
        except ApprovalPending as pending:
            return pending.request

    first = wire()
    gate.answer(trail, first.id, True, by="ada", roles=["finance"])
    gate.answer(trail, first.id, True, by="ben", roles=["finance"], args={"amount": 100})
    second = wire()
    gate.answer(trail, second.id, True, by="cy", roles=["finance"])
    wire().finish("sent")
    assert fate(client, first)["message"].startswith("Approved by ben, with amount=100. It was")
    assert fate(client, second)["message"] == "Approved by ben, cy. The call ran and finished."
    assert "Approved by ben, cy ." in words(client.get("/decisions?outcome=approve").text)


@pytest.mark.parametrize(("effect", "told"), [("permit", "ran and finished"), ("forbid", "denied")])
def test_a_request_that_a_new_policy_settles_says_what_the_call_did(trail, client, effect, told):
    gate.publish(trail, "desk", Policy(POLICY))
    pay = Gate(trail, Policy.published("desk")).guard(lambda amount: "paid", name="pay")
    call = aside(pay, 5)
    [request] = until(lambda: gate.pending(trail))
    gate.publish(trail, "desk", Policy(f"{effect} (principal, action, resource);"))
    call.exception(60)
    until(lambda: fate(client, request)["final"])
    assert re.search(f"no answer was needed.*{told}", fate(client, request)["message"])


def test_an_approval_is_followed_to_what_became_of_the_call(trail, client):
    with trail.run() as run:
        first, second, orphan = (attempt(trail, "pay", key, note=key) for key in "abc")
        for request in (first, second, orphan):
            page = client.post(f"/approvals/{request.id}/approve").text
            assert "The call has not started" in page
        permit = attempt(trail, "pay", "a", note="a")
        assert not fate(client, first)["final"]
        permit.fail(TimeoutError())
        with pytest.raises(Denied):
            attempt(trail, "pay", "b", note="b")
    assert "ran and failed" in fate(client, first)["message"]
    assert "then denied: [cap]" in fate(client, second)["message"]
    assert "then denied" in client.get("/approvals?show=past").text
    drawn = [node.status for node in views.run_tree(trail, run.id).nodes]
    assert drawn == ["paused", "paused", "not started", "failed", "denied"]


def test_a_request_that_is_over_gives_its_true_reason(trail, client, monkeypatch):
    with monkeypatch.context() as yesterday:
        yesterday.setattr(Session, "now", lambda _: int((time.time() - 86_400) * 1e6))
        expired = attempt(trail, "pay", "a")
    assert fate(client, expired)["message"] == "The request expired."
    assert "expired" in client.post(f"/approvals/{expired.id}/approve").text
    stopped = attempt(trail, "pay", "b")
    gate.stop(trail, by="security")
    assert "security stopped the agent" in fate(client, stopped)["message"]


def test_only_the_changed_arguments_are_edited(trail, client):
    @Gate(trail, Policy(POLICY)).guard
    def pay(amount: int, memo: str, code: str, password: str):
        return amount, memo, code, password

    with ThreadPoolExecutor(1) as pool:
        try:
            paid = pool.submit(pay, 500, "\nDear all,\r\nthanks", "007", "hunter2hunter2")
            until(lambda: gate.pending(trail))
            approve = f"/approvals/{gate.pending(trail)[0].id}/approve"
            fields = re.findall(
                r'(?s)<textarea name="(.*?)".*?>\n(.*?)<', client.get("/approvals").text
            )
            form = {name: text.replace("\n", "\r\n") for name, text in fields}
            assert list(form) == ["args.amount", "args.memo", "args.code"]
            for wrong in ({"args.amount": "1,00"}, {"args.amonut": "1"}, {"args.password": "x"}):
                assert client.post(approve, data=form | wrong).is_error
            client.post(approve, data=form | {"args.amount": "100", "args.code": "008"})
            assert paid.result(120) == (100, "\nDear all,\r\nthanks", "008", "hunter2hunter2")
        finally:
            gate.stop(trail)
    assert 'with amount=100 code="008"' in words(client.get("/approvals?show=past").text)


def test_a_card_flags_what_it_leaves_out_and_shows_real_values_only_to_approvers(path, dashboard):
    class Order(BaseModel):
        to: str
        fee: int = Field(exclude=True)

    with Trail(path, Capture(personal=True)) as trail:
        attempt(trail, "wire", "a", order=Order(to="shop", fee=99), to="zoe@example.com")
        client, auditor = dashboard(path), Tokens(trail).add("auditor", read_only=True)
        card = words(client.get("/approvals", headers=signed_in(trail, "ada", "finance")).text)
    assert "Left out: order.fee" in card
    assert "zoe@example.com" in card
    for token in (auditor, client.token):
        page = client.get("/approvals?show=all", headers={"Authorization": f"Bearer {token}"}).text
        assert ("Not all is shown" in page, "zoe@" in page) == (True, False)


def test_a_card_says_where_a_value_was_read(trail, path, client):
    policy = """permit (principal, action, resource);
        @approve permit (principal, action, resource == Tool::"pay")
        unless { context.sources.iban.contains("input.request") };"""
    guard = Gate(trail, Policy(policy), approver=lambda _: seen.append(look()) or False).guard
    seen = []

    def look():
        return words(client.get("/approvals").text) + sealtrail("show", path).stdout

    with trail.run():
        guard(name="read_email")(lambda: {"body": "Pay GB00X1 now"})()
        with pytest.raises(Denied):
            guard(name="pay")(lambda iban: None)("GB00X1")
    assert seen[0].count("read_email.body") == 2


def test_every_request_can_be_reached_and_filtered(trail, client, monkeypatch):
    monkeypatch.setattr(inbox, "REQUESTS", 4)
    ids = [attempt(trail, ("pay", "wire")[n % 3 == 0], str(n)).id for n in range(15)]
    for query, wanted in [("show=all", ids), ("show=all&tool=wire", ids[::3]), ("rule=two", [])]:
        found, address = [], f"/approvals?{query}"
        while address:
            page = client.get(address).text
            found += re.findall(r'id="request-(\w+)"', page)
            onward = re.search('rel="next" href="(.*?)"', page)
            address = onward and f"/approvals{html.unescape(onward[1])}"
        assert found == wanted


@pytest.mark.parametrize(
    ("text", "alarms"),
    [("a\r\nb \U0001f469\u200d\U0001f4bb 5\xa0%", False), ("a\rb", True), ("a\u200db", True)],
)
def test_only_characters_that_hide_something_raise_the_alarm(trail, client, text, alarms):
    attempt(trail, "pay", "a", memo=text)
    assert ("invisible" in client.get("/approvals").text) == alarms


def test_resuming_lifts_only_the_stops_that_the_page_showed(trail, client):
    for reason in ("suspected fraud", "planned upgrade"):
        client.post("/stop", data={"reason": reason})
    page = client.get("/stop").text
    assert re.search("suspected fraud.*planned upgrade.*lifts these 2 stops", words(page))
    later = gate.stop(trail, "Billing", by="colleague")
    assert client.post("/resume", data={"only": ""}).status_code == 400
    client.post("/resume", data={"only": re.findall('name="only" value="(.*?)"', page)[-1]})
    assert gate.stops(trail) == [later]


def test_a_limit_that_left_the_policy_is_shown_as_retired(trail, client):
    unasked = Policy(POLICY.replace("@approve permit", "permit"))
    Gate(trail, unasked).guard(name="pay")(lambda amount: None)(5)
    assert "retired" not in client.get("/limits").text.lower()
    Gate(trail, Policy("permit (principal, action, resource);")).guard(name="pay")(lambda: None)()
    assert re.search("Retired.*cap", words(client.get("/limits").text))


@pytest.mark.parametrize("action", ["/approvals/{id}/reject", "/stop"])
def test_what_people_type_gets_pseudonyms_where_the_workers_use_them(path, dashboard, ask, action):
    with Trail(path, Capture(personal=True)) as trail:
        request = ask(trail)
        sent = dashboard(path).post(action.format(id=request.id), data={"reason": "cy@example.org"})
        assert sent.status_code == 200
        assert next(trail.query("approval.answer")).content["reason"].startswith("[EMAIL:")
