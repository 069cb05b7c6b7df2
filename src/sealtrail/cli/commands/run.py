"""`sealtrail run`."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from sealtrail.cli.commands.mcp import (
    ApprovalTimeout,
    CaptureMode,
    Metadata,
    PolicyFile,
    PublishedName,
    Shadow,
    Timezone,
    Webhook,
    chosen_policy,
    given_metadata,
)
from sealtrail.cli.common import TrailArgument, argument, flag, option

app = typer.Typer()


@app.command()
def run(
    location: TrailArgument,
    command: Annotated[list[str] | None, argument("-- COMMAND...", "The program to run.")] = None,
    policy: PolicyFile = None,
    published: PublishedName = None,
    name: Annotated[str | None, typer.Option(help="What to call its runs.")] = None,
    metadata: Metadata = None,
    capture: CaptureMode = "full",
    prompts: Annotated[bool, flag("--prompts", help="Also store what models are sent.")] = False,
    approval_timeout: ApprovalTimeout = 3600,
    webhook: Webhook = None,
    timezone: Timezone = None,
    shadow: Shadow = False,
    ignore: Annotated[
        list[str] | None, option("PACKAGE", "Let a framework with no adapter run ungoverned.")
    ] = None,
) -> None:
    """Govern the agents in a Python program and its children, with no edit."""
    from sealtrail.launcher.parent import launch
    from sealtrail.launcher.settings import Settings
    from sealtrail.policy import Policy

    chosen = chosen_policy(policy, published)
    gate: dict[str, Any] = {"timezone": timezone} if timezone else {}
    settings = Settings(
        location if "://" in location else _absolute(location),
        chosen.text if isinstance(chosen, Policy) else None,
        published if policy is None else _absolute(policy),
        capture.lower(),
        gate={"approval_timeout": approval_timeout, "webhook": webhook, "shadow": shadow, **gate},
        run={"name": name, "metadata": given_metadata(metadata), "prompts": prompts},
    )
    status = launch(settings, command or [], ignore or [])
    if status < 0:  # End as the command did: a shell tells a signal from an exit code.
        with suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
