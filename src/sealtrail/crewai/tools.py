"""Gates each execution of a tool's body, on the arguments that the body will get."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from crewai.agents import step_executor
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.flow.runtime._actions import ToolAction
from crewai.hooks import tool_hooks
from crewai.hooks.dispatch import InterceptionPoint
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.tools.tool_usage import ToolUsage

from sealtrail import adapter
from sealtrail.adapter import Call, Context, Original, Permit, current_context
from sealtrail.adapter.results import ToolFailed, denied
from sealtrail.crewai.events import observe
from sealtrail.crewai.mcp import as_sent
from sealtrail.crewai.names import MCP_TOOLS, marks_on, tool_name
from sealtrail.crewai.patches import AgentExecutor, wrap
from sealtrail.crewai.state import Halted, answer_in, entered, state_of
from sealtrail.crewai.steps import record_action
from sealtrail.errors import Denied

Body = Callable[[Mapping[str, Any]], Any]
_DENIED = "policy_denied"


@dataclass
class _Use:
    """One request of an agent for a tool. CrewAI may run the body several times for it."""

    given: dict[str, Any]
    note: str = ""
    uses_before_denial: int | None = None


_use: ContextVar[_Use] = ContextVar("sealtrail_crewai_use")


class _Arguments:
    """A call's arguments as they were given, and as the tool's schema converts them."""

    def __init__(self, tool: Any, given: dict[str, Any], converted: dict[str, Any]) -> None:
        self._tool, self.given = tool, dict(given)
        self._convert = tool._validate_kwargs if isinstance(tool, BaseTool) else tool._parse_args
        self.converted = self._as_sent(converted)

    def edit(self, edited: dict[str, Any]) -> dict[str, Any]:
        """Converts what was given anew, as a validator may change a value each time it runs."""
        fields = getattr(self._tool.args_schema, "model_fields", {})
        for name, value in edited.items():
            field = fields.get(name)
            key = (field and field.alias) or name
            is_drawn = field and field.default_factory and not {key, name} & self.given.keys()
            if is_drawn or value is not self.converted.get(name):
                self.given[key] = value
        self.converted = self._as_sent(self._convert(self.given))
        return self.converted

    def _as_sent(self, args: dict[str, Any]) -> dict[str, Any]:
        return as_sent(self._convert, args) if isinstance(self._tool, MCP_TOOLS) else args


def _execute(context: Context, tool: Any, args: _Arguments, body: Body, use: _Use | None) -> Any:
    """Decide, seal, run `body` and record how it ended. `use` is None if no agent asked."""
    actor, name, marks = context.actor or "Agent", tool_name(tool), marks_on(tool)
    call = Call("tool", actor, name, args.converted, marks=marks, validate=args.edit, tool=tool)
    try:
        permit = adapter.admit(call, context)
        if use:
            use.note = permit.note
        return permit.result if permit.repeated else _run_body(permit, tool, body)
    except Denied as denial:  # Also one from a guarded function or a crew inside the tool.
        if use is None:
            raise
        # If it were raised, CrewAI would retry the call.
        return ToolFailure(message=denied(denial), code=_DENIED)


def _run_body(permit: Permit, tool: Any, body: Body) -> Any:
    try:
        with entered(permit.inside(), tool=tool):
            result = body(permit.args)
            if asyncio.iscoroutine(result):
                result = asyncio.run(result)
    except BaseException as error:
        if (masked := permit.fail(error)) is error:
            raise
        raise masked from None
    if isinstance(result, ToolFailure):
        permit.fail(ToolFailed(result.as_agent_message()))
        return permit.for_agent(result)
    return permit.finish(result, record=answer_in)


def _run(tool: Any, for_agent: bool, /, **given: Any) -> Any:
    """`tool.run(**given)`, with the gate between its validation and its body."""
    context = current_context()
    if context is None:
        return tool.run(**given)
    use = _use.get(_Use(given)) if for_agent else None
    method = getattr(tool.run, "__func__", None)
    if method in (BaseTool.run, Tool.run):
        args = _Arguments(tool, given, tool._validate_kwargs(given))
        body = tool.func if isinstance(tool, Tool) and method is Tool.run else tool._run
        return _execute(context, tool, args, lambda a: tool._claim_usage() or body(**a), use)
    try:  # Its author's own `run` takes the arguments raw, and may or may not validate them.
        args = _Arguments(tool, given, given | tool._validate_kwargs(given))
    except ValueError:
        args = _Arguments(tool, given, given)
    return _execute(context, tool, args, lambda _: tool.run(**args.given), use)


@wrap(tool_hooks, "dispatch")
def _around_use(original: Original, point: Any, hook: Any, /, **kwargs: Any) -> Any:
    """CrewAI calls its hooks before and after each use, whichever way the agent calls tools."""
    context = current_context()
    if context is None:
        return original(point, hook, **kwargs)
    if point is InterceptionPoint.PRE_TOOL_CALL:
        _use.set(_Use(hook.tool_input))
        return original(point, hook, **kwargs)
    result, use = original(point, hook, **kwargs), _use.get()
    if use.note and not hook.tool.result_as_answer:
        hook.tool_result = f"{hook.tool_result}\n\n{use.note}"
    if (uses := use.uses_before_denial) is not None:  # A denial spends none of `max_usage_count`.
        for tool in filter(None, (hook.tool, hook.tool._original_tool)):
            tool.current_usage_count = uses
    observe(record_action, hook)
    if obstacle := context.obstacle():
        raise Halted(obstacle)
    return result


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
            gated[name] = partial(_run, tool, True)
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
        tool, use = structured._original_tool or structured, _use.get(_Use(args))
        arguments = _Arguments(tool, use.given, args)
        result = _execute(context, tool, arguments, lambda args: self._body(**args), use)
        if isinstance(result, ToolFailure) and result.code == _DENIED:
            use.uses_before_denial = structured.current_usage_count - 1
        return result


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
        self.run = partial(_run, tool, False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)


@wrap(ToolAction, "run")
def _flow_tool_action(original: Original, action: ToolAction, /, *args: Any, **kwargs: Any) -> Any:
    if current_context() and not isinstance(action.tool, _GatedTool):
        action.tool = _GatedTool(action.tool)
    return original(action, *args, **kwargs)
