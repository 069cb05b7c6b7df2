"""What a model reads of a tool's result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from sealtrail.adapter import Permit
from sealtrail.adapter.results import ToolFailed
from sealtrail.langgraph.states import brief

_PAIR = ("content", "artifact")


def finish(permit: Permit, tool: BaseTool, tool_call_id: str | None, result: Any) -> Any:
    """Record a result, and point rules to the part of it that the model reads."""
    reply = reply_to(tool_call_id, result)
    if reply and reply.status == "error":
        permit.fail(ToolFailed(reply.text))
        return permit.for_agent(result)
    if reply or isinstance(result, Command):
        content = reply.content if reply else None
        shown = brief(result)
        kept = {**(shown if isinstance(shown, dict) else {"items": shown}), "content": content}
        return permit.finish(result, record=lambda _: kept, read=_text_in("content", content))
    if _has_artifact(tool) and isinstance(result, tuple) and len(result) == 2:
        parts = dict(zip(_PAIR, result, strict=True))
        return as_returned(tool, permit.finish(parts, read=_text_in("content", result[0])))
    return permit.finish(result, read=_text_in("", result))


def as_returned(tool: BaseTool, kept: Any) -> Any:
    """A recorded result in the form that the tool's body gives."""
    is_pair = _has_artifact(tool) and isinstance(kept, dict) and kept.keys() == set(_PAIR)
    return tuple(kept[part] for part in _PAIR) if is_pair else kept


def _has_artifact(tool: BaseTool) -> bool:
    return tool.response_format == "content_and_artifact"


def _text_in(path: str, content: Any) -> str:
    """Content may be a list of blocks, as that of MCP tools is."""
    blocks = content if isinstance(content, list) else ()
    if any(isinstance(b, dict) and b.get("type") == "text" and "text" in b for b in blocks):
        return f"{path}.text".lstrip(".")
    return path


def replies_in(result: Any) -> Iterator[ToolMessage]:
    """A tool may return its own message: alone, in a `Command`'s update, or in a list of those."""
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, Command):
        update = result.update
        for part in update.values() if isinstance(update, dict) else [update]:
            yield from replies_in(part)
    elif isinstance(result, list):
        for item in result:
            if isinstance(item, ToolMessage | Command):
                yield from replies_in(item)


def reply_to(tool_call_id: str | None, result: Any) -> ToolMessage | None:
    """An update may repeat the whole conversation, with the replies to other calls."""
    if isinstance(result, ToolMessage):
        return result
    return next((each for each in replies_in(result) if each.tool_call_id == tool_call_id), None)


def tell(reply: ToolMessage, note: str) -> None:
    content, block = reply.content, {"type": "text", "text": note}
    reply.content = f"{content}\n\n{note}" if isinstance(content, str) else [*content, block]
