"""Gates each execution of a tool's body, on the arguments that the body will get."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, wraps
from types import MethodType
from typing import Any, NoReturn

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode

from sealtrail.adapter import (
    Call,
    Context,
    Original,
    Permit,
    current_context,
    record,
    record_malformed,
)
from sealtrail.adapter.results import denied
from sealtrail.errors import BadInput, Denied
from sealtrail.langgraph.admission import aadmit, admit, report_error
from sealtrail.langgraph.arguments import Arguments
from sealtrail.langgraph.failures import describe, revive
from sealtrail.langgraph.interrupts import is_request
from sealtrail.langgraph.invocations import context_in, state_of, stop_if_halted
from sealtrail.langgraph.outline import DEFAULT_ROLE, marks_on
from sealtrail.langgraph.patches import wrap
from sealtrail.langgraph.results import as_returned, finish, replies_in, reply_to, tell
from sealtrail.langgraph.states import brief
from sealtrail.langgraph.tallies import take_numbers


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


@wrap(ToolNode, "_validate_tool_call")
def _tool_unknown(original: Original, node: Any, /, call: Any) -> Any:
    refusal = original(node, call)
    if refusal and (context := current_context()):
        record_malformed(context, None, call["name"], call["args"], refusal.text)
    return refusal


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
def _calls_ended(original: Original, node: Any, /, outputs: list[Any], input_type: Any) -> Any:
    if held := [output for output in outputs if isinstance(output, GraphInterrupt)]:
        raise GraphInterrupt(tuple(each for interrupt in held for each in interrupt.args[0]))
    if (context := current_context()) and (attempt := state_of(context).node) and attempt.notes:
        for reply in replies_in(outputs):  # ToolNode has made these from errors.
            if note := attempt.notes.pop(reply.tool_call_id, None):
                tell(reply, note)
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
        self._config, self._id = options.get("config"), options.get("tool_call_id")
        self._state = state_of(context)
        self._rerun = rerun = self._state.rerun
        self._requested = bool(rerun and rerun.asks_for(self._id))
        self._tally = Counter[str]()
        self._note = ""
        self._key: str | None = None
        self._args: Arguments | None = None  # Once the tool has accepted its input.
        self._recalled = False
        self.output: Any = None

    @contextmanager
    def answering(self) -> Iterator[None]:
        """A model that asked reads a denial as the tool's error. Code that asked gets it raised."""
        if self._id is None:
            yield
            return
        try:
            yield
        except Denied as denial:
            text, name = denied(denial), self._tool.name
            self.output = ToolMessage(text, name=name, tool_call_id=self._id, status="error")
        except ValueError as error:
            if self._args is None:
                self._record_malformed(error)
            raise
        finally:
            reply = reply_to(self._id, self.output)
            if self._note and reply:
                tell(reply, self._note)
            elif self._note and self._state.node:
                self._state.node.notes[self._id] = self._note
        seen = reply.content if reply else brief(self.output)
        if self._args is None:  # The tool has a `handle_validation_error`.
            self._record_malformed(seen)
        elif not self._recalled:
            executions = self._state.executions
            step = {
                "thought": executions[0].thoughts.pop(self._id, "") if executions else "",
                "action": self._tool.name,
                "input": self._args.shown,
                "observation": seen,
            }
            record(self._context, "step", step)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._accept("func", args, kwargs)
        if earlier := self._earlier(arguments):
            return _outcome(earlier)
        permit = admit(self._context, self._call(arguments))
        if permit.repeated:
            return self._keep(as_returned(self._tool, permit.result))
        try:
            with self._running(permit):
                result = self._tool._run(*arguments.args, **arguments.kwargs)
        except BaseException as error:
            _reraise(error, self._fail(permit, error))
        return self._finish(permit, result)

    async def arun(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._accept("coroutine", args, kwargs)
        if earlier := self._earlier(arguments):
            return _outcome(earlier)
        permit = await aadmit(self._context, self._call(arguments))
        if permit.repeated:
            return self._keep(as_returned(self._tool, permit.result))
        try:
            with self._running(permit):
                result = await self._tool._arun(*arguments.args, **arguments.kwargs)
        except BaseException as error:
            _reraise(error, await permit.aend(self._fail, permit, error))
        return await permit.aend(self._finish, permit, result)

    def _record_malformed(self, error: object) -> None:
        tool, given = self._tool, self._given
        shown = tool._filter_injected_args(given) if isinstance(given, dict) else given
        record_malformed(self._context, tool.name, tool.name, shown, error)

    def _accept(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        tool = self._tool
        body = getattr(tool, kind, None) or getattr(tool, "func", None) or tool._run
        self._args = Arguments(tool, body, self._given, args, kwargs, self._config, self._id)
        return self._args

    def _earlier(self, arguments: Arguments) -> dict[str, Any] | None:
        """Gives the call its key, and how it ended if it ran before its node paused."""
        if (rerun := self._rerun) is None:
            return None
        stop_if_halted(self._context)
        if rerun.paused:  # A straggler, which the node's next run will call again.
            raise GraphInterrupt(())
        drawn = arguments.drawn()
        if self._requested and isinstance(self._given, dict):
            identity = [self._id, self._tool._filter_injected_args(self._given)]
        else:
            identity = [{k: v for k, v in arguments.shown.items() if k not in drawn}]
        self._key = key = rerun.key(self._context.actor, self._tool.name, *identity)
        if key is None:
            return None
        earlier: dict[str, Any] | None = rerun.recall(key) or rerun.recall(rerun.error_key(key))
        if earlier:
            self._recalled, self._note = True, earlier.get("note", "")
            take_numbers(earlier["tally"])
        elif drawn:
            drawn = rerun.recall(f"{key}/drawn") or drawn
            rerun.note(f"{key}/drawn", drawn, lasting=self._requested)
            arguments.keep(drawn)
        return earlier

    def _call(self, arguments: Arguments) -> Call:
        actor, tool = self._context.actor or DEFAULT_ROLE, self._tool
        call = Call("tool", actor, tool.name, arguments.shown, marks=marks_on(tool), tool=tool)
        call.key, call.replay, call.validate = self._key, self._requested, arguments.edit
        return call

    def _running(self, permit: Permit) -> AbstractContextManager[None]:
        self._note = permit.note
        tallies = (*self._state.tallies, self._tally)
        return permit.running(self._state.changed(node=None, tallies=tallies))

    def _finish(self, permit: Permit, result: Any) -> Any:
        return self._keep(finish(permit, self._tool, self._id, result))

    def _fail(self, permit: Permit, error: BaseException) -> BaseException:
        """It may have had its effect, so a resume must not repeat it."""
        error, rerun = report_error(permit, error), self._rerun
        if (
            rerun
            and self._key
            and isinstance(error, Exception)
            and not isinstance(error, GraphBubbleUp)
        ):
            note = {"error": describe(error), "tally": dict(self._tally), "note": self._note}
            rerun.note(rerun.error_key(self._key), note, lasting=False)
        return error

    def _keep(self, result: Any) -> Any:
        if self._key and self._rerun:
            note = {"result": result, "tuple": type(result) is tuple, "tally": dict(self._tally)}
            self._rerun.note(self._key, {**note, "note": self._note}, lasting=self._requested)
            if self._requested:
                self._rerun.keep_errors_before(self._key)
        return result


def _outcome(earlier: dict[str, Any]) -> Any:
    if "error" in earlier:
        raise revive(earlier["error"])
    return tuple(earlier["result"]) if earlier["tuple"] else earlier["result"]


def _reraise(error: BaseException, masked: BaseException) -> NoReturn:
    if masked is error:
        raise error
    raise masked from None
