"""Gates each function tool, on the arguments that its body will get. MCP tools are among them."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agents import FunctionTool, ItemHelpers, ModelBehaviorError, ToolOutputText
from agents import tool as sdk
from agents.function_schema import FuncSchema
from agents.mcp.server import _MCPServerWithClientSession
from agents.mcp.util import MCPUtil
from agents.run_internal import tool_execution
from pydantic import ValidationError

from sealtrail.adapter import (
    Call,
    Context,
    FrameworkState,
    Original,
    Permit,
    aadmit,
    current_context,
    record_malformed,
)
from sealtrail.adapter.agents import JsonArguments, refusal
from sealtrail.adapter.results import ToolFailed
from sealtrail.errors import BadInput, Denied, MissingExtra
from sealtrail.gate import marks_of
from sealtrail.openai_agents.names import tool_name
from sealtrail.openai_agents.patches import unsupported, wrap

_Result = sdk._FunctionToolInvocationResult


@dataclass
class _Body(FrameworkState):
    """The tool call that is under way."""

    tool: FunctionTool | None = None
    arguments: _FunctionArguments | JsonArguments | None = None
    admitted: Mapping[str, Any] | None = None
    error: BaseException | None = None  # One that the SDK has turned into a result.
    paused: bool = False  # It is an agent, which waits for the SDK's own approval.


class _FunctionArguments:
    """Those of a `function_tool`, as its own model converts them."""

    def __init__(self, schema: FuncSchema, given: Any) -> None:
        self.schema = schema
        self._parsed = schema.params_pydantic_model(**given)
        self.judged = dict(vars(self._parsed))

    def validate(self, edited: dict[str, Any]) -> dict[str, Any]:
        return dict(vars(self.schema.params_pydantic_model.model_validate(edited, by_name=True)))

    def as_model(self, admitted: Mapping[str, Any]) -> Any:
        return self._parsed.model_copy(update=admitted)


def json_arguments(text: str, schema: dict[str, Any], context: Context) -> JsonArguments:
    return JsonArguments(_parse(text), schema, context)


def _parse(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text or "{}"), dict):
            return given
    raise BadInput("A tool's arguments are a JSON object")


def _arguments(
    tool: FunctionTool, text: str, context: Context
) -> _FunctionArguments | JsonArguments:
    if getattr(tool, "__wrapped__", None) is None:
        if clean := getattr(getattr(tool, "_mcp_server_ref", None), "normalize_arguments", None):
            text = clean(text)  # It drops the nulls that a strict schema made the model write.
        return json_arguments(text, tool.params_json_schema, context)
    try:
        return _FunctionArguments(_schema_of(tool), _parse(text))
    except ValidationError as error:  # Its own text quotes the values, which the SDK never logs.
        found = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise BadInput("; ".join(found)) from None


def _schema_of(tool: Any) -> FuncSchema:
    """The SDK keeps it only in the closures that it makes of the function."""
    values = [tool.on_invoke_tool._invoke_tool_impl]
    for value in values:
        if isinstance(value, FuncSchema):
            return value
        if getattr(value, "__module__", None) == sdk.__name__:
            values += [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    raise unsupported(f"schema in the tool {tool.name}")


@wrap(tool_execution, "_invoke_function_tool_with_metadata")
@wrap(sdk, "_invoke_function_tool_with_metadata")
async def _invoke(original: Original, /, **given: Any) -> Any:
    """After the tool's guardrails and the SDK's own approval, and before its timeout starts."""
    if (context := current_context()) is None:
        return await original(**given)
    tool = given["function_tool"]
    name = tool_name(tool, getattr(given["context"], "agent", None))
    try:
        arguments = _arguments(tool, given["arguments"], context)
    except MissingExtra:
        raise
    except Exception as problem:  # A validator may raise anything.
        record_malformed(context, name, name, given["arguments"], problem)
        error = ModelBehaviorError(f"Invalid JSON input for tool {tool.name}: {problem}")
        handle = sdk.maybe_invoke_function_tool_failure_error_function
        if (
            text := await handle(function_tool=tool, context=given["context"], error=error)
        ) is None:
            raise error from None
        return _Result(text, is_sdk_generated_error=True)
    call = Call(
        "tool",
        context.actor or "agent",
        name,
        arguments.judged,
        marks=marks_of(tool) | marks_of(getattr(tool, "__wrapped__", None)),
        validate=arguments.validate,
        tool=tool,
        key=given["context"].tool_call_id if tool._is_agent_tool else None,  # It may pause.
        replay=False,
        waits=True,
    )
    try:
        permit = await aadmit(call, context)
        if permit.repeated:
            return _Result(permit.result, is_sdk_generated_error=True)  # Then no type is checked.
        if isinstance(arguments, JsonArguments):
            given["arguments"] = json.dumps(arguments.to_send(permit.args))
        return await _execute(permit, _Body(tool, arguments, permit.args), original, given)
    except Denied as denial:  # Also one from a guarded function inside the tool.
        return _Result(refusal(context, denial), is_sdk_generated_error=True)


async def _execute(permit: Permit, body: _Body, original: Original, given: Any) -> Any:
    if explain := given["function_tool"].timeout_error_function:

        def timed_out(context: Any, error: Exception) -> Any:
            body.error = error
            return explain(context, error)

        body.tool = given["function_tool"] = copy.copy(given["function_tool"])
        body.tool.timeout_error_function = timed_out
    try:
        with permit.running(body):
            result = await original(**given)
        if isinstance(body.error, Denied):
            raise body.error
    except BaseException as error:
        raise await permit.aend(permit.fail, error) from error.__cause__
    output = result.output
    if body.paused:
        await permit.aend(permit.pause)
        return result
    if body.error or result.is_sdk_generated_error:
        await permit.aend(permit.fail, body.error or ToolFailed(output))
        return replace(result, output=permit.for_agent(output))
    # An MCP result is such parts, and rules read their text.
    has_parts = all(map(ItemHelpers._maybe_get_output_as_structured_function_output, _list(output)))
    output = await permit.aend(partial(permit.finish, read="text" if has_parts else ""), output)
    if not permit.note:
        return replace(result, output=output)
    note = ToolOutputText(text=permit.note)
    told = [*_list(output), note] if has_parts else f"{output}\n\n{note.text}"
    return _Result(told, is_sdk_generated_error=True)


def _list(output: Any) -> list[Any]:
    return output if isinstance(output, list) and output else [output]


def _body() -> _Body:
    context = current_context()
    return context.state(_Body) if context else _Body()


def note_pause() -> None:
    """If the run that has paused is an agent used as a tool, that call will be made again."""
    body = _body()
    body.paused = bool(body.tool and body.tool._is_agent_tool)


@wrap(FuncSchema, "to_call_args")
def _call_arguments(original: Original, schema: FuncSchema, /, data: Any) -> Any:
    """The SDK has converted the arguments again. A default or a validator may differ by now."""
    body = _body()
    own, admitted = body.arguments, body.admitted
    if isinstance(own, _FunctionArguments) and own.schema is schema and admitted is not None:
        data, body.admitted = own.as_model(admitted), None
    return original(schema, data)


@wrap(sdk, "maybe_invoke_function_tool_failure_error_function")
async def _handle_error(original: Original, /, **given: Any) -> Any:
    if (body := _body()).tool is given["function_tool"]:
        body.error = given["error"]
    return await original(**given)


@wrap(MCPUtil, "_extract_custom_data")
async def _mcp_result(original: Any, /, **given: Any) -> Any:
    """The only place that has both the call and the server's word that it failed."""
    fields = vars(given["result"])
    if fields.get("isError") or fields.get("is_error"):
        _body().error = ToolFailed(given["tool_output"])
    return await original.__func__(MCPUtil, **given)


def _retries(server: Any) -> Any:
    """A retry would run the tool again under one decision. The model may ask again."""
    context = current_context()
    is_calling = context and context.enforced and context.running and _body().tool
    return 0 if is_calling else vars(server)["max_retry_attempts"]


def _set_retries(server: Any, count: int) -> None:
    vars(server)["max_retry_attempts"] = count


_MCPServerWithClientSession.max_retry_attempts = property(_retries, _set_retries)  # type: ignore[assignment]
