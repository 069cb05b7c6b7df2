"""Approvals through LangGraph's interrupt, and what a resume may not repeat."""

import asyncio
import contextlib
import datetime
import json
import random
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field
from support.gating import aside, kinds, requests, verdicts
from support.graphs import (
    ASK,
    BIG,
    HALT,
    ONCE,
    THREAD,
    agent,
    ainvoke,
    asked,
    cap,
    chain,
    policy,
    refunds,
    replies,
    tool_loop,
)

from sealtrail import Denied, Gate, Trail
from sealtrail.adapter import Options, govern_process
from sealtrail.evidence import findings
from sealtrail.gate import Answer, answer, mark, pending, stop, usage
from sealtrail.gate.accounts import ACCOUNTS, PER_RUN, ROWS
from sealtrail.langgraph import instrument

YES = Command(resume=True)


def remembered(trail):
    with trail.snapshot() as snapshot:
        return [row for table in (ACCOUNTS, ROWS, PER_RUN) for row in snapshot.state.items(table)]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_each_answer_reaches_its_own_call(trail, build, refund, paid, run, saver, durability):
    graph = build([refund], refunds(5, 200, 300, 400), checkpointer=saver)
    instrument(graph, trail, policy(BIG, cap(10_000, "day")))

    def go(given):
        return run(graph, given, THREAD, durability=durability)

    ids = asked(go(ASK))
    assert (sorted(ids), paid) == ([200, 300, 400], [5])
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        go(YES)
    state = go(Command(resume={ids[300]: {"approved": True, "by": "supervisor"}}))
    assert (asked(state), paid) == ({200: ids[200], 400: ids[400]}, [5, 300])
    state = go(Command(resume={ids[200]: Answer(False, "auditor", "fraud"), ids[300]: True}))
    assert (list(asked(state)), paid) == ([400], [5, 300])
    state = go(YES)
    assert replies(state) == [
        "refunded 5",
        "This call was denied: auditor rejected the request: fraud",
        "refunded 300",
        "refunded 400",
    ]
    assert (paid, usage(trail)[0].used) == ([5, 300, 400], 705)
    by = [each.meta["by"] for each in trail.query(kind="approval.answer")]
    assert by[:2] == ["supervisor", "auditor"]
    assert kinds(trail).count("approval.request") == 3
    assert kinds(trail).count("run.error") == 1  # The answer that named no interrupt.
    assert remembered(trail) == pending(trail) == findings(trail) == []
    assert trail.verify()


def test_calls_that_wait_for_a_thread_are_asked_about_and_answered(trail, refund, paid, saver):
    graph = tool_loop([refund], refunds(200, 300, 400), checkpointer=saver)
    one_at_a_time = {**THREAD, "max_concurrency": 1}
    ids = asked(instrument(graph, trail, policy(BIG)).invoke(ASK, one_at_a_time))
    assert list(asked(graph.invoke(Command(resume={ids[400]: True}), one_at_a_time))) == [200, 300]
    assert paid == [400]


def test_twin_calls_need_an_answer_each(trail, build, refund, paid, saver):
    graph = instrument(build([refund], refunds(200, 200), checkpointer=saver), trail, policy(BIG))
    first, second = graph.invoke(ASK, THREAD)["__interrupt__"]
    state = graph.invoke(Command(resume={first.id: True}), THREAD)
    assert ([each.id for each in state["__interrupt__"]], paid) == ([second.id], [200])


def test_an_answer_does_not_reach_the_next_call_or_another_thread(trail, refund, paid, saver):
    graph = tool_loop([refund], refunds(200), refunds(200), checkpointer=saver)
    instrument(graph, trail, policy(BIG))
    other = {"configurable": {"thread_id": "2"}}
    yes = Command(resume={asked(graph.invoke(ASK, THREAD))[200]: True})
    graph.invoke(ASK, other)
    assert asked(graph.invoke(yes, other))
    assert paid == []
    for _ in range(2):
        assert asked(graph.invoke(yes, THREAD))
    assert paid == [200]


CLEAR = [True, "yes", " Approve\n", {"approved": True}, Answer(True)]
UNCLEAR = [
    *[False, "no", "", "yes, but halve it", "false", 1, [True], object()],
    *[{"approved": "false"}, {"approved": 1}, {"ok": True}, Answer("no")],
    {"approved": True, "only_if": "in stock"},
]


def test_only_a_clear_yes_approves(trail, refund, paid, saver):
    graph = instrument(tool_loop([refund], refunds(200), checkpointer=saver), trail, policy(BIG))
    for said in CLEAR + UNCLEAR:
        graph.invoke(ASK, THREAD)
        assert not asked(graph.invoke(Command(resume=said), THREAD))
    assert verdicts(trail) == ["approved"] * len(CLEAR) + ["rejected"] * len(UNCLEAR)
    assert len(paid) == len(CLEAR)


@pytest.mark.parametrize("approved", [True, False])
def test_an_answer_given_on_the_trail_comes_first(trail, refund, paid, saver, approved):
    graph = instrument(tool_loop([refund], refunds(200), checkpointer=saver), trail, policy(BIG))
    [request] = graph.invoke(ASK, THREAD)["__interrupt__"]
    assert json.loads(json.dumps(request.value))["reason"] == "Over 100"
    assert asked(graph.invoke(None, THREAD)) == {200: request.id}
    answer(trail, request.value["id"], approved, by="supervisor")
    assert not asked(graph.invoke(None if approved else YES, THREAD))
    assert paid == [200] * approved


def test_a_late_answer_or_a_stop_denies(trail, refund, paid, saver):
    graph = tool_loop([refund], refunds(200), checkpointer=saver)
    instrument(graph, trail, Gate(trail, policy(BIG), approval_timeout=1e-6))
    assert "in time" in replies(graph.invoke(ASK, THREAD))[0]
    instrument(graph, trail, policy(BIG)).invoke(ASK, THREAD)
    stop(trail)
    with pytest.raises(Denied, match="stopped"):
        graph.invoke(YES, THREAD)
    assert paid == []


@pytest.mark.parametrize("checkpoints", [True, False])
def test_without_interrupts_the_call_waits(trail, refund, paid, saver, run, checkpoints):
    graph = tool_loop([refund], refunds(200), checkpointer=saver if checkpoints else None)
    instrument(graph, trail, policy(BIG), interrupts=not checkpoints)
    running = aside(run, graph, ASK, THREAD)
    answer(trail, requests(trail)[0].id, True)
    assert replies(running.result(60)) == ["refunded 200"]


def test_a_pause_refills_nothing_and_a_new_turn_does(location, build, refund, paid, saver):
    turns = refunds(60), refunds(200), refunds(60), refunds(50), refunds(40)
    with Trail(location) as trail:
        graph = build([refund], *turns, checkpointer=saver)
        instrument(graph, trail, policy(BIG, ONCE, cap(300)))
        for _ in range(2):
            graph.invoke(ASK, THREAD)
            graph.invoke(YES, THREAD)
        assert paid == [60, 200, 40] * 2
        assert remembered(trail) == []


def test_a_cap_on_tokens_spans_a_pause(trail, refund, paid, saver):
    rule = (
        'forbid (principal, action == Action::"tool", resource) when {context.usage.tokens > 200};'
    )
    graph = tool_loop([refund], refunds(200), refunds(1), checkpointer=saver)
    instrument(graph, trail, policy(BIG, rule)).invoke(ASK, THREAD)
    graph.invoke(YES, THREAD)
    assert paid == [200]


def test_graphs_with_the_same_thread_id_do_not_mix(trail, refund, paid):
    one, other = (
        tool_loop([refund], refunds(90), refunds(200), refunds(90), checkpointer=InMemorySaver())
        for _ in range(2)
    )
    for graph in (one, other):
        instrument(graph, trail, policy(BIG, cap(300))).invoke(ASK, THREAD)
    for graph in (one, other):
        graph.invoke(YES, THREAD)
    assert paid == [90, 90, 200, 200]


def test_a_turn_that_is_given_up_is_forgotten(trail, refund, saver):
    graph = tool_loop([refund], refunds(5, 200), checkpointer=saver)
    instrument(graph, trail, policy(BIG, cap(900))).invoke(ASK, THREAD)
    rows = len(remembered(trail))
    graph.invoke(ASK, THREAD)
    assert len(remembered(trail)) == rows > 0


def test_editing_the_state_repeats_and_refills_nothing(trail, refund, paid, saver):
    graph = tool_loop([refund], refunds(90, 200), refunds(90), checkpointer=saver)
    ids = asked(instrument(graph, trail, policy(BIG, cap(300))).invoke(ASK, THREAD))
    graph.update_state(THREAD, {"messages": []})
    assert asked(graph.invoke(None, THREAD)) == ids
    graph.invoke(YES, THREAD)
    assert paid == [90, 200]


def test_changed_arguments_need_a_new_approval(trail, refund, paid, saver):
    def pay(state):
        refund.invoke({"amount": state["amount"]})

    graph = instrument(chain(pay, checkpointer=saver), trail, policy(BIG))
    graph.invoke({"amount": 200}, THREAD)
    assert list(asked(graph.invoke(Command(resume=True, update={"amount": 900}), THREAD))) == [900]
    assert paid == []


def test_results_come_back_whole_whatever_the_trail_keeps(path, refund, paid, saver, run):
    @tool(response_format="content_and_artifact")
    def fetch():
        """Fetch."""
        paid.append("fetch")
        return "password=hunter2hunter2", {"on": datetime.date(2026, 1, 2)}

    @tool
    def note(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Note."""
        paid.append("note")
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=call_id)]})

    turn = [("fetch", {}), ("note", {}), *refunds(200)]
    graph = tool_loop([fetch, note, refund], turn, checkpointer=saver)
    run(instrument(graph, path, policy(BIG), capture="metadata"), ASK, THREAD)
    state = run(graph, YES, THREAD)
    assert replies(state) == ["password=hunter2hunter2", "noted", "refunded 200"]
    assert state["messages"][2].artifact == {"on": datetime.date(2026, 1, 2)}
    assert len(paid) == 3


def test_a_pause_waits_for_a_slower_call(trail, refund, paid, saver):
    @tool
    async def slow() -> str:
        """Outlast the request."""
        await asyncio.to_thread(requests, trail)
        await asyncio.sleep(0.1)
        paid.append("slow")
        return "slept"

    graph = tool_loop([slow, refund], [("slow", {}), *refunds(200)], checkpointer=saver)
    ainvoke(instrument(graph, trail, policy(BIG)), ASK, THREAD)
    assert paid == ["slow"]
    assert replies(ainvoke(graph, YES, THREAD)) == ["slept", "refunded 200"]
    assert paid == ["slow", 200]


def test_a_default_that_is_made_afresh_stays_as_it_was_approved(trail, paid, saver):
    class Refund(BaseModel):
        amount: float
        reference: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])

    @tool(args_schema=Refund)
    def refund(amount, reference):
        """Refund."""
        paid.append(reference)

    graph = instrument(tool_loop([refund], refunds(200), checkpointer=saver), trail, policy(BIG))
    [request] = graph.invoke(ASK, THREAD)["__interrupt__"]
    graph.invoke(YES, THREAD)
    assert paid == [request.value["args"]["reference"]]


def test_calls_by_hand_run_once_each_with_only_marks(trail, refund, paid, saver, run):
    @tool
    def close() -> str:
        """Close the account."""
        return "closed"

    def pay(state):
        made = [refund.invoke({"amount": 5}) for _ in range(2)]
        with contextlib.suppress(Exception):  # Even this does not lose the request.
            made.append(close.invoke({}))
        return {"out": made}

    mark(close, consequential=True, irreversible=True)
    graph = instrument(chain(pay, checkpointer=saver), trail)
    assert "out" not in run(graph, {"amount": 1}, THREAD)
    assert run(graph, YES, THREAD)["out"] == ["refunded 5", "refunded 5", "closed"]
    assert paid == [5, 5]


@pytest.mark.parametrize("governed", [True, False])
def test_the_users_own_interrupt_repeats_a_call_only_with_no_policy(
    trail, refund, paid, saver, governed
):
    def pay(state):
        refund.invoke({"amount": 5})
        return {"out": interrupt("Anything else?")}

    graph = instrument(chain(pay, checkpointer=saver), trail, policy() if governed else None)
    assert graph.invoke({}, THREAD)["__interrupt__"][0].value == "Anything else?"
    assert graph.invoke(Command(resume="no"), THREAD)["out"] == "no"
    assert paid == ([5] if governed else [5, 5])


def test_the_users_answers_and_approvals_never_swap(trail, refund, paid, saver, run):
    @tool
    def ask(question: str) -> str:
        """Ask the customer."""
        return interrupt(question)

    def pay(state):
        first = ask.invoke({"question": "Sure?"})
        result = refund.invoke({"amount": 200})
        return {"out": [first, result, ask.invoke({"question": "Happy?"})]}

    once = '@once @limit("2") permit (principal, action, resource == Tool::"ask");'
    graph = instrument(chain(pay, checkpointer=saver), trail, policy(BIG, once))
    run(graph, {}, THREAD)
    assert asked(run(graph, Command(resume="yes"), THREAD))
    assert paid == []
    assert run(graph, YES, THREAD)["__interrupt__"][0].value == "Happy?"
    assert run(graph, Command(resume="very"), THREAD)["out"] == ["yes", "refunded 200", "very"]
    assert paid == [200]


def test_a_node_is_approved_and_charged_once_however_often_it_pauses(
    trail, refund, paid, saver, run
):
    def pay(state):
        refund.invoke({"amount": 200})
        interrupt("Done?")

    rule = '@approve @once @limit("1") permit (principal, action, resource == Task::"pay");'
    graph = instrument(chain(pay, checkpointer=saver), trail, policy(BIG, rule))
    assert list(asked(run(graph, {"amount": 1}, THREAD))) == [1]
    assert list(asked(run(graph, YES, THREAD))) == [200]
    run(graph, YES, THREAD)
    assert "__interrupt__" not in run(graph, YES, THREAD)
    assert (paid, verdicts(trail)) == ([200], ["approved"] * 2)


@pytest.mark.parametrize("inner_saver", [None, True, False])
@pytest.mark.parametrize("where", ["outer", "inner", "both"])
def test_a_subgraph_pauses_its_parent(trail, refund, paid, saver, where, inner_saver):
    inner = tool_loop([refund], refunds(90, 200), refunds(80), checkpointer=inner_saver)
    builder = StateGraph(MessagesState).add_node("desk", inner).set_entry_point("desk")
    graph = builder.compile(saver)
    instrument(graph if where == "outer" else inner, trail, policy(BIG, cap(300)))
    if where == "both":
        instrument(graph, trail, policy(cap(1000, "day").replace('"cap"', '"daily"')))
    if (where, inner_saver) == ("inner", False):  # Nothing governed can pause, so it waits.
        running = aside(graph.invoke, ASK, THREAD)
        answer(trail, requests(trail)[0].id, True)
        running.result(60)
    else:
        assert list(asked(graph.invoke(ASK, THREAD))) == [200]
        assert not asked(graph.invoke(YES, THREAD))
    assert sorted(paid) == [90, 200]


def test_agents_behind_tools_pause_and_keep_their_own_places(trail, refund, paid, saver, run):
    @tool
    def delegate(amount: float) -> str:
        """Ask billing."""
        return replies(agent([refund], refunds(amount)).invoke(ASK))[0]

    def desk(state):
        return {"out": [delegate.invoke({"amount": amount}) for amount in (5, 200)]}

    twice = '@limit("2") permit (principal, action, resource == Tool::"delegate");'
    graph = instrument(chain(desk, checkpointer=saver), trail, policy(BIG, twice))
    run(graph, {}, THREAD)
    assert run(graph, YES, THREAD)["out"] == ["refunded 5", "refunded 200"]
    assert paid == [5, 200]


def test_the_functional_api_pauses(trail, refund, paid, saver):
    @task
    def pay(amount):
        return refund.invoke({"amount": amount})

    @entrypoint(checkpointer=saver)
    def workflow(amounts):
        return [refund.invoke({"amount": 90}), *(pay(each).result() for each in amounts)]

    instrument(workflow, trail, policy(BIG, cap(300))).invoke([200, 80], THREAD)
    with pytest.raises(Denied, match="limit"):
        workflow.invoke(YES, THREAD)
    assert paid == [90, 200]


def test_a_failed_node_does_not_repeat_the_models_other_calls(trail, refund, paid, saver):
    @tool
    def flaky() -> str:
        """Fail the first time."""
        if "flaky" not in paid:
            paid.append("flaky")
            raise ConnectionError
        return "up"

    graph = tool_loop([refund, flaky], [*refunds(5), ("flaky", {})], checkpointer=saver)
    with pytest.raises(ConnectionError):
        instrument(graph, trail, policy()).invoke(ASK, THREAD)
    assert replies(graph.invoke(None, THREAD)) == ["refunded 5", "up"]
    assert paid.count(5) == 1


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_answers_pays_exactly_what_was_approved(
    trail, build, refund, paid, saver, run, seed
):
    chance = random.Random(seed)
    amounts = chance.sample(range(50, 180), 8)
    verdict = {amount: amount <= 100 or chance.random() < 0.5 for amount in amounts}
    graph = build([refund], refunds(*amounts[:5]), refunds(*amounts[5:]), checkpointer=saver)
    state = run(instrument(graph, trail, policy(BIG, cap(9000, "day"))), ASK, THREAD)
    while ids := asked(state):
        some = chance.sample(sorted(ids), chance.randint(1, len(ids)))
        state = run(graph, Command(resume={ids[each]: verdict[each] for each in some}), THREAD)
    assert sorted(paid) == sorted(amount for amount in amounts if verdict[amount])
    assert usage(trail)[0].used == sum(paid)


WORKER = """
import json, os, sys
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from support.graphs import *
from langgraph.types import Command
from sealtrail.langgraph import instrument

@tool
def refund(amount: float) -> str:
    "Refund."
    with open("paid.txt", "a") as file:
        print(int(amount), file=file)
    if amount == 13:
        os._exit(0)
    return "refunded"

given = {"start": ASK, "approve": Command(resume=True), "recover": None}[sys.argv[2]]
with SqliteSaver.from_conn_string("checkpoints.db") as saver:
    graph = tool_loop([refund], refunds(80, 200), refunds(13), refunds(70), checkpointer=saver)
    instrument(graph, sys.argv[1], policy(BIG, cap(300)))
    print(json.dumps(replies(graph.invoke(given, THREAD, durability="sync"))))
"""


def test_other_processes_go_on_after_a_pause_and_after_a_crash(trail, path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    for step in ("start", "approve", "recover"):
        command = [sys.executable, "-c", WORKER, str(path), step]
        said = subprocess.check_output(command, cwd=tmp_path)
    assert (tmp_path / "paid.txt").read_text().split() == ["80", "200", "13"]
    *done, crashed, last = json.loads(said)
    assert done == ["refunded"] * 2
    assert "outcome is unknown" in crashed
    assert "limit" in last
    assert trail.verify()


def test_a_call_that_failed_is_not_made_again_by_each_resume(trail, paid, saver, run):
    @tool
    def refund(amount: float) -> str:
        """Refund, and lose the bank's reply to a small one."""
        paid.append(amount)
        if amount < 100:
            raise TimeoutError("no reply")
        return "refunded"

    graph = tool_loop([refund], refunds(5, 200, 300), checkpointer=saver, handle_tool_errors=True)
    ids = asked(run(instrument(graph, trail, policy(BIG, cap(900, "day"))), ASK, THREAD))
    run(graph, Command(resume={ids[200]: True}), THREAD)
    assert "TimeoutError('no reply')" in replies(run(graph, YES, THREAD))[0]
    assert (paid, usage(trail)[0].used) == ([5, 200, 300], 505)


class BankError(Exception):
    def __init__(self, *, status):
        super().__init__("the bank said no")
        self.status = status


def test_a_resumed_node_meets_the_same_error_until_it_fails_itself(trail, refund, paid, saver):
    caught = []

    @tool
    def card() -> str:
        """Fail the first time."""
        paid.append("card")
        if paid == ["card"]:
            raise BankError(status=502)
        return "charged"

    def pay(state):
        try:
            return {"out": card.invoke({})}
        except BankError as error:
            caught.append((str(error), error.status))
            refund.invoke({"amount": 200})
            raise

    graph = instrument(chain(pay, checkpointer=saver), trail, policy(BIG))
    graph.invoke({}, THREAD)
    with pytest.raises(BankError):
        graph.invoke(YES, THREAD)
    assert (paid, caught) == (["card", 200], [("the bank said no", 502)] * 2)
    assert graph.invoke(None, THREAD)["out"] == "charged"


def test_a_request_that_nothing_can_resume_is_withdrawn(trail, refund, paid, saver):
    def pay(state):
        refund.invoke({"amount": state["amount"]})

    graph = instrument(chain(pay, checkpointer=saver), trail, policy(BIG))
    graph.invoke({"amount": 200}, THREAD)
    graph.invoke({"amount": 300}, THREAD)
    assert [each.args["amount"] for each in pending(trail)] == [300]
    graph.invoke(Command(update={"amount": 5}), THREAD)
    assert (paid, verdicts(trail)) == ([5], ["withdrawn"] * 2)
    assert pending(trail) == remembered(trail) == []
    assert trail.verify()


def test_a_call_that_succeeded_on_a_retry_is_not_repeated_with_its_node(trail, paid, saver):
    tries = []

    @tool
    def flaky(name: str) -> str:
        """Fail the first time."""
        tries.append(name)
        if tries.count(name) == 1:
            raise ConnectionError
        paid.append(name)
        return "up"

    def retry(request, execute):
        if request.tool_call["args"]["name"] == "retried":
            with contextlib.suppress(ConnectionError):
                return execute(request)
        return execute(request)

    turn = [("flaky", {"name": name}) for name in ("retried", "other")]
    graph = tool_loop([flaky], turn, checkpointer=saver, wrap_tool_call=retry)
    with pytest.raises(ConnectionError):
        instrument(graph, trail, policy()).invoke(ASK, THREAD)
    assert replies(graph.invoke(None, THREAD)) == ["up", "up"]
    assert paid == ["retried", "other"]


def test_a_run_that_was_halted_is_not_also_paused(trail, refund, saver):
    def pay(state):
        with contextlib.suppress(Exception):
            refund.invoke({"amount": 5000})
        interrupt("Go on?")

    with pytest.raises(Denied):
        instrument(chain(pay, checkpointer=saver), trail, policy(HALT)).invoke({}, THREAD)
    assert [kind for kind in kinds(trail) if kind.startswith("run.")] == ["run.start", "run.error"]


def test_a_pause_refills_no_limit_of_the_whole_process(trail, tmp_path, refund, paid, saver):
    graph = tool_loop([refund], refunds(60), refunds(200), refunds(50), checkpointer=saver)
    instrument(graph, tmp_path / "own.db", policy(BIG))
    govern_process(Options(trail, policy(cap(300))))
    try:
        graph.invoke(ASK, THREAD)
        graph.invoke(Command(resume=True), THREAD)
    finally:
        govern_process(None)
    assert paid == [60, 200]
