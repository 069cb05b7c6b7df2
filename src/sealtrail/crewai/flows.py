"""Gates a Flow's methods as tasks, and follows a Flow across a pause for human feedback."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.runtime import Flow

from sealtrail import gate
from sealtrail.adapter import (
    Context,
    FrameworkRun,
    Original,
    current_context,
    record_pause,
    record_resume,
)
from sealtrail.crewai.patches import AgentExecutor, wrap
from sealtrail.crewai.runs import FRAMEWORK, require_policy, started
from sealtrail.crewai.state import answer_in, entered
from sealtrail.crewai.tasks import Attempt
from sealtrail.crewai.workers import in_own_thread, may_wait
from sealtrail.gate import Series
from sealtrail.gate.accounts import series_of
from sealtrail.trail import new_id

_RUNS_TOOLS = ("execute_native_tool", "execute_tool_action", "execute_todo_sequential")
_PAUSED = "sealtrail"  # In the feedback request's metadata, which CrewAI stores with the Flow.
_joining = threading.Lock()


@wrap(Flow, "kickoff_async")
async def _kickoff(
    original: Original, flow: Flow[Any], /, inputs: Any = None, *args: Any, **kwargs: Any
) -> Any:
    body = partial(original, flow, inputs, *args, **kwargs)
    # A stream and a checkpoint each come here again, when the work begins.
    if type(flow).is_crewai_internal or flow.stream or kwargs.get("from_checkpoint"):
        return await body()
    return await _run(flow, body, inputs, None)


@wrap(Flow, "resume_async")
async def _resume(original: Original, flow: Flow[Any], /, feedback: str = "") -> Any:
    paused = flow.pending_feedback.metadata.get(_PAUSED, {}) if flow.pending_feedback else {}
    if paused.get("policy"):
        require_policy(
            "This Flow was paused under a policy. Resume it inside `with governed(trail, policy):`."
        )
    body = partial(original, flow, feedback)
    return await _run(flow, body, {"feedback": feedback}, paused.get("series"))


async def _run(
    flow: Flow[Any], body: Callable[[], Awaitable[Any]], inputs: Any, account: str | None
) -> Any:
    with started(flow._definition.name, inputs) as keep, ExitStack() as stack:
        context = current_context()
        run = _nearest_run(context)
        may_pause = any(method.human_feedback for method in flow._definition.methods.values())
        if not (context and run and may_pause):
            return keep(await body())
        if not (joined := _join(run, account)):
            name = flow._definition.name
            run = FrameworkRun(run.options, context, FRAMEWORK, name=name, inputs=inputs)
            stack.enter_context(run.opened())
            stack.enter_context(entered(run.context))
            joined = _join(run, account)
        if account:
            record_resume(run.context, account)
        output = None
        try:
            return keep(output := await body())
        finally:
            if isinstance(output, HumanFeedbackPending):
                record_pause(run.context)
            else:  # A resume that fails before it has taken the feedback can be tried again.
                for series in joined:
                    series.finished = flow.pending_feedback is None


def _join(run: FrameworkRun, account: str | None) -> list[Series]:
    """Totals and history outlast a pause, so the Flow needs a run that holds no other work."""
    runs = [each.run for each in (run, run.around) if each]  # `around` is the launcher's.
    with _joining:
        if series := list(filter(None, map(series_of, runs))):
            return series if series[0].account == account else []
        used = any(run.run.stats[name] for name in ("tasks", "tool_calls", "model_calls"))
        return [] if used else [Series(each, account or run.run.id) for each in runs]


def _nearest_run(context: Context | None) -> FrameworkRun | None:
    runs = reversed(context.governed_runs) if context else ()
    return next((run for run in runs if isinstance(run, FrameworkRun)), None)


@wrap(Flow, "_execute_method")
async def _method(
    original: Original, flow: Flow[Any], name: str, method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """CrewAI's agent executor is a Flow too. Its methods are no tasks, but some run tools."""
    context = current_context()
    if context and not type(flow).is_crewai_internal:
        try:
            return await original(flow, name, _gated(context, flow, name, method), *args, **kwargs)
        except HumanFeedbackPending as pause:
            _note_pause(context, pause)
            raise
    if (
        context
        and name in _RUNS_TOOLS
        and isinstance(flow, AgentExecutor)
        and may_wait(context.gates, flow.original_tools)
    ):
        method = partial(in_own_thread, method)
    return await original(flow, name, method, *args, **kwargs)


def _note_pause(context: Context, pause: HumanFeedbackPending) -> None:
    series = (run := _nearest_run(context)) and series_of(run.run)
    paused = {"policy": context.enforced, "series": series.account if series else None}
    pause.context.metadata = {**pause.context.metadata, _PAUSED: paused}


def _gated(context: Context, flow: Flow[Any], name: str, method: Any) -> Any:
    marks = gate.marks_of(getattr(type(flow), name, None)) | gate.marks_of(method)
    in_thread = in_own_thread if may_wait(context.gates, ()) else asyncio.to_thread

    async def gated(*args: Any, **kwargs: Any) -> Any:
        async def body() -> Any:
            if asyncio.iscoroutinefunction(method):
                result = await method(*args, **kwargs)
            else:
                result = await in_thread(method, *args, **kwargs)
            return await result if asyncio.iscoroutine(result) else result

        given = {f"_{place}": value for place, value in enumerate(args)} | kwargs
        given = {key: answer_in(value) for key, value in given.items()}
        task = gate.Task(new_id(), str(name), marks=marks)
        return await Attempt(context, task, flow._definition.name, given).arun(body)

    return gated
