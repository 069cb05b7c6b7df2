"""How a call ended: what the trail records, and what the client may see of it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sealtrail.adapter import Permit
from sealtrail.jsondata import mapping
from sealtrail.mcp.wire import Message

NEEDS_INPUT = "input_required"
# The protocol's own fields. A client must get them as they are, though some look like secrets.
_CONTROL = ("resultType", "requestState", "taskId", "progressToken", "nextCursor", "status")

Mask = Callable[[Any], Any]


class ToolError(Exception):
    """The server answered with `isError`."""


class ProtocolError(Exception):
    """The server answered with a JSON-RPC error."""


class NoAnswer(Exception):
    """The call was sent, and what became of it is unknown."""


def record(permit: Permit, answer: Message | NoAnswer) -> None:
    """`answer` has the call's `result` or its `error`."""
    if isinstance(answer, NoAnswer):
        if permit.open:
            permit.fail(answer)
            message = f"The tool {permit.call.name} gave no answer; it may have had its effect."
            meta = {"finding": "unknown_outcome", "message": message}
            trail = permit.context.frames[-1].gate.log
            with permit.context.recording():
                trail.log("finding", meta=meta, wait=False, **permit.call.links)
    elif answer.get("error") is not None:
        error = mapping(answer["error"])
        permit.fail(ProtocolError(f"{error.get('message')} ({error.get('code')})"))
    elif (result := mapping(answer.get("result"))).get("isError"):
        permit.fail(ToolError("\n".join(_texts(result)) or result))
    elif result.get("resultType") == NEEDS_INPUT:
        permit.pause()
    else:
        permit.finish(answer.get("result"), read=_own_part(result))


def shown(permit: Permit, answer: Message) -> Message:
    """An answer, or a task that holds one, as the agent gets it. The same object if unchanged."""
    seen = answer
    for part in ("result", "error"):
        if (value := masked(answer.get(part), permit.for_agent)) is not answer.get(part):
            seen = {**seen, part: value}
    if not (note := permit.note):
        return seen
    if error := mapping(seen.get("error")):
        return {**seen, "error": {**error, "message": f"{error.get('message')}\n{note}"}}
    result = mapping(seen.get("result"))
    if "result" not in seen or result.get("resultType") == NEEDS_INPUT:
        return seen
    content = [*_parts(result), {"type": "text", "text": note}]
    return {**seen, "result": {**result, "content": content}}


def masked(value: Any, mask: Mask) -> Any:
    """A result, error, task or notification with `mask` applied. The same object if unchanged."""
    if not isinstance(value, dict):
        return mask(value)
    control = {name: value[name] for name in _CONTROL if name in value}
    if "taskId" in mapping(value.get("task")):
        control["task"] = masked(value["task"], mask)
    rest = {name: item for name, item in value.items() if name not in control}
    seen = mask(rest)
    same = seen is rest and all(item is value[name] for name, item in control.items())
    return value if same else {**mapping(seen), **control}


def _own_part(result: Message) -> str:
    """Where in a result the tool's own value is, which is what rules read."""
    structured = result.get("structuredContent")
    if structured is None:
        return "content.text" if _texts(result) else "content.resource.text"
    if mapping(structured).keys() == {"result"}:
        # The SDKs wrap so whatever is not an object. The text then has the bare value.
        with suppress(ValueError, RecursionError):
            if json.loads("".join(_texts(result))) == structured:
                return "structuredContent"
        return "structuredContent.result"
    return "structuredContent"


def _parts(result: Message) -> list[Any]:
    return result["content"] if isinstance(result.get("content"), list) else []


def _texts(result: Message) -> list[str]:
    return [str(part["text"]) for part in _parts(result) if "text" in mapping(part)]
