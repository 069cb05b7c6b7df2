"""Gates each execution of a tool's body, on the arguments that the body will get."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from types import MethodType
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from sealtrail.errors import BadInput, Denied
from sealtrail.gate.passage import Passage
from sealtrail.gate.seams import Original
from sealtrail.langgraph.admission import aadmit, admit, report, report_error
from sealtrail.langgraph.arguments import arguments, drawn_defaults
from sealtrail.langgraph.failures import describe, revive
from sealtrail.langgraph.interrupts import is_request
from sealtrail.langgraph.outline import marks_on
from sealtrail.langgraph.reruns import take_numbers
from sealtrail.langgraph.scope import Scope, current_scope, scope_for
from sealtrail.langgraph.seams import seam
from sealtrail.langgraph.states import brief
from sealtrail.trail import new_id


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


@seam(ToolNode, "_inject_tool_args")
def _tool_chosen(
    original: Original, node: Any, /, call: Any, runtime: Any, tool: Any = None
) -> Any:
    """Middleware and graphs that a node builds bring tools that `instrument` could not see."""
    if tool and (scope := current_scope()):
        with scope.session.recording():
            check_tool(tool, enforced=scope.enforced)
        scope.stop_if_halted()
    return original(node, call, runtime, tool)


@seam(BaseTool, "run")
def _run(original: Original, tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
    scope = scope_for(options.get("config"))
    if scope is None:
        return original(tool, tool_input, *args, **options)
    use = _Use(scope, tool, tool_input, options)
    with use.answering():
        use.output = original(_GatedTool(tool, use), tool_input, *args, **options)
    return use.output


@seam(BaseTool, "arun")
async def _arun(
    original: Original, tool: Any, /, tool_input: Any, *args: Any, **options: Any
) -> Any:
    scope = scope_for(options.get("config"))
    if scope is None:
        return await original(tool, tool_input, *args, **options)
    use = _Use(scope, tool, tool_input, options)
    with use.answering():
        use.output = await original(_GatedTool(tool, use), tool_input, *args, **options)
    return use.output


@seam(ToolNode, "_run_one")
def _hold_interrupt(original: Original, /, *args: Any) -> Any:
    """At one call's interrupt, ToolNode would cancel the calls that have no thread yet."""
    try:
        return original(*args)
    except GraphInterrupt as interrupt:
        if current_scope() and any(map(is_request, interrupt.args[0])):
            return interrupt
        raise


@seam(ToolNode, "_combine_tool_outputs")
def _raise_held(original: Original, node: Any, /, outputs: list[Any], input_type: Any) -> Any:
    if held := [output for output in outputs if isinstance(output, GraphInterrupt)]:
        raise GraphInterrupt(tuple(each for interrupt in held for each in interrupt.args[0]))
    return original(node, outputs, input_type)


@seam(ToolNode, "_arun_one")
@seam(BaseTool, "ainvoke")
@seam(StructuredTool, "ainvoke")
@seam(Tool, "ainvoke")
async def _under_way(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Let a node that pauses wait for this call."""
    scope = current_scope()
    if scope is None or scope.rerun is None:
        return await original(*args, **kwargs)
    done = asyncio.get_running_loop().create_future()
    scope.rerun.under_way.add(done)
    try:
        return await original(*args, **kwargs)
    finally:
        scope.rerun.under_way.discard(done)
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

    def __init__(self, scope: Scope, tool: BaseTool, given: Any, options: dict[str, Any]) -> None:
        self._scope, self._tool, self._given = scope, tool, given
        self._config, self._tool_call_id = options.get("config"), options.get("tool_call_id")
        self._requested = bool(scope.rerun and scope.rerun.asks_for(self._tool_call_id))
        self._id, self._tally = new_id(), Counter[str]()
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
        if self._tool_call_id is not None and not self._recalled:
            seen = self.output.content if isinstance(self.output, ToolMessage) else self.output
            step = {
                "thought": self._scope.session.thoughts.pop(self._tool_call_id, ""),
                "action": self._tool.name,
                "input": self._args,
                "observation": brief(seen),
            }
            self._scope.log("step", step)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        passage = self._prepare("func", args, kwargs)
        if not isinstance(passage, Passage):
            return passage
        admit(self._scope, passage)
        if passage.repeat:
            return self._keep(passage.repeat.result)
        try:
            with self._running(passage):
                result = self._tool._run(*args, **kwargs)
        except BaseException as error:
            report_error(self._scope, passage, error)
            raise
        _finish(passage, result)
        return self._keep(result)

    async def arun(self, /, *args: Any, **kwargs: Any) -> Any:
        passage = self._prepare("coroutine", args, kwargs)
        if not isinstance(passage, Passage):
            return passage
        await aadmit(self._scope, passage)
        if passage.repeat:
            return self._keep(passage.repeat.result)
        try:
            with self._running(passage):
                result = await self._tool._arun(*args, **kwargs)
        except BaseException as error:
            await report(passage, report_error, self._scope, passage, error)
            raise
        await report(passage, _finish, passage, result)
        return self._keep(result)

    def _prepare(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The way through the gate, or the result if the call ran before its node paused."""
        scope, tool, rerun = self._scope, self._tool, self._scope.rerun
        body = getattr(tool, kind, None) or getattr(tool, "func", None) or tool._run
        self._args = shown = arguments(
            tool, body, args, kwargs, config=self._config, tool_call_id=self._tool_call_id
        )
        if rerun:
            scope.stop_if_halted()
            if rerun.paused:  # A straggler, which the node's next run will call again.
                raise GraphInterrupt(())
            drawn = [name for name in drawn_defaults(tool, self._given) if name in shown]
            self._key = key = rerun.key(scope.actor, tool.name, *self._identity(drawn))
            if key and (earlier := rerun.recall(key) or rerun.recall(rerun.error_key(key))):
                self._recalled = True
                take_numbers(earlier["tally"])
                if "error" in earlier:
                    raise revive(earlier["error"])
                return tuple(earlier["result"]) if earlier["tuple"] else earlier["result"]
            if key and drawn:
                values = rerun.recall(f"{key}/drawn") or {name: shown[name] for name in drawn}
                rerun.note(f"{key}/drawn", values, lasting=self._requested)
                kwargs.update(values)
                shown.update(values)
        return scope.passage(
            tool.name,
            shown,
            marks_on(tool),
            key=self._key,
            replay=self._requested,
            call_id=self._id,
        )

    def _identity(self, drawn: list[str]) -> tuple[object, ...]:
        if self._requested and isinstance(self._given, dict):
            return self._tool_call_id, self._tool._filter_injected_args(self._given)
        return ({name: value for name, value in self._args.items() if name not in drawn},)

    @contextmanager
    def _running(self, passage: Passage) -> Iterator[None]:
        inside = self._scope.in_call(self._id, tallies=(*self._scope.tallies, self._tally))
        try:
            with inside.entered(), passage.running():
                yield
        except Exception as error:  # It may have had its effect, so a resume must not repeat it.
            if self._key and (rerun := inside.rerun) and not isinstance(error, GraphBubbleUp):
                note = {"error": describe(error), "tally": dict(self._tally)}
                rerun.note(rerun.error_key(self._key), note, lasting=False)
            raise

    def _keep(self, result: Any) -> Any:
        if self._key and self._scope.rerun:
            note = {"result": result, "tuple": type(result) is tuple, "tally": dict(self._tally)}
            self._scope.rerun.note(self._key, note, lasting=self._requested)
            if self._requested:
                self._scope.rerun.keep_errors_before(self._key)
        return result


def _finish(passage: Passage, result: Any) -> None:
    if isinstance(result, Command | ToolMessage):
        passage.finish(brief(result), replayable=False)
    else:
        passage.finish(result)
