import json
from contextlib import suppress
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.cli import build
from sealtrail.errors import BadInput
from sealtrail.gate import Call, stop
from sealtrail.gate.authoring import run_cases
from sealtrail.policy import Policy

ALL = "permit (principal, action, resource);\n"
PAY = '(principal, action, resource == Tool::"pay")'
BIG = f"{ALL}forbid {PAY} when {{ context.args.amount > 100 }};"


@pytest.fixture
def command(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)

    def run(line, policy=None):
        if policy is not None:
            (tmp_path / "p.cedar").write_text(policy)
        words = [
            "policy",
            *(location if word == "TRAIL" else word for word in line.split()),
            "--json",
        ]
        result = CliRunner().invoke(build(), words, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout or "null")

    return run


def record(location, amounts, policy=None, capture=None, note=""):
    with Trail(location, capture=capture) as trail:

        @Gate(trail, policy and Policy(policy)).guard(actor='Bill "B"')
        def pay(amount, note):
            return "ok"

        with trail.run("payments", metadata={"env": "prod"}):
            for amount in amounts:
                with suppress(Denied):
                    pay(amount, note)


def blank_note(data):
    return data | {"note": ""} if isinstance(data, dict) and "note" in data else data


def test_init_permits_what_was_seen_and_overwrites_nothing(command, location):
    record(location, [1])
    assert command("init TRAIL -o p.cedar")[0] == 0
    assert command("check p.cedar --trail TRAIL")[1]["findings"] == []
    assert command("replay TRAIL p.cedar")[1]["counts"]["same"] == 1
    assert Gate(None, "p.cedar").check('Bill "B"', "other").outcome == "deny"
    assert command("init TRAIL -o p.cedar")[0] == 2


def test_check_names_the_line(command, location):
    record(location, [1])
    for policy in (f"{ALL}@aprove {ALL}", BIG.replace("pay", "Pay")):
        code, report = command("check p.cedar --trail TRAIL", policy)
        assert (code, [each["line"] for each in report["findings"]]) == (1, [2])
    assert command("check p.cedar", "@approve " + ALL)[0] == 1


def test_replay_finds_changes_and_counts_limits_anew(command, location):
    record(location, [60, 150, 60], BIG)
    assert command("replay TRAIL p.cedar", BIG)[1]["counts"]["same"] == 3
    limited = f'{ALL}@limit("210") @of("amount") permit {PAY};'
    changed = command("replay TRAIL p.cedar", limited)[1]["changed"]
    assert [(c["was"], c["now"]) for c in changed] == [("deny", "allow"), ("allow", "deny")]
    used = 'when { context.usage.tool_calls >= 1 && context.metadata.env == "prod" };'
    report = command("replay TRAIL p.cedar", f"{ALL}forbid {PAY} {used}")[1]
    assert report["counts"] == {"same": 2, "changed": 1, "unjudged": 0}


@pytest.mark.parametrize(
    ("how", "says"),
    [
        ({"capture": Capture("metadata")}, "not stored"),
        ({"note": "password=hunter2hunter2"}, "redacted"),
        ({"note": "x " * 200_000}, "cut short"),
        ({"capture": Capture(redactor=blank_note, redactor_id="r")}, "redactor"),
        ({}, "erased"),
    ],
)
def test_replay_says_what_it_cannot_judge(command, location, how, says):
    record(location, [1], **{"note": "x"} | how)
    if says == "erased":
        with Trail(location) as trail:
            trail.erase(next(trail.query(kind="tool.start")).index, reason="asked")
    reading = f'{ALL}forbid {PAY} when {{ context.args.note like "*y*" }};'
    (unjudged,) = command("replay TRAIL p.cedar", reading)[1]["unjudged"]
    assert says in unjudged["reason"]
    assert command("replay TRAIL p.cedar", ALL)[1]["counts"]["same"] == 1


def test_replay_never_calls_a_stored_decimal_a_change(command, location):
    record(location, [Decimal("19.99")], BIG)
    assert command("replay TRAIL p.cedar", BIG)[1]["changed"] == []


def test_cases_pass_fail_and_are_checked(command, tmp_path):
    case = '[[case]]\nagent = "a"\ntool = "pay"\nargs.amount = 100.01\nexpect = "{}"\n'
    (tmp_path / "c.toml").write_text(case.format("Deny") + case.format("allow"), "utf-8-sig")
    code, report = command("test p.cedar c.toml", BIG)
    assert (code, report["passed"], report["failed"]) == (1, 1, 1)
    for text in ("", case.format("maybe"), case.format("deny") + "arg = 1", "[[case"):
        (tmp_path / "c.toml").write_text(text)
        with pytest.raises(BadInput, match=r"c\.toml"):
            command("test p.cedar c.toml")


def test_check_reports_every_rule(command):
    code, report = command("check p.cedar", f"@aprove {ALL}{ALL}@halt {ALL}")
    assert (code, [each["line"] for each in report["findings"]]) == (1, [1, 3])


def test_check_notices_a_rule_for_tools_that_denies_tasks(command):
    for rule in (
        f'@limit("5") @of("amount") {ALL}',
        "forbid (principal, action, resource) when { context.args.amount > 5 };",
    ):
        [finding] = command("check p.cedar", ALL + rule)[1]["findings"]
        assert (finding["line"], "denies tasks" in finding["message"]) == (2, True)
    assert command("check p.cedar", BIG)[1]["findings"] == []


def test_check_offers_the_name_that_was_seen(command, location):
    record(location, [1])
    policy = ALL + 'forbid (principal, action, resource == Task::"pay");'
    [finding] = command("check p.cedar --trail TRAIL", policy)[1]["findings"]
    assert finding["message"].endswith('it has Tool::"pay"')


def test_a_starting_policy_permits_the_delegation_that_it_saw(command, trail):
    Gate(trail, Policy(ALL)).admit(Call("tool", "Billing", "pay", delegators=("Support",))).finish()
    command("init TRAIL -o p.cedar")
    assert Gate(None, "p.cedar").check("Billing", "pay", delegators=["Support"])


def test_resume_says_when_it_lifted_nothing(trail, location):
    trail.log("note", "")
    stop(trail)
    result = CliRunner().invoke(build(), ["resume", location, "--agent", "Billing"])
    assert "Nothing was resumed" in result.output


def test_cases_that_cannot_be_read_are_refused_with_the_cause(tmp_path):
    file = tmp_path / "cases.toml"
    with pytest.raises(BadInput, match="Cannot read"):
        run_cases(Policy(ALL), file)
    file.write_text("[[case]]\nargs.amount = " + "9" * 5000)
    with pytest.raises(BadInput, match="digits"):
        run_cases(Policy(ALL), file)
