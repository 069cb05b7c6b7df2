"""The innermost capability, which gates each tool on the arguments that other hooks have left."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_ai.output import OutputContext

from sealtrail.adapter import Call, Permit, aadmit, record_malformed
from sealtrail.adapter.agents import JsonArguments, refusal
from sealtrail.errors import BadInput, Denied
from sealtrail.gate.marks import Marks, marks_of
from sealtrail.pydantic_ai.runs import RunCapability

Args = dict[str, Any]
_TAKES_ANYTHING = ("any", "dict[str,any]")  # The validators of tools that have only a JSON schema.


@dataclass
class _Use:
    permit: Permit | None = None
    body: ExitStack = field(default_factory=ExitStack)


class ToolCapability(AbstractCapability[Any]):
    """`wrap_tool_execute` runs before hooks that may change arguments, so it does not admit."""

    def __init__(self, outer: RunCapability) -> None:
        self._outer = outer
        self._uses: dict[int, _Use] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, error: Any
    ) -> Args:
        record_malformed(self._outer.run.context, tool_def.name, call.tool_name, args, error)
        raise error

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Args, handler: Any
    ) -> Any:
        context = self._outer.run.context
        use = self._uses[id(call)] = _Use()
        try:
            with context.entered(), use.body:
                return await handler(args)
        except BaseException as error:
            seen = await _report(use.permit, error) if use.permit else error
            if isinstance(seen, Denied):  # Also one from a guarded function inside the tool.
                raise ToolFailed(refusal(context, seen)) from None
            if seen is error:
                raise
            raise seen from None
        finally:
            del self._uses[id(call)]

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Args
    ) -> Args:
        manager: Any = ctx.tool_manager
        context, use = self._outer.run.context, self._uses[id(call)]
        tool, loose = manager.tools[call.tool_name], None
        if getattr(tool.args_validator, "title", "") in _TAKES_ANYTHING:
            try:
                loose = JsonArguments(args, tool_def.parameters_json_schema, context)
            except BadInput as error:
                record_malformed(context, tool_def.name, call.tool_name, call.args, error)
                raise ModelRetry(str(error)) from None
        wanted = Call(
            "tool",
            context.actor,
            call.tool_name,
            loose.judged if loose else args,
            marks=_marks(manager.toolset, tool),
            validate=loose.validate if loose else tool.args_validator.validate_python,
            tool=tool,
            key=f"{self._outer.run.series}/{call.tool_call_id}",  # If it is deferred, it pays once.
            replay=False,
            waits=True,
        )
        permit = await aadmit(wanted, context)
        if permit.repeated:
            raise SkipToolExecution(permit.result)
        use.permit = permit
        use.body.enter_context(permit.running())
        args = loose.to_send(permit.args) if loose else dict(permit.args)
        check = permit.note and tool.args_validator_func  # It has not seen an approver's edit.
        if check and inspect.isawaitable(checked := check(ctx, **args)):
            await checked
        return args

    async def after_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Args, result: Any
    ) -> Any:
        use = self._uses[id(call)]
        use.body.close()
        if not (permit := use.permit) or not permit.open:  # Another hook answered for its error.
            return result
        if not isinstance(result, ToolReturn):
            return _noted(await permit.aend(permit.finish, result), permit.note)
        value, content = result.return_value, result.content
        if content is None:
            value = await permit.aend(permit.finish, value)
        else:
            value, content = await permit.aend(permit.finish, [value, content])
        return replace(result, return_value=_noted(value, permit.note), content=content)

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Args, error: Any
    ) -> Any:
        use = self._uses[id(call)]
        use.body.close()
        raise await _report(use.permit, error) if use.permit else error

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        with self._outer.run.context.entered():  # For `outputs`. A stream's reader is outside it.
            return await handler(output)


async def _report(permit: Permit, error: BaseException) -> BaseException:
    """Record how a body that raised has ended, and return the error to raise."""
    if not permit.open:
        return error
    if isinstance(error, ApprovalRequired | CallDeferred):
        await permit.aend(permit.pause)
        return error
    if not isinstance(error, ToolRetryError | ToolFailedError):
        return await permit.aend(permit.fail, error)  # type: ignore[no-any-return]
    await permit.aend(permit.fail, error.__cause__ or error)
    part = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
    part.content = permit.for_agent(part.content)  # The model reads this.
    return error


def _noted(result: Any, note: str) -> Any:
    if not note:
        return result
    return f"{result}\n\n{note}" if isinstance(result, str) else [result, note]


def _marks(toolset: Any, tool: Any) -> Marks:
    """Those of a function, and of the `Tool` that holds it."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    marks = marks_of(getattr(schema, "function", None))
    leaves: list[Any] = []
    toolset.apply(leaves.append)
    for leaf in leaves:
        for each in leaf.tools.values() if isinstance(leaf, FunctionToolset) else ():
            if each.function_schema is schema:
                marks |= marks_of(each)
    return marks
