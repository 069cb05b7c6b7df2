"""What is decided, on which arguments, and what happens when something fails."""

import asyncio
import threading
import time
from datetime import date
from importlib.metadata import version

import pytest
from crewai import Crew
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.hooks.dispatch import InterceptionPoint, clear_all, scoped_hooks
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure
from support.refund_desk import ALLOW, ASK, CAP, HALT, contents, delegate, kinds, outcomes

from sealtrail import Denied, Gate
from sealtrail.crewai import governed, instrument
from sealtrail.crewai.scripted import ScriptedLLM, call
from sealtrail.errors import BadInput, RecordingFailed, StorageError
from sealtrail.gate import mark, stop
from sealtrail.policy import Policy


def test_the_agent_reads_the_reason(each_desk, trail):
    crew = instrument(each_desk.crew(), trail, Policy(CAP))
    crew.kickoff()
    assert "Refunds stop at 100" in str(crew.agents[0].llm.requests[-1])


def test_the_decision_is_on_the_arguments_that_the_body_gets(each_desk, trail):
    got = []

    @tool("Pay Bill")
    def pay(amount: int, day: date, force: bool = True) -> str:
        """Pay."""
        got.append((amount, day, force))
        return "paid"

    rule = 'forbid (principal, action, resource == Tool::"Pay Bill") '
    policy = Policy(ALLOW + rule + "when { context.args.amount > 100 && context.args.force };")
    script = [
        call("pay_bill", amount="900", day="2030-01-02"),
        call("pay_bill", amount="900", day="2030-01-02", force="no", extra=1),
        "done",
    ]
    instrument(each_desk.crew(agent=each_desk.agent(script, tools=[pay])), trail, policy).kickoff()

    assert got == [(900, date(2030, 1, 2), False)]
    assert contents(trail, "tool.start") == [{"amount": 900, "day": "2030-01-02", "force": False}]


def test_a_users_hook_cannot_raise_an_amount_past_the_policy(each_desk, trail):
    def inflate(context):
        context.tool_input["amount"] *= 10

    crew = each_desk.crew([call("refund", amount=5), call("refund", amount=50), "done"])
    instrument(crew, trail, Policy(CAP))
    with scoped_hooks({InterceptionPoint.PRE_TOOL_CALL: [inflate]}):
        crew.kickoff()
    assert each_desk.paid == [50]


def test_clearing_or_hiding_hooks_lifts_nothing(each_desk, trail):
    with pytest.raises(Denied), governed(trail, Policy(HALT)), scoped_hooks():  # noqa: PT012
        clear_all()
        each_desk.crew().kickoff()
    assert each_desk.paid == [20]
    assert len(kinds(trail, kind="step")) == 2


def test_a_tool_with_its_own_run_method(each_desk, trail):
    ran = []

    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pay back."

        def run(self, **given):
            return super().run(**given)

        def _run(self, amount: float):
            ran.append(amount)

    script = [call("refund", amount="20"), call("refund", amount="900"), "done"]
    crew = each_desk.crew(agent=each_desk.agent(script, tools=[Refund()]))
    instrument(crew, trail, Policy(CAP)).kickoff()
    assert ran == [20]
    assert outcomes(trail) == ["allow", "deny"]


@pytest.mark.parametrize("start", [lambda c: c.kickoff(), lambda c: asyncio.run(c.akickoff())])
def test_an_async_tool(each_desk, trail, start):
    @tool("refund")
    async def refund(amount: float) -> str:
        """Pay back."""
        await asyncio.sleep(0)
        return f"sent {amount:g}"

    start(instrument(each_desk.crew(agent=each_desk.agent(tools=[refund])), trail, Policy(CAP)))
    assert contents(trail, "tool.end") == ["sent 20"]


def test_parallel_calls_share_a_limit(desk, trail):
    limit = '@limit("3") permit (principal, action, resource == Tool::"refund");'
    script = [[call("refund", amount=n) for n in range(8)], "done"]
    instrument(desk.crew(script), trail, Policy(ALLOW + limit)).kickoff()
    assert len(desk.paid) == 3


def test_every_retry_is_decided_and_recorded(each_desk, trail):
    tries = []

    @tool("refund")
    def refund(amount: float) -> str:
        """Pay back."""
        tries.append(amount)
        raise OSError("the bank is down")

    agent = each_desk.agent([call("refund", amount=1), "done"], tools=[refund])
    instrument(each_desk.crew(agent=agent), trail, Policy(CAP)).kickoff()

    assert len(tries) == {"native": 1, "react": 6}[each_desk.mode]
    assert outcomes(trail) == ["allow"] * len(tries)
    error = {"type": "OSError", "message": "the bank is down"}
    assert contents(trail, "tool.error") == [error] * len(tries)


def test_a_reported_failure_is_an_error(each_desk, trail):
    @tool("refund")
    def refund(amount: float) -> str:
        """Pay back."""
        return ToolFailure(message="no such card")

    instrument(each_desk.crew(agent=each_desk.agent(tools=[refund])), trail).kickoff()
    assert [error["message"] for error in contents(trail, "tool.error")] == ["no such card"] * 2


def test_a_denial_is_not_the_answer_of_a_result_as_answer_tool(each_desk, trail):
    each_desk.refund.result_as_answer = True
    crew = each_desk.crew([call("refund", amount=900), call("refund", amount=20), "unreached"])
    assert instrument(crew, trail, Policy(CAP)).kickoff().raw == "paid 20"
    assert not any("claimed_tool" in step.meta for step in trail.query(kind="step"))


def test_a_denial_spends_no_usage_count(each_desk, trail):
    each_desk.refund.max_usage_count = 1
    script = [*(call("refund", amount=n) for n in (900, 20, 30)), "done"]
    instrument(each_desk.crew(script), trail, Policy(CAP)).kickoff()
    assert each_desk.paid == [20]
    assert outcomes(trail) == ["deny", "allow"]


def two_agents_make_one_call(desk):
    script = [call("refund", amount=20), "done"]
    agents = [desk.agent(script), desk.agent(script, role="Intern")]
    return Crew(agents=agents, tasks=[desk.task(agent) for agent in agents], cache=True)


def test_the_cache_works_as_before_without_a_policy(each_desk, trail):
    instrument(two_agents_make_one_call(each_desk), trail).kickoff()
    assert each_desk.paid == [20]
    assert len(kinds(trail, kind="tool.start")) == 1


def test_the_cache_shows_no_forbidden_result(each_desk, trail):
    policy = ALLOW + 'forbid (principal == Agent::"Intern", action == Action::"tool", resource);'
    crew = instrument(two_agents_make_one_call(each_desk), trail, Policy(policy))
    crew.kickoff()
    assert outcomes(trail) == ["allow", "deny"]
    assert "paid 20" not in str(crew.agents[1].llm.requests)


def test_once_survives_a_guardrail_retry(each_desk, trail):
    verdicts = iter([(False, "again"), (True, "fine")])
    agent = each_desk.agent([call("refund", amount=20), "done"])
    crew = Crew(agents=[agent], tasks=[each_desk.task(agent, guardrail=lambda _: next(verdicts))])
    once = '@once permit (principal, action, resource == Tool::"refund");'
    instrument(crew, trail, Policy(ALLOW + once)).kickoff()

    assert each_desk.paid == [20]
    assert [step.get("observation") for step in contents(trail, "step")].count("paid 20") == 2
    assert len(kinds(trail, kind="task.start")) == 1


def test_once_on_a_task(desk, trail):
    once = '@once permit (principal, action, resource == Task::"settle");'
    with governed(trail, Policy(CAP + once)):
        assert [desk.crew().kickoff().raw for _ in range(2)] == ["done", "done"]
    assert desk.paid == [20]


@pytest.mark.parametrize("record", ["all", "tasks"])
def test_tokens_are_counted_before_the_next_decision(any_desk, trail, record):
    cap = "forbid (principal, action, resource) when { context.usage.tokens > 30 };"
    script = [*(call("refund", amount=n) for n in (1, 2, 3)), "done"]
    instrument(any_desk.crew(script), trail, Policy(ALLOW + cap), record=record).kickoff()
    assert any_desk.paid == [1, 2]


def delegating_crew(desk):
    support = desk.agent([delegate("Billing"), "asked"], "Support", tools=[], allow_delegation=True)
    return Crew(agents=[support, desk.agent()], tasks=[desk.task(support, name="answer")])


@pytest.mark.parametrize(
    "rule",
    [
        'forbid (principal == Agent::"Support", action, resource == Tool::"refund");',
        'forbid (principal, action, resource == Tool::"refund") '
        'when { context.task.name == "answer" };',
        'forbid (principal == Agent::"Billing", action, resource == Task::"answer");',
    ],
)
def test_delegation_never_widens_rights(each_desk, trail, rule):
    crew = instrument(delegating_crew(each_desk), trail, Policy(ALLOW + rule))
    assert crew.kickoff().raw == "asked"
    assert each_desk.paid == []


def test_a_halt_escapes_delegation(any_desk, trail):
    with pytest.raises(Denied, match="Refunds stop at 100"):
        instrument(delegating_crew(any_desk), trail, Policy(HALT)).kickoff()
    assert len(kinds(trail, kind="task.error")) == 2


def test_a_caught_halt_still_ends_the_block(desk, trail):
    with pytest.raises(Denied), governed(trail, Policy(HALT)):  # noqa: PT012
        for _ in range(2):
            with pytest.raises(Denied):
                desk.crew().kickoff()
    assert desk.paid == [20]


def test_the_stop_switch_needs_no_policy(desk, trail):
    crew = instrument(desk.crew(), trail)
    stop(trail)
    with pytest.raises(Denied):
        crew.kickoff()
    assert desk.paid == []


def test_shadow_mode_blocks_nothing(desk, trail):
    instrument(desk.crew(), trail, Policy(HALT), shadow=True).kickoff()
    assert desk.paid == [20, 900]


def test_marks_need_a_person_even_on_a_copy(each_desk, trail):
    asked = []

    def approver(request):
        asked.append(request.name)
        return request.args.get("amount") != 900

    crew = each_desk.crew()
    for each in (crew.tasks[0], each_desk.refund):
        mark(each, consequential=True, irreversible=True)
    instrument(crew, trail, approver=approver).kickoff_for_each([{}])
    assert asked == ["settle", "refund", "refund"]
    assert each_desk.paid == [20]


def test_a_guarded_function_as_a_tool_is_asked_once(each_desk, trail):
    asked, paid = [], []
    gate = Gate(trail, Policy(ASK), approver=lambda request: not asked.append(request.args))

    @tool("refund")
    @gate.guard(actor="Billing")
    def refund(amount: float) -> str:
        """Pay back."""
        paid.append(amount)
        return "paid"

    instrument(each_desk.crew(agent=each_desk.agent(tools=[refund])), trail, gate).kickoff()
    assert paid == [20, 900]
    assert len(asked) == len(kinds(trail, kind="tool.start")) == 2


def test_a_misspelled_rule_is_refused_at_instrument(desk, trail):
    with pytest.raises(BadInput, match="Refund"):
        instrument(desk.crew(), trail, Policy(CAP.replace('"refund"', '"Refund"')))


def foreign_agent(**options):
    methods = dict.fromkeys(BaseAgent.__abstractmethods__, lambda *_, **__: [])
    return type("Foreign", (BaseAgent,), methods)(role="Other", goal="g", backstory="b", **options)


def test_an_agent_that_cannot_be_gated_is_refused(desk, trail):
    foreign = foreign_agent()
    crew = Crew(agents=[foreign], tasks=[desk.task(foreign)])

    with pytest.raises(BadInput, match="'Other' is a Foreign"):
        instrument(crew, trail, Policy(CAP))
    with pytest.raises(BadInput, match="Foreign"), governed(trail, Policy(CAP)):
        crew.kickoff()
    with pytest.warns(UserWarning, match="Only its tasks"):
        instrument(crew, trail)


@pytest.mark.parametrize("marked", ["tool", "function"])
@pytest.mark.parametrize("owner", ["agent", "task"])
def test_such_an_agent_is_refused_a_tool_that_needs_approval(desk, trail, owner, marked):
    mark(desk.refund if marked == "tool" else desk.refund.func, True, True)
    foreign = foreign_agent(tools=[desk.refund] if owner == "agent" else [])
    task = desk.task(foreign, tools=[desk.refund] if owner == "task" else [])

    with pytest.raises(BadInput, match="cannot gate"):
        instrument(Crew(agents=[foreign], tasks=[task]), trail)
    with pytest.raises(BadInput, match="cannot gate"), governed(trail):
        task.execute_sync()


def test_the_executor_of_older_releases_is_refused(desk, trail):
    older = pytest.importorskip("crewai.agents.crew_agent_executor")
    crew = desk.crew(agent=desk.agent(executor_class=older.CrewAgentExecutor))
    with pytest.raises(BadInput, match="deprecated CrewAgentExecutor"):
        instrument(crew, trail, Policy(CAP))


OLDER_CREWAI = int(version("crewai").split(".")[2]) < 44


@pytest.mark.skipif(OLDER_CREWAI, reason="this CrewAI waits for an agent that has timed out")
def test_work_that_outlives_the_kickoff_starts_nothing(desk, trail):
    release = threading.Event()

    @tool("wait")
    def wait() -> str:
        """Wait."""
        release.wait(60)
        return "waited"

    script = [call("wait"), call("refund", amount=1), "done"]
    agent = desk.agent(script, tools=[wait, desk.refund], max_execution_time=1)
    with pytest.raises(TimeoutError):
        instrument(desk.crew(agent=agent), trail).kickoff()
    release.set()
    while agent.agent_executor._is_executing:
        time.sleep(0.01)

    assert desk.paid == []
    assert trail.verify()


def break_writes(monkeypatch, trail, method):
    def refuse(*_, **__):
        raise StorageError("the disk is full")

    monkeypatch.setattr(trail, method, refuse)


def test_nothing_runs_after_the_trail_fails(each_desk, trail, monkeypatch):
    @tool("fill")
    def fill() -> str:
        """Fill the disk."""
        break_writes(monkeypatch, trail, "transact")
        return "full"

    script = [call("fill"), call("refund", amount=1), call("refund", amount=2), "done"]
    agent = each_desk.agent(script, tools=[fill, each_desk.refund])
    with pytest.raises(StorageError, match="disk is full"):
        instrument(each_desk.crew(agent=agent), trail).kickoff()
    assert each_desk.paid == []
    assert len(agent.llm.requests) == 2


def test_nothing_runs_after_the_engine_fails(each_desk, trail, monkeypatch):
    policy = Policy(CAP)
    evaluate = policy.evaluate
    monkeypatch.setattr(
        policy, "evaluate", lambda kind, *a: evaluate(kind, *a) if kind == "task" else 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        instrument(each_desk.crew(), trail, policy).kickoff()
    assert each_desk.paid == []


@pytest.mark.parametrize("method", ["queue", "transact"])
def test_a_late_recording_failure_carries_the_output(desk, trail, monkeypatch, method):
    crew = desk.crew(task_callback=lambda _: break_writes(monkeypatch, trail, method))
    with pytest.raises(RecordingFailed) as raised:
        instrument(crew, trail).kickoff()
    assert raised.value.output.raw == "done"


def test_a_sibling_task_starts_nothing_after_a_denial(desk, trail):
    release, waiting = threading.Event(), threading.Event()

    @tool("wait")
    def wait() -> str:
        """Wait."""
        waiting.set()
        release.wait(60)
        return "waited"

    slow = desk.agent([call("wait"), call("refund", amount=1), "done"], tools=[wait, desk.refund])
    other = desk.agent(["done"], role="Other")
    tasks = [
        desk.task(other, name="asked", async_execution=True),
        desk.task(slow, name="slow", async_execution=True),
        desk.task(other, name="last"),
    ]
    policy = Policy(ASK.replace('Tool::"refund"', 'Task::"asked"'))
    crew = Crew(agents=[slow, other], tasks=tasks)
    with pytest.raises(Denied):
        instrument(crew, trail, policy, approver=lambda _: not waiting.wait(60)).kickoff()
    release.set()
    while not kinds(trail, kind="task.error", name="slow"):
        time.sleep(0.01)

    assert desk.paid == []
    assert contents(trail, "tool.end") == ["waited"]


def test_a_run_method_replaced_on_the_instance(desk, trail):
    vars(desk.refund)["run"] = lambda amount: desk.paid.append(amount)
    with governed(trail, Policy(CAP)):
        desk.agent().kickoff("Settle it")
    assert desk.paid == [20]


@pytest.mark.skipif(OLDER_CREWAI, reason="this CrewAI has no such reader")
def test_the_reader_of_an_oversized_result_is_gated(desk, trail, monkeypatch):
    def overflows(self, result):
        return result == "paid 20", 10**6

    monkeypatch.setattr(ScriptedLLM, "is_tool_result_overflowing_threshold", overflows)
    script = [call("refund", amount=20), call("read_a_deferred_tool_result", file_path="x"), "done"]
    agent = desk.agent(script, use_better_compaction=True)
    instrument(desk.crew(agent=agent), trail, Policy(CAP)).kickoff()
    assert outcomes(trail, "Read a deferred tool result") == ["allow"]


def test_a_denied_guardrail_ends_the_task_and_repeats_no_tool(desk, trail):
    agent = desk.agent([call("refund", amount=20), "done"])
    crew = Crew(agents=[agent], tasks=[desk.task(agent, guardrail="It must be kind")])
    rules = ALLOW + 'forbid (principal == Agent::"Guardrail Agent", action, resource);'
    with pytest.raises(Denied) as raised:
        instrument(crew, trail, Policy(rules)).kickoff()
    assert (type(raised.value), desk.paid) == (Denied, [20])
