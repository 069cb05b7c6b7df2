"""The median time of a tool call from the official MCP client to the official server.

    python -m benchmarks.mcp_call [CALLS]

Bare and through `sealtrail mcp` take turns, call by call. With a rule on `context.tool.changed`,
the tools are listed before each call. A call in a session of its own, as CrewAI makes it, includes
the start and the end of the server and of the proxy.
"""

import asyncio
import os
import statistics
import sys
import time
from contextlib import AsyncExitStack
from functools import partial

from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.calls import POLICY, arguments, print_table, refund, scratch
from benchmarks.workload import seconds
from sealtrail import Gate, Trail
from sealtrail.policy import Policy

PINNED = "forbid (principal, action, resource) when { context.tool.changed };"
SERVER = """
from mcp.server.fastmcp import FastMCP

shop = FastMCP("shop", log_level="ERROR")

@shop.tool()
def refund(order: str, amount: float) -> str:
    return f"refunded {amount} on {order}"

shop.run()
"""
WARM_UP = 20


def processes(folder):
    """The server alone, behind the proxy, and behind one that pins its tools."""
    commands = [server := [sys.executable, "-c", SERVER]]
    for name, text in {"governed": POLICY, "pinned": POLICY + PINNED}.items():
        (policy := folder / f"{name}.cedar").write_text(text)
        proxy = ["-m", "sealtrail", "mcp", f"{folder}/{name}.db", "--policy", str(policy)]
        commands.append([sys.executable, *proxy, "--", *server])
    # Both sides load compiled modules, as they do once they are installed.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder / "compiled")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return [
        StdioServerParameters(command=program, args=words, env=environment)
        for program, *words in commands
    ]


async def connect(stack, process):
    streams = await stack.enter_async_context(stdio_client(process))
    session = await stack.enter_async_context(ClientSession(*streams))
    await session.initialize()
    return session


async def call(session, args):
    began = time.perf_counter()
    result = await session.call_tool("refund", args)
    assert not result.isError, result
    return time.perf_counter() - began


async def call_alone(process, args):
    began = time.perf_counter()
    async with AsyncExitStack() as stack:
        await call(await connect(stack, process), args)
    return time.perf_counter() - began


def medians(rows):
    return map(statistics.median, zip(*rows, strict=True))


async def measure(servers, guarded, calls):
    times = []
    async with AsyncExitStack() as stack:
        sessions = [await connect(stack, each) for each in servers]
        for args in arguments(WARM_UP + calls):
            times.append([await call(each, args) for each in sessions])
    bare, governed, pinned = medians(times[WARM_UP:])
    guard = statistics.median(seconds(partial(guarded, **args)) for args in arguments(calls))
    alone = []
    for args in arguments(1 + calls // 50):
        alone.append([await call_alone(each, args) for each in servers[:2]])
    return [
        ("MCP: a call", bare, governed, guard),
        ("MCP: the same, with a rule on `context.tool.changed`", bare, pinned, guard),
        ("MCP: a call in a session of its own", *medians(alone), guard),
    ]


def main(calls=500):
    with scratch() as folder, Trail(folder / "guarded.db") as trail:
        guarded = Gate(trail, Policy(POLICY)).guard(refund)
        print_table(asyncio.run(measure(processes(folder), guarded, calls)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
