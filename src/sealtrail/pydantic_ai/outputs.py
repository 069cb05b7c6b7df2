"""Gates output functions and the actions of `Choices`, which the model calls as it does tools.

The output hooks cannot: another hook may still change the arguments, and they are not told which
function of a union was chosen, or of an action at all.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import ModelRetry, _output

from sealtrail.adapter import Call, Context, Original, aadmit, arun, current_context
from sealtrail.adapter.agents import refusal
from sealtrail.errors import Denied
from sealtrail.gate import marks_of
from sealtrail.pydantic_ai.patches import wrap


@wrap(_output, "execute_output_function")
async def _function(original: Original, schema: Any, /, *, args: Any, **more: Any) -> Any:
    if (context := current_context()) is None:
        return await original(schema, args=args, **more)
    call = Call(
        "tool",
        context.actor,
        getattr(schema.function, "__name__", schema.name),
        args,
        marks=marks_of(schema.function),
        validate=schema.validator.validate_python,
    )
    return await _gated(call, context, lambda judged: original(schema, args=dict(judged), **more))


@wrap(_output.ObjectOutputProcessor, "call")
async def _choice(original: Original, processor: Any, /, output: Any, **more: Any) -> Any:
    context, choices = current_context(), processor._choice_values
    if context and choices and not more["run_context"].partial_output:
        key = output[outer] if (outer := processor.outer_typed_dict_key) else output
        if callable(action := choices[key]):
            call = Call("tool", context.actor, str(key), {}, marks=marks_of(action))
            return await _gated(call, context, lambda _: original(processor, output, **more))
    return await original(processor, output, **more)


async def _gated(call: Call, context: Context, body: Callable[[Any], Awaitable[Any]]) -> Any:
    try:
        return await arun(await aadmit(call, context), body)
    except Denied as denial:
        raise ModelRetry(refusal(context, denial)) from None
