"""`sealtrail stop` and `sealtrail resume`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import (
    By,
    JsonOption,
    Reason,
    TrailArgument,
    flag,
    open_trail,
    print_json,
    say,
)
from sealtrail.text import utc

if TYPE_CHECKING:
    from sealtrail.gate import Stop

app = typer.Typer()


@app.command()
def stop(
    location: TrailArgument,
    agent: Annotated[
        str | None, typer.Option(help="Stop only this agent, and those that it delegates to.")
    ] = None,
    by: By = None,
    reason: Reason = "",
    status: Annotated[bool, flag("--status", help="Only show what is stopped.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Deny every gated call on a trail, in all processes, until `resume`."""
    from sealtrail import gate

    with open_trail(location, write=not status) as trail:
        if not status:
            gate.stop(trail, agent, by=by, reason=reason)
            if agent and not gate.has_acted(trail, agent):
                note = f"No agent named {agent!r} has acted on this trail. Check the spelling."
                say(note, "yellow", stderr=True)
        stops = gate.stops(trail)
    if as_json:
        print_json({"stops": [each.to_dict() for each in stops]})
    else:
        _show(stops)


@app.command()
def resume(
    location: TrailArgument,
    agent: Annotated[str | None, typer.Option(help="Lift only this agent's stop.")] = None,
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Lift every stop on a trail, or one agent's."""
    from sealtrail import gate

    with open_trail(location, write=True) as trail:
        lifted = gate.resume(trail, agent, by=by, reason=reason)
        stops = gate.stops(trail)
    if as_json:
        lists = {"lifted": lifted, "stops": stops}
        print_json({name: [each.to_dict() for each in found] for name, found in lists.items()})
        return
    for each in lifted:
        say(f"Resumed {each.agent or 'all agents'}.", "green")
    if agent and stops and not lifted:
        say(f"Nothing was resumed: {agent} has no stop of its own.", "yellow")
    if stops or not lifted:
        _show(stops)


def _show(stops: list[Stop]) -> None:
    for each in stops:
        since = utc(each.time)
        say(f"Stopped: {each.agent or 'all agents'}, by {each.by}, since {since}.", "red")
    if not stops:
        say("Nothing is stopped.")
