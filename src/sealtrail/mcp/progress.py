"""Progress notifications while a call waits, which keep some clients from giving up on it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from sealtrail.jsondata import mapping
from sealtrail.mcp import wire
from sealtrail.mcp.wire import Message

_FIRST, _EVERY = 0.5, 2.0  # Seconds.


class Progress:
    """That of one request. `token` is None unless the client asked for it."""

    def __init__(self, params: Message) -> None:
        token = mapping(params.get("_meta")).get("progressToken")
        self.token = token if wire.is_id(token) else None
        self._sent = 0
        self._timer: asyncio.TimerHandle | None = None

    def start(self, message: str, post: Callable[[bytes], None]) -> None:
        later = asyncio.get_running_loop().call_later

        def notify() -> None:
            params = {"progressToken": self.token, "progress": self._sent, "message": message}
            post(wire.encode(method=wire.PROGRESS, params=params))
            self._sent += 1
            self._timer = later(_EVERY, notify)

        if self.token is not None:
            self._timer = later(_FIRST, notify)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def continued(self, params: Message) -> Message:
        """The server's own notification, counted on from ours: progress must always increase."""
        counts = [name for name in ("progress", "total") if type(params.get(name)) in (int, float)]
        return {**params, **{n: params[n] + self._sent for n in counts}} if self._sent else params
