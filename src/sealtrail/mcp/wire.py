"""JSON-RPC messages, read so strictly that no server can take them to mean something else."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from sealtrail.adapter.schemas import Unclear, check_spelling
from sealtrail.jsondata import Ambiguous, mapping, parse_strictly

MAX_BYTES = 64 * 2**20
TOO_LONG = f"The message is longer than {MAX_BYTES // 2**20} MiB"
CALL, LIST, CANCELLED = "tools/call", "tools/list", "notifications/cancelled"
PROGRESS = "notifications/progress"
UNREADABLE, INVALID, NO_METHOD, BAD_PARAMS, INTERNAL = -32700, -32600, -32601, -32602, -32603

Message = dict[str, Any]
Id = int | str

_ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
_ID, _VERSION = rb'"id": ?(-?\d{1,20}|"[\w .:-]{1,100}")', rb'"jsonrpc": ?"2\.0"'
_OUTER_ID = re.compile(
    rb"\A\{(?:%b, ?)?%b|%b(?:, ?%b)?\}\s*\Z" % (_VERSION, _ID, _ID, _VERSION)  # First, or last.
)


class Refused(Unclear):
    """A message goes no further. The text is recorded for good, so it quotes none of it."""

    def __init__(self, why: str, code: int = INVALID) -> None:
        super().__init__(why)
        self.code = code


@dataclass(frozen=True)
class Oversized:
    """The two ends of a message that was too long to keep."""

    ends: bytes


def split(line: bytes) -> list[bytes]:
    """The messages in a line: a batch's items, or the one. None holds a line end."""
    # Many readers end a line at a bare CR, which JSON takes for a space.
    line = line.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b" ").replace(b"\n", b" ").strip()
    if line.startswith(b"["):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return list(map(bytes, msgspec.json.decode(line, type=list[msgspec.Raw]))) or [line]
    return [line] if line else []


def read_strictly(data: bytes) -> Message:
    """What the client sent, if it has only one reading."""
    try:
        message = parse_strictly(data.decode())
    except Ambiguous as error:
        raise Refused(f"The message {error.fault}") from None
    except (ValueError, RecursionError):
        raise Refused(
            "The message is not JSON in UTF-8, or is nested too deep", UNREADABLE
        ) from None
    if not isinstance(message, dict):
        raise Refused("A message is a JSON object")
    check_spelling(message, _ENVELOPE)
    if "method" in message:
        if not isinstance(message["method"], str):
            raise Refused("A method is text")
        if "id" in message and not is_id(message["id"]):
            raise Refused("A request's id is text or a whole number")
        check_spelling([message["method"]], [CALL])
    return message


def read(data: bytes) -> Message | None:
    """What the server sent, or None if it is not a message."""
    message = _loaded(data)
    return message if isinstance(message, dict) and "jsonrpc" in message else None


def is_broken(data: bytes) -> bool:
    """Whether a line was meant as a message, unlike a line of a log that quotes one."""
    return data.startswith(b"{") and b'"jsonrpc"' in data and _loaded(data) is None


def _loaded(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def id_in(data: bytes) -> Id | None:
    """The id to refuse a request under, if one can be made out."""
    with suppress(ValueError, RecursionError):
        message = mapping(json.loads(data.decode(errors="replace")))
        if is_id(found := message.get("id")) and not {"result", "error"} & message.keys():
            return found
    return None


def id_at_an_end(data: bytes) -> Id | None:
    """The id of a message that cannot be parsed, if that is its first or its last field."""
    found = _OUTER_ID.search(data)
    return id_in(b'{"id":%b}' % (found[1] or found[2])) if found else None


def answered_by(data: bytes) -> Id | None:
    """The id of the request that a message answers, where the message cannot be parsed."""
    return None if b'"method"' in data else id_at_an_end(data)


def encode(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}, separators=(",", ":")).encode()


def with_arguments(call: bytes, changes: Message) -> bytes:
    """A call with some arguments replaced. The rest keep their spelling, and so every digit."""

    def members(data: bytes | msgspec.Raw) -> dict[str, Any]:
        return msgspec.json.decode(data, type=dict[str, msgspec.Raw] | None) or {}

    message = members(call)
    params = message["params"] = members(message["params"])
    arguments = params["arguments"] = members(params.get("arguments", b"{}"))
    arguments.update({name: msgspec.Raw(json.dumps(value)) for name, value in changes.items()})
    return msgspec.json.encode(message)


def error(request: Id | None, text: str, code: int = INTERNAL) -> bytes:
    return encode(id=request, error={"code": code, "message": f"sealtrail: {text}"})


def tool_error(request: Id, text: str) -> bytes:
    """An answer that the model reads, so that it can try something else."""
    content = [{"type": "text", "text": text}]
    return encode(
        id=request, result={"resultType": "complete", "content": content, "isError": True}
    )
