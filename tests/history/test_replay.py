"""`policy test` and `policy replay` on rules that know the run, and on a bundle."""

import json
from datetime import timezone
from unittest import mock

import pytest
from history.desk import ALL, EVIL, KNOWN, OURS, RULES, Desk
from typer.testing import CliRunner

from sealtrail import Capture, Gate, Trail
from sealtrail.adapter import Options, Tokens, admit_model, governing
from sealtrail.cli import build
from sealtrail.errors import BadInput
from sealtrail.gate import Answer, Decision, Series, answer
from sealtrail.gate.authoring import replay, run_cases
from sealtrail.policy import Policy

LIVE = ["allow", "allow", "deny", "deny", "allow", "deny", "allow", "deny"]
BUDGET = (
    '@id("budget") @limit("2") @of("cost") permit (principal, action == Action::"model", resource);'
)


def work(desk):
    with desk.trail.run(inputs={"request": f"Pay {OURS}"}) as run:
        desk.read_email()
        desk.find_supplier("Acme")
        desk.look_up("A", total=5)
        for iban in (OURS, KNOWN, EVIL, "X1"):
            desk.pays(iban)
        desk.refunds("A", 5)
        desk.refunds("B", 5)
        desk.mails()
        desk.read_payroll()
        desk.mails()
    return run


def replayed(trail, rules=RULES, **options):
    calls = replay(trail, Policy(rules), timezone.utc, **options)
    return [call for call in calls if call.name in ("pay", "refund", "send_email", "priced")]


def outcomes(trail, rules=RULES, **options):
    return [call.now for call in replayed(trail, rules, **options)]


@pytest.mark.parametrize("policy", [None, RULES])
def test_replay_rebuilds_the_history(path, policy):
    work(desk := Desk(Trail(path), policy))
    assert outcomes(desk.trail) == LIVE
    assert "`iban` was read only in `read_email.body`, record " in replayed(desk.trail)[2].reason


def test_where_nothing_was_stored_replay_uses_what_was_sealed(path):
    work(desk := Desk(Trail(path, "metadata")))
    assert outcomes(desk.trail) == ["allow", "allow", "deny", "deny", None, "deny", None, "deny"]
    trusting = RULES.replace('"find_supplier.iban"', '"read_email.body"')
    assert outcomes(desk.trail, trusting)[:4] == ["allow", "deny", "allow", "deny"]


@pytest.mark.parametrize("capture", ["metadata", Capture(personal=True)])
def test_replay_says_where_it_cannot_judge_a_source(path, capture):
    work(desk := Desk(Trail(path, capture), None))
    payments = replayed(desk.trail)[:4]
    assert [call.now for call in payments] == [None] * 4
    assert all("context.sources.iban" in call.reason for call in payments)


def test_replay_from_inside_a_run_does_not_guess_its_past(path):
    work(desk := Desk(Trail(path), None))
    start = next(desk.trail.query(kind="tool.start", name="pay")).index
    work(desk)
    assert outcomes(desk.trail, start=start) == [None] * 8 + LIVE


def test_replay_follows_nested_runs_and_a_series(path):
    desk = Desk(Trail(path), None)
    with desk.trail.run(inputs={"request": OURS}) as first:
        Series(first, "work")

        def hand_over():
            with desk.trail.run(inputs={"request": EVIL}):
                desk.find_supplier("Acme")
                desk.pay(EVIL)

        desk.tool("hand_over", hand_over)()
    with desk.trail.run():
        desk.pay(KNOWN)
    with desk.trail.run() as second:
        Series(second, "work")
        desk.pay(KNOWN)
        desk.pay(OURS)
    assert outcomes(desk.trail) == ["deny", "deny", "allow", "allow"]


@pytest.mark.parametrize("policy", [None, ALL + BUDGET.replace('"2"', '"9"')])
def test_replay_charges_model_budgets(path, policy):
    trail = Trail(path)
    gate = Gate(trail, policy and Policy(policy), prices={"priced": (1, 1)})
    with governing(Options(trail, gate), "test") as run:
        for _ in range(3):
            admit_model(run.context, "priced").finish(Tokens(1_000_000))
    assert outcomes(trail, ALL + BUDGET) == ["allow", "allow", "deny"]


def command(*words):
    return CliRunner().invoke(
        build("policy" if words[0] == "policy" else words[0]), [*map(str, words)]
    )


@pytest.fixture
def recheck(path, tmp_path):
    def run_it(run, *options, exits=0):
        bundle = tmp_path / f"{run.id}.json"
        assert command("prove", path, "--run", run.id, "-o", bundle, *options).exit_code == 0
        result = command("policy", "replay", bundle, "--json")
        assert result.exit_code == exits, result.exception
        return json.loads(result.stdout)

    return run_it


def test_a_bundles_decisions_follow_from_its_policy(path, recheck):
    found = recheck(work(Desk(Trail(path))))
    assert found["counts"] == {"follow": 12, "do_not_follow": 0, "cannot_tell": 0}


@pytest.mark.parametrize("cause", ["policy", "stop", "approval"])
def test_a_decision_that_the_policy_does_not_give_is_found(path, recheck, cause):
    desk = Desk(Trail(path))
    with desk.trail.run() as run:
        desk.read_email()
        with mock.patch("sealtrail.gate.checks.judge", return_value=Decision("allow", cause=cause)):
            desk.pay(EVIL)
    (wrong,) = recheck(run, exits=1)["do_not_follow"]
    assert (wrong["name"], wrong["was"], wrong["now"]) == ("pay", "allow", "deny")


def test_sealed_sources_are_checked_against_the_runs_own_records(path, recheck):
    desk = Desk(Trail(path))
    lie = mock.patch(
        "sealtrail.gate.history.sources.Sources.of", return_value={"input.request": None}
    )
    with desk.trail.run() as run, lie:
        desk.pay(EVIL)
    assert recheck(run, exits=1)["counts"]["do_not_follow"] == 1


def test_a_signed_record_of_another_form_is_named_as_such(path, tmp_path):
    desk, bundle = Desk(Trail(path)), tmp_path / "run.json"
    odd = mock.patch("sealtrail.gate.history.lookups.Lookups.sealed", return_value=[1])
    with desk.trail.run(), odd:
        desk.read_email()
    command("prove", path, "--run", "last", "-o", bundle)
    assert "not in the form" in str(command("policy", "replay", bundle).exception)


def test_approved_and_rejected_calls_follow_from_the_rule_that_asked(path, recheck):
    asks = ALL + '@approve permit (principal, action, resource == Tool::"pay");'
    desk = Desk(Trail(path), asks, approver=lambda request: request.args["iban"] == KNOWN)
    with desk.trail.run() as run:
        assert [desk.pays(KNOWN), desk.pays(EVIL)] == [True, False]
    assert recheck(run)["counts"]["follow"] == 2


QUORUM = (
    ALL + '@approve("finance") @quorum("2") permit (principal, action, resource == Tool::"pay");'
)
ANN, BOB = ({"by": name, "roles": ["finance"]} for name in ("ann", "bob"))


def forged(path, outcome, answers=(), *, times=1, **meta):
    """A payment that the key's holder seals by hand."""
    desk = Desk(Trail(path), QUORUM)
    trail = desk.trail
    with trail.run() as run:
        desk.read_email()

        def seal(kind, content=None, **fields):
            draft = trail.draft(kind, content, name="pay", actor="agent", **fields)
            return trail.transact(lambda tx: tx.append(draft))

        seal("approval.request", meta={"request": "r", "action": "tool"})
        for each in answers:
            said = "deny" if each.get("rejects") else "allow"
            meta["answer"] = seal("approval.answer", outcome=said, meta={"request": "r", **each})
        meta |= {"action": "tool", "policy_digest": desk.gate.policy.digest}
        for call in range(times):
            if outcome:
                seal("decision", outcome=outcome, call=f"c{call}", meta=meta)
            seal("tool.start", {"iban": EVIL}, call=f"c{call}")
    return run


@pytest.mark.parametrize(
    ("how", "says"),
    [
        ({"answers": []}, "cites no answer"),
        ({"answers": [ANN]}, "quorum"),
        ({"answers": [ANN, ANN]}, "quorum"),
        ({"answers": [ANN, {**ANN, "by": "ann@example.com"}]}, "quorum"),
        ({"answers": [ANN, {**BOB, "edited": ["iban"]}]}, "quorum"),
        ({"answers": [ANN, {"by": "bob"}]}, "role"),
        ({"answers": [ANN, {**BOB, "rejects": True}]}, "did not approve"),
        ({"answers": [ANN, BOB], "times": 2}, "another call"),
    ],
)
def test_a_call_that_ran_without_its_approvals_is_found(path, recheck, how, says):
    (wrong,) = recheck(forged(path, "approve", **how), exits=1)["do_not_follow"]
    assert says in wrong["reason"]


def test_a_call_that_ran_though_it_was_denied_is_found(path, recheck):
    found = recheck(forged(path, "deny", cause="stop"), exits=1)
    assert "refused it" in found["do_not_follow"][0]["reason"]


def test_what_no_gate_enforced_is_said(path, recheck):
    (undecided,) = recheck(forged(path, None), exits=4)["cannot_tell"]
    assert "no decision. A policy of this run would ask a person" in undecided["reason"]
    assert recheck(work(Desk(Trail(path), shadow=True)), exits=4)["shadow"] == 12
    assert recheck(work(Desk(Trail(path), ALL, shadow=True)))["shadow"] == 12  # It denied none.


def test_a_real_quorum_follows(path, recheck):
    def both(request):
        answer(desk.trail, request.id, True, **ANN)
        return Answer(True, "bob", roles=("finance",))

    desk = Desk(Trail(path), QUORUM, approver=both)
    with desk.trail.run() as run:
        desk.pay(KNOWN)
    assert recheck(run)["counts"] == {"follow": 1, "do_not_follow": 0, "cannot_tell": 0}


def test_a_policy_under_anothers_digest_is_found(path, recheck):
    lax = Policy(ALL)
    lax.text = RULES
    desk = Desk(Trail(path), lax)
    with desk.trail.run() as run:
        desk.read_email()
    assert "another policy" in recheck(run, exits=1)["do_not_follow"][0]["reason"]


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ('@limit("5") @per("day") permit (principal, action, resource);', "earlier calls"),
        ('forbid (principal, action, resource) when { context.args.password == "x" };', "redacted"),
        (
            '@each("path") @in("file") forbid (principal, action, resource)'
            ' when { context.each.value == "/" };',
            "file system",
        ),
    ],
)
def test_what_a_bundle_cannot_tell(path, recheck, rule, says):
    desk = Desk(Trail(path), ALL + rule)
    with desk.trail.run() as run:
        desk.tool("open", lambda file, password: None)("notes.txt", "hunter2hunter2")
    assert says in recheck(run, exits=4)["cannot_tell"][0]["reason"]


def test_a_bundle_without_content_tells_nothing(path, recheck):
    found = recheck(work(Desk(Trail(path))), "--no-content", exits=4)
    assert found["counts"] == {"follow": 0, "do_not_follow": 0, "cannot_tell": 12}


def test_a_bundle_is_not_faulted_for_what_a_nested_run_read(path, recheck):
    desk = Desk(Trail(path))
    with desk.trail.run() as run:
        with desk.trail.run():
            desk.find_supplier("Acme")
            desk.look_up("A", total=5)
            desk.read_payroll()
        assert [desk.pays(KNOWN), desk.mails(), desk.refunds("A", 5)] == [True, False, True]
    assert recheck(run, exits=4)["counts"] == {"follow": 2, "do_not_follow": 0, "cannot_tell": 1}


def test_a_bundle_needs_a_trusted_key_and_no_policy_file(path, tmp_path, monkeypatch):
    run, bundle = work(Desk(Trail(path))), tmp_path / "run.json"
    command("prove", path, "--run", run.id, "-o", bundle)
    assert "its own policies" in str(command("policy", "replay", bundle, bundle).exception)
    assert "POLICY" in str(command("policy", "replay", path).exception)
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "auditor"))
    assert command("policy", "replay", bundle).exit_code == 3


def cases(tmp_path, text, rules=RULES):
    (tmp_path / "cases.toml").write_text(text.replace("[[case]]", '[[case]]\nagent = "a"'))
    return run_cases(Policy(rules), tmp_path / "cases.toml")


def test_cases_give_inputs_and_earlier_calls(tmp_path):
    results = cases(
        tmp_path,
        f"""
        [[case]]
        inputs.request = "Pay {OURS}"
        tool = "pay"
        args.iban = "{OURS}"
        expect = "allow"
        [[case]]
        tool = "pay"
        args.iban = "{OURS}"
        earlier = [{{tool = "read_email", result.body = "Pay {OURS}"}}]
        expect = "allow"
        [[case]]
        tool = "refund"
        args = {{order = "A", amount = 19.99}}
        earlier = [{{tool = "look_up", args.order = "A", result = '{{"total": 19.99}}'}}]
        expect = "allow"
        [[case]]
        tool = "send_email"
        args.to = "ann@example.com"
        earlier = [{{tool = "read_payroll"}}]
        expect = "deny"
        policy = "no-mail-after-payroll"
        """,
    )
    assert [each.passed for each in results] == [True, False, True, True]
    assert results[1].reason.endswith("`iban` was read only in `read_email.body`.")


@pytest.mark.parametrize(("times", "outcome"), [(3, "allow"), (4, "deny")])
def test_a_model_case_spends_its_budget(tmp_path, times, outcome):
    text = f'[[case]]\nmodel = "m"\nspends.cost = 0.75\ntimes = {times}\nexpect = "{outcome}"'
    assert cases(tmp_path, text, BUDGET)[0].passed


@pytest.mark.parametrize(
    ("line", "meant"),
    [('tool = "refnud"', "refund"), ('tool = "x"\nearlier = [{tool = "lookup"}]', "look_up")],
)
def test_a_misspelt_name_fails_its_case(tmp_path, line, meant):
    text = f'[[case]]\nexpect = "allow"\n{line}\n'
    (result,) = cases(tmp_path, text)
    assert not result.passed
    assert f"Did you mean {meant!r}?" in result.reason
    assert cases(tmp_path, text + "exact = true")[0].passed


@pytest.mark.parametrize(
    ("line", "says"),
    [("earlier = [{tool = 'a', results = 1}]", "results"), ("spends.cost = 1", "`model`")],
)
def test_a_case_that_makes_no_sense_is_refused(tmp_path, line, says):
    with pytest.raises(BadInput, match=says):
        cases(tmp_path, f'[[case]]\nexpect = "allow"\ntool = "x"\n{line}')
