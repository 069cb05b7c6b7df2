"""Gates the tools that the model calls in a form of their own, and that run in this process."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import ApplyPatchResult
from agents.run_internal import tool_actions

from sealtrail.adapter import Call, Context, Original, aadmit, arun, current_context
from sealtrail.adapter.agents import refusal
from sealtrail.errors import Denied
from sealtrail.fields import fields_of
from sealtrail.gate import marks_of
from sealtrail.openai_agents.patches import wrap


async def _execute(context: Context, tool: Any, args: Any, body: Callable[[], Any]) -> Any:
    async def run(_: object) -> Any:
        result = body()
        return await result if inspect.isawaitable(result) else result

    call = Call("tool", context.actor, tool.name, args, marks=marks_of(tool), tool=tool)
    try:
        return await arun(await aadmit(call, context), run)
    except Denied as denial:
        return _Refusal(refusal(context, denial))


class _Refusal(str):
    """What the model reads in place of a result."""


def _shell(context: Context, tool: Any, request: Any) -> Any:
    args = dict(fields_of(request.data.action) or {})
    return _execute(context, tool, args, partial(tool.executor, request))


def _custom(context: Context, tool: Any, tool_context: Any, text: str) -> Any:
    return _execute(
        context, tool, {"input": text}, partial(tool.on_invoke_tool, tool_context, text)
    )


async def _edit(context: Context, tool: Any, operation: Any) -> Any:
    args = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
    body = partial(getattr(tool.editor, operation.type), operation)
    result = await _execute(context, tool, args, body)
    return ApplyPatchResult("failed", result) if isinstance(result, _Refusal) else result


def _editor(context: Context, tool: Any) -> Any:
    edit = partial(_edit, context, tool)
    return SimpleNamespace(create_file=edit, update_file=edit, delete_file=edit)


def _gate(action: Any, field: str, handler: str, gated: Callable[[Context, Any], Any]) -> None:
    """Have `action` run a copy of the tool in its call's `field`, with `handler` replaced."""

    @wrap(action, "execute")
    async def execute(original: Any, /, *, call: Any, **more: Any) -> Any:
        tool = getattr(call, field)
        if (context := current_context()) and getattr(tool, handler):
            call, stand_in = copy.copy(call), copy.copy(tool)
            setattr(stand_in, handler, gated(context, tool))
            setattr(call, field, stand_in)
        return await original.__func__(action, call=call, **more)


_gate(tool_actions.ShellAction, "shell_tool", "executor", partial(partial, _shell))
_gate(tool_actions.LocalShellAction, "local_shell_tool", "executor", partial(partial, _shell))
_gate(tool_actions.CustomToolAction, "custom_tool", "on_invoke_tool", partial(partial, _custom))
_gate(tool_actions.ApplyPatchAction, "apply_patch_tool", "editor", _editor)


@wrap(tool_actions.ComputerAction, "_execute_action_and_capture")
async def _use_computer(original: Original, /, computer: Any, tool_call: Any) -> Any:
    """Each action is a call. The model can be given only a screenshot, so a denial is raised."""
    action: Any = tool_actions.ComputerAction
    act = partial(original.__func__, action, computer)  # type: ignore[attr-defined]
    if (context := current_context()) is None or not (steps := action._iter_actions(tool_call)):
        return await act(tool_call)
    for step in steps:
        call = Call("tool", context.actor, "computer", action._serialize_action_payload(step))
        alone = tool_call.model_copy(update={"action": step, "actions": None})
        shot = await arun(await aadmit(call, context), lambda _, alone=alone: act(alone))  # type: ignore[misc]
    return shot
