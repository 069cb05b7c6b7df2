"""Model calls pass the gate before their request is sent, and are charged for what they used."""

import asyncio

import pytest
from crewai import BaseLLM
from crewai.flow import Flow, start
from crewai.tasks.llm_guardrail import LLMGuardrail
from crewai.tools import tool
from crewai.utilities.converter import Converter
from pydantic import BaseModel
from support.openai_server import openai_server
from support.refund_desk import ALLOW, contents, delegate

from sealtrail import Denied, Gate
from sealtrail.crewai import governed, instrument, last_run
from sealtrail.crewai.scripted import ScriptedLLM, call
from sealtrail.policy import Policy

MODEL = '(principal, action == Action::"model", resource)'
NO_MODEL = f'{ALLOW}@id("no-model") @reason("A rate limit of ours") forbid {MODEL};'
BUDGET = f'{ALLOW}@id("budget") @limit("40") @of("tokens") @per("run") permit {MODEL};'
NO_OTHER = f'{ALLOW}forbid (principal, action == Action::"model", resource == Model::"other");'
LOOP = [*(call("refund", amount=amount) for amount in range(1, 9)), "done"]


def decisions(trail, outcome="deny"):
    return [r.name for r in trail.query("decision") if r.outcome == outcome]


@pytest.mark.parametrize("way", ["kickoff", "akickoff", "stream", "alone"])
def test_a_budget_ends_a_looping_agent(any_desk, trail, way):
    agent = any_desk.agent(LOOP)
    crew = any_desk.crew(agent=agent, stream=way == "stream")
    ways = {
        "kickoff": crew.kickoff,
        "akickoff": lambda: asyncio.run(crew.akickoff()),
        "stream": lambda: list(crew.kickoff()),
        "alone": lambda: agent.kickoff("Settle it"),
    }
    with pytest.raises(Denied) as raised, governed(trail, Policy(BUDGET)) as run:
        ways[way]()

    assert (type(raised.value), raised.value.policy) == (Denied, "budget")
    assert (any_desk.paid, run.stats["model_calls"], run.stats["input_tokens"]) == (
        [1, 2, 3],
        3,
        30,
    )
    assert decisions(trail) == [agent.llm.model]


@pytest.mark.parametrize("way", ["call", "acall", "stream_events"])
def test_no_request_is_sent_for_a_denied_call(trail, way):
    with openai_server(["hello"]) as server, governed(trail, Policy(NO_MODEL)):
        llm = server.llm()
        ways = {
            "call": lambda: llm.call("Hi"),
            "acall": lambda: asyncio.run(llm.acall(messages="Hi")),
            "stream_events": lambda: list(llm.stream_events("Hi")),
        }
        with pytest.raises(Denied) as raised:
            ways[way]()
    assert (server.requests, raised.value.policy) == ([], "no-model")
    assert raised.value.reason == "A rate limit of ours"
    assert decisions(trail) == ["gpt-4o-mini"]


@pytest.mark.parametrize("helper", ["planner", "guardrail", "converter"])
def test_crewais_own_helpers_do_not_swallow_a_denial(desk, trail, helper):
    class Note(BaseModel):
        text: str

    other = ScriptedLLM(model="other", script=["{}"] * 9)
    crew = desk.crew(["done"], planning=helper == "planner", planning_llm=other)
    if helper == "guardrail":
        crew.tasks = [desk.task(crew.agents[0], guardrail=LLMGuardrail("Be kind", llm=other))]
    if helper == "converter":
        converter = Converter(llm=other, text="done", model=Note, instructions="Convert")
        crew.task_callback = lambda _: converter.to_pydantic()
    with pytest.raises(Denied):
        instrument(crew, trail, Policy(NO_OTHER)).kickoff()
    assert (other.requests, decisions(trail)) == ([], ["other"])


def test_a_delegator_reads_that_its_delegate_was_denied_the_model(desk, trail):
    boss = desk.agent([delegate("Billing"), "done"], role="Boss", allow_delegation=True)
    clerk = desk.agent()
    crew = desk.crew(agent=boss)
    crew.agents.append(clerk)
    rule = f'@reason("Not for Billing") forbid {MODEL} when {{ principal == Agent::"Billing" }};'
    instrument(crew, trail, Policy(ALLOW + rule)).kickoff()
    assert (clerk.llm.requests, desk.paid) == ([], [])
    assert "Not for Billing" in boss.llm.requests[-1][-1]["content"]


def test_a_model_in_a_tool_or_a_flow_method(desk, trail):
    other = ScriptedLLM(model="other", script=["hello"])

    @tool("summarize")
    def summarize() -> str:
        """Summarize."""
        return other.call("Hi")

    class Work(Flow):
        @start()
        def first(self):
            with pytest.raises(Denied):
                other.call("Hi")
            desk.crew(agent=desk.agent([call("summarize"), "done"], tools=[summarize])).kickoff()

    with governed(trail, Policy(NO_OTHER)):
        Work().kickoff()
    assert (other.requests, decisions(trail)) == ([], ["other", "other"])
    assert "was denied" in contents(trail, "step")[0]["observation"]


def test_a_class_that_is_defined_late_and_calls_its_parent_is_judged_once(trail):
    with governed(trail, Policy(BUDGET)) as run:

        class Logged(ScriptedLLM):
            def call(self, *args, **kwargs):
                return super().call(*args, **kwargs)

            def _track_token_usage_internal(self, usage):
                super()._track_token_usage_internal(dict(usage))

        class Own(BaseLLM):
            def call(self, messages, **options):
                self._track_token_usage_internal({"prompt_tokens": 25, "completion_tokens": 5})
                return "hello"

        asyncio.run(Logged(script=["hello"]).acall("Hi"))
        Own(model="own").call("Hi")
        with pytest.raises(Denied):
            Own(model="own").call("Hi")
    assert (run.stats["model_calls"], run.stats["input_tokens"]) == (2, 35)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"inputTokens": 600, "outputTokens": 400, "totalTokens": 1000}, (600, 400, 0)),
        ({"inputTokens": 6, "outputTokens": 4, "cacheReadInputTokens": 90}, (96, 4, 90)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 100}, (10, 90, 0)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "reasoning_tokens": 85}, (10, 90, 0)),
        ({"prompt_tokens": 10, "completion_tokens": 90, "reasoning_tokens": 85}, (10, 90, 0)),
        ({"prompt_token_count": 10, "candidates_token_count": 5, "total_tokens": 40}, (10, 30, 0)),
        ({"input_tokens": 6, "output_tokens": 4, "cache_read_input_tokens": 90}, (96, 4, 90)),
    ],
)
def test_all_that_a_provider_reports_is_counted(trail, monkeypatch, usage, expected):
    monkeypatch.setattr("sealtrail.crewai.scripted.USAGE", usage)
    with governed(trail):
        ScriptedLLM(script=["hello"]).call("Hi")
    [meta] = [record.meta for record in trail.query("model.call")]
    assert tuple(meta.get(f"{kind}_tokens", 0) for kind in ("input", "output", "cache_read")) == (
        expected
    )


def test_a_budget_in_dollars(desk, trail):
    rules = f'{ALLOW}@limit("2") @of("cost") @per("day") permit {MODEL};'
    gate = Gate(trail, Policy(rules), prices={"scripted": (100_000, 100_000)})
    crew = instrument(desk.crew(LOOP), trail, gate)
    with pytest.raises(Denied):
        crew.kickoff()
    assert last_run(crew).stats["model_calls"] == 2
    assert [r.meta["cost_micro_usd"] for r in trail.query("model.call")] == [1_500_000] * 2


@pytest.mark.skipif(not hasattr(BaseLLM, "_counts_tokens_remotely"), reason="an older CrewAI")
@pytest.mark.parametrize(("rules", "sent"), [(NO_MODEL, False), (BUDGET, True)])
def test_a_prompt_is_not_sent_to_be_counted_before_its_model_is_allowed(desk, trail, rules, sent):
    counted = []

    class Remote(ScriptedLLM):
        def _counts_tokens_remotely(self):
            return True

        def get_input_tokens_count(self, messages, *args, **kwargs):
            counted.append(messages)
            return 1

    agent = desk.agent()
    agent.llm = Remote(script=LOOP)
    with pytest.raises(Denied):
        instrument(desk.crew(agent=agent), trail, Policy(rules)).kickoff()
    assert bool(counted) == sent
