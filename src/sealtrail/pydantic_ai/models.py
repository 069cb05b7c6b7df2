"""Gates each request to a model, and records its tokens."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import AbstractNativeTool, MCPServerTool
from pydantic_ai.settings import ModelSettings

from sealtrail.adapter import Context, ModelCall, Tokens, aadmit_model, record_malformed
from sealtrail.adapter.agents import refuse_remote


def gated(model: Model, context: Context) -> Model:
    if not isinstance(model, FallbackModel):
        return _GatedModel(model, context)
    chain = copy.copy(model)  # Each of its models has a name and a price of its own.
    chain.models = [gated(each, context) for each in model.models]
    return chain


def remote_names(tools: Sequence[AbstractNativeTool]) -> list[str]:
    """What a policy might call the tools that the provider runs."""
    names = []
    for tool in tools:
        if isinstance(tool, MCPServerTool):
            names += [tool.id, *(tool.allowed_tools or ())]
        if tool.kind not in ("memory", "computer", "tool_search"):  # What acts here is a function.
            names.append(tool.kind)
    return names


class _GatedModel(WrapperModel):
    def __init__(self, model: Model, context: Context) -> None:
        super().__init__(model)
        self._context = context

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call = await self._admit(model_request_parameters)
        try:
            response = await super().request(messages, model_settings, model_request_parameters)
        except BaseException as error:
            await call.aend(call.fail, error)
            raise
        await self._finish(call, messages, model_request_parameters, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        call, stream = await self._admit(model_request_parameters), None
        try:
            async with super().request_stream(
                messages, model_settings, model_request_parameters, run_context
            ) as stream:
                yield stream
        except BaseException as error:
            await call.aend(call.fail, error, _tokens(stream.get()) if stream else None)
            raise
        await self._finish(call, messages, model_request_parameters, stream.get())

    async def _admit(self, parameters: ModelRequestParameters) -> ModelCall:
        external = [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        refuse_remote(self._context, remote_names(parameters.native_tools) + external)
        return await aadmit_model(self._context, self.model_name, provider=self.system)

    async def _finish(
        self,
        call: ModelCall,
        messages: list[ModelMessage],
        parameters: ModelRequestParameters,
        response: ModelResponse,
    ) -> None:
        def prompt() -> object:
            return {"messages": messages, "response": response}

        remote = [part.tool_name for part in response.parts if isinstance(part, NativeToolCallPart)]
        meta = {"provider_tools": remote} if remote else None
        await call.aend(call.finish, _tokens(response), prompt=prompt, meta=meta)
        for asked in response.tool_calls:  # No tool hook is told of these.
            if asked.tool_name not in parameters.tool_defs:
                record_malformed(self._context, None, asked.tool_name, asked.args, "Unknown tool")


def _tokens(response: ModelResponse) -> Tokens | None:
    used = response.usage
    counts = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    return Tokens(*counts) if any(counts) else None
