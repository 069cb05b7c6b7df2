"""A server's process. This loads little, so that the server can start while the proxy does."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import PIPE, Popen
from urllib.parse import unquote

from sealtrail.errors import BadInput
from sealtrail.store import open_store


class Command:
    """It gets our environment, without any variable that would let it sign or edit the trail."""

    def __init__(self, words: Sequence[str], passwords: Sequence[str]) -> None:
        self.words = list(words)
        kept = {name: value for name, value in os.environ.items() if name != "SEALTRAIL_KEY"}
        self.withheld = sorted(name for name, value in kept.items() if _reveals(value, passwords))
        self._environment = {name: kept[name] for name in kept if name not in self.withheld}
        self._process: Popen[bytes] | None = None

    def start(self) -> Popen[bytes]:
        """Only the first call starts a process."""
        name, *arguments = self.words
        program = shutil.which(name) or name  # On Windows, npx is npx.cmd.
        try:
            self._process = self._process or Popen(
                [program, *arguments], stdin=PIPE, stdout=PIPE, env=self._environment
            )
        except OSError as error:
            raise BadInput(
                f"The server {name.partition(' ')[0]!r} cannot be started: {error.strerror}."
                " After --, give its full path, and then each argument as a word of its own."
            ) from None
        return self._process

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


@contextmanager
def head_start(server: Sequence[str] | str, location: str) -> Iterator[Command | str]:
    """Start a server that is a command, for `serve`. It is sent nothing until that has a gate."""
    if isinstance(server, str) or not server:
        yield server if isinstance(server, str) else ""
        return
    command = Command(server, open_store(location).passwords)
    try:
        with suppress(BadInput):  # The session tries again, and records the failure.
            command.start()
        yield command
    finally:
        command.kill()


def _reveals(value: str, passwords: Sequence[str]) -> bool:
    keys, value = os.environ.get("SEALTRAIL_KEY", "").split(), value.strip()
    return any(key in value for key in keys if len(key) > 32) or any(
        password == value
        or any(form in text for text in (value, unquote(value)) for form in _forms(password))
        for password in passwords
    )


def _forms(password: str) -> tuple[str, ...]:
    """How a password stands in a URL or a connection string."""
    return f":{password}@", f"assword={password}", f"assword='{password}'"
