"""Every way of running a graph is governed, and leaves the same records."""

import asyncio
import copy
import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import RunnableLambda
from langgraph.graph import StateGraph
from langgraph.prebuilt import create_react_agent
from support.gating import aside, kinds, requests, until, verdicts
from support.graphs import (
    ASK,
    BIG,
    FORBID,
    Scripted,
    State,
    ainvoke,
    cap,
    chain,
    policy,
    refunds,
    replies,
    tool_loop,
)

from sealtrail import Denied
from sealtrail.errors import BadInput, PolicyError
from sealtrail.evidence import findings
from sealtrail.gate import pending
from sealtrail.langgraph import instrument, last_run


def drain(stream):
    async def read():
        return [chunk async for chunk in stream]

    return asyncio.run(read())


WAYS = {
    "invoke": lambda graph: graph.invoke(ASK),
    "invoke v2": lambda graph: graph.invoke(ASK, version="v2"),
    "ainvoke": lambda graph: ainvoke(graph, ASK),
    "stream": lambda graph: list(graph.stream(ASK)),
    "messages": lambda graph: list(graph.stream(ASK, stream_mode=["messages", "debug"])),
    "astream": lambda graph: drain(graph.astream(input=ASK, stream_mode="messages")),
    "astream_events": lambda graph: drain(graph.astream_events(ASK)),
    "batch": lambda graph: graph.batch([ASK]),
    "abatch": lambda graph: asyncio.run(graph.abatch([ASK])),
    "with_config": lambda graph: graph.with_config(tags=["a"], callbacks=[]).invoke(ASK),
    "with_retry": lambda graph: graph.with_retry().invoke(ASK),
    "copy": lambda graph: copy.copy(graph).copy().invoke(ASK),
    "piped": lambda graph: list((RunnableLambda(lambda given: given) | graph).stream(ASK)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_running_is_gated_and_recorded(trail, build, refund, paid, way):
    graph = instrument(build([refund], refunds(5, 5000)), trail, policy(FORBID))
    WAYS[way](graph)
    assert paid == [5]
    records = list(trail.query(run=last_run(graph).id))
    assert (records[0].kind, records[-1].kind) == ("run.start", "run.end")
    stats = records[-1].meta["stats"]
    assert (stats["tool_calls"], stats["denied"], stats["model_calls"]) == (1, 1, 2)
    assert (stats["input_tokens"], stats["output_tokens"]) == (200, 14)
    assert kinds(trail).count("task.start") == kinds(trail).count("task.end") >= 3
    assert "Let me see." in str(next(iter(trail.query(kind="task.end"))).content)
    assert {each.actor for each in records[1:-1]} == {"billing"}
    assert trail.verify()
    assert findings(trail) == []


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_the_prebuilt_agent_is_gated(trail, refund, paid, run):
    graph = create_react_agent(Scripted(turns=[refunds(5, 5000)]), [refund])
    state = run(instrument(graph, trail, policy(FORBID)), ASK)
    assert replies(state) == ["refunded 5", "This call was denied: Too much"]
    assert paid == [5]


def test_the_records_of_a_run_are_linked(trail, refund):
    graph = instrument(tool_loop([refund], refunds(5)), trail, metadata={"env": "test"})
    graph.invoke(ASK)
    assert kinds(trail) == [
        "run.start",
        *["task.start", "model.call", "task.end"],
        *["task.start", "tool.start", "tool.end", "step", "task.end"],
        *["task.start", "model.call", "step", "task.end"],
        "run.end",
    ]
    start, *_, end = records = list(trail.query())
    assert (start.name, start.meta["metadata"]) == ("billing", {"env": "test"})
    assert start.content["agents"] == [{"role": "billing", "tools": ["refund"]}]
    assert len({each.task for each in records[4:9]}) == 1
    assert records[5].call == records[6].call
    assert records[7].content == {
        "thought": "Let me see.",
        "action": "refund",
        "input": {"amount": 5, "currency": "EUR"},
        "observation": "refunded 5",
    }
    assert end.content == {"messages": {"count": 4, "last": {"type": "ai", "content": "Done."}}}


@pytest.mark.parametrize("prompts", [False, True])
def test_prompts_are_stored_only_on_request(trail, prompts):
    def think(state):
        Scripted().invoke("You are a careful clerk.")

    instrument(chain(think), trail, prompts=prompts).invoke({})
    assert ("careful clerk" in json.dumps([each.content for each in trail.query()])) == prompts


@pytest.mark.parametrize(("record", "absent"), [("tasks", "tool.start"), ("steps", "task.start")])
def test_record_limits_what_is_kept(trail, refund, record, absent):
    instrument(tool_loop([refund], refunds(5)), trail, record=record).invoke(ASK)
    assert {"tool.start", "task.start"} - set(kinds(trail)) == {absent}


def test_tokens_are_those_that_were_spent(trail):
    cached = Scripted(cache=InMemoryCache())

    class Broken(Scripted):
        def _generate(self, *args, **options):
            raise ConnectionError("down")

    def think(state, config):
        cached.invoke("same")
        cached.invoke("same")
        Broken().with_fallbacks([Scripted()]).invoke("hi", {"callbacks": []})
        FakeListLLM(responses=["no usage"]).invoke("hi")
        with ThreadPoolExecutor() as pool:
            pool.submit(Scripted().invoke, "hi", config).result()

    instrument(chain(think), trail).invoke({})
    calls = [each.meta for each in trail.query(kind="model.call")]
    assert [each.get("input_tokens") for each in calls] == [100, 0, None, 100, None, 100]
    assert calls[0]["provider"] == "scripted"
    assert calls[1]["cached"]
    assert calls[2]["failed"]


def test_a_cap_on_tokens_stops_the_next_call(trail, refund, paid):
    rule = (
        'forbid (principal, action == Action::"tool", resource) when {context.usage.tokens > 200};'
    )
    instrument(tool_loop([refund], refunds(1), refunds(2)), trail, policy(rule)).invoke(ASK)
    assert paid == [1]


def test_the_users_callbacks_see_what_they_would_see(trail, refund, run):
    class Watcher(BaseCallbackHandler):
        def __init__(self):
            self.seen = []

        def on_chain_start(self, *args, name=None, **details):
            self.seen.append(name)

        def on_tool_end(self, output, **details):
            self.seen.append(output.content)

        def on_llm_end(self, *args, **details):
            self.seen.append("reply")

    bare, governed = Watcher(), Watcher()
    run(tool_loop([refund], refunds(5)), ASK, {"callbacks": [bare]})
    run(instrument(tool_loop([refund], refunds(5)), trail), ASK, {"callbacks": [governed]})
    assert governed.seen == bare.seen
    assert "refunded 5" in bare.seen


def test_other_graphs_and_the_reader_of_a_stream_are_untouched(trail, refund, paid, run):
    governed = instrument(tool_loop([refund], refunds(5000)), trail, policy(FORBID))
    for _ in governed.stream(ASK):
        assert trail.current_run is None
        refund.invoke({"amount": 2000})
    size = len(kinds(trail))
    assert replies(run(tool_loop([refund], refunds(5000)), ASK)) == ["refunded 5000"]
    assert paid == [2000, 2000, 2000, 5000]
    assert len(kinds(trail)) == size


def test_runs_at_the_same_time_have_their_own_limits(trail, refund, paid):
    graph = instrument(tool_loop([refund], refunds(6, 6, 6)), trail, policy(cap(12)))
    graph.batch([ASK] * 3)
    asyncio.run(graph.abatch([ASK] * 3))
    assert len(paid) == 12
    assert [each.meta["stats"]["tool_calls"] for each in trail.query(kind="run.end")] == [2] * 6


@pytest.mark.parametrize("how", ["close", "drop", "cycle", "aclose", "adrop"])
def test_an_abandoned_stream_ends_its_run(trail, refund, paid, how, caplog):
    graph = instrument(tool_loop([refund], refunds(5)), trail)

    caplog.clear()

    async def read_one():
        stream = graph.astream(ASK)
        await anext(stream)
        if how == "aclose":
            await stream.aclose()

    if how.startswith("a"):
        asyncio.run(read_one())
    else:
        held = [graph.stream(ASK)]
        next(held[0])
        if how == "close":
            held[0].close()
        if how == "cycle":
            held.append(held)
        del held
        gc.collect()
    [end] = until(lambda: list(trail.query(kind="run.error")))
    assert end.meta["error_type"] in ("Abandoned", "CancelledError")
    assert (paid, caplog.records) == ([], [])


def test_cancelling_a_run_withdraws_its_request(trail, refund, paid):
    graph = instrument(tool_loop([refund], refunds(500)), trail, policy(BIG))

    async def cancel():
        running = asyncio.create_task(graph.ainvoke(ASK))
        await asyncio.to_thread(requests, trail)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(cancel())
    assert until(lambda: verdicts(trail)) == ["withdrawn"]
    assert paid == []
    assert "run.error" in kinds(trail)


def test_closing_a_stream_does_not_wait_for_a_person(trail, refund, paid):
    builder = StateGraph(State)
    builder.add_node("pay", lambda state: {"out": refund.invoke({"amount": 500})})
    builder.add_node("other", lambda state: requests(trail) and None)
    builder.set_entry_point("pay").set_entry_point("other")
    stream = instrument(builder.compile(), trail, policy(BIG)).stream({})
    assert next(stream) == {"other": None}
    aside(stream.close).result(60)
    assert (paid, pending(trail)) == ([], [])


def test_an_error_goes_on_unchanged(trail, run):
    def broken(state):
        raise KeyError("order")

    with pytest.raises(KeyError, match="order"):
        run(instrument(chain(broken), trail), {})
    assert kinds(trail) == ["run.start", "task.start", "task.error", "run.error"]


def test_nothing_starts_once_the_run_has_ended(trail, refund, paid):
    configs = []

    def keep(state, config):
        configs.append(config)

    instrument(chain(keep), trail).invoke({})
    with pytest.raises(Denied, match="has ended"):
        refund.invoke({"amount": 5}, configs[0])
    assert paid == []


def test_a_manifest_is_written(trail, refund, tmp_path):
    graph = instrument(tool_loop([refund], refunds(5)), trail, manifest=tmp_path / "manifests")
    ainvoke(graph, ASK)
    assert last_run(graph).id in last_run(graph).manifest_path.read_text()


def test_mistakes_are_refused_at_once(trail, refund):
    graph = tool_loop([refund])
    with pytest.raises(BadInput, match="compile"):
        instrument(graph.builder, trail)
    with pytest.raises(BadInput, match="before wrapping"):
        instrument(graph.with_retry(), trail)
    with pytest.raises(BadInput, match="not instrumented"):
        last_run(graph)
    with pytest.raises(BadInput, match="metadata is a dict"):
        instrument(graph, trail, metadata="prod")
    with pytest.raises(BadInput, match="True or False"):
        instrument(graph, trail, interrupts="false")
    with pytest.raises(PolicyError, match="Refund"):
        instrument(graph, trail, policy('forbid (principal, action, resource == Tool::"Refund");'))
