"""`sealtrail approvals`."""

from __future__ import annotations

from typing import Annotated

import typer

from sealtrail.cli.common import (
    By,
    JsonOption,
    Reason,
    TrailArgument,
    argument,
    open_trail,
    print_json,
    say,
)

app = typer.Typer()
group = typer.Typer(help="See and answer the calls that wait for a person.", no_args_is_help=True)
app.add_typer(group, name="approvals")

Id = Annotated[str, argument("ID", "From `approvals list`.")]


@group.command("list")
def list_requests(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Show each pending request, with what will run."""
    from sealtrail.gate import pending
    from sealtrail.gate.approvals.terminal import describe

    with open_trail(location) as trail:
        requests = pending(trail)
    if as_json:
        print_json([request.to_dict() for request in requests])
    else:
        say("\n\n".join(map(describe, requests)) or "No request is pending.", lines=True)


@group.command()
def approve(
    location: TrailArgument,
    request_id: Id,
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Let one waiting call run, once."""
    _answer(location, request_id, True, by, reason, as_json)


@group.command()
def reject(
    location: TrailArgument,
    request_id: Id,
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Deny one waiting call. The agent reads the reason."""
    _answer(location, request_id, False, by, reason, as_json)


def _answer(
    location: str, request_id: str, approved: bool, by: str | None, reason: str, as_json: bool
) -> None:
    from sealtrail.gate import answer

    with open_trail(location, write=True) as trail:
        request = answer(trail, request_id, approved, by=by, reason=reason)
    if as_json:
        print_json({**request.to_dict(), "approved": approved})
    else:
        verb = "Approved" if approved else "Rejected"
        say(f"{verb} request {request.id}: {request.name}, for {request.actor}.")
