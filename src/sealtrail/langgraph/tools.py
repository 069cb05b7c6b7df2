"""Gates each execution of a tool's body, on the arguments that the body will get."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from types import MethodType
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from sealtrail.adapter import Call, Context, Original, Permit, current_context, record
from sealtrail.errors import BadInput, Denied
from sealtrail.langgraph.admission import aadmit, admit, report_error
from sealtrail.langgraph.arguments import arguments, drawn_defaults, validated, with_edits
from sealtrail.langgraph.failures import describe, revive
from sealtrail.langgraph.interrupts import is_request
from sealtrail.langgraph.invocations import changed, context_in, state_of, stop_if_halted
from sealtrail.langgraph.outline import DEFAULT_ROLE, marks_on
from sealtrail.langgraph.patches import wrap
from sealtrail.langgraph.states import brief
from sealtrail.langgraph.tallies import take_numbers


class ToolFailed(Exception):
    """How an error that a tool returned as a message is recorded."""


def check_tool(tool: BaseTool, *, enforced: bool) -> None:
    """Refuse a tool that could act before the gate is reached, if anything is to stop it."""
    if not (enforced or marks_on(tool).need_approval):
        return
    for name in ("invoke", "ainvoke", "run", "arun"):
        if not getattr(tool, name).__module__.startswith("langchain_core."):
            raise BadInput(
                f"The tool {tool.name} overrides `{name}`, so it could act before the gate sees "
                "its arguments. Move that code to `_run` or `_arun`, or call it from a @tool."
            )


@wrap(ToolNode, "_inject_tool_args")
def _tool_chosen(
    original: Original, node: Any, /, call: Any, runtime: Any, tool: Any = None
) -> Any:
    """Middleware and graphs that a node builds bring tools that `instrument` could not see."""
    if tool and (context := current_context()):
        with context.recording():
            check_tool(tool, enforced=context.enforced)
        stop_if_halted(context)
    return original(node, call, runtime, tool)


@wrap(BaseTool, "run")
def _run(original: Original, tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
    context = context_in(options.get("config"))
    if context is None:
        return original(tool, tool_input, *args, **options)
    use = _Use(context, tool, tool_input, options)
    with use.answering():
        use.output = original(_GatedTool(tool, use), tool_input, *args, **options)
    return use.output


@wrap(BaseTool, "arun")
async def _arun(
    original: Original, tool: Any, /, tool_input: Any, *args: Any, **options: Any
) -> Any:
    context = context_in(options.get("config"))
    if context is None:
        return await original(tool, tool_input, *args, **options)
    use = _Use(context, tool, tool_input, options)
    with use.answering():
        use.output = await original(_GatedTool(tool, use), tool_input, *args, **options)
    return use.output


@wrap(ToolNode, "_run_one")
def _hold_interrupt(original: Original, /, *args: Any) -> Any:
    """At one call's interrupt, ToolNode would cancel the calls that have no thread yet."""
    try:
        return original(*args)
    except GraphInterrupt as interrupt:
        if current_context() and any(map(is_request, interrupt.args[0])):
            return interrupt
        raise


@wrap(ToolNode, "_combine_tool_outputs")
def _raise_held(original: Original, node: Any, /, outputs: list[Any], input_type: Any) -> Any:
    if held := [output for output in outputs if isinstance(output, GraphInterrupt)]:
        raise GraphInterrupt(tuple(each for interrupt in held for each in interrupt.args[0]))
    return original(node, outputs, input_type)


@wrap(ToolNode, "_arun_one")
@wrap(BaseTool, "ainvoke")
@wrap(StructuredTool, "ainvoke")
@wrap(Tool, "ainvoke")
async def _under_way(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Let a node that pauses wait for this call."""
    context = current_context()
    if context is None or (rerun := state_of(context).rerun) is None:
        return await original(*args, **kwargs)
    done = asyncio.get_running_loop().create_future()
    rerun.under_way.add(done)
    try:
        return await original(*args, **kwargs)
    finally:
        rerun.under_way.discard(done)
        done.set_result(None)


class _GatedTool:
    """Stands in for `self` in `BaseTool.run`, which validates the input and then calls `_run`."""

    def __init__(self, tool: BaseTool, use: _Use) -> None:
        self._tool = tool
        self._run = MethodType(_with_signature_of(_function(tool._run), _Use.run), use)
        self._arun = MethodType(_with_signature_of(_function(tool._arun), _Use.arun), use)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)


def _function(method: Any) -> Any:
    return getattr(method, "__func__", method)


@lru_cache(maxsize=1024)
def _with_signature_of(
    model: Callable[..., Any], function: Callable[..., Any]
) -> Callable[..., Any]:
    """`function` under the signature of `model`, from which LangChain decides what to pass."""
    return wraps(model)(lambda *args, **kwargs: function(*args, **kwargs))


class _Use:
    """One use of a tool."""

    def __init__(
        self, context: Context, tool: BaseTool, given: Any, options: dict[str, Any]
    ) -> None:
        self._context, self._tool, self._given = context, tool, given
        self._config, self._tool_call_id = options.get("config"), options.get("tool_call_id")
        self._rerun = rerun = state_of(context).rerun
        self._requested = bool(rerun and rerun.asks_for(self._tool_call_id))
        self._tally = Counter[str]()
        self._note = ""
        self._key: str | None = None
        self._args: Any = None
        self._recalled = False
        self.output: Any = None

    @contextmanager
    def answering(self) -> Iterator[None]:
        """A model that asked reads a denial as the tool's error. Code that asked gets it raised."""
        try:
            yield
        except Denied as denial:
            if self._tool_call_id is None:
                raise
            self.output = ToolMessage(
                f"This call was denied: {denial.reason}",
                name=self._tool.name,
                tool_call_id=self._tool_call_id,
                status="error",
            )
        if self._note and isinstance(message := self.output, ToolMessage):
            blocks, note = message.content, {"type": "text", "text": self._note}
            message.content = (
                f"{blocks}\n\n{self._note}" if isinstance(blocks, str) else [*blocks, note]
            )
        if self._tool_call_id is not None and not self._recalled:
            thoughts = [each.thoughts for each in state_of(self._context).executions[:1]] or [{}]
            seen = self.output.content if isinstance(self.output, ToolMessage) else self.output
            step = {
                "thought": thoughts[0].pop(self._tool_call_id, ""),
                "action": self._tool.name,
                "input": self._args,
                "observation": brief(seen),
            }
            record(self._context, "step", step)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._prepare("func", args, kwargs)
        if not isinstance(call, Call):
            return call
        permit = admit(self._context, call)
        if permit.repeated:
            return self._keep(permit.result)
        args, kwargs = with_edits(self._tool, args, kwargs, permit)
        try:
            with self._running(permit):
                result = self._tool._run(*args, **kwargs)
        except BaseException as error:
            report_error(permit, error)
            raise
        return self._keep(_finish(permit, result))

    async def arun(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._prepare("coroutine", args, kwargs)
        if not isinstance(call, Call):
            return call
        permit = await aadmit(self._context, call)
        if permit.repeated:
            return self._keep(permit.result)
        args, kwargs = with_edits(self._tool, args, kwargs, permit)
        try:
            with self._running(permit):
                result = await self._tool._arun(*args, **kwargs)
        except BaseException as error:
            await permit.aend(report_error, permit, error)
            raise
        return self._keep(await permit.aend(_finish, permit, result))

    def _prepare(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call to admit, or the result if it ran before its node paused."""
        context, tool, rerun = self._context, self._tool, self._rerun
        body = getattr(tool, kind, None) or getattr(tool, "func", None) or tool._run
        self._args = shown = arguments(
            tool, body, args, kwargs, config=self._config, tool_call_id=self._tool_call_id
        )
        if rerun:
            stop_if_halted(context)
            if rerun.paused:  # A straggler, which the node's next run will call again.
                raise GraphInterrupt(())
            drawn = [name for name in drawn_defaults(tool, self._given) if name in shown]
            self._key = key = rerun.key(context.actor, tool.name, *self._identity(drawn))
            if key and (earlier := rerun.recall(key) or rerun.recall(rerun.error_key(key))):
                self._recalled = True
                self._note = earlier.get("note", "")
                take_numbers(earlier["tally"])
                if "error" in earlier:
                    raise revive(earlier["error"])
                return tuple(earlier["result"]) if earlier["tuple"] else earlier["result"]
            if key and drawn:
                values = rerun.recall(f"{key}/drawn") or {name: shown[name] for name in drawn}
                rerun.note(f"{key}/drawn", values, lasting=self._requested)
                kwargs.update(values)
                shown.update(values)
        return Call(
            "tool",
            context.actor or DEFAULT_ROLE,
            tool.name,
            shown,
            marks=marks_on(tool),
            key=self._key,
            replay=self._requested,
            validate=partial(validated, tool, kwargs, shown),
            tool=tool,
        )

    def _identity(self, drawn: list[str]) -> tuple[object, ...]:
        if self._requested and isinstance(self._given, dict):
            return self._tool_call_id, self._tool._filter_injected_args(self._given)
        return ({name: value for name, value in self._args.items() if name not in drawn},)

    @contextmanager
    def _running(self, permit: Permit) -> Iterator[None]:
        self._args, self._note = permit.args, permit.note
        tallies = (*state_of(self._context).tallies, self._tally)
        try:
            with changed(permit.inside(), tallies=tallies).entered():
                yield
        except Exception as error:  # It may have had its effect, so a resume must not repeat it.
            if self._key and (rerun := self._rerun) and not isinstance(error, GraphBubbleUp):
                note = {"error": describe(error), "tally": dict(self._tally)}
                rerun.note(rerun.error_key(self._key), note, lasting=False)
            raise

    def _keep(self, result: Any) -> Any:
        if self._key and self._rerun:
            note = {"result": result, "tuple": type(result) is tuple, "tally": dict(self._tally)}
            self._rerun.note(self._key, {**note, "note": self._note}, lasting=self._requested)
            if self._requested:
                self._rerun.keep_errors_before(self._key)
        return result


def _finish(permit: Permit, result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.status == "error":
        permit.fail(ToolFailed(result.text))
        return permit.for_agent(result)
    return permit.finish(
        result, record=brief if isinstance(result, Command | ToolMessage) else None
    )
