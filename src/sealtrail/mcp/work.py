"""Which sessions are one piece of work.

Some clients, such as CrewAI, start the proxy anew for each call. If each session stood alone,
`@once`, per-run limits and the run's history would never bind them.
"""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealtrail.gate.identity import fingerprint
from sealtrail.mcp.calls import warn

if TYPE_CHECKING:
    from psutil import Process

# These start a command for someone else, and end with it.
_WRAPPERS = frozenset(
    {"sh", "ash", "bash", "dash", "fish", "ksh", "zsh", "cmd", "powershell", "pwsh"}
    | {"uv", "uvx", "pipx", "sudo", "timeout", "sshd", "sshd-session", "tini", "docker-init"}
)


def account_for(work: str | None, metadata: Mapping[str, Any]) -> str:
    """The same for sessions that name the same work, or else have the same client process.

    Their metadata must agree too: one tenant must never get the result of another's call.
    """
    return "mcp-" + fingerprint((_client() if work is None else work, metadata)).hex()[:32]


def _client() -> tuple[str, int] | None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process().parent()
        while process and _is_wrapper(process):
            process = process.parent()
        if process:  # Its hash is of its id and start time, whatever is done to the clock.
            return socket.gethostname(), hash(process)
    warn(
        "The client's process cannot be seen from here, so all such sessions are one piece of "
        "work, for @once and per-run limits. Tell them apart with --work NAME or --per-session."
    )
    return None


def _is_wrapper(process: Process) -> bool:
    import psutil

    if Path(process.name()).stem.lower() in _WRAPPERS:
        return True
    with suppress(OSError):  # It passed on its own input, where the client holds the other end.
        return os.path.samestat(os.stat(f"/proc/{process.pid}/fd/0"), os.fstat(0))
    with suppress(psutil.Error):  # Without /proc: it was given our own arguments.
        return bool(words := sys.argv[1:]) and process.cmdline()[-len(words) :] == words
    return False
