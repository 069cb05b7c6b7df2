"""Records model calls and reasoning steps as they happen, and stops a halted agent."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from crewai import Agent, BaseLLM
from crewai.agents.parser import AgentFinish
from crewai.events.event_bus import crewai_event_bus
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.events.types.agent_events import AgentExecutionErrorEvent
from crewai.events.types.llm_events import (
    LLMCallCompletedEvent,
    LLMCallFailedEvent,
    LLMCallStartedEvent,
)
from crewai.events.types.logging_events import AgentLogsExecutionEvent
from crewai.hooks import tool_hooks
from crewai.hooks.dispatch import InterceptionPoint
from crewai.hooks.llm_hooks import model_call_hooks_already_dispatched
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities import agent_utils
from crewai.utilities.string_utils import sanitize_tool_name

from sealtrail.adapter import Context, Original, current_context, record
from sealtrail.crewai.names import tool_name
from sealtrail.crewai.patches import wrap
from sealtrail.crewai.state import Halted, state_of
from sealtrail.crewai.tools import refund_denied_use

_LABEL = re.compile(
    r"^[ \t*]{0,8}(Thought|Action Input|Action|Observation|Final Answer)[ \t*]{0,4}:\*{0,2}", re.M
)
_PLAIN_NAME = re.compile(r"[\w.-]{1,64}")
_sanitized = lru_cache(maxsize=1024)(sanitize_tool_name)

_listening: ContextVar[bool] = ContextVar("sealtrail_crewai_listening", default=False)
_model_called: ContextVar[int | None] = ContextVar("sealtrail_crewai_model_called", default=None)


@contextmanager
def watching() -> Iterator[None]:
    """Follow the events of this context, and no others.

    Bus handlers run late and out of order. A sink runs inline, so a model call's tokens are
    counted before the next decision.
    """
    with ExitStack() as stack:
        if not _listening.get():
            stack.callback(_listening.reset, _listening.set(True))
            stack.callback(reset_stream_sinks, add_stream_sink(_on_event))
        yield


def _observe(observer: Callable[..., None], *subjects: Any) -> None:
    """If what has happened cannot be recorded, nothing more may start."""
    if context := current_context():
        with context.recording():
            observer(context, *subjects)


def _stop_if_halted() -> None:
    if (context := current_context()) and (obstacle := context.obstacle()):
        raise Halted(obstacle)


@wrap(Agent, "_check_execution_error")
def _agent_failed(original: Original, agent: Agent, /, e: Exception, task: Any) -> Any:
    """CrewAI announces no end for an aborted agent, and then warns of unpaired events."""
    if isinstance(e, Halted):
        crewai_event_bus.emit(agent, AgentExecutionErrorEvent(agent=agent, task=task, error=str(e)))
    return original(agent, e, task)


def _on_event(source: Any, event: Any) -> None:
    if observer := _OBSERVERS.get(type(event)):
        _observe(observer, source, event)


@wrap(agent_utils, "_setup_before_llm_call_hooks")
def _before_turn(original: Original, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    _stop_if_halted()
    proceed = original(executor, *args, **kwargs)
    if proceed and executor:
        _observe(_before_model, executor.llm.model)
    return proceed


@wrap(agent_utils, "_setup_after_llm_call_hooks")
def _after_turn(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    reply = original(*args, **kwargs)
    _observe(_after_model, reply)
    return reply


@wrap(BaseLLM, "_invoke_before_llm_call_hooks")
def _before_other_call(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Planning, summaries and a user's own code call the model outside an agent's turn."""
    _stop_if_halted()
    return original(*args, **kwargs)


@wrap(BaseLLM, "_invoke_after_llm_call_hooks")
def _after_other_call(
    original: Original, llm: BaseLLM, /, messages: Any, response: Any, from_agent: Any = None
) -> Any:
    reply = original(llm, messages, response, from_agent)
    context = current_context()
    if (
        context
        and from_agent is state_of(context).agent
        and not model_call_hooks_already_dispatched()
    ):
        _observe(_after_model, reply)
    return reply


@wrap(tool_hooks, "dispatch")
def _after_action(original: Original, point: Any, hook: Any, /, **kwargs: Any) -> Any:
    result = original(point, hook, **kwargs)
    if point is InterceptionPoint.POST_TOOL_CALL:
        _observe(_after_tool, hook)
        _stop_if_halted()
    return result


def _model_started(context: Context, llm: Any, event: LLMCallStartedEvent) -> None:
    _model_called.set(time.perf_counter_ns())


def _model_ended(
    context: Context, llm: Any, event: LLMCallCompletedEvent | LLMCallFailedEvent
) -> None:
    began = _model_called.get()
    meta: dict[str, Any] = {"provider": provider} if (provider := _provider(llm)) else {}
    if began is not None:
        _model_called.set(None)
        meta["duration_us"] = (time.perf_counter_ns() - began) // 1000
    if isinstance(event, LLMCallFailedEvent):
        if began is not None:  # CrewAI may report one failure at several levels.
            state_of(context).turn.unreported_model = None
            failure = {"message": event.error}
            record(context, "model.call", failure, name=event.model, meta=meta | {"failed": True})
        return
    state_of(context).turn.unreported_model = None
    if usage := UsageMetrics.from_provider_dict(event.usage):
        meta |= {"input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens}
    prompt = {"messages": event.messages, "response": event.response}
    record(context, "model.call", None, name=event.model, meta=meta, prompt=lambda: prompt)


def _provider(llm: Any) -> str | None:
    """For a model class of the user's own that names none, CrewAI guesses "openai"."""
    provider: str | None = getattr(llm, "provider", None)
    kind: type = type(llm)
    return provider if provider != "openai" or _comes_from_crewai(kind) else None


@lru_cache(maxsize=64)
def _comes_from_crewai(kind: type) -> bool:
    return any(
        base.__module__.startswith("crewai.") for base in kind.__mro__ if base is not BaseLLM
    )


def _log_silent_model(context: Context) -> None:
    """A custom model need not announce its calls. Their tokens are then unknown."""
    if model := state_of(context).turn.unreported_model:
        state_of(context).turn.unreported_model = None
        record(context, "model.call", None, name=model)


def _before_model(context: Context, model: str) -> None:
    if action := state_of(
        context
    ).turn.action:  # It named no real tool, or its input could not be read.
        _log_step(context, *action, None)
    state_of(context).turn.unreported_model = model


def _after_model(context: Context, reply: Any) -> None:
    """Reads a ReAct reply for its thought and action, and for observations that it made up."""
    _log_silent_model(context)
    if state_of(context).agent is None or not isinstance(reply, str):
        return
    opening, *parts = _LABEL.split(reply)
    sections = [(label, text.strip()) for label, text in zip(parts[::2], parts[1::2], strict=True)]
    answers = any(label == "Final Answer" for label, _ in sections)
    thought, action, given = opening.strip(), None, ""
    turn = state_of(context).turn
    for label, text in sections:
        if label == "Thought":
            thought = text
        elif label == "Action":
            action, given = text, ""
        elif label == "Action Input" and action:
            given = text
            if not answers and not turn.action:  # CrewAI runs the first action, and no other.
                turn.thought, turn.action, action = thought, (action, given), None
        elif label == "Observation" and action:
            if _observation_key(action, text) not in turn.observed:
                step = {"thought": thought, "action": action, "input": given, "observation": text}
                record(context, "step", step, meta={"claimed_tool": _claimed_name(context, action)})
            action = None
        elif label == "Final Answer":
            turn.thought = thought


def _claimed_name(context: Context, action: str) -> str:
    """A record's meta is permanent, so free text from the model stays out of it."""
    executor = getattr(state_of(context).agent, "agent_executor", None)
    for tool in getattr(executor, "original_tools", None) or state_of(context).agent.tools or ():
        if _sanitized(tool.name) == sanitize_tool_name(action):
            return tool_name(tool)
    return action if _PLAIN_NAME.fullmatch(action) else "unknown"


def _observation_key(action: str, observation: str) -> int:
    return hash((_sanitized(action), observation.strip()))


def _after_tool(context: Context, hook: Any) -> None:
    name = hook.tool_name
    state_of(context).turn.observed.add(_observation_key(name, str(hook.tool_result)))
    if hook.tool is not None:
        refund_denied_use(hook.tool)
        name = tool_name(hook.tool._original_tool or hook.tool)
    _log_step(context, name, hook.tool_input, hook.tool_result)


def _log_step(context: Context, action: str, given: Any, observation: Any) -> None:
    turn = state_of(context).turn
    step = {"thought": turn.thought, "action": action, "input": given, "observation": observation}
    turn.thought, turn.action = "", None
    record(context, "step", step)


def _agent_spoke(context: Context, source: Any, event: AgentLogsExecutionEvent) -> None:
    if isinstance(finish := event.formatted_answer, AgentFinish):
        thought, state_of(context).turn.thought = state_of(context).turn.thought, ""
        record(context, "step", {"thought": thought, "answer": finish.output})


_OBSERVERS: dict[type, Callable[[Context, Any, Any], None]] = {
    LLMCallStartedEvent: _model_started,
    LLMCallCompletedEvent: _model_ended,
    LLMCallFailedEvent: _model_ended,
    AgentLogsExecutionEvent: _agent_spoke,
}
