"""Opens and closes a run, and follows it through handoffs and pauses."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from agents import (
    Agent,
    ItemHelpers,
    RunResult,
    RunResultStreaming,
    RunState,
    run,
    run_state,
)
from agents.items import HandoffOutputItem, ToolCallOutputItem
from agents.run_internal import run_loop, turn_resolution
from agents.run_internal.run_steps import (
    NextStepHandoff,
    NextStepRunAgain,
    QueueCompleteSentinel,
    SingleStepResult,
)

from sealtrail.adapter import Call, Original, aadmit, record_malformed
from sealtrail.adapter.agents import AgentRun, refusal
from sealtrail.errors import BadInput, Denied
from sealtrail.gate import marks_of
from sealtrail.openai_agents.names import check_names, name_of, outline_of
from sealtrail.openai_agents.patches import wrap
from sealtrail.openai_agents.tools import json_arguments, note_pause

_SERIES = "_sealtrail_series"  # On a paused result, its state, and that state's JSON.
_current: ContextVar[AgentRun | None] = ContextVar("sealtrail_agent_run", default=None)


def governed_run() -> AgentRun | None:
    found = _current.get()
    return found if found and found.context.frames else None


async def _enter(current: AgentRun, agent: Agent[Any]) -> None:
    await current.enter(agent, name_of(agent), outline_of(agent))
    for frame in current.context.frames:
        check_names(frame.gate, agent, frame.callers)


@asynccontextmanager
async def _running(first: Agent[Any], given: Any, state: Any) -> AsyncIterator[AgentRun]:
    """Even with no gate around it, as it may be handed to an agent that has one."""
    agents = [first]
    if state:
        given = state._original_input
        agents += [i.target_agent for i in state._session_items if isinstance(i, HandoffOutputItem)]
    async with AgentRun("openai_agents", _prompt(given), getattr(state, _SERIES, None)) as current:
        for at, agent in enumerate(agents):
            if at:
                current.hand_off()
            await _enter(current, agent)
        token = _current.set(current)
        try:
            with current.context.entered():
                yield current
        finally:
            _current.reset(token)


def _prompt(given: Any) -> object:
    """Of a conversation, what its user wrote."""
    if not isinstance(given, list):
        return given
    texts = []
    for item in given:
        if isinstance(item, dict) and item.get("role") == "user":
            content = item.get("content") or ""
            parts = [{"text": content}] if isinstance(content, str) else content
            texts += [part["text"] for part in parts if "text" in part]
    return texts


def _note_result(current: AgentRun, result: Any) -> None:
    current.result, current.output = result.final_output, result
    current.paused = (
        bool(result.interruptions) or getattr(result, "_cancel_mode", "") == "after_turn"
    )
    if current.paused and current.context.frames:
        setattr(result, _SERIES, current.series)
        note_pause()


@wrap(run.AgentRunner, "run")
async def _run(
    original: Original, /, self: Any, starting_agent: Any, input: Any, **more: Any
) -> Any:
    state = input if isinstance(input, RunState) else None
    async with _running(starting_agent, input, state) as current:
        result = await original(self, starting_agent, input, **more)
        _note_result(current, result)
    return result


@wrap(run, "start_streaming")
async def _stream(original: Original, /, **given: Any) -> None:
    """The task behind a streamed run."""
    result, state = given["streamed_result"], given["is_resumed_state"] and given["run_state"]
    try:
        async with _running(given["starting_agent"], given["starting_input"], state) as current:
            await original(**given)
            if isinstance(result._stored_exception, Exception):  # Its reader gets it from there.
                raise result._stored_exception
            _note_result(current, result)
    except Exception:
        if not result.is_complete:  # The run could not start, and its reader is waiting.
            result.is_complete = True
            result._event_queue.put_nowait(QueueCompleteSentinel())
        raise


@wrap(run, "run_single_turn", "resolve_interrupted_turn")
@wrap(run_loop, "run_single_turn_streamed", "resolve_interrupted_turn")
async def _turn(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (current := governed_run()) is None:
        return await original(*args, **kwargs)
    with current.context.entered():
        return await original(*args, **kwargs)


@wrap(turn_resolution, "execute_handoffs")
async def _handoff(original: Original, /, **step: Any) -> Any:
    """A handoff is a tool call. The agent that takes over is a delegate."""
    current = governed_run()
    result = await (_gated_handoff(current, original, step) if current else original(**step))
    if (current := _current.get()) and isinstance(result.next_step, NextStepHandoff):
        agent = result.next_step.new_agent
        current.hand_off()
        await _enter(current, agent)
    return result


async def _gated_handoff(current: AgentRun, original: Original, step: dict[str, Any]) -> Any:
    context, chosen = current.context, step["run_handoffs"][0]  # The SDK ignores any others.
    handoff, name, given = chosen.handoff, chosen.handoff.tool_name, chosen.tool_call.arguments
    try:
        args = json_arguments(given, handoff.input_json_schema, context).judged
    except BadInput as error:
        record_malformed(context, name, name, given, error)
        return _stay(step, str(error))
    call = Call("tool", context.actor, name, args, marks=marks_of(handoff))
    try:
        permit = await aadmit(call, context)
    except Denied as denial:
        return _stay(step, refusal(context, denial))
    if permit.repeated:
        return _stay(step, "This handoff was made before, and may be made only once.")
    try:
        inside = permit.inside()
        assert inside.running
        inside.running.note_model()  # What delegation returns is no source.
        with inside.entered():
            result = await original(**step)
    except BaseException as error:
        raise await permit.aend(permit.fail, error) from error.__cause__
    agent = getattr(result.next_step, "new_agent", None)
    await permit.aend(permit.finish, {"assistant": agent and name_of(agent)})
    return result


def _stay(step: dict[str, Any], message: str) -> SingleStepResult:
    """The agent reads `message` as the result of each handoff, and has another turn."""
    outputs = [
        ToolCallOutputItem(
            agent=step["public_agent"],
            output=message,
            raw_item=ItemHelpers.tool_call_output_item(each.tool_call, message),
        )
        for each in step["run_handoffs"]
    ]
    return SingleStepResult(
        original_input=step["original_input"],
        model_response=step["new_response"],
        pre_step_items=step["pre_step_items"],
        new_step_items=[*step["new_step_items"], *outputs],
        next_step=NextStepRunAgain(),
        tool_input_guardrail_results=list(step.get("tool_input_guardrail_results") or ()),
        tool_output_guardrail_results=list(step.get("tool_output_guardrail_results") or ()),
    )


@wrap(RunResult, "to_state")
@wrap(RunResultStreaming, "to_state")
def _to_state(original: Original, result: Any, /, *args: Any, **kwargs: Any) -> Any:
    state = original(result, *args, **kwargs)
    if series := getattr(result, _SERIES, None):
        setattr(state, _SERIES, series)
    return state


@wrap(RunState, "to_json")
def _to_json(original: Original, state: Any, /, **options: Any) -> Any:
    series = getattr(state, _SERIES, None)
    return original(state, **options) | ({_SERIES: series} if series else {})


@wrap(run_state, "_build_run_state_from_json")
async def _from_json(original: Original, /, *args: Any, **given: Any) -> Any:
    state = await original(*args, **given)
    if series := given["state_json"].get(_SERIES):
        setattr(state, _SERIES, str(series))
    return state
