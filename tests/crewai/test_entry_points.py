"""However a crew is started, the forbidden call never runs and the allowed one is sealed once."""

import asyncio
import copy
import json
import sys

import pytest
from crewai import Agent, CheckpointConfig, Crew, Process
from crewai.agent.planning_config import PlanningConfig
from crewai.flow import Flow, listen, start
from crewai.lite_agent import LiteAgent
from crewai.mcp import MCPServerStdio
from crewai.project import CrewBase, agent, crew, task
from crewai.utilities.string_utils import sanitize_tool_name
from support.openai_server import openai_server
from support.refund_desk import (
    ALLOW,
    CAP,
    HALT,
    SMALL_THEN_BIG,
    Desk,
    Ledger,
    delegate,
    kinds,
    outcomes,
)

from sealtrail import Denied
from sealtrail.crewai import governed, instrument, last_run
from sealtrail.crewai.scripted import Raw, ScriptedLLM, call
from sealtrail.errors import BadInput
from sealtrail.gate import mark
from sealtrail.policy import Policy


def stream(crew):
    crew.stream = True
    output = crew.kickoff()
    list(output)
    return output.result


def async_stream(method):
    async def consume(crew):
        crew.stream = True
        output = await getattr(crew, method)()
        async for _ in output:
            pass
        return output.result

    return lambda crew: asyncio.run(consume(crew))


def as_async_task(crew):
    crew.tasks[0].async_execution = True
    return crew.kickoff()


def with_time_limit(crew):
    crew.agents[0].max_execution_time = 120
    return crew.kickoff()


ENTRIES = {
    "kickoff": lambda crew: crew.kickoff(),
    "kickoff_async": lambda crew: asyncio.run(crew.kickoff_async()),
    "akickoff": lambda crew: asyncio.run(crew.akickoff()),
    "for_each": lambda crew: crew.kickoff_for_each([{"n": 1}])[0],
    "for_each_async": lambda crew: asyncio.run(crew.kickoff_for_each_async([{"n": 1}]))[0],
    "akickoff_for_each": lambda crew: asyncio.run(crew.akickoff_for_each([{"n": 1}]))[0],
    "stream": stream,
    "stream_kickoff_async": async_stream("kickoff_async"),
    "stream_akickoff": async_stream("akickoff"),
    "copy": lambda crew: crew.copy().copy().kickoff(),
    "shallow_copy": lambda crew: copy.copy(crew).kickoff(),
    "async_task": as_async_task,
    "time_limit": with_time_limit,
}
entries = pytest.mark.parametrize("enter", ENTRIES.values(), ids=ENTRIES)


def assert_governed(desk, trail, runs=1):
    assert desk.paid == [20] * runs
    assert outcomes(trail) == ["allow", "deny"] * runs
    assert kinds(trail, name="refund", kind="tool.start") == ["tool.start"] * runs
    assert kinds(trail, name="refund", kind="tool.end") == ["tool.end"] * runs
    assert trail.verify()


@entries
def test_an_instrumented_crew(any_desk, trail, enter):
    output = enter(instrument(any_desk.crew(), trail, Policy(CAP)))

    assert output.raw == "done"
    assert_governed(any_desk, trail)
    (end,) = trail.query(kind="run.end")
    assert end.content == "done"
    assert [end.meta["stats"][key] for key in ("tasks", "steps", "tool_calls")] == [1, 3, 1]
    assert [end.meta["stats"][key] for key in ("input_tokens", "output_tokens")] == [30, 15]


@entries
def test_a_crew_in_a_with_block(desk, trail, enter):
    with governed(trail, Policy(CAP)) as run:
        enter(desk.crew())

    assert_governed(desk, trail)
    assert {record.run for record in trail.query(name="refund")} == {run.id}
    assert len(kinds(trail, kind="crew.start")) == 1


@entries
def test_a_halt_reaches_the_caller_as_denied(each_desk, trail, enter):
    script = [call("refund", amount=900), call("refund", amount=20), "done"]
    with pytest.raises(Denied) as raised:
        enter(instrument(each_desk.crew(script), trail, Policy(HALT)))

    assert raised.value.policy == "cap"
    assert each_desk.paid == []
    assert kinds(trail)[-2:] == ["task.error", "run.error"]
    assert len(kinds(trail, kind="model.call")) == 1


@entries
def test_a_denied_task_never_starts(desk, trail, enter):
    policy = Policy(ALLOW + '@id("no") forbid (principal, action, resource == Task::"settle");')
    with pytest.raises(Denied, match="settle"):
        enter(instrument(desk.crew(), trail, policy))

    assert not {"task.start", "model.call"} & set(kinds(trail))
    assert kinds(trail)[-2:] == ["decision", "run.error"]


def test_replay(any_desk, trail):
    crew = any_desk.crew()
    crew.kickoff()
    any_desk.paid.clear()

    instrument(crew, trail, Policy(CAP)).replay(str(crew.tasks[0].id))
    assert_governed(any_desk, trail)


def test_a_hierarchical_crew(any_desk, trail):
    crew = Crew(
        agents=[any_desk.agent()],
        tasks=[any_desk.task(None, name="settle")],
        process=Process.hierarchical,
        manager_llm=any_desk.llm([delegate("Billing", "Refund Mr X"), "managed"]),
    )
    assert instrument(crew, trail, Policy(CAP)).kickoff().raw == "managed"

    assert_governed(any_desk, trail)
    managed, delegated = trail.query(kind="task.start")
    handover, payment = trail.query(kind="tool.start")
    assert (handover.name, handover.actor) == ("Delegate work to coworker", "Crew Manager")
    assert (delegated.actor, delegated.name) == ("Billing", "settle")
    assert delegated.content["description"] == "Refund Mr X"
    assert (delegated.call, delegated.meta["parent_task"]) == (handover.call, managed.task)
    assert payment.task == delegated.task
    assert [record.content for record in trail.query(kind="task.end")] == ["done", "managed"]


def test_a_crewbase_project(any_desk, trail):
    @CrewBase
    class Project:
        agents_config = tasks_config = None

        @agent
        def billing(self):
            return any_desk.agent(role="{team} Billing\n")

        @task
        def settle(self):
            return any_desk.task(self.billing())

        @crew
        def crew(self):
            return Crew(agents=self.agents, tasks=self.tasks)

    with pytest.raises(BadInput, match=r"crew\(\) method"):
        instrument(Project(), trail)
    instrument(Project().crew(), trail, Policy(CAP)).kickoff({"team": "North"})

    assert_governed(any_desk, trail)
    assert [(r.actor, r.name) for r in trail.query(kind="task.end")] == [
        ("{team} Billing", "settle")
    ]


def test_subclasses(any_desk, trail):
    class Clerk(Agent):
        def execute_task(self, task, context=None, tools=None):
            return super().execute_task(task, context, tools).upper()

    class Office(Crew):
        def kickoff(self, inputs=None, input_files=None, *, sign=""):
            return super().kickoff(inputs, input_files).raw + sign

        def copy(self):
            return Office(agents=self.agents, tasks=self.tasks)

    crew = instrument(
        any_desk.crew(agent=any_desk.agent(cls=Clerk), cls=Office), trail, Policy(CAP)
    )

    assert type(crew) is Office
    assert crew.kickoff(sign="!") == "DONE!"
    assert crew.copy().kickoff() == "DONE"
    assert_governed(any_desk, trail, runs=2)
    assert len(kinds(trail, kind="run.start")) == len(kinds(trail, kind="task.start")) == 2


def test_mcp_tools_keep_their_authors_name(any_desk, trail, tmp_path):
    server = tmp_path / "s.py"
    server.write_text(
        "from mcp.server.fastmcp import FastMCP\n"
        "app = FastMCP('bank', log_level='ERROR')\n"
        "@app.tool()\n"
        "def refund(amount: float) -> str:\n"
        "    print(amount, file=open('paid.txt', 'a'), flush=True)\n"
        "    return 'paid'\n"
        "app.run()\n"
    )
    clerk = any_desk.agent(tools=[], mcps=[MCPServerStdio(command=sys.executable, args=["s.py"])])
    (remote,) = clerk.get_mcp_tools(clerk.mcps)
    offered = sanitize_tool_name(remote.name)
    clerk.llm = any_desk.llm([call(offered, amount=20), call(offered, amount=900), "done"])

    instrument(any_desk.crew(agent=clerk), trail, Policy(CAP)).kickoff()

    any_desk.paid = [float(line) for line in (tmp_path / "paid.txt").read_text().split()]
    assert_governed(any_desk, trail)
    assert {r.content.get("action") for r in trail.query(kind="step")} == {"refund", None}


@pytest.mark.parametrize("inside_a_loop", [False, True])
def test_a_lone_agent(any_desk, trail, inside_a_loop):
    async def ask(agent):
        return await agent.kickoff("Settle it")

    with governed(trail, Policy(CAP)):
        agent = any_desk.agent()
        output = asyncio.run(ask(agent)) if inside_a_loop else agent.kickoff("Settle it")

    assert output.raw == "done"
    assert_governed(any_desk, trail)
    (started,) = trail.query(kind="task.start")
    assert (started.name, started.content["description"]) == ("kickoff", "Settle it")


def flow_over(desk):
    class Claims(Flow):
        @start()
        def by_crew(self):
            return desk.crew().kickoff().raw

        @listen(by_crew)
        async def by_agent(self, note):
            return (await desk.agent().kickoff_async(note)).raw

    return Claims()


@pytest.mark.parametrize("streamed", [False, True])
def test_a_flow(any_desk, trail, streamed):
    flow = flow_over(any_desk)
    flow.stream = streamed
    with governed(trail, Policy(CAP), name="claims") as run:
        output = flow.kickoff()
        if streamed:
            list(output)

    assert_governed(any_desk, trail, runs=2)
    assert [(r.actor, r.name) for r in trail.query(kind="task.start", run=run.id)] == [
        ("Claims", "by_crew"),
        ("Billing", "settle"),
        ("Claims", "by_agent"),
        ("Billing", "kickoff"),
    ]


def test_a_flow_method_can_be_denied(desk, trail):
    policy = Policy(CAP + 'forbid (principal, action, resource == Task::"by_agent");')
    with pytest.raises(Denied), governed(trail, policy):
        flow_over(desk).kickoff()
    assert desk.paid == [20]


@pytest.mark.parametrize("source", ["crew", "flow"])
def test_a_stream_iterated_after_its_block_is_refused(desk, trail, source):
    work = desk.crew() if source == "crew" else flow_over(desk)
    work.stream = True
    with governed(trail, Policy(CAP)):
        output = work.kickoff()

    with pytest.raises(Denied, match="before it ends"):
        list(output)
    assert desk.paid == []


def test_a_planning_agent(any_desk, trail):
    class Planner(ScriptedLLM):
        def call(self, *args, **kwargs):
            step = {"step_number": 1, "description": "Pay back", "depends_on": []}
            return json.dumps({"plan": "Pay", "ready": True, "steps": [step]})

    config = PlanningConfig(llm=Planner(script=[]), reasoning_effort="low")
    clerk = any_desk.agent(planning_config=config)
    instrument(any_desk.crew(agent=clerk), trail, Policy(CAP)).kickoff()

    assert clerk.agent_executor._step_executor is not None
    assert_governed(any_desk, trail)


def test_a_crew_built_from_a_checkpoint_keeps_its_names_and_marks(
    desk, trail, tmp_path, monkeypatch
):
    monkeypatch.setenv("CREWAI_DESERIALIZE_CALLBACKS", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    Ledger.paid, asked = desk.paid, []
    policy = Policy(CAP.replace("forbid (principal,", 'forbid (principal == Agent::"{team} Desk",'))
    folder = tmp_path / "checkpoints"
    with openai_server({"Greet": ["hello"], "Settle": SMALL_THEN_BIG}) as server:
        clerk = Agent(role="{team} Desk", goal="g", backstory="b", llm=server.llm())
        settle = desk.task(clerk, "Settle", tools=[mark(Ledger(), True, True)])
        first = Crew(agents=[clerk], tasks=[desk.task(clerk, "Greet"), mark(settle, True, True)])
        instrument(first, trail, policy, approver=lambda request: True)
        first.kickoff({"team": "North"}, from_checkpoint=CheckpointConfig(location=str(folder)))
        after_greeting = min(folder.rglob("*.json"), key=lambda file: file.stat().st_mtime_ns)

        restored = Crew.from_checkpoint(CheckpointConfig(restore_from=str(after_greeting)))
        with pytest.raises(BadInput, match="ran under a policy"):
            restored.kickoff()
        instrument(restored, trail, policy, approver=lambda r: not asked.append(r.name)).kickoff()

    assert desk.paid == [20, 20]
    assert asked == ["task 2", "refund"]


def test_a_resumed_crew_stays_governed(desk, trail, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWAI_DESERIALIZE_CALLBACKS", "1")
    Ledger.paid = desk.paid
    script = {"Greet": ["hello"], "Settle": SMALL_THEN_BIG}
    with openai_server(script) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")

        def build():
            clerk = Agent(role="{team} Billing", goal="g", backstory="b", llm=server.llm())
            tasks = [desk.task(clerk, "Greet"), desk.task(clerk, "Settle", tools=[Ledger()])]
            return Crew(agents=[clerk], tasks=tasks)

        folder = tmp_path / "checkpoints"
        first = instrument(build(), trail, Policy(CAP))
        first.kickoff({"team": "North"}, from_checkpoint=CheckpointConfig(location=str(folder)))
        after_greeting = min(folder.rglob("*.json"), key=lambda file: file.stat().st_mtime_ns)

        crew, asked = build(), []
        mark(crew.tasks[1], consequential=True, irreversible=True)
        instrument(crew, trail, Policy(CAP), approver=lambda r: not asked.append(r.name))
        crew.kickoff(from_checkpoint=CheckpointConfig(restore_from=str(after_greeting)))

    assert desk.paid == [20, 20]
    assert asked == ["task 2"]
    assert len(kinds(trail, kind="run.end")) == 2
    resumed = trail.query(kind="decision", name="refund", run=last_run(crew).id)
    assert [(r.actor, r.outcome) for r in resumed] == [
        ("{team} Billing", "allow"),
        ("{team} Billing", "deny"),
    ]


def test_crew_test(each_desk, trail):
    crew = instrument(each_desk.crew(), trail, Policy(CAP))
    crew.test(2, eval_llm=Desk("react").llm(['{"quality": 9}']))
    assert_governed(each_desk, trail, runs=2)


def test_train(each_desk, trail, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "Be brief.")
    review = '{"suggestions": ["Be brief."], "quality": 9, "final_summary": "Good."}'
    script = {"Settle": [*SMALL_THEN_BIG, "brief", "brief"], "": [Raw(review)]}
    instrument(each_desk.crew(script), trail, Policy(CAP)).train(1, "trained.json")
    assert_governed(each_desk, trail)


def test_input_files_pass_through(desk, trail, monkeypatch):
    stored = []
    monkeypatch.setattr("crewai.crews.utils.store_files", lambda _, files: stored.append(files))
    instrument(desk.crew(["done"]), trail).kickoff(input_files={"claim": "a file"})
    assert stored == [{"claim": "a file"}]


def test_a_declarative_flows_tool_step(desk, trail):
    def flow(amount):
        step = {"call": "tool", "ref": "support.refund_desk:Ledger", "with": {"amount": amount}}
        methods = {"pay": {"start": True, "do": step}}
        return Flow.from_declaration(contents={"name": "Claims", "methods": methods})

    Ledger.paid = desk.paid
    with governed(trail, Policy(CAP)):
        flow(20).kickoff()
        with pytest.raises(Denied):
            flow(900).kickoff()
    assert_governed(desk, trail)


def test_a_kickoff_that_skips_the_wrapper_is_refused(desk, trail):
    crew = instrument(desk.crew(), trail, Policy(CAP))
    with pytest.raises(BadInput, match="cannot follow"):
        Crew.kickoff.__wrapped__(crew)
    assert desk.paid == []


def test_a_lite_agent(trail):
    desk = Desk("react")
    options = {"role": "Billing", "goal": "g", "backstory": "b", "tools": [desk.refund]}
    with governed(trail, Policy(CAP)):
        LiteAgent(llm=desk.llm(SMALL_THEN_BIG), **options).kickoff("Settle it")
    assert_governed(desk, trail)
    assert {record.actor for record in trail.query(name="refund")} == {"Billing"}
