"""Put the gate in front of an MCP server, for any client. `sealtrail mcp` runs it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealtrail.mcp.session import serve
    from sealtrail.mcp.tool_definitions import Definition, accept, definitions

__all__ = ["Definition", "accept", "definitions", "serve"]


def __getattr__(name: str) -> object:
    """Load them on first use, so that `command` can start a server before the gate is loaded."""
    if name not in __all__:
        raise AttributeError(f"module 'sealtrail.mcp' has no attribute {name!r}")
    module = "session" if name == "serve" else "tool_definitions"
    return getattr(import_module(f"sealtrail.mcp.{module}"), name)
