"""The stdio transport: a message to a line, on this process's streams or on a child's."""

from __future__ import annotations

import asyncio
import os
import select
import stat
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from sealtrail.mcp.calls import Request, warn
from sealtrail.mcp.command import Command
from sealtrail.mcp.transport import Receiver
from sealtrail.mcp.wire import MAX_BYTES, Oversized

_END_BYTES = 256
_BACKLOG = 2**20  # Bytes that may be on their way before a sender has to wait.
_TO_DIE = 1.0  # Seconds.


class Pipe:
    """Threads do the waiting that the event loop cannot: on a file, on Windows, on a slow reader.

    Handing a message to a thread costs more than all else that is done with it, so most skip that.
    """

    _arrived: asyncio.Future[bytes]
    _watching = False

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source, self._sink = source, sink
        self._polls_source, self._polls_sink = _can_poll(source), _can_poll(sink)
        self._outbox: SimpleQueue[bytes | Future[None] | None] = SimpleQueue()
        self._queued = self._written = 0  # Messages. Each count has one thread that changes it.
        self._backlog, self._patient = 0, True
        threading.Thread(target=self._write, name="sealtrail-write", daemon=True).start()

    async def read(self, take: Callable[[bytes | Oversized], Awaitable[None]]) -> None:
        """Hand over each line, one at a time, until the other side closes."""
        line, loop, source = _Line(), asyncio.get_running_loop(), self._source.fileno()
        try:
            while chunk := await self._next_chunk(loop, source):
                *ended, rest = chunk.split(b"\n")
                for number, piece in enumerate(ended):
                    if number:
                        await asyncio.sleep(0)  # Those before it get their turn.
                    line.add(piece)
                    await take(line.end())
                line.add(rest)
        finally:
            self._unwatch(loop, source)
        await take(line.end())

    def _next_chunk(self, loop: asyncio.AbstractEventLoop, source: int) -> Awaitable[bytes]:
        arrived = self._arrived = loop.create_future()

        def hand_over(chunk: bytes) -> None:
            if not arrived.done():
                arrived.set_result(chunk)

        def in_thread() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(hand_over, _read(source))

        if not self._polls_source:
            threading.Thread(target=in_thread, name="sealtrail-read", daemon=True).start()
        elif not self._watching:
            self._watching = True
            loop.add_reader(source, self._when_ready, loop, source)
        return arrived

    def _when_ready(self, loop: asyncio.AbstractEventLoop, source: int) -> None:
        if self._arrived.done():  # The last chunk is still being handled, so the sender must wait.
            self._unwatch(loop, source)
        else:
            self._arrived.set_result(_read(source))

    def _unwatch(self, loop: asyncio.AbstractEventLoop, source: int) -> None:
        if self._watching:
            self._watching = False
            loop.remove_reader(source)

    def post(self, data: bytes) -> None:
        idle = self._polls_sink and self._queued == self._written
        # That much goes into a pipe that is ready for it whole, and without waiting.
        if idle and len(data) < select.PIPE_BUF and select.select([], [self._sink], [], 0)[1]:
            with suppress(OSError):  # The reader finds out that the other side left.
                os.write(self._sink.fileno(), data + b"\n")
            return
        self._backlog += len(data)
        self._queued += 1
        self._outbox.put(data)

    async def send(self, data: bytes) -> None:
        """`post`, and wait if the other side has fallen behind."""
        self.post(data)
        if self._backlog > _BACKLOG and self._patient:
            await self.flush()

    async def flush(self) -> None:
        written: Future[None] = Future()
        self._outbox.put(written)
        await asyncio.wrap_future(written)
        self._backlog = 0

    def stop_waiting(self) -> None:
        self._patient = False

    def close(self) -> None:
        self._polls_sink = False
        self._outbox.put(None)

    def _write(self) -> None:
        while True:
            item = self._outbox.get()
            if isinstance(item, Future):
                if item.set_running_or_notify_cancel():
                    item.set_result(None)
                continue
            with suppress(OSError, ValueError):  # The reader finds out that the other side left.
                if item is None:
                    self._sink.close()
                else:
                    self._sink.write(item + b"\n")
                    self._sink.flush()
            self._written += 1


class _Line:
    """One that is being read. Past the limit, only its two ends are kept."""

    def __init__(self) -> None:
        self._kept, self._too_long = bytearray(), False

    def add(self, piece: bytes) -> None:
        self._kept += piece
        self._too_long |= len(self._kept) > MAX_BYTES
        if self._too_long:
            del self._kept[_END_BYTES:-_END_BYTES]

    def end(self) -> bytes | Oversized:
        kept, too_long = bytes(self._kept), self._too_long
        self._kept, self._too_long = bytearray(), False
        return Oversized(kept) if too_long else kept


def _can_poll(file: IO[bytes]) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return os.name == "posix" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 2**16)
    except OSError:
        return b""


def own_streams() -> Pipe:
    """Take standard input and output. Whatever else prints now goes to standard error."""
    pipe = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    return pipe


class Child:
    """A server that is a command."""

    def __init__(self, command: Command) -> None:
        if withheld := ", ".join(command.withheld):
            warn(f"The server does not get {withheld}: the trail's key or password is there.")
        self.address, self._process = repr(command.words), command.start()
        assert self._process.stdin
        assert self._process.stdout
        self._pipe = Pipe(self._process.stdout, self._process.stdin)

    async def run(self, proxy: Receiver) -> str:
        reading = asyncio.create_task(self._pipe.read(proxy.from_server))
        try:
            # A process of its own may hold the pipe open after it has died.
            while not reading.done() and self._process.poll() is None:
                await asyncio.wait([reading], timeout=0.25)
            await asyncio.wait([reading], timeout=5 * _TO_DIE)
            if reading.done():
                reading.result()
        finally:
            reading.cancel()
        if not await self._exits_within(_TO_DIE):
            return "The server closed its output"
        return f"The server exited with status {self._process.returncode}"

    async def send(self, data: bytes, request: Request | None = None) -> None:
        await self._pipe.send(data)

    async def close(self, grace: float) -> None:
        self._pipe.close()
        if not await self._exits_within(grace):
            self._process.terminate()
            if not await self._exits_within(_TO_DIE):
                self._process.kill()
                self._process.wait()

    async def _exits_within(self, seconds: float) -> bool:
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while self._process.poll() is None and clock() < deadline:
            await asyncio.sleep(0.003)
        return self._process.returncode is not None
