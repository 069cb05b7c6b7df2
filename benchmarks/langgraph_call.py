"""The cost of one more tool call and its model turn, in a bare graph and a governed one.

    python -m benchmarks.langgraph_call [CALLS [ROUNDS]]

A turn is two nodes, a model call and a tool, and each passes the gate. The tool alone is called
from inside one node. Each figure is the median over rounds, less a run with no call.
"""

import sys
from functools import partial

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.calls import POLICY, arguments, per_call, print_table, refund, scratch
from sealtrail import Gate, Trail
from sealtrail.langgraph import instrument
from sealtrail.policy import Policy

REFUND = tool(refund)


def turns(gate, calls):
    script = [
        AIMessage("", tool_calls=[{"name": "refund", "args": args, "id": args["order"]}])
        for args in arguments(calls)
    ]
    model = FakeMessagesListChatModel(responses=[*script, AIMessage("Done.")])
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([REFUND]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    graph = builder.add_conditional_edges("model", tools_condition).compile()
    if gate:
        instrument(graph, gate.trail, gate)
    return partial(graph.invoke, {"messages": [("user", "Go")]}, {"recursion_limit": 2 * calls + 5})


def tool_alone(gate, calls):
    given = arguments(calls)

    def pay(state):
        for args in given:
            REFUND.invoke(args)

    graph = StateGraph(dict).add_node(pay).set_entry_point("pay").compile()
    if gate:
        instrument(graph, gate.trail, gate)
    return partial(graph.invoke, {})


def guarded(gate, calls):
    function, given = gate.guard(refund), arguments(calls)

    def work():
        with gate.trail.run("guarded"):
            for args in given:
                function(**args)

    return work


def main(calls=20, rounds=15):
    with scratch() as folder, Trail(folder / "audit.db") as trail:
        gate = Gate(trail, Policy(POLICY))
        cases = [partial(work, each) for work in (turns, tool_alone) for each in (None, gate)]
        *found, guard = per_call([*cases, partial(guarded, gate)], calls, rounds)
        assert trail.summary()["tool_calls"] == 3 * calls * (rounds + 1)
    print_table(
        [
            ("LangGraph: a tool call and its model turn", *found[:2], guard),
            ("LangGraph: the tool alone", *found[2:], guard),
        ]
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
