"""Model calls pass the gate before their request is sent, and are charged for what they used."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.types import RetryPolicy
from support.graphs import ASK, Scripted, agent, ainvoke, chain, policy, refunds, replies

from sealtrail import Denied
from sealtrail.evidence import findings
from sealtrail.langgraph import instrument, last_run

MODEL = '(principal, action == Action::"model", resource)'
BUDGET = f'@id("budget") @limit("300") @of("tokens") @per("run") permit {MODEL};'
NO_OTHER = '@id("no") forbid (principal, action == Action::"model", resource == Model::"other");'


class Other(Scripted):
    model: str = "other"
    sent: list = []  # noqa: RUF012

    def _generate(self, messages, *args, **options):
        self.sent.append(messages)
        return super()._generate(messages)

    def _stream(self, messages, *args, **options):
        self.sent.append(messages)
        usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
        yield ChatGenerationChunk(message=AIMessageChunk("Do"))
        yield ChatGenerationChunk(message=AIMessageChunk("ne.", usage_metadata=usage))


def denials(trail):
    return [record.name for record in trail.query("decision") if record.outcome == "deny"]


async def drain(chunks):
    return [chunk async for chunk in chunks]


async def await_events(model):
    return await (await model.astream_events("Hi", version="v3"))


WAYS = {
    "invoke": lambda model: model.invoke("Hi"),
    "stream": lambda model: list(model.stream("Hi")),
    "batch": lambda model: model.batch(["Hi"]),
    "events": lambda model: model.stream_events("Hi", version="v3").output,
    "ainvoke": lambda model: asyncio.run(model.ainvoke("Hi")),
    "astream": lambda model: asyncio.run(drain(model.astream("Hi"))),
    "aevents": lambda model: asyncio.run(await_events(model)),
    "old aevents": lambda model: asyncio.run(drain(model.astream_events("Hi", version="v2"))),
}


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_call_a_model_is_judged_first_and_charged(trail, way):
    model = Other()

    def think(state):
        for _ in range(5):
            WAYS[way](model)

    graph = instrument(chain(think), trail, policy(BUDGET))
    with pytest.raises(Denied) as raised:
        graph.invoke({})
    assert (raised.value.policy, len(model.sent), denials(trail)) == ("budget", 3, ["other"])
    assert last_run(graph).stats["output_tokens"] == 21


@pytest.mark.parametrize("streamed", [False, True])
def test_a_budget_ends_a_looping_agent(trail, build, refund, paid, run, streamed):
    graph = instrument(build([refund], *map(refunds, range(1, 9))), trail, policy(BUDGET))
    with pytest.raises(Denied, match="budget"):
        run(graph, ASK, stream_mode="messages" if streamed else "values")
    assert (paid, denials(trail)) == ([1, 2, 3], ["scripted"])


@pytest.mark.parametrize("middleware", [ModelRetryMiddleware(), ModelFallbackMiddleware(Other())])
def test_middleware_neither_retries_nor_swallows_a_denial(trail, run, middleware):
    graph = instrument(agent([], middleware=[middleware]), trail, policy(f"forbid {MODEL};"))
    with pytest.raises(Denied):
        run(graph, ASK)
    assert denials(trail) == ["scripted"]


@pytest.mark.parametrize("how", ["except", "with_retry", "with_fallbacks", "thread", "other error"])
def test_nor_does_a_node(trail, paid, run, how):
    model = Other()

    def think(state, config):
        if how == "with_retry":
            model.with_retry(wait_exponential_jitter=False).invoke("Hi")
        elif how == "with_fallbacks":
            model.with_fallbacks([Scripted()]).invoke("Hi")
        elif how == "thread":
            with ThreadPoolExecutor() as pool:
                pool.submit(model.invoke, "Hi", config).exception()
        else:
            with suppress(Exception):
                model.invoke("Hi")
            if how == "other error":
                raise ConnectionError
        return {"out": "went on"}

    def then(state):
        paid.append(1)

    graph = chain(think, then, retry_policy=RetryPolicy(retry_on=Exception, initial_interval=0))
    with pytest.raises(Denied):
        run(instrument(graph, trail, policy(NO_OTHER)), {})
    assert (model.sent, paid, denials(trail)) == ([], [], ["other"])
    assert last_run(graph).stats["model_calls"] == 0


@pytest.mark.parametrize("inside", ["a model", "an agent"])
def test_a_denial_inside_a_tool_is_that_tools_error(trail, run, inside):
    model = Other()

    @tool
    def summarize() -> str:
        """Summarize."""
        helper = chain(lambda state: {"out": model.invoke("Hi")}, name="helper")
        return str(model.invoke("Hi") if inside == "a model" else helper.invoke({}))

    graph = instrument(agent([summarize], [("summarize", {})]), trail, policy(NO_OTHER))
    [reply] = replies(run(graph, ASK))
    assert (model.sent, "This call was denied" in reply) == ([], True)


def test_a_model_of_plain_text(trail):
    model = FakeListLLM(responses=["one", "two"])
    graph = chain(lambda state: {"out": model.invoke("Hi")})
    with pytest.raises(Denied):
        instrument(graph, trail, policy(f"forbid {MODEL};")).invoke({})
    assert instrument(graph, trail, prompts=True).invoke({})["out"] == "one"
    assert [r.content for r in trail.query("model.call")] == [
        {"messages": ["Hi"], "response": "one"}
    ]


def test_a_wait_for_approval_leaves_the_event_loop_free(trail):
    async def approve(request):
        return True

    async def think(state):
        return {"out": (await Other().ainvoke("Hi")).text}

    graph = instrument(chain(think), trail, policy(f"@approve permit {MODEL};"), approver=approve)
    assert ainvoke(graph, {})["out"] == "Done."


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_decision_model(trail, way):
    decisions = pytest.importorskip("langchain_core.decisions")
    asked = []

    class Triage(decisions.BaseDecisionModel):
        @property
        def _provider(self):
            return "local"

        def _classify(self, state, questions):
            asked.append(state)
            usage = {"input_tokens": 170, "output_tokens": 1, "total_tokens": 171}
            return decisions.ClassifierResponse(model=self.model, answers={}, usage=usage)

    def triage(state):
        for _ in range(3):
            call = getattr(Triage(model="triage"), way)({"state": "Down", "questions": {}})
            if way == "ainvoke":
                asyncio.run(call)

    with pytest.raises(Denied):
        instrument(chain(triage), trail, policy(BUDGET)).invoke({})
    assert len(asked) == 2
    assert [record.meta["input_tokens"] for record in trail.query("model.call")] == [170, 170]


def test_thinking_and_cached_tokens_are_counted(trail):
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 100}
    usage["input_token_details"] = {"cache_read": 6, "cache_creation": 3}
    model = GenericFakeChatModel(messages=iter([AIMessage("Done.", usage_metadata=usage)]))
    instrument(chain(lambda state: {"out": model.invoke("Hi")}), trail).invoke({})
    [meta] = [record.meta for record in trail.query("model.call")]
    kinds = "input", "output", "cache_read", "cache_write"
    assert [meta[f"{kind}_tokens"] for kind in kinds] == [10, 90, 6, 3]


@pytest.mark.parametrize("handled", [False, True])
def test_each_malformed_call_is_a_finding(trail, build, refund, paid, run, handled):
    refund.handle_validation_error = handled
    turns = [("write_to_ann", {})], refunds("lots"), refunds(5)
    run(instrument(build([refund], *turns), trail), ASK)
    assert [(each.kind, each.name) for each in findings(trail)] == [
        ("malformed_call", None),
        ("malformed_call", "refund"),
    ]
    assert [r.content["input"] for r in trail.query("finding")] == [{}, {"amount": "lots"}]
    assert paid == [5]


def test_so_is_a_call_whose_json_is_broken(trail):
    broken = {"name": "refund", "args": '{"amount": 13', "id": "1", "error": "Not JSON"}
    model = GenericFakeChatModel(messages=iter([AIMessage("", invalid_tool_calls=[broken])]))
    instrument(chain(lambda state: {"out": model.invoke("Hi")}), trail).invoke({})
    assert [record.content["input"] for record in trail.query("finding")] == ['{"amount": 13']
