"""The outermost capability, which opens and closes the run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, FunctionToolset, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, TextContent, UserPromptPart
from pydantic_ai.models import Model

from sealtrail.adapter.agents import AgentRun
from sealtrail.pydantic_ai.models import gated

_SERIES = "sealtrail_series"  # In the metadata of a reply whose calls were deferred.


def name_of(agent: Agent[Any, Any]) -> str:
    return (agent.name or "").strip() or "agent"


def tool_names(agent: Agent[Any, Any]) -> list[str]:
    """Those that are known before a run."""
    toolsets = [each for each in agent.toolsets if isinstance(each, FunctionToolset)]
    return [name for toolset in toolsets for name in toolset.tools]


class RunCapability(AbstractCapability[Any]):
    """It enters the context for each step alone, so that code which reads a stream is outside."""

    run: AgentRun

    def __init__(self, agent: Agent[Any, Any]) -> None:
        self._agent = agent

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return gated(model, self.run.context)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        prompt = _last_prompt(ctx.messages) if ctx.prompt is None else ctx.prompt
        last = next((each for each in reversed(ctx.messages) if each.kind == "response"), None)
        series = (last.metadata or {}).get(_SERIES) if last else None
        name = name_of(self._agent)
        self.run = run = AgentRun("pydantic_ai", _texts(prompt), series and str(series))
        async with run:
            await run.enter(self._agent, name, {name: tool_names(self._agent)})
            result: AgentRunResult[Any] = await handler()
            run.paused = isinstance(result.output, DeferredToolRequests)
            run.result, run.output = None if run.paused else result.output, result
            if run.paused:
                result.response.metadata = {**(result.response.metadata or {}), _SERIES: run.series}
        return result

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Any) -> Any:
        with self.run.context.entered():
            return await handler(node)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Any
    ) -> Any:
        with self.run.context.entered():  # A streamed request is made outside `wrap_node_run`.
            return await handler(request_context)


def _last_prompt(messages: Sequence[ModelMessage]) -> object:
    """What a tool returns as content is a user's part too, and is no prompt."""
    for message in reversed(messages):
        if not any(hasattr(part, "tool_call_id") for part in message.parts):
            for part in reversed(message.parts):
                if isinstance(part, UserPromptPart):
                    return part.content
    return None


def _texts(prompt: Any) -> object:
    if prompt is None or isinstance(prompt, str):
        return prompt
    parts = (part.content if isinstance(part, TextContent) else part for part in prompt)
    return [part for part in parts if isinstance(part, str)]
