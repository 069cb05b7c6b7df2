"""Gates each execution of a tool's body, on the arguments that the body will get."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from crewai.agents import step_executor
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.flow.runtime._actions import ToolAction
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.tools.tool_usage import ToolUsage

from sealtrail import adapter
from sealtrail.adapter import Call, Context, Original, current_context
from sealtrail.crewai.names import marks_on, tool_name
from sealtrail.crewai.patches import AgentExecutor, notes, wrap
from sealtrail.crewai.state import answer_in, entered, state_of
from sealtrail.errors import Denied

Body = Callable[[Mapping[str, Any]], Any]
_USES_BEFORE_DENIAL = "_sealtrail_uses"


class ToolFailed(Exception):
    """How a `ToolFailure` that a tool returned is recorded."""


class Refusal(ToolFailure):
    """What the agent reads in place of a result. Raising would make CrewAI retry the call."""


def execute(context: Context, tool: Any, args: dict[str, Any], body: Body) -> tuple[Any, str]:
    """Decide, seal, run `body` and record how it ended. Also returns a note for the agent."""
    validate = tool._validate_kwargs if isinstance(tool, BaseTool) else tool._parse_args
    actor, marks = context.actor or "Agent", marks_on(tool)
    call = Call("tool", actor, tool_name(tool), args, marks=marks, validate=validate, tool=tool)
    permit = adapter.admit(call, context)
    if permit.repeated:
        return permit.result, ""
    try:
        with entered(permit.inside(), tool=tool):
            result = body(permit.args)
            if asyncio.iscoroutine(result):
                result = asyncio.run(result)
    except BaseException as error:
        permit.fail(error)
        raise
    if isinstance(result, ToolFailure):
        permit.fail(ToolFailed(result.as_agent_message()))
        return permit.for_agent(result), ""
    return permit.finish(result, record=answer_in), permit.note


def _execute_for_code(context: Context, tool: Any, args: dict[str, Any], body: Body) -> Any:
    return execute(context, tool, args, body)[0]


def _execute_for_agent(context: Context, tool: Any, args: dict[str, Any], body: Body) -> Any:
    try:
        result, note = execute(context, tool, args, body)
    except Denied as denial:  # Also one from a guarded function or a crew inside the tool.
        return Refusal(message=f"This call was denied: {denial.reason}", code="policy_denied")
    return f"{result}\n\n{note}" if note else result


def _run(gated: Callable[..., Any], tool: Any, /, **given: Any) -> Any:
    """`tool.run(**given)`, with the gate between its validation and its body."""
    context = current_context()
    if context is None:
        return tool.run(**given)
    method = getattr(tool.run, "__func__", None)
    if method in (BaseTool.run, Tool.run):
        args = tool._validate_kwargs(given)
        body = tool.func if isinstance(tool, Tool) and method is Tool.run else tool._run
        return gated(context, tool, args, lambda args: tool._claim_usage() or body(**args))
    try:  # Its author's own `run` takes the arguments raw, and may or may not validate them.
        args = given | tool._validate_kwargs(given)
    except ValueError:
        args = given
    return gated(context, tool, args, lambda final: tool.run(**(given if final is args else final)))


def _gated_functions(functions: dict[str, Any], tools: list[Any]) -> dict[str, Any]:
    """Each function is some tool's `run`. One that is not cannot be gated, and is left out."""
    gated = {}
    for name, run in functions.items():
        if isinstance(run, partial) and run.func is _run:
            gated[name] = run
            continue
        tool = getattr(run, "__self__", None)
        if not isinstance(tool, BaseTool):  # Its `run` was replaced on the instance.
            tool = next((each for each in tools if each.run is run), None)
        if tool is not None:
            gated[name] = partial(_run, _execute_for_agent, tool)
    return gated


@wrap(AgentExecutor, "_execute_single_native_tool_call")
def _native_call(original: Original, executor: AgentExecutor, /, *args: Any, **kwargs: Any) -> Any:
    if current_context():
        functions = executor._available_functions
        executor._available_functions = _gated_functions(functions, executor.original_tools)
    return original(executor, *args, **kwargs)


@wrap(step_executor, "execute_single_native_tool_call")
def _planned_native_call(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    if current_context():
        functions = kwargs["available_functions"]
        kwargs["available_functions"] = _gated_functions(functions, kwargs["original_tools"])
    return original(*args, **kwargs)


@wrap(ToolUsage, "__init__")
def _text_call(original: Original, usage: ToolUsage, /, *args: Any, **kwargs: Any) -> None:
    """ReAct agents call per-task wrappers of their tools, which validate and then call `func`."""
    original(usage, *args, **kwargs)
    if current_context():
        for structured in usage.tools:
            if not isinstance(structured.func, _GatedFunction):
                structured.func = _GatedFunction(structured)


class _GatedFunction:
    def __init__(self, structured: CrewStructuredTool) -> None:
        self._structured = structured
        self._body = structured.func

    def __call__(self, /, **args: Any) -> Any:
        context, structured = current_context(), self._structured
        if context is None:
            return self._body(**args)
        tool = structured._original_tool or structured
        result = _execute_for_agent(context, tool, args, lambda args: self._body(**args))
        if isinstance(result, Refusal):
            notes(structured)[_USES_BEFORE_DENIAL] = structured.current_usage_count - 1
        return result


def refund_denied_use(structured: CrewStructuredTool) -> None:
    """A denied call spends none of `max_usage_count`, which ReAct counts before and after it."""
    uses = notes(structured).pop(_USES_BEFORE_DENIAL, None)
    if uses is not None:
        structured.current_usage_count = uses
        if structured._original_tool:
            structured._original_tool.current_usage_count = uses


@wrap(CacheHandler, "read")
def _read_cache(original: Original, cache: CacheHandler, /, *args: Any, **kwargs: Any) -> Any:
    """Agents share the tool cache, so under a policy a hit could show a forbidden result."""
    context = current_context()
    agent = state_of(context).agent if context and context.enforced else None
    handler = getattr(agent, "tools_handler", None)
    if handler and handler.cache is cache:  # @CrewBase memoizes with the same class.
        return None
    return original(cache, *args, **kwargs)


class _GatedTool:
    """Stands in for the tool of a declarative Flow's `call: tool` step."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        self.run = partial(_run, _execute_for_code, tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)


@wrap(ToolAction, "run")
def _flow_tool_action(original: Original, action: ToolAction, /, *args: Any, **kwargs: Any) -> Any:
    if current_context() and not isinstance(action.tool, _GatedTool):
        action.tool = _GatedTool(action.tool)
    return original(action, *args, **kwargs)
