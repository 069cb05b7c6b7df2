"""Records model calls as they end, so that their tokens count in the very next decision."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from sealtrail.adapter import Context, current_context, record
from sealtrail.langgraph.invocations import state_of, stop_if_halted
from sealtrail.langgraph.states import message_content
from sealtrail.trail.run import error_content

_nodes: WeakValueDictionary[str, Context] = WeakValueDictionary()
_NODE = "langgraph_checkpoint_ns"


@dataclass(eq=False)
class _Begun:
    context: Context
    model: str | None
    provider: str | None
    prompt: list[Any]
    at: int


class _Listener(BaseCallbackHandler):
    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        # Each run holds its own, so that a call whose end is never told is not kept for ever.
        self._begun: WeakValueDictionary[UUID, _Begun] = WeakValueDictionary()

    def on_chat_model_start(self, serialized: Any, messages: list[Any], **details: Any) -> None:
        self._begin(serialized, messages[0], details)

    def on_llm_start(self, serialized: Any, prompts: list[str], **details: Any) -> None:
        self._begin(serialized, prompts, details)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if begun := self._end(run_id):
            with begun.context.recording():
                _record(begun, response)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if begun := self._end(run_id):
            partial = details.get("response")  # A stream may break after its tokens were told.
            meta = {**_meta(begun), **(_tokens(partial) if partial else {}), "failed": True}
            record(begun.context, "model.call", error_content(error), name=begun.model, meta=meta)

    def _begin(self, serialized: Any, prompt: list[Any], details: dict[str, Any]) -> None:
        metadata = details.get("metadata") or {}
        if context := current_context() or _nodes.get(metadata.get(_NODE, "")):
            stop_if_halted(context)
            model = metadata.get("ls_model_name") or (serialized or {}).get("name")
            begun = _Begun(
                context, model, metadata.get("ls_provider"), prompt, time.perf_counter_ns()
            )
            self._begun[details["run_id"]] = begun
            state_of(context).executions[0].model_calls.add(begun)

    def _end(self, run_id: UUID) -> _Begun | None:
        if begun := self._begun.pop(run_id, None):
            state_of(begun.context).executions[0].model_calls.discard(begun)
        return begun


_LISTENER = _Listener()
_listener: ContextVar[BaseCallbackHandler | None] = ContextVar("sealtrail_models", default=None)
register_configure_hook(_listener, inheritable=True)


@contextmanager
def listening() -> Iterator[None]:
    """LangChain adds the listener to whatever callbacks the user gives, at any depth."""
    token = _listener.set(_LISTENER)
    try:
        yield
    finally:
        _listener.reset(token)


def follow(config: Any, context: Context) -> None:
    """For a model that is called with the node's config, on a thread that has no context."""
    _nodes[config["metadata"][_NODE]] = context


def _record(begun: _Begun, response: LLMResult) -> None:
    context, reply = begun.context, _reply(response)

    def prompt() -> dict[str, Any]:
        return {"messages": list(map(_shown, begun.prompt)), "response": _shown(reply)}

    meta = {**_meta(begun), **_tokens(response)}
    record(context, "model.call", None, prompt=prompt, name=begun.model, meta=meta)
    if isinstance(reply, AIMessage) and reply.tool_calls:
        if reply.text:
            state_of(context).executions[0].thoughts[str(reply.tool_calls[0]["id"])] = str(
                reply.text
            )
    elif reply is not None:
        answer = str(reply.text) if isinstance(reply, BaseMessage) else reply
        record(context, "step", {"thought": "", "answer": answer})


def _reply(response: LLMResult) -> BaseMessage | str | None:
    """The first choice. Where there are several, each carries the usage of them all."""
    first = next((choice for choices in response.generations for choice in choices), None)
    return getattr(first, "message", first.text) if first else None


def _tokens(response: LLMResult) -> dict[str, Any]:
    """As the provider reported them. None are made up, and a cached reply spent none."""
    if usage := getattr(_reply(response), "usage_metadata", None):
        if usage.get("total_cost") == 0:  # How LangChain marks a reply from its cache.
            return {"cached": True}
        return {name: usage.get(name) for name in ("input_tokens", "output_tokens")}
    if usage := (response.llm_output or {}).get("token_usage"):
        usage = usage if isinstance(usage, dict) else vars(usage)
        read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
        return {"input_tokens": read, "output_tokens": written}
    return {}


def _meta(begun: _Begun) -> dict[str, Any]:
    provider = {"provider": begun.provider} if begun.provider else {}
    return {"duration_us": (time.perf_counter_ns() - begun.at) // 1000, **provider}


def _shown(message: object) -> object:
    return message_content(message) if isinstance(message, BaseMessage) else message
