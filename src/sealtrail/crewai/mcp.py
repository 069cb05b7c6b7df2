"""Has an MCP server get the call that was judged: once, and with the same arguments.

Left to itself, CrewAI's client sends a failed call up to three times, and drops empty arguments.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from crewai.mcp.client import MCPClient
from crewai.mcp.transports.http import HTTPTransport
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.tools.mcp_tool_wrapper import MCP_TOOL_EXECUTION_TIMEOUT, MCPToolWrapper
from crewai.tools.tool_failure import failure_from_exception

from sealtrail.adapter import Original, current_context
from sealtrail.crewai.names import MCP_TOOLS
from sealtrail.crewai.patches import wrap
from sealtrail.crewai.state import state_of


def as_sent(validate: Callable[[Any], Any], args: dict[str, Any]) -> dict[str, Any]:
    """Without the nulls that CrewAI gives optional arguments, for which a server takes defaults."""
    sent: dict[str, Any] = _without_nulls(args)
    with suppress(ValueError):
        sent = _without_nulls(validate(sent))
    return sent


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _was_judged() -> bool:
    context = current_context()
    return bool(context and isinstance(state_of(context).tool, MCP_TOOLS))


@wrap(MCPClient, "call_tool_result")
async def _send(original: Original, client: MCPClient, /, *args: Any, **kwargs: Any) -> Any:
    if _was_judged():  # Each call has a client of its own.
        vars(client).update(max_retries=1, _clean_tool_arguments=dict)
    return await original(client, *args, **kwargs)


@wrap(MCPToolWrapper, "_run")
def _send_to_url(original: Original, tool: MCPToolWrapper, /, **args: Any) -> Any:
    """The tool for `mcps=["https://..."]` has its own retries, and returns errors as results."""
    if not _was_judged():
        return original(tool, **args)
    transport = HTTPTransport(url=tool.mcp_server_params["url"])
    client = MCPClient(transport, execution_timeout=MCP_TOOL_EXECUTION_TIMEOUT)
    native = MCPNativeTool(lambda: client, tool.original_tool_name, {}, tool.server_name)
    try:
        return asyncio.run(native._run_async(**args))
    except Exception as error:
        return failure_from_exception(error)
