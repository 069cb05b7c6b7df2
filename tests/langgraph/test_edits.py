"""Roles, quorums and edits in a resume; and what a rule masks does not reach the model."""

import itertools
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, Tool, ToolException, tool
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator
from support.graphs import (
    ASK,
    BIG,
    FORBID,
    REFUND,
    THREAD,
    chain,
    policy,
    refunds,
    replies,
    tool_loop,
)

from sealtrail import Capture, Trail
from sealtrail.gate import Answer, answer
from sealtrail.langgraph import instrument

TOLD = "An approver changed the arguments"
TWO_OF_FINANCE = f'@approve("finance") @quorum("2") {REFUND};'
ADDRESS = "ann.lee@example.org"
MASK = '@mask("personal") permit (principal, action, resource == Tool::"look_up");'


def yes(by, **more):
    return Command(resume={"approved": True, "by": by, "roles": ["finance"], **more})


def waiting(state):
    [interrupt] = state["__interrupt__"]
    return interrupt.value


def editing(**args):
    return {"approver": lambda request: Answer(True, args=args)}


def test_an_answer_that_does_not_count_says_why(trail, build, refund, paid, run, saver):
    graph = build([refund], refunds(900), checkpointer=saver)
    instrument(graph, trail, policy(TWO_OF_FINANCE), metadata={"requested_by": "Cy"})
    first = waiting(run(graph, ASK, THREAD))
    assert (first["needs"], first["refused"]) == ([{"role": "finance", "quorum": 2}], None)

    for resume, why in [
        (yes("Al", roles=["sales"]), "needs the role finance"),
        (Command(resume=False), "needs the role finance"),
        (yes("Cy"), "made this request"),
        (yes("Al", args={"sum": 5}), "no argument 'sum'"),
        (yes("Al", args=[5]), "is a dict"),
        (yes("Al", roles=7), "needs the role finance"),
        (yes("Al"), None),
        (yes("al"), "already"),
    ]:
        request = waiting(run(graph, resume, THREAD))
        assert (request["id"], paid) == (first["id"], [])
        assert why in request["refused"] if why else request["refused"] is None
    assert [each["by"] for each in request["approvals"]] == ["Al"]

    state = run(graph, Command(resume=Answer(True, "Bo", roles=["finance"])), THREAD)
    assert (paid, replies(state)) == ([900], ["refunded 900"])


def test_the_checkpointer_is_not_given_the_name_behind_a_pseudonym(path, build, refund, run, saver):
    graph = build([refund], refunds(900), checkpointer=saver)
    with Trail(path, Capture(personal=True)) as trail:
        request = waiting(run(instrument(graph, trail, policy(TWO_OF_FINANCE)), ASK, THREAD))
        answer(trail, request["id"], True, by=ADDRESS, roles=["finance"])
        [approval] = waiting(run(graph, None, THREAD))["approvals"]
    assert approval["by"].startswith("[EMAIL:")


def test_an_edit_makes_earlier_approvals_lapse(trail, build, refund, paid, run, saver):
    graph = build([refund], refunds(900), checkpointer=saver)
    run(instrument(graph, trail, policy(TWO_OF_FINANCE)), ASK, THREAD)
    run(graph, yes("Al"), THREAD)
    request = waiting(run(graph, yes("Bo", args={"amount": "90"}), THREAD))
    assert (request["args"]["amount"], paid) == (90, [])
    assert [each["by"] for each in request["approvals"]] == ["Bo"]

    [reply] = replies(run(graph, yes("Al"), THREAD))
    assert paid == [90]
    assert reply.startswith(f"refunded 90\n\n{TOLD}")


@pytest.mark.parametrize("amount", ["lots", 5000])
def test_an_edit_that_the_tool_or_the_policy_refuses(trail, refund, paid, saver, amount):
    graph = tool_loop([refund], refunds(900), checkpointer=saver)
    instrument(graph, trail, policy(BIG, FORBID)).invoke(ASK, THREAD)
    [reply] = replies(graph.invoke(yes("Al", args={"amount": amount}), THREAD))
    assert (paid, "was denied" in reply) == ([], True)


def test_an_edited_call_is_not_repeated_when_its_node_runs_again(trail, refund, paid, saver):
    graph = tool_loop([refund], refunds(900, 800), checkpointer=saver)
    one, other = instrument(graph, trail, policy(BIG)).invoke(ASK, THREAD)["__interrupt__"]
    graph.invoke(Command(resume={one.id: {"approved": True, "args": {"amount": 200}}}), THREAD)
    state = graph.invoke(Command(resume={other.id: True}), THREAD)
    assert paid == [200, other.value["args"]["amount"]]
    assert sum(reply.count(TOLD) for reply in replies(state)) == 1


def test_an_edit_converts_each_argument_once(trail, run):
    numbers, got = itertools.count(1), []

    class Payment(BaseModel):
        to: str
        cents: int
        number: int = Field(default_factory=lambda: next(numbers))

        @field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            return euros * 100

    @tool(args_schema=Payment)
    def refund(**args) -> str:
        """Pay."""
        got.append(args)
        return "paid"

    graph = tool_loop([refund], [("refund", {"to": "Ann", "cents": 3})])
    run(instrument(graph, trail, policy(f"@approve {REFUND};"), **editing(to="Bo")), ASK)
    assert got == [{"to": "Bo", "cents": 300, "number": 1}]


def test_a_tool_of_one_text_can_be_edited_and_an_injected_value_cannot(trail, paid):
    @tool("refund")
    def injected(amount: float, who: Annotated[str, InjectedState("who")]) -> str:
        """Pay."""
        paid.append(who)

    rules = policy(f"@approve {REFUND};")
    plain = Tool("refund", lambda text: paid.append(text), "Pay.")
    graph = tool_loop([plain], [("refund", {"__arg1": "to Ann"})])
    instrument(
        graph, trail, rules, approver=lambda r: Answer(True, args=dict.fromkeys(r.args, "Bo"))
    )
    graph.invoke(ASK)
    assert paid == ["Bo"]

    call = {"amount": 1, "who": "Ann"}
    graph = chain(lambda state: {"out": injected.invoke(call)})
    with pytest.raises(PermissionError, match="does not accept"):
        instrument(graph, trail, rules, **editing(who="Cy")).invoke({})
    assert paid == ["Bo"]


class Hidden(LookupError):
    def __str__(self):
        return "Not found"


def raising(error):
    raise error


ENDS = {
    "text": lambda id: f"Write to {ADDRESS}",
    "dict": lambda id: {"email": ADDRESS},
    "blocks": lambda id: [{"type": "text", "text": ADDRESS}],
    "artifact": lambda id: (ADDRESS, {"email": ADDRESS}),
    "message": lambda id: ToolMessage(ADDRESS, tool_call_id=id),
    "error message": lambda id: ToolMessage(ADDRESS, tool_call_id=id, status="error"),
    "command": lambda id: Command(update={"messages": [ToolMessage(ADDRESS, tool_call_id=id)]}),
    "error command": lambda id: Command(
        update={"messages": [ToolMessage(ADDRESS, tool_call_id=id, status="error")]}
    ),
    "handled error": lambda id: raising(ToolException(f"No {ADDRESS}")),
    "error": lambda id: raising(FileNotFoundError(2, "No such file", ADDRESS)),
    "error in repr": lambda id: raising(Hidden(ADDRESS)),
}


def looking_up(end):
    @tool(response_format="content_and_artifact" if end == "artifact" else "content")
    def look_up(order: int, id: Annotated[str, InjectedToolCallId]) -> object:
        """Look an order up."""
        return ENDS[end](id)

    look_up.handle_tool_error = True
    return look_up


@pytest.mark.parametrize("end", ENDS)
def test_nothing_that_is_masked_reaches_the_model(trail, refund, run, saver, end):
    """The refund pauses the node, so the result also comes back from the checkpoint."""
    calls = [("look_up", {"order": 1}), *refunds(900)]
    options = {"checkpointer": saver, "handle_tool_errors": (OSError, LookupError)}
    graph = tool_loop([looking_up(end), refund], calls, **options)
    run(instrument(graph, trail, policy(MASK, BIG)), ASK, THREAD)
    state = run(graph, Command(resume=True), THREAD)

    assert len(replies(state)) == 2
    assert ADDRESS not in repr(state) + repr(saver.writes)
    [ended] = trail.query(["tool.end", "tool.error"], name="look_up")
    assert ended.kind == ("tool.error" if "error" in end else "tool.end")


@pytest.mark.parametrize("end", ENDS)
def test_the_agent_is_told_of_an_edit_however_the_call_ends(trail, run, end):
    graph = tool_loop([looking_up(end)], [("look_up", {"order": 1})], handle_tool_errors=True)
    rules = policy(MASK.replace('@mask("personal")', "@approve"))
    [reply] = replies(run(instrument(graph, trail, rules, **editing(order=2)), ASK))
    assert str(reply).count(TOLD) == 1
