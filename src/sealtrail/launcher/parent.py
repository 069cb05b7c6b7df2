"""Starts the command, and stands in for it: signals go down, and its exit comes back."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from sealtrail.errors import BadInput
from sealtrail.extras import source
from sealtrail.launcher.settings import Settings
from sealtrail.launcher.startup import sealtrail_startup as startup
from sealtrail.text import visible
from sealtrail.trail.keys import home

_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def launch(settings: Settings, command: Sequence[str], ignored: Sequence[str] = ()) -> int:
    """Run `command` to its end. Returns its exit code, or minus the signal that killed it."""
    if not command:
        raise BadInput("Name the command after --, as in: sealtrail run audit.db -- python app.py")
    if startup.SETTINGS in os.environ:
        raise BadInput("This is under `sealtrail run` already, whose policy it must not replace.")
    if unknown := set(ignored) - set(startup.UNSUPPORTED.values()):
        known = ", ".join(startup.UNSUPPORTED.values())
        raise BadInput(f"--ignore takes one of {known}, not {min(unknown)!r}.")
    options = settings.options()
    with options.trail:  # Whatever is wrong with the trail or the key shows now.
        options.gate.prepare()
    stderr = os.fstat(2)[1:3]
    handed = {"gate": asdict(settings), "ignored": ignored, "source": source(), "stderr": stderr}
    data = json.dumps(handed).encode()
    # A file that only this user can read, as the trail's URL may hold a password.
    with tempfile.TemporaryDirectory(prefix="sealtrail-run-") as scratch:
        folder = Path(scratch)
        (file := folder / hashlib.sha256(data).hexdigest()).write_bytes(data)
        added = {startup.SETTINGS: str(file), "SEALTRAIL_HOME": str(home())}
        variables = startup.environment(os.environ, added)
        if option := startup.blinding_option(command, variables):
            raise BadInput(
                f"With {option}, this Python would not load sealtrail, and nothing would be "
                "governed. Leave that option out. -s and -P do no harm."
            )
        status = _run(command, variables)
        if (stopped := folder / startup.STOPPED).exists():
            for line in dict.fromkeys(stopped.read_text("utf-8").splitlines()):
                print(visible(line), file=sys.stderr)
            return status or 2
        if not (folder / startup.GOVERNED).exists():
            print(
                "sealtrail governed nothing: it saw no Python load a supported framework. "
                "It cannot see into a container, or a Python that starts with -S or an emptied "
                "environment.",
                file=sys.stderr,
            )
        return status


def _run(command: Sequence[str], variables: Mapping[str, str]) -> int:
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if process is None:
            early.append(number)
        elif not _sent_by_terminal(number):
            process.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    # One that is ignored, as under nohup, must stay so in the command.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        program = shutil.which(command[0]) or command[0]  # On Windows, it may be a .cmd file.
        try:
            process = subprocess.Popen([program, *command[1:]], env=variables, close_fds=False)
        except OSError as error:
            raise BadInput(
                f"The command {command[0].partition(' ')[0]!r} cannot be started: "
                f"{error.strerror}. After --, give the program, as in `python app.py`, and each "
                "argument as a word of its own."
            ) from None
        for number in early:
            process.send_signal(number)
        return process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _sent_by_terminal(number: int) -> bool:
    """Ctrl-C and Ctrl-\\ reach the command directly, and it must not get them twice."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    if os.name == "nt":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
