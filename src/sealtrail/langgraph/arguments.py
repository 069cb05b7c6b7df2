"""A tool's arguments as its body gets them, without what LangGraph hands it besides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools.base import _signature_parameters  # type: ignore[attr-defined]
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt import ToolRuntime
from langgraph.store.base import BaseStore

_MACHINERY = ("run_manager", "callbacks")


class Arguments:
    """`args` and `kwargs` are for the body. `shown` is what rules and approvers see of them."""

    def __init__(
        self,
        tool: BaseTool,
        body: Callable[..., Any],
        given: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        config: object,
        tool_call_id: str | None,
    ) -> None:
        self._tool, self._body, self._given = tool, body, given
        self._config, self._tool_call_id = config, tool_call_id
        self.args, self.kwargs = args, kwargs
        self.shown = self._shown()

    def drawn(self) -> dict[str, Any]:
        """Those that a default factory has made, such as an id, which differ each time."""
        if not isinstance(self._given, dict):
            return {}
        return {
            name: self.shown[name]
            for name, field in self._fields().items()
            if field.default_factory
            and name in self.shown
            and not {name, field.alias} & self._given.keys()
        }

    def keep(self, drawn: dict[str, Any]) -> None:
        self.kwargs.update(drawn)
        self.shown.update(drawn)

    def edit(self, edited: dict[str, Any]) -> dict[str, Any]:
        """Converts what was given anew, as a validator may change a value each time it runs."""
        changes = {name: value for name, value in edited.items() if value is not self.shown[name]}
        if injected := changes.keys() - self._tool._filter_injected_args(changes).keys():
            raise ValueError(f"`{min(injected)}` comes from the graph, and cannot be edited")
        aliases = {name: field.alias for name, field in self._fields().items()}
        given = dict(zip(self._names(), self.args, strict=False)) or self._given
        changes = {aliases.get(k) or k: value for k, value in (self.drawn() | changes).items()}
        self._given = given | changes
        self.args, parsed = self._tool._to_args_and_kwargs(self._given, self._tool_call_id)
        self.kwargs = {**self.kwargs, **parsed}
        self.shown = self._shown()
        return self.shown

    def _fields(self) -> dict[str, Any]:
        schema = self._tool.args_schema
        return dict(get_fields(schema)) if isinstance(schema, type) else {}

    def _names(self) -> list[str]:
        return list(self._tool.args) or ["input"]

    def _shown(self) -> dict[str, Any]:
        """Of injected values, only text, numbers and booleans count, such as a user's id."""
        tool, args, named = self._tool, self.args, dict(self.kwargs)
        if args:
            named.update(zip(self._names(), args, strict=False))
        own = tool._filter_injected_args(named)
        shown = {}
        for name, value in named.items():
            if name in own:
                is_config = value is self._config and (value is not None or name == "config")
                handed = is_config or isinstance(value, ToolRuntime | BaseStore)
            else:
                handed = not isinstance(value, str | int | float) or value is self._tool_call_id
            if not handed:
                shown[name] = value
        # The schema fills in defaults, unless it is JSON Schema or the input is a bare string.
        if args or not isinstance(tool.args_schema, type):
            for name, parameter in list(_signature_parameters(self._body).items())[len(args) :]:
                if parameter.default is not parameter.empty and name not in (*named, *_MACHINERY):
                    shown[name] = parameter.default
        return shown
