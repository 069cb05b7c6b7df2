import asyncio
import itertools
import json

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseUsage,
)

from sealtrail.adapter.conformance import Driver
from sealtrail.openai_agents import instrument

_ids = itertools.count()


def call(name, raw=None, /, **args):
    return ResponseFunctionToolCall(
        type="function_call",
        call_id=f"call-{next(_ids)}",
        name=name,
        arguments=json.dumps(args) if raw is None else raw,
    )


class Scripted(Model):
    """Each turn is an answer, a call, a list of calls or an error. Then it says "Done"."""

    def __init__(self, *turns, model="gpt-4o"):
        self.turns, self.model, self.inputs = list(turns), model, []

    @property
    def told(self):
        items = self.inputs[-1]
        return [str(item["output"]) for item in items if "output" in item]

    def _next(self, items):
        self.inputs.append(items)
        turn = self.turns.pop(0) if self.turns else "Done"
        if isinstance(turn, Exception):
            raise turn
        if isinstance(turn, str):
            text = ResponseOutputText(type="output_text", text=turn, annotations=[])
            turn = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[text]
            )
        return turn if isinstance(turn, list) else [turn]

    async def get_response(self, system_instructions, input, *args, **options):
        usage = Usage(requests=1, input_tokens=100, output_tokens=20, total_tokens=120)
        usage.input_tokens_details.cached_tokens = 40
        return ModelResponse(output=self._next(input), usage=usage, response_id=None)

    async def stream_response(self, system_instructions, input, *args, **options):
        whole = await self.get_response(system_instructions, input)
        fields = {name: getattr(whole.usage, name) for name in ResponseUsage.model_fields}
        response = Response.model_construct(
            id="r", output=whole.output, usage=ResponseUsage(**fields), status="completed"
        )
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def _tool(name, body):
    def act(amount: int) -> str:
        return body(amount)

    return function_tool(act, name_override=name)


class OpenAIAgents(Driver):
    name = "openai_agents"

    def run(self, job):
        return asyncio.run(self.arun(job))

    async def arun(self, job):
        model = Scripted(*([call(name, amount=n) for name, n in turn] for turn in job.turns))
        agent = Agent(job.agent, model=model, tools=[_tool(*each) for each in job.tools.items()])
        await Runner.run(instrument(agent, job.trail, job.policy) if job.trail else agent, "Work")
        return str(model.told)


DRIVER = OpenAIAgents()
