"""Since 2026-07-28 MCP has no handshake: each request says who asks, and in which revision."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator

from sealtrail.jsondata import mapping
from sealtrail.mcp.wire import Message

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT, SERVER = "io.modelcontextprotocol/clientInfo", "io.modelcontextprotocol/serverInfo"
_ENVELOPE = (VERSION, CLIENT, "io.modelcontextprotocol/clientCapabilities")
_SUBJECTS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}


def envelope(params: Message) -> Message:
    """What any request must repeat from this one. It is empty in the revisions with a handshake."""
    meta = mapping(params.get("_meta"))
    return {key: meta[key] for key in _ENVELOPE if key in meta} if VERSION in meta else {}


def headers(method: str, params: Message, schema: object) -> dict[str, str]:
    """The parts of a request that HTTP repeats in headers. `schema` is a called tool's."""
    if not (meta := envelope(params)):
        return {}
    fields = {
        "mcp-protocol-version": meta[VERSION],
        "mcp-method": method,
        "mcp-name": params.get(_SUBJECTS[method]) if method in _SUBJECTS else None,
        **dict(_marked(params.get("arguments"), schema)),
    }
    return {name: _text(v) for name, v in fields.items() if isinstance(v, str | int | float)}


def _marked(arguments: object, schema: object) -> Iterator[tuple[str, object]]:
    declared = mapping(mapping(schema).get("properties"))
    for name, value in mapping(arguments).items():
        if name in declared:
            header = mapping(declared[name]).get("x-mcp-header")
            if isinstance(header, str) and header.isascii():
                yield f"mcp-param-{header}", value
            yield from _marked(value, declared[name])


def _text(value: str | float) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
