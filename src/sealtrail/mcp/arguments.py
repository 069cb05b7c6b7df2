"""A call's arguments, from those that the client gave to those that the server gets."""

from __future__ import annotations

from typing import Any

from sealtrail.adapter.schemas import check_spelling, conform, validate
from sealtrail.jsondata import mapping
from sealtrail.mcp.wire import Refused

_UNREAD = object()


def name_and_arguments(params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    check_spelling(params, ("name", "arguments"))
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise Refused("A call has a `name`, which is text, and `arguments`, which are an object")
    return name, arguments or {}


class Arguments:
    """One call's arguments: those to send, and those to judge.

    Unless it `converts`, the server gets them as they were given.
    """

    def __init__(self, given: dict[str, Any], schema: object, *, converts: bool) -> None:
        self._given, self._schema = given, schema
        sent, self.judged = (given, given) if schema is _UNREAD else conform(given, schema)
        self.sent = sent if converts else given

    @classmethod
    def unread(cls, given: dict[str, Any]) -> Arguments:
        return cls(given, _UNREAD, converts=False)

    def edit(self, edited: dict[str, Any]) -> dict[str, Any]:
        """Take up an approver's changes to `judged`, if the tool's schema allows the result."""
        changes = {k: v for k, v in edited.items() if v is not self.judged.get(k, _UNREAD)}
        sent, judged = conform({**self.sent, **changes}, self._schema)
        validate(sent, mapping(self._schema))
        self.sent, self.judged = sent, judged
        return judged

    def changes(self) -> dict[str, Any]:
        """The arguments to send that are not as the client gave them."""
        return {k: v for k, v in self.sent.items() if v is not self._given.get(k, _UNREAD)}
