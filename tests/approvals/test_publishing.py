"""One policy for a fleet."""

import json

import pytest
from support.command import sealtrail, start_python
from support.gating import ALLOW, APPROVE, allowed, aside, limit, payer, requests, until

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.errors import BadInput, PolicyError
from sealtrail.gate import Call, answer, pending, publish, usage
from sealtrail.policy import Policy

SMALL = '@id("small") forbid (principal, action, resource) when { context.args.amount > 10 };\n'


def put(trail, *rules):
    return publish(trail, "payments", Policy(ALLOW + "".join(rules)))


def follower(trail, **options):
    return Gate(trail, Policy.published("payments"), approval_timeout=120, **options)


def test_followers_use_it_from_their_next_decision_and_keep_their_totals(trail, location):
    put(trail, limit(100))
    with Trail(location) as own:
        gate = follower(own)
        pay = payer(gate)
        assert allowed(pay, 60)
        put(trail, limit(90), SMALL)
        assert not allowed(pay, 11)
        assert allowed(pay, 10)
        put(trail, limit(100))
        assert [allowed(pay, amount) for amount in (31, 30, 1)] == [False, True, False]
    assert [(each.used, each.limit) for each in usage(trail)] == [(100, 100)]
    assert trail.verify()


def test_a_dry_run_and_a_model_call_see_it_as_soon_as_publish_returns(trail):
    put(trail)
    checks, asks = follower(trail), follower(trail)
    no_model = 'forbid (principal, action == Action::"model", resource);'
    for strict in (True, False) * 5:
        put(trail, *[SMALL, no_model] * strict)
        assert bool(checks.check("billing", "pay", {"amount": 11})) != strict
        assert allowed(asks.admit, Call("model", "billing", "m", record=False)) != strict


def test_a_waiting_call_is_judged_again(trail):
    put(trail, APPROVE)
    pay = payer(follower(trail))
    big, small = aside(pay, 500), aside(pay, 5)
    requests(trail, 2)
    put(trail, APPROVE, SMALL)
    assert big.exception(60).policy == "small"
    assert [each.args["amount"] for each in pending(trail)] == [5]
    put(trail)
    assert small.result(60) == "paid 5"
    assert pending(trail) == []


def test_a_waiting_call_needs_the_new_quorum_and_keeps_its_approvals(trail):
    put(trail, '@quorum("2")', APPROVE)
    call = aside(payer(follower(trail)), 5)
    answer(trail, requests(trail)[0].id, True, by="ann")
    put(trail, '@quorum("3")', APPROVE)
    [request] = until(lambda: [each for each in pending(trail) if each.quorum == 3])
    assert "already" in request.refusal("Ann")
    assert answer(trail, request.id, True, by="bob").missing == [(None, 1)]
    put(trail, '@quorum("2")', APPROVE)
    assert call.result(60) == "paid 5"


def test_it_is_published_whole_whatever_the_capture(location):
    rule = 'forbid (principal, action, resource) when { context.args.note == "ann@example.com" };'
    with Trail(location, Capture("metadata", personal=True)) as trail:
        put(trail, rule)
        with pytest.raises(Denied):
            payer(follower(trail))(1, "ann@example.com")


def test_an_unknown_name_says_what_is_published(trail):
    with pytest.raises(BadInput, match="No policy is published"):
        follower(trail)
    put(trail)
    with pytest.raises(BadInput, match="which has payments"):
        Gate(trail, Policy.published("payment"))
    for name in ("", " payments", None, "x" * 5000):
        with pytest.raises(BadInput, match="name"):
            publish(trail, name, Policy(ALLOW))
    with pytest.raises(PolicyError, match="secret"):
        put(trail, "// postgresql://admin:hunter2hunter2@db.example.com/shop\n")


WORKER = """
    import sys
    from sealtrail import Denied, Gate
    from sealtrail.policy import Policy

    pay = Gate(sys.argv[1], Policy.published("payments")).guard(lambda amount: "paid", name="pay")
    for line in sys.stdin:
        try:
            print(pay(int(line)), flush=True)
        except Denied as denied:
            print(denied.policy, flush=True)
"""


def test_the_command_compares_publishes_and_lists(path, tmp_path):
    file = tmp_path / "payments.cedar"
    file.write_text(ALLOW)
    missing = sealtrail("policy", "publish", path, file)
    assert (missing.returncode, "--create" in missing.stderr, path.exists()) == (2, True, False)
    assert sealtrail("policy", "publish", path, file, "--create").returncode == 0
    with start_python(WORKER, path, stdin=-1) as worker:

        def pay(amount):
            print(amount, file=worker.stdin, flush=True)
            return worker.stdout.readline().strip()

        assert (pay(5), pay(50)) == ("paid", "paid")
        file.write_text(ALLOW + SMALL)
        shown = sealtrail("policy", "publish", path, file, "--dry-run").stdout
        assert "pay: allow -> deny" in shown
        assert "1 the same, 1 changed" in shown
        assert pay(50) == "paid"
        done = sealtrail("policy", "publish", path, file, "--by", "ann", "--json")
        assert json.loads(done.stdout)["counts"]["changed"] == 2
        assert pay(50) == "small"
    [listed] = json.loads(sealtrail("policy", "published", path, "--json").stdout)
    assert (listed["name"], listed["by"]) == ("payments", "ann")
    assert sealtrail("policy", "published", path, "payments").stdout == ALLOW + SMALL


@pytest.mark.parametrize(
    "text", ["", ALLOW[:-9], ALLOW + 'forbid (principal, action, resource == Tool::"Pay");']
)
def test_a_bad_file_changes_nothing(path, tmp_path, text):
    with Trail(path) as trail:
        put(trail)
        payer(follower(trail))(1)
        size = trail.size
        (file := tmp_path / "payments.cedar").write_text(text)
        done = sealtrail("policy", "publish", path, file, "--recent", 0)
        assert (done.returncode, "Nothing was published" in done.stderr) == (1, True)
        assert trail.size == size


def test_no_erasure_takes_the_policy_in_force(trail):
    first = trail.get(put(trail, "// Ask Ann Lee\n")).about
    payer(follower(trail))(1, "Ann Lee")
    trail.erase(text="Ann Lee")
    trail.erase(older_than="2999-01-01")
    with pytest.raises(BadInput, match="Publish another"):
        trail.erase(first)
    assert allowed(payer(follower(trail)), 1)
    put(trail)
    trail.erase(first)
    put(trail, "// Ask Ann Lee\n")
    assert "Ann Lee" in follower(trail).policy.text


def test_a_changed_file_is_not_reloaded_and_is_told_of_once(path, tmp_path, caplog):
    (file := tmp_path / "policy.cedar").write_text(ALLOW)
    with Trail(path) as trail:
        tools = [payer(Gate(trail, file)) for _ in range(2)]
        file.write_bytes(ALLOW.replace("\n", "\r\n").encode())
        assert all(allowed(pay, 50) for pay in tools * 10)
        assert "changed on disk" not in caplog.text
        file.write_text(ALLOW + SMALL)
        until(lambda: allowed(tools[0], 50) and "changed on disk" in caplog.text)
        assert all(allowed(pay, 50) for pay in tools * 10)
    assert caplog.text.count("changed on disk") == 1
