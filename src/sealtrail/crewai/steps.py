"""Records an agent's steps: what it thought, tried, saw and answered."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from crewai import BaseLLM
from crewai.agents.parser import AgentFinish
from crewai.hooks.llm_hooks import model_call_hooks_already_dispatched
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason
from crewai.utilities import agent_utils, tool_utils
from crewai.utilities.string_utils import sanitize_tool_name

from sealtrail.adapter import Context, Original, current_context, record, record_malformed
from sealtrail.crewai.events import observe, on_event
from sealtrail.crewai.names import tool_name
from sealtrail.crewai.patches import agent_executor, wrap
from sealtrail.crewai.state import state_of

_LABEL = re.compile(
    r"^[ \t*]{0,8}(Thought|Action Input|Action|Observation|Final Answer)[ \t*]{0,4}:\*{0,2}", re.M
)
_PLAIN_NAME = re.compile(r"[\w.-]{1,64}")
_sanitized = lru_cache(maxsize=1024)(sanitize_tool_name)


@wrap(agent_utils, "_setup_after_llm_call_hooks")
def _after_turn(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    reply = original(*args, **kwargs)
    observe(_read_reply, reply)
    return reply


@wrap(BaseLLM, "_invoke_after_llm_call_hooks")
def _after_planned_turn(
    original: Original, llm: BaseLLM, /, messages: Any, response: Any, from_agent: Any = None
) -> Any:
    """The steps of a plan call the model outside the agent's own loop."""
    reply, context = original(llm, messages, response, from_agent), current_context()
    is_agents = context and from_agent is state_of(context).agent
    if is_agents and not model_call_hooks_already_dispatched():
        observe(_read_reply, reply)
    return reply


def _read_reply(context: Context, reply: Any) -> None:
    """Reads a ReAct reply for its thought and action, and for observations that it made up."""
    state = state_of(context)
    if state.agent is None or not isinstance(reply, str):
        return
    turn = state.turn
    if turn.action:  # The last one named no real tool, or its input could not be read.
        _record_step(context, *turn.action, None)
    opening, *parts = _LABEL.split(reply)
    sections = [(label, text.strip()) for label, text in zip(parts[::2], parts[1::2], strict=True)]
    answers = any(label == "Final Answer" for label, _ in sections)
    thought, action, given = opening.strip(), None, ""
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
                # A record's meta is permanent, so free text from the model stays out of it.
                plain = action if _PLAIN_NAME.fullmatch(action) else "unknown"
                meta = {"claimed_tool": _real_name(context, action) or plain}
                record(context, "step", step, meta=meta)
            action = None
        elif label == "Final Answer":
            turn.thought = thought


def record_action(context: Context, hook: Any) -> None:
    """`hook` is what CrewAI gives to its hooks after a tool."""
    name = hook.tool_name
    state_of(context).turn.observed.add(_observation_key(name, str(hook.tool_result)))
    if hook.tool is not None:
        name = tool_name(hook.tool._original_tool or hook.tool)
    _record_step(context, name, hook.tool_input, hook.tool_result)


def _record_step(context: Context, action: str, given: Any, observation: Any) -> None:
    turn = state_of(context).turn
    step = {"thought": turn.thought, "action": action, "input": given, "observation": observation}
    turn.thought, turn.action = "", None
    record(context, "step", step)


@on_event("agent_logs_execution")
def _record_answer(context: Context, event: Any) -> None:
    if isinstance(finish := event.formatted_answer, AgentFinish):
        turn = state_of(context).turn
        thought, turn.thought = turn.thought, ""
        record(context, "step", {"thought": thought, "answer": finish.output})


@on_event("llm_guardrail_completed")
def _record_rejection(context: Context, event: Any) -> None:
    if not event.success:
        step = {"action": "guardrail", "observation": f"The answer was rejected: {event.error}"}
        record(context, "step", step, meta={"guardrail": "rejected"})


@wrap(agent_executor, "handle_tool_failure")
@wrap(agent_utils, "handle_tool_failure")
@wrap(tool_utils, "handle_tool_failure")
def _call_failed(original: Original, failure: ToolFailure, /, **call: Any) -> Any:
    """A malformed call never reaches the gate. CrewAI's event for it can be switched off."""
    context, tool, given = current_context(), call.get("tool"), call.get("tool_args")
    raised = failure.reason is ToolFailureReason.EXCEPTION
    if context and (tool is None or (raised and not _accepts(tool, given))):
        asked = call["tool_name"]
        record_malformed(context, _real_name(context, asked), asked, given, failure.message)
    return original(failure, **call)


def _accepts(tool: Any, given: Any) -> bool:
    try:
        tool._parse_args(given)
    except ValueError:
        return False
    return True


def _real_name(context: Context, asked: str) -> str | None:
    agent = state_of(context).agent
    executor = getattr(agent, "agent_executor", None)
    for tool in getattr(executor, "original_tools", None) or getattr(agent, "tools", None) or ():
        if _sanitized(tool.name) == sanitize_tool_name(asked):
            return tool_name(tool)
    return None


def _observation_key(action: str, observation: str) -> int:
    return hash((_sanitized(action), observation.strip()))
