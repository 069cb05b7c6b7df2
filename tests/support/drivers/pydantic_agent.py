import asyncio
from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart, ToolFailed
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models import CompletedStreamedResponse, Model
from pydantic_ai.native_tools import SUPPORTED_NATIVE_TOOLS

from sealtrail.adapter.conformance import Driver
from sealtrail.pydantic_ai import instrument


def call(name, raw=None, /, **args):
    return ToolCallPart(name, args if raw is None else raw)


class Scripted(Model):
    """Each turn is an answer, a call, a list of calls or an error. Then it says "Done"."""

    system = "openai"

    def __init__(self, *turns, model="gpt-4o"):
        super().__init__()
        self.turns, self._name, self.inputs = list(turns), model, []

    @property
    def model_name(self):
        return self._name

    @classmethod
    def supported_native_tools(cls):
        return SUPPORTED_NATIVE_TOOLS

    @property
    def told(self):
        parts = [part for each in self.inputs[-1] if each.kind == "request" for part in each.parts]
        return [str(part.content) for part in parts if hasattr(part, "tool_call_id")]

    async def request(self, messages, model_settings, model_request_parameters):
        self.inputs.append(list(messages))
        turn = self.turns.pop(0) if self.turns else "Done"
        if isinstance(turn, Exception):
            raise turn
        turn = TextPart(turn) if isinstance(turn, str) else turn
        usage = RequestUsage(input_tokens=100, output_tokens=20, cache_read_tokens=40)
        parts = turn if isinstance(turn, list) else [turn]
        return ModelResponse(parts, usage=usage, model_name=self._name)

    @asynccontextmanager
    async def request_stream(self, messages, settings, parameters, run_context=None):
        whole = await self.request(messages, settings, parameters)
        yield CompletedStreamedResponse(
            whole, model_request_parameters=parameters, replay_events=True
        )


def _tool(name, body):
    def act(amount: int) -> str:
        return body(amount)

    return Tool(act, name=name)


class PydanticAI(Driver):
    name = "pydantic_ai"

    def run(self, job):
        return asyncio.run(self.arun(job))

    async def arun(self, job):
        def tell_the_model(ctx, *, call, tool_def, args, error):
            raise ToolFailed(str(error))  # By default, a tool's error ends the run.

        model = Scripted(*([call(name, amount=n) for name, n in turn] for turn in job.turns))
        agent = Agent(
            model,
            name=job.agent,
            tools=[_tool(*each) for each in job.tools.items()],
            capabilities=[Hooks(tool_execute_error=tell_the_model)],
        )
        await (instrument(agent, job.trail, job.policy) if job.trail else agent).run("Work")
        return str(model.told)


DRIVER = PydanticAI()
