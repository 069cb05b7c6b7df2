"""A tool's arguments as its body gets them, without what LangGraph hands it besides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools.base import _signature_parameters  # type: ignore[attr-defined]
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt import ToolRuntime
from langgraph.store.base import BaseStore

from sealtrail.adapter import Permit

_MACHINERY = ("run_manager", "callbacks")


def arguments(
    tool: BaseTool,
    body: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    config: object,
    tool_call_id: str | None,
) -> dict[str, Any]:
    """Of injected values, only text, numbers and booleans count, such as a user's id."""
    named = dict(kwargs)
    if args:
        named.update(zip(list(tool.args) or ["input"], args, strict=False))
    own = tool._filter_injected_args(named)
    shown = {}
    for name, value in named.items():
        if name in own:
            handed = isinstance(value, ToolRuntime | BaseStore) or _is_config(name, value, config)
        else:
            handed = not isinstance(value, str | int | float) or value is tool_call_id
        if not handed:
            shown[name] = value
    # The schema fills in defaults, unless it is JSON Schema or the input is a bare string.
    if args or tool.args_schema is None or isinstance(tool.args_schema, dict):
        for name, parameter in list(_signature_parameters(body).items())[len(args) :]:
            if parameter.default is not parameter.empty and name not in (*named, *_MACHINERY):
                shown[name] = parameter.default
    return shown


def validated(
    tool: BaseTool, passed: Mapping[str, Any], shown: Mapping[str, Any], edited: dict[str, Any]
) -> dict[str, Any]:
    """An approver's arguments, as the tool's schema checks and converts them."""
    changes = {name: value for name, value in edited.items() if value is not shown[name]}
    if injected := changes.keys() - tool._filter_injected_args(changes).keys():
        raise ValueError(f"`{min(injected)}` comes from the graph, and cannot be edited")
    if isinstance(schema := tool.args_schema, type):
        parsed = schema(**{**passed, **edited})
        changes = {name: getattr(parsed, name) for name in changes}
    return {**shown, **changes}


def with_edits(
    tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any], permit: Permit
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What to call the body with."""
    if (proposed := permit.call.proposed) is None:
        return args, kwargs
    changes = {name: value for name, value in permit.args.items() if value is not proposed[name]}
    names = list(tool.args) or ["input"]
    args = tuple(changes.pop(name, value) for name, value in zip(names, args, strict=False))
    return args, {**kwargs, **changes}


def drawn_defaults(tool: BaseTool, given: Any) -> list[str]:
    """The arguments that a default factory makes, such as an id, which differ each time."""
    if not (isinstance(tool.args_schema, type) and isinstance(given, dict)):
        return []
    return [
        name
        for name, field in get_fields(tool.args_schema).items()
        if field.default_factory and not {name, field.alias} & given.keys()
    ]


def _is_config(name: str, value: object, config: object) -> bool:
    return value is config and (value is not None or name == "config")
