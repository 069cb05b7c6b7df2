"""Gates each call of a model, and records it as it ends.

Every way to call a LangChain model tells a callback manager before the request, and tells the
managers that this returns how the call ended. A handler could not wait for the gate in async code.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from langchain_core import callbacks
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from sealtrail.adapter import (
    Context,
    ModelCall,
    Original,
    Tokens,
    aadmit_model,
    admit_model,
    current_context,
    record,
    record_malformed,
)
from sealtrail.errors import Denied
from sealtrail.langgraph.invocations import context_in, state_of, stop_if_halted
from sealtrail.langgraph.patches import wrap
from sealtrail.langgraph.states import message_content

_nodes: WeakValueDictionary[str, Context] = WeakValueDictionary()
_NODE = "langgraph_checkpoint_ns"
_REQUEST = "_sealtrail_request"


def follow(config: Any, context: Context) -> None:
    """For a model that is called with the node's config, on a thread that has no context."""
    _nodes[config["metadata"][_NODE]] = context


@dataclass
class _Request:
    context: Context
    call: ModelCall
    prompt: Any

    def finish(self, response: LLMResult) -> None:
        context, reply = self.context, _reply(response)

        def shown() -> dict[str, Any]:
            messages = [self.prompt] if isinstance(self.prompt, str) else self.prompt
            return {"messages": list(map(_shown, messages)), "response": _shown(reply)}

        if (getattr(reply, "usage_metadata", None) or {}).get("total_cost") == 0:
            # That is how LangChain marks a reply from its cache.
            self.call.finish(Tokens(), prompt=shown, meta={"cached": True})
        else:
            self.call.finish(_tokens_in(response), prompt=shown)
        if isinstance(reply, AIMessage) and (reply.tool_calls or reply.invalid_tool_calls):
            for broken in reply.invalid_tool_calls:
                record_malformed(context, None, broken["name"], broken["args"], broken["error"])
            for execution in state_of(context).executions[:1] if reply.tool_calls else ():
                execution.thoughts[str(reply.tool_calls[0]["id"])] = str(reply.text)
        elif reply is not None:
            answer = str(reply.text) if isinstance(reply, BaseMessage) else reply
            record(context, "step", {"thought": "", "answer": answer})

    def fail(self, error: BaseException, response: LLMResult | None = None, **_: Any) -> None:
        """A stream may break after its tokens were told."""
        self.call.fail(error, _tokens_in(response) if response else None)


@contextmanager
def _asking(context: Context, admitted: list[_Request]) -> Iterator[None]:
    """A denial ends the node, whatever retries, fallbacks or handlers are around the model."""
    try:
        yield
    except BaseException as error:
        for request in admitted:  # The rest of a batch.
            request.fail(error)
        if isinstance(error, Denied) and (node := state_of(context).node):
            node.denial = node.denial or error
        if isinstance(error, Exception):
            stop_if_halted(context)
        raise


def _started(manager: Any, serialized: Any) -> tuple[Context | None, Any, Any]:
    """The context of a call, and the names of its model and provider."""
    metadata = manager.metadata
    context = current_context() or _nodes.get(metadata.get(_NODE, ""))
    model = metadata.get("ls_model_name") or (serialized or {}).get("name")
    return context, model, metadata.get("ls_provider")


@wrap(callbacks.CallbackManager, "on_chat_model_start", "on_llm_start")
def _start(
    original: Original, manager: Any, /, serialized: Any, prompts: Any, *args: Any, **kwargs: Any
) -> Any:
    context, model, provider = _started(manager, serialized)
    if context is None:
        return original(manager, serialized, prompts, *args, **kwargs)
    requests: list[_Request] = []
    with _asking(context, requests):
        for prompt in prompts:
            call = admit_model(context, model, provider=provider)
            requests.append(_Request(context, call, prompt))
        return _attached(requests, original(manager, serialized, prompts, *args, **kwargs))


@wrap(callbacks.AsyncCallbackManager, "on_chat_model_start", "on_llm_start")
async def _astart(
    original: Original, manager: Any, /, serialized: Any, prompts: Any, *args: Any, **kwargs: Any
) -> Any:
    context, model, provider = _started(manager, serialized)
    if context is None:
        return await original(manager, serialized, prompts, *args, **kwargs)
    requests: list[_Request] = []
    with _asking(context, requests):
        for prompt in prompts:
            call = await aadmit_model(context, model, provider=provider)
            requests.append(_Request(context, call, prompt))
        return _attached(requests, await original(manager, serialized, prompts, *args, **kwargs))


def _attached(requests: list[_Request], managers: list[Any]) -> list[Any]:
    for request, manager in zip(requests, managers, strict=True):
        vars(manager)[_REQUEST] = request
    return managers


def _end(how: Any, original: Original, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    if request := vars(manager).pop(_REQUEST, None):
        how(request, *args, **kwargs)
    return original(manager, *args, **kwargs)


async def _aend(how: Any, original: Original, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    if request := vars(manager).pop(_REQUEST, None):
        await request.call.aend(how, request, *args, **kwargs)
    return await original(manager, *args, **kwargs)


for _name, _how in (("on_llm_end", _Request.finish), ("on_llm_error", _Request.fail)):
    wrap(callbacks.CallbackManagerForLLMRun, _name)(partial(_end, _how))
    wrap(callbacks.AsyncCallbackManagerForLLMRun, _name)(partial(_aend, _how))


with suppress(ImportError):  # Newer releases have decision models, which report as chains do.
    from langchain_core.decisions import BaseDecisionModel

    @wrap(BaseDecisionModel, "invoke")
    def _decide(
        original: Original, model: Any, /, input: Any, config: Any = None, **kw: Any
    ) -> Any:
        if (context := context_in(config)) is None:
            return original(model, input, config, **kw)
        with _asking(context, []):
            call = admit_model(context, model.model, provider=model._provider)
        try:
            response = original(model, input, config, **kw)
        except BaseException as error:
            call.fail(error)
            raise
        _decided(call, input, response)
        return response

    @wrap(BaseDecisionModel, "ainvoke")
    async def _adecide(
        original: Original, model: Any, /, input: Any, config: Any = None, **kw: Any
    ) -> Any:
        if (context := context_in(config)) is None:
            return await original(model, input, config, **kw)
        with _asking(context, []):
            call = await aadmit_model(context, model.model, provider=model._provider)
        try:
            response = await original(model, input, config, **kw)
        except BaseException as error:
            await call.aend(call.fail, error)
            raise
        await call.aend(_decided, call, input, response)
        return response


def _decided(call: ModelCall, request: Any, response: Any) -> None:
    tokens = _tokens(response.usage) if response.usage else None
    call.finish(tokens, prompt=lambda: {"messages": request, "response": response.answers})


def _reply(response: LLMResult) -> BaseMessage | str | None:
    """The first choice. Where there are several, each carries the usage of them all."""
    first = next((choice for choices in response.generations for choice in choices), None)
    return getattr(first, "message", first.text) if first else None


def _tokens_in(response: LLMResult) -> Tokens | None:
    if usage := getattr(_reply(response), "usage_metadata", None):
        return _tokens(usage)
    if (usage := (response.llm_output or {}).get("token_usage")) is None:
        return None
    # Of a batch of plain prompts, the first has the usage of them all, and the others an empty one.
    usage = usage if isinstance(usage, dict) else vars(usage)
    tokens = Tokens(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0)
    return tokens.with_total(usage.get("total_tokens"))


def _tokens(usage: Mapping[str, Any]) -> Tokens:
    details = usage.get("input_token_details") or {}
    cache = details.get("cache_read") or 0, details.get("cache_creation") or 0
    tokens = Tokens(usage["input_tokens"], usage["output_tokens"], *cache)
    return tokens.with_total(usage.get("total_tokens"))


def _shown(message: object) -> object:
    return message_content(message) if isinstance(message, BaseMessage) else message
