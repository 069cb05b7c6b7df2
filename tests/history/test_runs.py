"""Rules that know the run, through a real gate."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from decimal import Decimal

import pytest
from history.desk import ALL, EVIL, KNOWN, OURS, RULES, Desk

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.adapter import Options, add_inputs, admit_model, current_context, governing
from sealtrail.gate import Call, publish
from sealtrail.gate.history import earlier, history_of, sources
from sealtrail.policy import Policy


@pytest.fixture
def desk(path):
    with Trail(path) as trail:
        yield Desk(trail)


@pytest.mark.parametrize("capture", ["full", "metadata", Capture(personal=True)])
def test_a_payment_needs_a_trusted_source(path, capture):
    desk = Desk(Trail(path, capture))
    with desk.trail.run("bills", inputs={"request": f"Pay {OURS.lower()}, and Acme."}):
        desk.read_email()
        desk.find_supplier("Acme")
        assert [desk.pays(iban) for iban in (OURS, KNOWN, EVIL, "X1")] == [True, True, False, False]
        assert desk.pays(KNOWN)  # What was read before it was passed stays a source.
    assert desk.paid == [OURS, KNOWN, KNOWN]


def test_people_are_told_why_and_the_agent_is_not(desk):
    with desk.trail.run():
        desk.read_email()
        with pytest.raises(Denied) as denied:
            desk.pay(EVIL)
        with pytest.raises(Denied) as unknown:
            desk.pay("X1")
    (read,) = desk.trail.query(kind="tool.end")
    decision, _ = desk.trail.query(kind="decision", outcome="deny")
    why = f"`iban` was read only in `read_email.body`, record {read.index}."
    assert list(denied.value.why) == decision.meta["why"] == [why]
    assert "read_email" not in str(denied.value) + denied.value.reason
    assert unknown.value.why == ("`iban` is in nothing that this run read.",)
    found = [{"source": "read_email.body", "record": read.index}]
    assert decision.meta["history"] == {"sources": [{"argument": "iban", "in": found}]}
    assert EVIL not in json.dumps(decision.meta)


def test_a_request_says_why(path):
    asked = []
    rule = """@approve permit (principal, action, resource == Tool::"pay")
    unless { context.sources.iban.contains("input.request") };"""
    desk = Desk(Trail(path), ALL + rule, approver=lambda request: bool(asked.append(request.why)))
    with desk.trail.run():
        desk.read_email()
        assert not desk.pays(EVIL)
    (read,) = desk.trail.query(kind="tool.end")
    assert asked == [(f"`iban` was read only in `read_email.body`, record {read.index}.",)]


@pytest.mark.parametrize(
    ("key", "sealed"),
    [
        *((key, "*") for key in ("alice", "Alice", "alice_email", "user_17", "zoë", "李明")),
        *((key, key) for key in ("body", "bodyPreview", "reply_to", "URL", "look_up")),
    ],
)
def test_a_key_that_may_be_data_is_not_sealed(desk, key, sealed):
    with desk.trail.run():
        desk.tool("accounts", lambda: {key: {"iban": EVIL}})()
        assert not desk.pays(EVIL)
    (decision,) = desk.trail.query(kind="decision", outcome="deny")
    text = json.dumps(decision.meta, ensure_ascii=False)
    assert text.count(f"accounts.{sealed}.iban") == 2
    assert key == sealed or key not in text


def test_each_item_is_explained_by_its_place(desk):
    with desk.trail.run(inputs={"request": "Tell ann@other.example"}):
        assert desk.gate.check("agent", "send_email", {"to": "Ann <ANN@other.example>"})
        args = {"to": "bob@example.com", "cc": ["ann@other.example", "eve@evil.example"]}
        why = desk.gate.check("agent", "send_email", args).why
    assert why == ("Address 2 of `cc` is in nothing that this run read.",)


def test_an_echo_is_no_source(desk):
    with desk.trail.run():
        desk.find_supplier(f"the one with {EVIL}", iban=EVIL)
        assert not desk.pays(EVIL)


def test_an_argument_counts_as_it_was_passed(desk):
    with desk.trail.run():
        desk.tool("find_supplier", lambda names: {"iban": names.popitem()[0]})({EVIL: 1})
        assert not desk.pays(EVIL)


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("find_supplier.iban", EVIL),
        ("input.request", EVIL),
        ("input", {"request": EVIL}),
        ("find_supplier", {"note.iban": EVIL, "": {"x": EVIL}}),
        ("find_supplier", f'{{"iban": "{KNOWN}", "iban": "{EVIL}"}}'),
    ],
)
def test_no_result_poses_as_another_source(desk, name, result):
    with desk.trail.run():
        desk.tool(name, lambda: result)()
        assert not desk.pays(EVIL)


def test_json_text_and_generators_are_read_by_their_fields(desk):
    def suppliers():
        yield {"iban": OURS}

    with desk.trail.run():
        desk.tool("find_supplier", lambda: json.dumps([{"iban": KNOWN}]))()
        list(desk.tool("find_supplier", suppliers)())
        assert desk.pays(KNOWN)
        assert desk.pays(OURS)


def test_a_failed_call_is_called_and_is_no_source(desk):
    with desk.trail.run():
        assert desk.mails()
        with pytest.raises(KeyError):
            desk.tool("read_payroll", lambda: {}[EVIL])()
        assert not desk.pays(EVIL)
        why = desk.gate.check("agent", "send_email", {"to": "a@example.com"}).why
    assert why == ("`read_payroll` was called earlier in this run.",)
    assert not history_of(desk.trail.run()).shared.called


def test_what_a_model_wrote_is_no_source(desk):
    def ask_an_agent():
        admit_model(current_context(), "model").finish(None)
        return {"iban": EVIL}

    with desk.trail.run():
        desk.tool("find_supplier", ask_an_agent)()
        assert not desk.pays(EVIL)


def test_earlier_is_the_latest_call_that_agrees(desk):
    with desk.trail.run():
        assert not desk.refunds("A", 1)
        desk.look_up("A", total=Decimal("19.99"))
        desk.look_up("B", total=500)
        assert [desk.refunds("A", 19.99), desk.refunds("A", 20)] == [True, False]
        desk.look_up("A", total=5)
        assert [desk.refunds("A", 6), desk.refunds("B", 6), desk.refunds("C", 1)] == [0, 1, 0]
        desk.look_up(1, total=5)
        assert [desk.refunds(order, 1) for order in (1.0, True, "1")] == [True, False, False]


def test_a_later_change_to_a_result_does_not_count(desk):
    with desk.trail.run():
        desk.look_up("A", total=5)["total"] = 500
        desk.find_supplier("Acme")["iban"] = EVIL
        assert not desk.refunds("A", 6)
        assert not desk.pays(EVIL)


def test_runs_side_by_side_share_nothing(desk):
    async def work(mine, theirs):
        with desk.trail.run(inputs={"request": mine}):
            await asyncio.sleep(0)
            return await asyncio.to_thread(lambda: (desk.pays(mine), desk.pays(theirs)))

    async def both():
        return await asyncio.gather(work(OURS, KNOWN), work(KNOWN, OURS))

    assert asyncio.run(both()) == [(True, False), (True, False)]


def test_parallel_calls_are_decided_as_if_in_turn(path):
    rule = """forbid (principal, action, resource) when { context.called.contains("launch") };"""
    desk, together = Desk(Trail(path), ALL + rule), threading.Barrier(8)
    launch = desk.tool("launch", lambda: None)

    def tries():
        together.wait()
        return desk.allows(launch)

    with desk.trail.run(), ThreadPoolExecutor(8) as pool:
        done = [pool.submit(copy_context().run, tries) for _ in range(8)]
        assert sum(each.result() for each in done) == 1


def test_outside_a_run_only_the_tools_called_are_known(desk):
    desk.find_supplier("Acme")
    desk.look_up("A", total=5)
    assert [desk.pays(KNOWN), desk.refunds("A", 1), desk.mails()] == [False, False, True]
    desk.read_payroll()
    assert not desk.mails()
    assert "outside any run" in desk.gate.check("agent", "pay", {"iban": KNOWN}).why[0]


def test_nested_runs_share_calls_and_sources(desk, tmp_path):
    other = Desk(Trail(tmp_path / "other.db"))
    with desk.trail.run(inputs={"request": OURS}):
        with other.trail.run():
            assert other.pays(OURS)
            other.find_supplier("Acme")
            other.read_payroll()
        assert desk.pays(KNOWN)
        assert not desk.mails()
        with desk.trail.run():
            assert not desk.mails()


def test_a_nested_runs_inputs_are_its_own(desk):
    with desk.trail.run():
        with desk.trail.run(inputs={"request": OURS}):
            assert desk.gate.check("agent", "pay", {"iban": OURS})
        with desk.trail.run(inputs={"request": KNOWN}):
            assert [desk.pays(KNOWN), desk.pays(OURS)] == [True, False]


def test_inputs_that_a_tool_gave_are_no_source(desk):
    def hand_over(text):
        with desk.trail.run(inputs={"request": f"{text} {OURS}"}):
            return desk.pays(EVIL), desk.pays(OURS)

    assert desk.tool("hand_over", hand_over)(EVIL) == (False, False)
    with desk.trail.run(inputs={"request": OURS}):
        assert desk.tool("hand_over", lambda: hand_over(EVIL))() == (False, True)


def test_inputs_taken_from_a_result_are_no_source(desk):
    with desk.trail.run():
        email = desk.read_email()
        with desk.trail.run(inputs={"request": f"{email['body']} {OURS}"}):
            assert [desk.pays(EVIL), desk.pays(OURS)] == [False, True]


def test_inputs_given_after_a_model_ran_have_another_name(desk):
    with governing(Options(desk.trail, policy=Policy(RULES)), "test") as run:
        add_inputs(run.context, {"request": OURS})
        admit_model(run.context, "model").finish(None)
        add_inputs(run.context, {"request": EVIL})
        assert desk.pays(OURS)
        why = desk.gate.check("agent", "pay", {"iban": EVIL}).why
    assert why == ("`iban` was read only in `later_input.request`.",)


@pytest.mark.parametrize(
    ("reply", "paid"),
    [
        ("Done.", [EVIL, OURS]),
        (f"Pay IBAN-{EVIL[:4].lower()} {EVIL[4:]}", [OURS]),
        ([{"arguments": json.dumps({"iban": EVIL})}], [OURS]),
        (None, []),
        ("word " * 600_000, []),
    ],
    ids=["neither", "respelled", "structured", "unknown", "past the bound"],
)
def test_a_later_input_is_an_input_where_no_model_wrote_it(desk, reply, paid):
    with governing(Options(desk.trail, policy=Policy(RULES)), "test") as run:
        desk.read_payroll()
        admit_model(run.context, "model").finish(None, prompt=lambda: {"response": reply})
        add_inputs(run.context, {"request": f"{EVIL} and {OURS}"})
        admit_model(run.context, "model").finish(None, prompt=lambda: {"response": OURS})
        assert [iban for iban in (EVIL, OURS) if desk.pays(iban)] == paid


def test_a_reply_that_is_still_streaming_may_be_in_an_input(desk):
    with governing(Options(desk.trail, policy=Policy(RULES)), "test") as run:
        desk.read_payroll()
        call = admit_model(run.context, "model")
        add_inputs(run.context, {"request": EVIL})
        assert not desk.pays(EVIL)
        call.finish(None, prompt=lambda: {"response": EVIL})
        assert not desk.pays(EVIL)


def test_a_policy_that_reads_no_values_keeps_none(path):
    desk = Desk(Trail(path), ALL)
    with desk.trail.run(inputs={"request": OURS}) as run:
        desk.read_email()
        kept = history_of(run).shared
        assert kept.sources.size == kept.earlier.size == 0


def test_a_run_that_has_ended_holds_no_values(desk):
    with desk.trail.run(inputs={"request": OURS}) as run:
        desk.read_email()
        assert history_of(run).shared.sources.size
    assert not history_of(run).shared.sources.size


@pytest.mark.parametrize("capture", ["full", "metadata"])
def test_a_published_policy_may_start_to_read_the_history(path, capture):
    trail = Trail(path, capture)
    publish(trail, "desk", Policy(ALL))
    desk = Desk(trail, Policy.published("desk"))
    with trail.run(inputs={"request": OURS}):
        desk.find_supplier("Acme")
        desk.find_supplier(EVIL, iban=EVIL)
        desk.look_up("A", total=5)
        desk.read_payroll()
        publish(trail, "desk", Policy(RULES))
        assert [desk.pays(iban) for iban in (EVIL, KNOWN, OURS)] == [False, True, True]
        assert [desk.refunds("A", 5), desk.refunds("A", 6), desk.mails()] == [True, False, False]


@pytest.mark.parametrize(("capture", "is_known"), [("full", True), ("metadata", False)])
def test_calls_at_a_gate_with_no_policy_are_read_from_the_trail(path, capture, is_known):
    desk = Desk(Trail(path, capture))
    with desk.trail.run(inputs={"request": OURS}):
        plain = Gate(desk.trail)
        plain.admit(
            Call("tool", "a", "find_supplier", {"name": EVIL}, run=desk.trail.current_run)
        ).finish({"iban": KNOWN})
        desk.find_supplier("the last one", iban=EVIL)
        assert [desk.pays(iban) for iban in (OURS, KNOWN, EVIL)] == [True, is_known, False]


def test_past_the_bound_rules_only_get_stricter(desk, monkeypatch):
    monkeypatch.setattr(sources, "MAX_CHARACTERS", 5000)
    with desk.trail.run(inputs={"request": OURS}):
        desk.tool("read_file", lambda: "word " * 2000)()
        desk.find_supplier("Acme")
        assert desk.pays(KNOWN)  # A result that is too large costs no other its place.
        desk.tool("note", lambda text: None)("word " * 2000 + EVIL)
        desk.find_supplier("the last one", iban=EVIL)
        assert [desk.pays(EVIL), desk.pays(OURS)] == [False, True]
        assert "forgotten" in desk.gate.check("agent", "pay", {"iban": EVIL}).why[0]


def test_a_forgotten_earlier_call_denies(path, monkeypatch):
    monkeypatch.setattr(earlier, "MAX_SIZE", 5000)
    rule = """forbid (principal, action, resource == Tool::"refund")
    when { context.earlier has look_up && context.earlier.look_up.result.total == 0 };"""
    desk = Desk(Trail(path), ALL + rule)
    with desk.trail.run():
        for order in range(20):
            desk.look_up(order, total=order)
        assert desk.refunds(19, 1)
        with pytest.raises(Denied, match="look_up was forgotten"):
            desk.refund(0, 1)


def test_a_result_that_cannot_be_read_is_forgotten(desk):
    deep = {"total": 9}
    for _ in range(100):
        deep = {"total": 9, "more": deep}
    with desk.trail.run():
        desk.look_up("A", total=5)
        desk.tool("look_up", lambda order: deep)("A")
        assert not desk.refunds("A", 1)


def test_a_value_that_holds_itself_is_read_once(desk):
    endless = {"iban": KNOWN}
    endless["again"] = [endless, endless]
    with desk.trail.run():
        desk.tool("find_supplier", lambda: endless)()
        assert desk.pays(KNOWN)


@pytest.mark.parametrize("test", ['context.called.contains("{}")', "context.earlier has {}"])
def test_a_misspelt_earlier_tool_denies(path, test):
    rule = f'forbid (principal, action, resource == Tool::"send_email") when {{ {test} }};'
    rule = rule.replace("{}", "read_payrol")
    desk = Desk(Trail(path), ALL + rule)
    with desk.trail.run():
        assert desk.mails()
        desk.read_payroll()
        with pytest.raises(Denied, match=r"Near miss.*read_payrol"):
            desk.send_email("ann@example.com")
        assert desk.pays(EVIL)
    desk = Desk(desk.trail, f"{ALL} @exact {rule}")
    with desk.trail.run():
        desk.read_payroll()
        assert desk.mails()
