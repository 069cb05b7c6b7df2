"""The cost of one more tool call and its model turn, in a bare agent and a governed one.

    python -m benchmarks.adapters_call [CALLS [ROUNDS]]

For the OpenAI Agents SDK and Pydantic AI, with a model that answers at once. Each figure is the
median over rounds, less a run with no call, in microseconds. The target is 1.15 times the bare
call plus one guarded call, which is timed in the same rounds.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import agents
import pydantic_ai
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from pydantic_ai.models.function import FunctionModel

import sealtrail.openai_agents
import sealtrail.pydantic_ai
from sealtrail import Gate, Trail
from sealtrail.policy import Policy

POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
"""


async def refund(order: str, amount: float) -> str:
    return f"refunded {amount} on {order}"


def arguments(calls):
    return [{"order": f"A-{number}", "amount": 19.99} for number in range(calls)]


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
    tool = gate.guard(actor="billing")(refund)

    async def work():
        for args in arguments(calls):
            await tool(**args)

    return work()


async def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    await work
    return time.perf_counter() - wall, time.process_time() - cpu


async def per_call(build, calls, gate):
    """Wall and CPU time for a call, and the wall time of a run that makes none."""
    many, none = await timed(build(calls, gate)), await timed(build(0, gate))
    return [*((a - b) / calls * 1e6 for a, b in zip(many, none, strict=True)), none[0] * 1e6]


async def measure(build, calls, rounds, gate):
    kinds = {"bare": (build, None), "governed": (build, gate), "guarded": (guarded, gate)}
    samples = {kind: [] for kind in kinds}
    for _ in range(rounds + 1):  # The first warms them up.
        for kind, (work, through) in kinds.items():
            samples[kind].append(await per_call(work, calls, through))
    found = {
        f"{kind}_{unit}": round(statistics.median(column))
        for kind, rows in samples.items()
        for unit, column in zip(
            ("us", "cpu_us", "run_us"), zip(*rows[1:], strict=True), strict=True
        )
    }
    del found["guarded_run_us"]
    return {**found, "target_us": round(1.15 * found["bare_us"] + found["guarded_us"])}


def main(calls=20, rounds=15):
    agents.set_tracing_disabled(True)
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = str(Path(folder, "home"))
        for name, build in (("openai_agents", openai_agents), ("pydantic_ai", pydantic_agent)):
            with Trail(Path(folder, f"{name}.db")) as trail:
                found = asyncio.run(measure(build, calls, rounds, Gate(trail, Policy(POLICY))))
                assert trail.summary()["tool_calls"] == 2 * calls * (rounds + 1)
            print(json.dumps({"framework": name, "calls": calls, "rounds": rounds, **found}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
