"""A graph's state, as the trail and the policy see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.pregel._utils import is_xxh3_128_hexdigest
from langgraph.types import Command, Send

from sealtrail.fields import fields_of

_DEPTH = 5  # How far down a conversation is looked for.


def named_arguments(state: Any) -> dict[str, Any]:
    """A node's input, as named arguments."""
    named = _named(state)
    if named is None:
        return {} if state is None else {"input": brief(state)}
    return {str(name): brief(value) for name, value in named.items()}


def inputs_in(given: Any) -> dict[str, Any]:
    """A run's inputs. Of a conversation, that is what the user said, and nothing of a model's."""
    if isinstance(given, Command):
        inputs, resume = inputs_in(given.update), given.resume
        if resume is not None:  # Without the ids of the interrupts that it answers.
            inputs["resume"] = list(resume.values()) if is_addressed(resume) else resume
        return inputs
    named = fields_of(given)
    if named is None:
        named = {} if given is None else {"input": given}
    return {str(name): _said(value, name == "messages") for name, value in named.items()}


def is_addressed(resume: object) -> bool:
    return isinstance(resume, dict) and all(map(is_xxh3_128_hexdigest, resume))


def _said(value: Any, is_conversation: bool) -> Any:
    messages = value if isinstance(value, list) else [value]
    if is_conversation or any(map(_is_message, messages)):
        with suppress(ValueError, NotImplementedError):  # They are no messages after all.
            return [str(m.text) for m in convert_to_messages(messages) if _is_users(m)]
    return brief(value)


def _is_message(value: Any) -> bool:
    has_role = isinstance(value, dict) and value.keys() >= {"role", "content"}
    return has_role or isinstance(value, BaseMessage)


def _is_users(message: BaseMessage) -> bool:
    return message.type == "human" or getattr(message, "role", None) in ("user", "human")


def brief(value: Any, depth: int = _DEPTH) -> Any:
    """The value, with each conversation cut to its length and its last message.

    A conversation is a prompt, and to store it at every node would take quadratic room.
    """
    if not depth or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseMessage):
        return message_content(value)
    if isinstance(value, list | tuple):
        if value and isinstance(value[-1], BaseMessage):
            return {"count": len(value), "last": message_content(value[-1])}
        return [brief(item, depth - 1) for item in value]
    if isinstance(value, Command):
        fields = fields_of(value) or {}
        parts = {name: part for name, part in fields.items() if part not in (None, ())}
        return brief(parts, depth)
    if isinstance(value, Send):
        return {"node": value.node, "input": brief(value.arg, depth - 1)}
    if isinstance(value, dict):
        return {name: brief(item, depth - 1) for name, item in value.items()}
    if depth == _DEPTH and "messages" in (named := _named(value) or ()):
        return brief(named, depth)
    return value


def message_content(message: BaseMessage) -> dict[str, Any]:
    content = {"type": message.type, "content": message.content}
    if isinstance(message, AIMessage) and message.tool_calls:
        content["tool_calls"] = [
            {"name": call["name"], "args": call["args"]} for call in message.tool_calls
        ]
    return content


def requested_calls(state: Any, depth: int = _DEPTH) -> Iterator[tuple[str, str | None]]:
    """The id of each tool call that a node's input asks for, and that of the message it ends in."""
    if not depth:
        return
    if isinstance(state, list | tuple) and state and isinstance(state[-1], BaseMessage):
        asking = next((each for each in reversed(state) if isinstance(each, AIMessage)), None)
        for call in asking.tool_calls if asking else ():
            yield str(call["id"]), state[-1].id
    elif isinstance(state, dict) and state.get("type") == "tool_call":
        yield str(state.get("id")), None
    else:
        parts = state if isinstance(state, list | tuple) else (_named(state) or {}).values()
        for part in parts:
            if not isinstance(part, str | int | float):
                yield from requested_calls(part, depth - 1)


def _named(state: Any) -> Mapping[Any, Any] | None:
    return {"command": state} if isinstance(state, Command) else fields_of(state)
