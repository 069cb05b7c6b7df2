"""What a model reads of a tool's result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command


class ToolFailed(Exception):
    """How an error that a tool returned as a message is recorded."""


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
