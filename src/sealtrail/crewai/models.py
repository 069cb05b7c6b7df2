"""Gates each call of a model. Agents, planners, guardrails and memory all use `call` or `acall`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from crewai import BaseLLM
from crewai.types.usage_metrics import UsageMetrics

from sealtrail.adapter import (
    Context,
    ModelCall,
    Original,
    Tokens,
    aadmit_model,
    admit_model,
    current_context,
)
from sealtrail.crewai import patches
from sealtrail.crewai.events import on_event
from sealtrail.crewai.patches import wrap
from sealtrail.crewai.runs import started
from sealtrail.crewai.state import aborting, state_of


@dataclass
class _Request:
    """One call, with CrewAI's retries. Some providers only count usage, and some only announce."""

    model: str
    messages: Any
    reply: Any = None
    counted: list[Any] = field(default_factory=list)
    announced: list[Any] = field(default_factory=list)

    def tokens(self) -> Tokens | None:
        reports = (_total(each) for each in (self.announced, self.counted) if each)
        return max(reports, key=lambda each: each.input + each.output, default=None)

    def finish(self, call: ModelCall) -> None:
        prompt = {"messages": self.messages, "response": self.reply}
        call.finish(self.tokens(), prompt=lambda: prompt)


_request: ContextVar[_Request | None] = ContextVar("sealtrail_crewai_request", default=None)


def follow_model_classes() -> None:
    """Gate every class of model, also those that are defined later."""
    BaseLLM.__pydantic_init_subclass__ = classmethod(_gate_class)  # type: ignore[method-assign,assignment]
    _gate_class(BaseLLM)


def _gate_class(kind: Any, /, **_: Any) -> None:
    patches.install(kind)
    for child in kind.__subclasses__():
        _gate_class(child)


@wrap(BaseLLM, "call")
def _call(original: Original, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    with _requesting(llm, args, kwargs) as (context, request):
        if context is None:
            return original(llm, *args, **kwargs)
        with aborting():
            call = admit_model(context, llm.model, provider=_provider(llm))
        state_of(context).turn.models.add(llm.model)
        try:
            request.reply = original(llm, *args, **kwargs)
        except BaseException as error:
            call.fail(error, request.tokens())
            raise
        request.finish(call)
        return request.reply


@wrap(BaseLLM, "acall")
async def _acall(original: Original, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    with _requesting(llm, args, kwargs) as (context, request):
        if context is None:
            return await original(llm, *args, **kwargs)
        with aborting():
            call = await aadmit_model(context, llm.model, provider=_provider(llm))
        state_of(context).turn.models.add(llm.model)
        try:
            request.reply = await original(llm, *args, **kwargs)
        except BaseException as error:
            await call.aend(call.fail, error, request.tokens())
            raise
        await call.aend(request.finish, call)
        return request.reply


@contextmanager
def _requesting(
    llm: BaseLLM, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[Context | None, _Request]]:
    """Gives no context outside a gate, or for a call that was admitted already."""
    outer = _request.get()
    # A subclass calls its parent, `acall` may call `call`, and Azure's class calls OpenAI's.
    if outer and outer.model == llm.model and not (outer.counted or outer.announced):
        yield None, outer
        return
    request = _Request(llm.model, args[0] if args else kwargs.get("messages"))
    with started(llm.model):
        token = _request.set(request)
        try:
            yield current_context(), request
        finally:
            _request.reset(token)


@wrap(BaseLLM, "_track_token_usage_internal")
def _count(original: Original, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> None:
    request = _request.get()
    before = list(request.counted) if request else []
    original(llm, *args, **kwargs)
    if request and (usage := next(iter((*args, *kwargs.values())))):
        request.counted = [*before, usage]  # Once, even if the subclass has called its parent.


@on_event("llm_call_completed")
def _announce(context: Context, event: Any) -> None:
    if (request := _request.get()) and event.usage:
        request.announced.append(event.usage)


if hasattr(BaseLLM, "_counts_tokens_remotely"):

    @wrap(BaseLLM, "get_input_tokens_count")
    def _estimate(original: Original, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
        """To count a prompt, CrewAI sends it to the provider, which the policy may not allow."""
        context = current_context()
        unjudged = context and context.enforced and llm.model not in state_of(context).turn.models
        if unjudged and llm._counts_tokens_remotely():
            original = BaseLLM.get_input_tokens_count.__wrapped__  # type: ignore[attr-defined]
        return original(llm, *args, **kwargs)


def _total(usages: list[Any]) -> Tokens:
    return Tokens(*map(sum, zip(*map(_tokens, usages), strict=True)))


def _tokens(usage: Any) -> Tokens:
    if usage.get("inputTokens") is not None:  # Bedrock's, which older releases read as zero.
        read, written = (usage.get(f"cache{way}InputTokens") or 0 for way in ("Read", "Write"))
        sent = usage.get("inputTokens") + read + written
        return Tokens(sent, usage.get("outputTokens") or 0, read, written)
    known = UsageMetrics.from_provider_dict(usage) or UsageMetrics()
    sent, output, thinking = known.prompt_tokens, known.completion_tokens, known.reasoning_tokens
    if thinking > output:  # Then the provider has left it out of the output.
        output += thinking
    tokens = Tokens(sent, output, known.cached_prompt_tokens, known.cache_creation_tokens)
    return tokens.with_total(usage.get("total_tokens"))


def _provider(llm: BaseLLM) -> str | None:
    """For a model class of the user's own that names none, CrewAI guesses "openai"."""
    kind: type = type(llm)
    return llm.provider if llm.provider != "openai" or _comes_from_crewai(kind) else None


@lru_cache(maxsize=64)
def _comes_from_crewai(kind: type) -> bool:
    return any(
        base.__module__.startswith("crewai.") for base in kind.__mro__ if base is not BaseLLM
    )
