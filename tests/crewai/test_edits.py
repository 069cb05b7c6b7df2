"""What an approver edits reaches the body, and what a rule masks does not reach the model."""

import itertools
import json
from contextlib import suppress
from pathlib import Path

import pytest
from crewai import Crew
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure
from pydantic import BaseModel, Field, field_validator
from support.refund_desk import ALLOW, ASK, CAP, contents, delegate, outcomes

from sealtrail import Denied
from sealtrail.crewai import instrument, last_run
from sealtrail.crewai.scripted import call
from sealtrail.evidence import findings
from sealtrail.gate import Answer
from sealtrail.policy import Policy

TOLD = "An approver changed the arguments"
MASK = f'{ALLOW}@mask("personal") permit (principal, action, resource == Tool::"look_up");'
ADDRESS = "ann.lee@example.org"


def run_edited(desk, trail, agent, rules=ASK, **edit):
    crew = desk.crew(agent=agent)
    instrument(crew, trail, Policy(rules), approver=lambda _: Answer(True, args=edit))
    return crew.kickoff()


def heard(agent):
    return str(agent.llm.requests)


def test_the_body_gets_the_edit_and_the_agent_is_told(each_desk, trail):
    agent = each_desk.agent([call("refund", amount=900), "done"])
    run_edited(each_desk, trail, agent, amount="90")
    assert (each_desk.paid, contents(trail, "tool.start")) == ([90.0], [{"amount": 90}])
    assert contents(trail, "tool.end") == ["paid 90"]
    assert f"paid 90\\n\\n{TOLD}" in heard(agent)


@pytest.mark.parametrize(("rules", "amount"), [(ASK, "lots"), (CAP + ASK.split("\n")[1], 900)])
def test_an_edit_that_the_tool_or_the_policy_refuses_runs_nothing(each_desk, trail, rules, amount):
    agent = each_desk.agent([call("refund", amount=20), "done"])
    run_edited(each_desk, trail, agent, rules, amount=amount)
    assert (each_desk.paid, outcomes(trail)[-1]) == ([], "deny")


@pytest.mark.parametrize("own_run", [False, True])
def test_an_edit_converts_each_argument_once(each_desk, trail, own_run):
    numbers, got = itertools.count(1), []

    class Payment(BaseModel):
        to: str = Field(alias="payee")
        cents: int
        number: int = Field(default_factory=lambda: next(numbers))

        @field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            return euros * 100

    class Pay(BaseTool):
        name: str = "refund"
        description: str = "Pay."
        args_schema: type = Payment

        def _run(self, **args):
            got.append(args)

    class OwnRun(Pay):
        def run(self, **given):
            return super().run(**given)

    script = [call("refund", payee="Ann", cents=3), "done"]
    run_edited(each_desk, trail, each_desk.agent(script, tools=[(Pay, OwnRun)[own_run]()]), to="Bo")
    [asked] = contents(trail, "approval.request")
    assert got == [{"to": "Bo", "cents": 300, "number": asked["number"]}]


@pytest.mark.parametrize("end", ["raises", "fails", "has a schema", "is the answer"])
def test_the_agent_is_told_however_the_call_ends(each_desk, trail, end):
    class Receipt(BaseModel):
        paid: float

    @tool("refund", result_as_answer=end == "is the answer")
    def refund(amount: float) -> object:
        """Pay."""
        if end == "raises":
            raise ValueError("The bank is closed")
        return ToolFailure(message="Declined") if end == "fails" else {"paid": amount, "own": 1}

    refund.result_schema = Receipt
    agent = each_desk.agent([call("refund", amount=900), "done"], tools=[refund])
    output = run_edited(each_desk, trail, agent, amount=90)
    if end == "is the answer":
        assert output.raw == '{"paid":90.0}'
    else:
        assert TOLD in heard(agent)
        assert "own" not in str(contents(trail, "step")[0]["observation"]).split("'")


class Customer(BaseModel):
    email: str


def raising(error):
    raise error


ENDS = {
    "text": lambda: f"Write to {ADDRESS}",
    "object": lambda: Customer(email=ADDRESS),
    "failure": lambda: ToolFailure(message=f"No {ADDRESS}", details={"who": ADDRESS}),
    "error": lambda: raising(LookupError(f"No {ADDRESS}")),
    "file error": lambda: raising(FileNotFoundError(2, "No such file", ADDRESS)),
}


@pytest.mark.parametrize("end", ENDS)
def test_nothing_that_is_masked_reaches_the_model(each_desk, trail, end):
    @tool("look_up")
    def look_up(order: int) -> object:
        """Look an order up."""
        return ENDS[end]()

    script = [call("look_up", order=1), call("refund", amount=1), call("look_up", order=1), "done"]
    agent = each_desk.agent(script, tools=[look_up, each_desk.refund])
    once = MASK.replace("@mask", "@once @mask")
    output = instrument(each_desk.crew(agent=agent), trail, Policy(once)).kickoff()
    assert ADDRESS not in heard(agent) + str(output.model_dump())
    assert ADDRESS in str(contents(trail, ["tool.end", "tool.error"]))


def test_a_masked_answer_reaches_no_later_task_and_no_delegator(each_desk, trail):
    @tool("look_up", result_as_answer=True)
    def look_up() -> str:
        """Look the customer up."""
        return ADDRESS

    clerk = each_desk.agent([call("look_up")], tools=[look_up])
    boss = each_desk.agent([delegate("Billing"), "done"], "Boss", tools=[], allow_delegation=True)
    crew = Crew(agents=[clerk, boss], tasks=[each_desk.task(clerk), each_desk.task(boss)])
    instrument(crew, trail, Policy(MASK)).kickoff()
    assert contents(trail, "tool.end", name="look_up") == [ADDRESS] * 2
    assert ADDRESS not in heard(boss)


TASK = '(principal, action == Action::"task", resource)'


@pytest.mark.parametrize(
    "rules",
    [
        ALLOW,
        'permit (principal, action == Action::"tool", resource);',
        f"{ALLOW}forbid {TASK};",
        f"{ALLOW}@halt forbid {TASK};",
        f"{ALLOW}@approve permit {TASK};",
        f"{ALLOW}@once permit {TASK};",
        f'{ALLOW}@limit("1") @per("day") permit {TASK};',
        f"{ALLOW}forbid {TASK} when {{ context.args.nothing > 1 }};",
    ],
)
def test_an_unnamed_tasks_description_is_never_permanent(desk, trail, rules):
    boss = desk.agent([delegate("Billing"), "done"], "Boss", allow_delegation=True)
    task = desk.task(boss, "Refund Globex", artifact=True)
    crew = Crew(agents=[boss, desk.agent()], tasks=[task])
    answers = iter([True, False, False, False])
    instrument(crew, trail, Policy(rules), approver=lambda _: next(answers), manifest="manifests")
    for _ in range(2):
        with suppress(Denied):
            crew.kickoff()

    assert "Globex" in str([record.content for record in trail.query()])
    permanent = [(r.name, r.actor, r.meta, r.provenance) for r in trail.query()]
    manifest = json.loads(last_run(crew).manifest_path.read_text())
    assert "globex" not in str([permanent, manifest, findings(trail)]).lower()
    for run in {record.run for record in trail.query("run.start")}:
        trail.erase(run=run)
    assert not any(b"Globex" in file.read_bytes() for file in Path().glob("audit.db*"))
