"""`sealtrail approvals`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import (
    By,
    JsonOption,
    Reason,
    TrailArgument,
    argument,
    open_for_person,
    option,
    print_json,
    reading,
    say,
)
from sealtrail.errors import BadInput

if TYPE_CHECKING:
    from sealtrail.gate import Request

app = typer.Typer()
group = typer.Typer(help="See and answer the calls that wait for a person.", no_args_is_help=True)
app.add_typer(group, name="approvals")

Id = Annotated[str, argument("ID", "From `approvals list`.")]
Roles = Annotated[
    list[str] | None, option("ROLE", "A role that this person has. Repeatable.", "--role")
]
_PAGE = 50


@group.command("list")
def list_requests(
    location: TrailArgument,
    limit: Annotated[
        int | None, option("N", "How many.", min=1, show_default=f"{_PAGE}, or all with --json")
    ] = None,
    after: Annotated[
        int, option("INDEX", "Go on after this request's record.", show_default=False)
    ] = -1,
    as_json: JsonOption = False,
) -> None:
    """Show the pending requests, oldest first, with what will run."""
    from sealtrail.gate import pending
    from sealtrail.gate.approvals.terminal import describe

    with reading(location) as trail:
        if as_json:
            print_json([request.to_dict() for request in pending(trail, limit, after=after)])
            return
        limit = limit or _PAGE
        requests = pending(trail, limit + 1, after=after)
        say("\n\n".join(map(describe, requests[:limit])) or "No request is pending.", lines=True)
        if len(requests) > limit:
            say(f"\nMore are pending. Go on with --after {requests[limit - 1].index}.", lines=True)


@group.command()
def show(location: TrailArgument, request_id: Id, as_json: JsonOption = False) -> None:
    """Show one pending request."""
    from sealtrail.gate.approvals.requests import find
    from sealtrail.gate.approvals.terminal import describe

    with reading(location) as trail:
        request = find(trail, request_id)
        if as_json:
            print_json(request.to_dict())
        else:
            say(describe(request), lines=True)


@group.command()
def approve(
    location: TrailArgument,
    request_id: Id,
    by: By = None,
    roles: Roles = None,
    changes: Annotated[
        list[str] | None, option("NAME=VALUE", "Replace an argument. Repeatable.", "--set")
    ] = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Approve one waiting call. It runs, once, when all who must approve have done so."""
    from sealtrail.gate.approvals.requests import answer, find
    from sealtrail.gate.approvals.terminal import in_words

    with open_for_person(location) as trail:
        args = _edits(changes, find(trail, request_id)) if changes else None
        request = answer(trail, request_id, True, by=by, reason=reason, roles=roles, args=args)
    _report(request, True, as_json)
    if as_json:
        return
    if request.is_answered and args:
        say("The call is judged again with these values. If it needs others, it asks anew.")
    elif request.missing:
        say(f"It still needs {in_words(request.missing)}.", "yellow")


@group.command()
def reject(
    location: TrailArgument,
    request_id: Id,
    by: By = None,
    roles: Roles = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Deny one waiting call. The agent reads the reason."""
    from sealtrail.gate import answer

    with open_for_person(location) as trail:
        request = answer(trail, request_id, False, by=by, reason=reason, roles=roles)
    _report(request, False, as_json)


def _report(request: Request, approved: bool, as_json: bool) -> None:
    if as_json:
        print_json({**request.to_dict(), "approved": approved})
    else:
        verb = "Approved" if approved else "Rejected"
        say(f"{verb} request {request.id}: {request.name}, for {request.actor}.")


def _edits(changes: list[str], request: Request) -> dict[str, Any]:
    """Text stays text. Any other argument's new value is read as JSON."""
    import msgspec

    edits: dict[str, Any] = {}
    for change in changes:
        name, equals, typed = change.partition("=")
        if not equals or (name := name.strip()) in edits:
            raise BadInput("Write --set as NAME=VALUE, once for each argument.")
        old = (request.args or {}).get(name)
        try:
            edits[name] = typed if isinstance(old, str) else msgspec.json.decode(typed)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            if old is not None:
                raise BadInput(
                    f"`{name}` is not text, so write it as JSON, such as 1200.5, true or [1, 2]."
                ) from None
            edits[name] = typed
    return edits
