"""A session, which is a run: from the start of the server to the end of either side."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sealtrail.adapter import OUTSIDE, FrameworkRun, Options
from sealtrail.capture import concealing
from sealtrail.errors import BadInput, Denied, SealtrailError
from sealtrail.gate import Gate, Series
from sealtrail.mcp.command import Command, is_url
from sealtrail.mcp.gatekeeper import Parties
from sealtrail.mcp.pipes import Child, own_streams
from sealtrail.mcp.proxy import Proxy
from sealtrail.mcp.tool_definitions import Watch
from sealtrail.mcp.transport import Server
from sealtrail.mcp.work import account_for

GRACE = 10.0  # Seconds for calls to be sent, and again to be answered, once the client has left.


class ServerGone(SealtrailError):
    """The server ended the session. See what it printed, and start it again."""


def serve(
    gate: Gate,
    server: Sequence[str] | str | Command,
    *,
    agent: str = "agent",
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    work: str | None = None,
    per_session: bool = False,
) -> None:
    """Be `server`, a command's words or a URL, on standard input and output, behind `gate`.

    Sessions of one client process are one piece of work, for `@once`, per-run limits and the
    run's history. With `work` those that give that name are, and with `per_session` each is.

    Returns when the client leaves or a signal asks it to. Call it on the main thread.
    """
    if gate.trail is None:
        raise BadInput("A session needs a trail. Make the gate with Gate(trail, policy).")
    if not server or (isinstance(server, str) and not is_url(server)):
        raise BadInput("Name the server: its command after --, or an http:// or https:// URL.")
    if headers and not isinstance(server, str):
        raise BadInput("Headers are for a server at a URL. A command gets the environment.")
    if work is not None and (per_session or not work.strip()):
        raise BadInput("Give the work a name that is not empty, or count per session. Not both.")
    options = Options(gate.trail, gate, name=name, metadata=metadata)
    gate.prepare(agents=[agent])
    secrets = []
    if isinstance(server, str):
        from sealtrail.mcp.remote import credentials

        secrets = credentials(server, headers or {})
    elif not isinstance(server, Command):
        server = Command(server, gate.trail.store.passwords)
    run = FrameworkRun(options, OUTSIDE, "mcp")
    if gate.policy and not per_session:
        Series(run.run, account_for(work, run.run.sealed_metadata), keeps_halt=True)
    # The client has been told of a halt, and the run records it. It is no failure of the proxy.
    with suppress(Denied), concealing({"secret": secrets}), run.opened():
        asyncio.run(_session(run, server, agent, name, headers or {}))


async def _session(
    run: FrameworkRun,
    target: Command | str,
    agent: str,
    name: str | None,
    headers: Mapping[str, str],
) -> None:
    signalled = asyncio.Event()
    loop = asyncio.get_running_loop()
    for each in ("SIGTERM", "SIGINT", "SIGHUP"):
        with suppress(NotImplementedError, AttributeError):  # Windows has no such handlers.
            loop.add_signal_handler(getattr(signal, each), signalled.set)
    server: Server
    if isinstance(target, str):
        from sealtrail.mcp.remote import Remote

        server = Remote(target, headers)
    else:
        server = Child(target)
    client = own_streams()
    parties, watch = Parties(agent, name or server.address), Watch(run.run, name, server.address)
    proxy = Proxy(run, parties, watch, client, server)
    left = asyncio.Event()

    async def attend() -> None:
        await client.read(proxy.from_client)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(proxy.gatekeeper.drain(), GRACE)
        proxy.gatekeeper.withdraw_all("The client left")
        left.set()
        await server.close(GRACE)

    serving = asyncio.create_task(server.run(proxy))
    attending, stopping = asyncio.create_task(attend()), asyncio.create_task(signalled.wait())
    why, gone = "The session ended", False
    try:
        await asyncio.wait([serving, attending, stopping], return_when=asyncio.FIRST_COMPLETED)
        if attending.done():
            attending.result()
        if serving.done() and not (left.is_set() or signalled.is_set()):
            why, gone = serving.result(), True
    finally:
        attending.cancel()
        proxy.gatekeeper.withdraw_all(why)
        await server.close(0)
        if isinstance(server, Child):  # Its last answers may still be in the pipe.
            await asyncio.wait([serving], timeout=0.5 if signalled.is_set() else GRACE)
        serving.cancel()
        await proxy.finish(why)
        flushing = asyncio.create_task(client.flush())
        await asyncio.wait([flushing], timeout=0.2 if signalled.is_set() else GRACE)
    if gone:
        raise ServerGone(f"{why}.")
