"""Print the median time of a tool call from the official MCP client to the official server.

`governed` is through `sealtrail mcp`. `pinned` has a rule on `context.tool.changed` too, so the
tools are listed before each call. The three take turns, call by call. `session` is a call
in a session of its own, as CrewAI makes it, with the start of the server and of the proxy.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.server.fastmcp import FastMCP

POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };
"""
PINNED = "forbid (principal, action, resource) when { context.tool.changed };"
WARM_UP = 20


def refund(order: str, amount: float) -> str:
    return f"Refunded {amount} on {order}"


async def measure(folder, calls):
    server = [sys.executable, __file__, "serve"]
    commands = {"bare": server}
    for name, text in {"governed": POLICY, "pinned": POLICY + PINNED}.items():
        (policy := folder / f"{name}.cedar").write_text(text)
        proxy = ["-m", "sealtrail", "mcp", f"{folder}/{name}.db", "--policy", str(policy)]
        commands[name] = [sys.executable, *proxy, "--", *server]
    environment = {**os.environ, "SEALTRAIL_HOME": str(folder / "home")}
    sessions, times = {}, {name: [] for name in commands}
    processes = {
        name: StdioServerParameters(command=program, args=words, env=environment)
        for name, (program, *words) in commands.items()
    }
    async with AsyncExitStack() as stack:
        for name, process in processes.items():
            streams = await stack.enter_async_context(stdio_client(process))
            sessions[name] = await stack.enter_async_context(ClientSession(*streams))
            await sessions[name].initialize()
        for n in range(WARM_UP + calls):
            for name, session in sessions.items():
                began = time.perf_counter()
                result = await session.call_tool("refund", {"order": f"A-{n}", "amount": 19.99})
                times[name].append(time.perf_counter() - began)
                assert not result.isError, result
    figures = {f"{n}_us": round(statistics.median(t[WARM_UP:]) * 1e6) for n, t in times.items()}
    for name in ("bare", "governed"):
        taken = [await alone(processes[name]) for _ in range(1 + calls // 100)]
        figures[f"{name}_session_ms"] = round(statistics.median(taken) * 1e3)
    return figures


async def alone(process):
    began = time.perf_counter()
    async with stdio_client(process) as streams, ClientSession(*streams) as session:
        await session.initialize()
        result = await session.call_tool("refund", {"order": "A-0", "amount": 19.99})
    assert not result.isError, result
    return time.perf_counter() - began


def main(calls=500):
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({"calls": calls, **asyncio.run(measure(Path(scratch), calls))}))


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        shop = FastMCP("shop", log_level="ERROR")
        shop.add_tool(refund)
        shop.run()
    else:
        main(*map(int, sys.argv[1:]))
