"""The cost of one more tool call and its model turn, in a bare graph and a governed one.

    python -m benchmarks.langgraph_call [CALLS [ROUNDS]]

A turn is two nodes and a tool, so it passes the gate three times, each with a synced commit.
The `tool` figures are for the tool alone, called from inside one node. Each figure is the median
over rounds, less a run with no call, in microseconds. The target is 1.15 times the bare call plus
one guarded call, which is timed in the same rounds.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from sealtrail import Gate, Trail
from sealtrail.langgraph import instrument
from sealtrail.policy import Policy

POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
"""


@tool
def refund(order: str, amount: float) -> str:
    """Refund an amount on an order."""
    return f"refunded {amount} on {order}"


def timed(calls, gate):
    """Wall and CPU seconds for one run."""
    script = [
        AIMessage("", tool_calls=[{"name": "refund", "args": args, "id": args["order"]}])
        for args in ({"order": f"A-{number}", "amount": 19.99} for number in range(calls))
    ]
    model = FakeMessagesListChatModel(responses=[*script, AIMessage("Done.")])
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([refund]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    graph = builder.add_conditional_edges("model", tools_condition).compile()
    if gate:
        instrument(graph, gate.trail, gate)
    wall, cpu = time.perf_counter(), time.process_time()
    state = graph.invoke({"messages": [("user", "Go")]}, {"recursion_limit": 2 * calls + 5})
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert len(state["messages"]) == 2 * calls + 2
    return wall, cpu


def clocked(work):
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def tool_alone(calls, gate):
    def pay(state):
        for _ in range(calls):
            refund.invoke({"order": "A-1", "amount": 19.99})

    graph = StateGraph(dict).add_node(pay).set_entry_point("pay").compile()
    if gate:
        instrument(graph, gate.trail, gate)
    return clocked(lambda: graph.invoke({}))


def guarded(calls, gate):
    function = gate.guard(refund.func)

    def work():
        with gate.trail.run("guarded"):
            for _ in range(calls):
                function("A-1", 19.99)

    return clocked(work)


def per_call(run, calls, gate):
    pairs = zip(run(calls, gate), run(0, gate), strict=True)
    return [(many - none) / calls * 1e6 for many, none in pairs]


def main(calls=20, rounds=15):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = str(Path(folder, "home"))
        with Trail(Path(folder, "audit.db")) as trail:
            gate = Gate(trail, Policy(POLICY))
            cases = {
                "bare": (timed, None),
                "governed": (timed, gate),
                "tool_bare": (tool_alone, None),
                "tool_governed": (tool_alone, gate),
                "guarded": (guarded, gate),
            }
            samples = [
                [each for run, given in cases.values() for each in per_call(run, calls, given)]
                for _ in range(rounds + 1)
            ][1:]  # The first round warms up.
            assert trail.summary()["tool_calls"] == 3 * calls * (rounds + 1)
    names = (f"{case}{clock}_us" for case in cases for clock in ("", "_cpu"))
    medians = (round(statistics.median(column)) for column in zip(*samples, strict=True))
    found = dict(zip(names, medians, strict=True))
    for kind in ("", "tool_"):
        found[f"{kind}target_us"] = round(1.15 * found[f"{kind}bare_us"] + found["guarded_us"])
    print(json.dumps({"calls": calls, "rounds": rounds, **found}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
