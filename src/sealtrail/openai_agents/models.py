"""Gates each request to a model, and records its tokens."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

import agents
from agents.run_internal import run_loop

from sealtrail.adapter import Context, ModelCall, Original, Tokens, aadmit_model
from sealtrail.adapter.agents import refuse_remote
from sealtrail.openai_agents.patches import wrap
from sealtrail.openai_agents.runs import governed_run

_GATED = (
    *(agents.FunctionTool, agents.CustomTool, agents.LocalShellTool),
    *(agents.ApplyPatchTool, agents.ComputerTool),
)
_ONLY_REACH_OTHERS = (agents.ToolSearchTool, agents.ProgrammaticToolCallingTool)
_REMOTE_CALLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


def remote_names(tools: Sequence[Any]) -> list[str]:
    """What a policy might call the tools that the provider runs."""
    names = []
    for tool in tools:
        if isinstance(tool, _GATED + _ONLY_REACH_OTHERS):
            continue
        if isinstance(tool, agents.HostedMCPTool):
            allowed: Any = tool.tool_config.get("allowed_tools") or ()
            names += allowed.get("tool_names", ()) if isinstance(allowed, dict) else allowed
            names.append(tool.tool_config["server_label"])
        if not (isinstance(tool, agents.ShellTool) and tool.executor):  # That one runs here.
            names.append(tool.name)
    return names


@wrap(run_loop, "get_model")
def _get_model(original: Original, /, *args: Any) -> Any:
    model, current = original(*args), governed_run()
    return _GatedModel(model, current.context) if current else model


class _GatedModel:
    """Stands in for the model, as the hooks are told of neither its name, retries nor errors."""

    def __init__(self, model: Any, context: Context) -> None:
        self._gated, self._context = model, context

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._gated)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gated, name)

    async def get_response(self, **request: Any) -> Any:
        call = await self._admit(request["tools"])
        try:
            response = await self._gated.get_response(**request)
        except BaseException as error:
            await call.aend(call.fail, error)
            raise
        await _finish(call, request["system_instructions"], request["input"], response)
        return response

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        instructions, items, _, tools, *_ = args
        call = await self._admit(tools)
        try:
            async with aclosing(self._gated.stream_response(*args, **options)) as events:
                async for event in events:
                    if event.type == _ENDS[0]:  # Before the SDK acts on it.
                        await _finish(call, instructions, items, event.response)
                    elif event.type in _ENDS:
                        error = agents.ModelBehaviorError(event.type)
                        await call.aend(call.fail, error, _tokens(event.response.usage))
                    yield event
        except BaseException as error:
            await call.aend(call.fail, error)
            raise
        await call.aend(call.fail, agents.ModelBehaviorError("The stream had no final response."))

    async def _admit(self, tools: Sequence[Any]) -> ModelCall:
        refuse_remote(self._context, remote_names(tools))
        kind, name = type(self._gated).__name__, getattr(self._gated, "model", None)
        provider = "openai" if kind.startswith("OpenAI") else None
        name = name if isinstance(name, str) else kind
        return await aadmit_model(self._context, name, provider=provider)


async def _finish(call: ModelCall, instructions: object, items: object, response: Any) -> None:
    def prompt() -> object:
        return {"instructions": instructions, "messages": items, "response": response.output}

    kinds = (str(getattr(item, "type", "")).removesuffix("_call") for item in response.output)
    remote = [kind for kind in kinds if kind in _REMOTE_CALLS]
    meta = {"provider_tools": remote} if remote else None
    await call.aend(call.finish, _tokens(response.usage), prompt=prompt, meta=meta)


def _tokens(usage: Any) -> Tokens | None:
    if not (usage and (usage.input_tokens or usage.output_tokens)):
        return None
    details = usage.input_tokens_details
    cache = (getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Tokens(usage.input_tokens, usage.output_tokens, *cache).with_total(usage.total_tokens)
