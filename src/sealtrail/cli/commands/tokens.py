"""`sealtrail tokens`."""

from __future__ import annotations

from typing import Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    argument,
    flag,
    open_trail,
    option,
    print_json,
    say,
)

app = typer.Typer()
group = typer.Typer(help="Let named people into a trail's dashboard.", no_args_is_help=True)
app.add_typer(group, name="tokens")

Name = Annotated[str, argument("NAME", "The trail names them so.")]


@group.command()
def add(
    location: TrailArgument,
    name: Name,
    role: Annotated[
        list[str] | None,
        option("ROLE", "A role to answer in, or `operator` to resume. May be repeated.", "--role"),
    ] = None,
    read_only: Annotated[
        bool, flag("--read-only", help="They can look, but not answer, stop or resume.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a new token for one person. It cannot be shown again."""
    from sealtrail.web.tokens import Tokens

    roles = [each.strip() for typed in role or () for each in typed.split(",")]
    with open_trail(location) as trail:
        token = Tokens(trail).add(name, read_only=read_only, roles=roles)
    if as_json:
        print_json({"name": name, "read_only": read_only, "roles": roles, "token": token})
    else:
        say(token)
        say(f"Give that to {name}, to sign in with. It cannot be shown again.", stderr=True)


@group.command("list")
def list_holders(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Show who holds a token."""
    import msgspec

    from sealtrail.web.tokens import Tokens

    with open_trail(location) as trail:
        holders = Tokens(trail).holders()
    if as_json:
        return print_json(msgspec.to_builtins(holders))
    lines = [
        f"{each.created:%Y-%m-%d}  {'read-only' if each.read_only else 'approver '}  {each.name}"
        + (f"  ({', '.join(each.roles)})" if each.roles else "")
        for each in holders
    ]
    return say("\n".join(lines) or "Nobody holds a token for this trail.", lines=True)


@group.command()
def revoke(location: TrailArgument, name: Name, as_json: JsonOption = False) -> None:
    """End a person's token and their sessions, at once, on a running server too."""
    from sealtrail.trail import Trail
    from sealtrail.web.tokens import Tokens

    Tokens(Trail(location)).revoke(name)  # The trail is not opened, so this works when it is down.
    if as_json:
        print_json({"revoked": name})
    else:
        say(f"Revoked the token of {name}.")
