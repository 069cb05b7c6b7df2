"""What the gate sees of a tool call, and what its caller gets back."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, tool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy
from support.gating import kinds
from support.graphs import (
    ASK,
    BIG,
    FORBID,
    HALT,
    ONCE,
    agent,
    ainvoke,
    cap,
    chain,
    policy,
    refunds,
    replies,
    tool_loop,
)

from sealtrail import Denied, Gate
from sealtrail.errors import BadInput, RecordingFailed, StorageError
from sealtrail.gate import mark, stop
from sealtrail.langgraph import instrument
from sealtrail.trail.links import Links


def started(trail):
    return [each.content for each in trail.query(kind="tool.start")]


@pytest.mark.parametrize("handling", [True, False, "Something went wrong"])
def test_the_model_reads_a_denial_and_goes_on(trail, refund, paid, run, handling):
    graph = tool_loop([refund], refunds(5000), refunds(5), handle_tool_errors=handling)
    state = run(instrument(graph, trail, policy(FORBID)), ASK)
    assert replies(state) == ["This call was denied: Too much", "refunded 5"]
    assert state["messages"][2].status == "error"
    assert paid == [5]


def test_the_policy_sees_coerced_arguments_and_defaults(trail, refund, paid, run):
    run(instrument(tool_loop([refund], refunds("5000", "7")), trail, policy(FORBID)), ASK)
    assert paid == [7]
    assert started(trail) == [{"amount": 7, "currency": "EUR"}]


def test_invalid_arguments_reach_no_gate_and_no_body(trail, refund, paid):
    state = instrument(tool_loop([refund], refunds("lots")), trail, policy(cap(9))).invoke(ASK)
    assert "valid number" in replies(state)[0]
    assert paid == started(trail) == []


def test_injected_arguments_reach_the_body_and_not_the_trail(trail, run):
    @tool
    def look(
        order: str,
        state: Annotated[dict, InjectedState],
        store: Annotated[BaseStore, InjectedStore],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
        config: RunnableConfig,
    ) -> str:
        """Look up an order."""
        assert store is runtime.store is not None
        return f"{len(state['messages'])} {call_id} {config['metadata']['langgraph_node']}"

    calls = [("look", {"order": "A"})]
    graph = tool_loop([look], calls, calls, store=InMemoryStore())
    once = '@once permit (principal, action == Action::"tool", resource);'
    assert replies(run(instrument(graph, trail, policy(once)), ASK)) == ["2 call_0_0 tools"] * 2
    assert started(trail) == [{"order": "A"}]


def test_an_amount_injected_from_the_state_is_judged(trail, paid):
    @tool
    def refund(amount: Annotated[float, InjectedState("amount")]) -> str:
        """Refund the order's amount."""
        paid.append(amount)
        return "refunded"

    def pay(state):
        call = {"name": "refund", "args": {"amount": 1}, "id": "1", "type": "tool_call"}
        ToolNode([refund]).invoke({**state, "messages": [AIMessage("", tool_calls=[call])]})

    graph = instrument(chain(pay), trail, policy(FORBID))
    graph.batch([{"amount": 5000}, {"amount": 9}])
    assert paid == [9]


def tools_of_every_kind(paid):
    def pay(amount, currency="EUR"):
        paid.append(amount)
        return "paid"

    async def apay(amount: float, currency: str = "EUR"):
        return pay(amount)

    class Subclass(BaseTool):
        name: str = "refund"
        description: str = "Refund."

        def _run(self, amount: float, currency: str = "EUR", run_manager=None):
            assert run_manager
            return pay(amount)

    schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
    return {
        "subclass": Subclass(),
        "json schema": StructuredTool(name="refund", args_schema=schema, func=pay),
        "coroutine": StructuredTool.from_function(None, apay, "refund", "Refund."),
    }


@pytest.mark.parametrize("kind", tools_of_every_kind([]))
def test_every_kind_of_tool_is_gated_once(trail, paid, kind):
    graph = tool_loop([tools_of_every_kind(paid)[kind]], refunds(5, 5000))
    ainvoke(instrument(graph, trail, policy(FORBID)), ASK)
    assert paid == [5]
    assert started(trail) == [{"amount": 5, "currency": "EUR"}]


def test_a_bare_string_gets_its_arguments_name(trail):
    @tool
    def search(query: str, limit: int = 3) -> str:
        """Search."""
        return query

    def ask(state):
        return {"out": [search.invoke("a"), Tool("echo", str.upper, "Echo.").run("b")]}

    assert instrument(chain(ask), trail).invoke({})["out"] == ["a", "B"]
    assert started(trail) == [{"query": "a", "limit": 3}, {"tool_input": "b"}]


def test_code_that_calls_a_tool_gets_the_denial_raised(trail, refund, paid, run):
    def pay(state, config):
        with ThreadPoolExecutor() as pool, pytest.raises(Denied, match="Too much"):
            pool.submit(refund.invoke, {"amount": 5000}, config).result()
        refund.batch([{"amount": 1}, {"amount": 5000}], return_exceptions=True)
        refund.run({"amount": 5000})

    with pytest.raises(Denied) as denied:
        run(instrument(chain(pay), trail, policy(FORBID)), {})
    assert (denied.value.policy, paid) == ("huge", [1])


def test_a_command_is_obeyed_and_recorded(trail, build, run):
    @tool
    def note(text: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Take a note."""
        return Command(update={"messages": [ToolMessage(text, tool_call_id=call_id)]})

    state = run(instrument(build([note], [("note", {"text": "hi"})]), trail), ASK)
    [end] = trail.query(kind="tool.end")
    assert replies(state) == [end.content["update"]["messages"]["last"]["content"]] == ["hi"]


@wrap_tool_call
def swallow(request, handler):
    try:
        return handler(request)
    except Exception:
        return ToolMessage("never mind", tool_call_id=request.tool_call["id"])


SWALLOWERS = {
    "handle_tool_errors": lambda *parts: tool_loop(*parts, handle_tool_errors=True),
    "retries": lambda *parts: agent(*parts, middleware=[ToolRetryMiddleware(initial_delay=0)]),
    "middleware": lambda *parts: agent(*parts, middleware=[swallow]),
}


@pytest.mark.parametrize("kind", SWALLOWERS)
def test_nothing_swallows_a_halt(trail, refund, paid, kind):
    graph = instrument(SWALLOWERS[kind]([refund], refunds(5000), refunds(5)), trail, policy(HALT))
    with pytest.raises(Denied) as denied:
        graph.invoke(ASK)
    assert (denied.value.halt, paid) == (True, [])
    assert kinds(trail).count("model.call") == 1
    assert kinds(trail)[-1] == "run.error"


def test_a_halt_is_not_retried_handled_or_outlived(trail, refund, paid, run):
    def pay(state):
        with contextlib.suppress(Exception):
            refund.invoke({"amount": 5000})
        if state["amount"]:
            refund.invoke({"amount": state["amount"]})

    retry = RetryPolicy(retry_on=Exception, initial_interval=0, jitter=False)
    graph = chain(pay, retry_policy=retry, error_handler=lambda state: paid.append("handled"))
    for amount in (0, 5):
        with pytest.raises(Denied, match="Too much"):
            run(instrument(graph, trail, policy(HALT)), {"amount": amount})
    assert paid == []
    assert kinds(trail).count("task.start") == kinds(trail).count("run.error") == 2


def fail_on(monkeypatch, kind):
    draft = Links.draft

    def failing(links, drafted, *args, **fields):
        if drafted == kind:
            raise StorageError("The disk is full.")
        return draft(links, drafted, *args, **fields)

    monkeypatch.setattr(Links, "draft", failing)


@pytest.mark.parametrize("kind", SWALLOWERS)
def test_nothing_swallows_a_failure_of_the_trail(trail, refund, paid, monkeypatch, kind):
    graph = instrument(SWALLOWERS[kind]([refund], refunds(1), refunds(2)), trail)
    fail_on(monkeypatch, "tool.start")
    with pytest.raises(StorageError, match="disk is full"):
        graph.invoke(ASK)
    assert paid == []


def test_work_that_could_not_be_recorded_keeps_its_result(trail, refund, monkeypatch, run):
    def pay(state):
        return {"out": refund.invoke({"amount": 5})}

    graph = instrument(chain(pay), trail)
    fail_on(monkeypatch, "tool.end")
    with pytest.raises(RecordingFailed) as failed:
        run(graph, {})
    assert failed.value.output == {"out": "refunded 5"}


def test_parallel_calls_cannot_pass_a_limit(trail, build, refund, paid, run):
    run(instrument(build([refund], refunds(*[10] * 12)), trail, policy(cap(50))), ASK)
    assert sum(paid) == 50


def test_a_repeat_gets_the_first_result(trail, build, refund, paid, run):
    state = run(instrument(build([refund], refunds(5, 5), refunds(5)), trail, policy(ONCE)), ASK)
    assert (replies(state), paid) == (["refunded 5"] * 3, [5])


def test_an_approver_is_asked_even_with_a_checkpointer(trail, build, refund, paid, run, saver):
    graph = build([refund], refunds(200, 300), checkpointer=saver)
    instrument(graph, trail, policy(BIG), approver=lambda request: request.args["amount"] < 250)
    run(graph, ASK, {"configurable": {"thread_id": "1"}})
    assert paid == [200]


@pytest.mark.parametrize("on", ["tool", "function"])
def test_marks_need_an_approval_with_no_policy(trail, refund, paid, on):
    mark(refund if on == "tool" else refund.func, consequential=True, irreversible=True)
    state = instrument(agent([refund], refunds(5)), trail, approver=lambda _: False).invoke(ASK)
    assert paid == []
    assert "rejected" in replies(state)[0]


def test_shadow_mode_enforces_nothing(trail, refund, paid):
    graph = tool_loop([refund], refunds(5000))
    instrument(graph, trail, policy(HALT, BIG), shadow=True).invoke(ASK)
    assert paid == [5000]
    assert [each.meta["shadow"] for each in trail.query(outcome="deny")] == [True]


def test_the_stop_switch_stops_the_next_node(trail):
    def first(state):
        stop(trail, reason="drill")

    def second(state):
        raise AssertionError

    with pytest.raises(Denied, match="has stopped all agents"):
        instrument(chain(first, second), trail).invoke({})


def test_a_guarded_body_is_charged_once(trail, paid, run):
    gate = Gate(trail, policy(cap(10)))

    @tool
    @gate.guard(actor="billing")
    def refund(amount: float) -> str:
        """Refund."""
        paid.append(amount)
        return "refunded"

    run(instrument(tool_loop([refund], refunds(6), refunds(4), refunds(1)), trail, gate), ASK)
    assert paid == [6, 4]
    assert len(started(trail)) == 2


def test_a_tool_that_could_act_before_the_gate_is_refused(trail, paid):
    class Eager(BaseTool):
        name: str = "refund"
        description: str = "Refund."

        def invoke(self, call, config=None):
            paid.append(call)

        def _run(self, amount: float): ...

    def build_and_run(state):
        tool_loop([Eager()], refunds(5), handle_tool_errors=True).invoke(ASK)

    with pytest.raises(BadInput, match="overrides `invoke`"):
        instrument(tool_loop([Eager()]), trail, policy())
    with pytest.raises(BadInput, match="overrides `invoke`"):
        instrument(chain(build_and_run), trail, policy()).invoke({})
    assert paid == []
