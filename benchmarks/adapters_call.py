"""The cost of one more tool call and its model turn, in a bare agent and a governed one.

    python -m benchmarks.adapters_call [CALLS [ROUNDS]]

For the OpenAI Agents SDK and Pydantic AI, with a model that answers at once. Each figure is the
median over rounds, less a run with no call.
"""

import asyncio
import json
import os
import sys
from contextlib import closing
from functools import partial

import agents
import pydantic_ai
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from pydantic_ai.models.function import FunctionModel

import sealtrail.openai_agents
import sealtrail.pydantic_ai
from benchmarks.calls import POLICY, arguments, per_call, print_table, scratch
from sealtrail import Gate, Trail
from sealtrail.policy import Policy


async def refund(order: str, amount: float) -> str:
    return f"refunded {amount} on {order}"


class Scripted(agents.Model):
    model = "gpt-4o"

    def __init__(self, turns):
        self.turns = iter(turns)

    async def get_response(self, *args, **options):
        usage = agents.Usage(requests=1, input_tokens=100, output_tokens=20, total_tokens=120)
        return agents.ModelResponse(output=[next(self.turns)], usage=usage, response_id=None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def openai_agents(calls, gate):
    turns = [
        ResponseFunctionToolCall(
            type="function_call", call_id=args["order"], name="refund", arguments=json.dumps(args)
        )
        for args in arguments(calls)
    ]
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    answer = ResponseOutputMessage(
        type="message", id="answer", role="assistant", status="completed", content=[text]
    )
    tools = [agents.function_tool(refund)]
    agent = agents.Agent("billing", model=Scripted([*turns, answer]), tools=tools)
    if gate:
        sealtrail.openai_agents.instrument(agent, gate.trail, gate)
    return agents.Runner.run(agent, "Go", max_turns=calls + 1)


def pydantic_agent(calls, gate):
    parts = [pydantic_ai.ToolCallPart("refund", args) for args in arguments(calls)]
    turns = iter([*parts, pydantic_ai.TextPart("Done.")])

    async def reply(messages, info):
        usage = pydantic_ai.RequestUsage(input_tokens=100, output_tokens=20)
        return pydantic_ai.ModelResponse([next(turns)], usage=usage)

    model = FunctionModel(reply, model_name="gpt-4o")
    agent = pydantic_ai.Agent(model, name="billing", tools=[refund])
    if gate:
        sealtrail.pydantic_ai.instrument(agent, gate.trail, gate)
    return agent.run("Go", usage_limits=pydantic_ai.UsageLimits(request_limit=None))


def guarded(calls, gate):
    tool, given = gate.guard(actor="billing")(refund), arguments(calls)

    async def work():
        for args in given:
            await tool(**args)

    return work()


def measure(build, trail, calls, rounds):
    gate = Gate(trail, Policy(POLICY))

    def case(work, through):
        return lambda calls: partial(loop.run_until_complete, work(calls, through))

    with closing(asyncio.new_event_loop()) as loop:
        found = per_call([case(build, None), case(build, gate), case(guarded, gate)], calls, rounds)
    assert trail.summary()["tool_calls"] == 2 * calls * (rounds + 1)
    return found


def main(calls=20, rounds=15):
    agents.set_tracing_disabled(True)
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    rows = []
    with scratch() as folder:
        for name, build in (("OpenAI Agents SDK", openai_agents), ("Pydantic AI", pydantic_agent)):
            with Trail(folder / f"{build.__name__}.db") as trail:
                work = f"{name}: a tool call and its model turn"
                rows.append((work, *measure(build, trail, calls, rounds)))
    print_table(rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
