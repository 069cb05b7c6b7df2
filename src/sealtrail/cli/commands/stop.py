"""`sealtrail stop` and `sealtrail resume`."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import (
    By,
    JsonOption,
    Reason,
    TrailArgument,
    flag,
    open_for_person,
    option,
    print_json,
    say,
)
from sealtrail.jsondata import mapping
from sealtrail.text import utc

if TYPE_CHECKING:
    from sealtrail.gate import Stop
    from sealtrail.trail import Trail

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

    with open_for_person(location, write=not status) as trail:
        if not status:
            gate.stop(trail, agent, by=by, reason=reason)
            if agent and not gate.has_acted(trail, agent):
                note = f"No agent named {agent!r} has acted on this trail. Check the spelling."
                say(note, "yellow", stderr=True)
        stops = _described(trail, gate.stops(trail))
    if as_json:
        print_json({"stops": stops})
    else:
        _show(stops)


@app.command()
def resume(
    location: TrailArgument,
    agent: Annotated[str | None, typer.Option(help="Lift only this agent's stops.")] = None,
    only: Annotated[
        list[int] | None, option("INDEX", "Lift only this stop, as `stop --status` numbers it.")
    ] = None,
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Lift every stop on a trail, or one agent's."""
    from sealtrail import gate

    with open_for_person(location) as trail:
        lifted = _described(
            trail, gate.resume(trail, agent, by=by, reason=reason, only=only or None)
        )
        stops = _described(trail, gate.stops(trail))
    if as_json:
        print_json({"lifted": lifted, "stops": stops})
        return
    for each in lifted:
        still = any(other["agent"] in (None, each["agent"]) for other in stops)
        verb = "Lifted a stop of" if still else "Resumed"
        say(f"{verb} {each['agent'] or 'all agents'}.", "green")
        say(f"  That was stop {each['index']}, by {each['by']}{_because(each)}")
    if stops and not lifted:
        why = "no such stop is in force" if only else f"{agent} has no stop of its own"
        say(f"Nothing was resumed: {why}.", "yellow")
    if stops or not lifted:
        _show(stops)


def _described(trail: Trail, stops: list[Stop]) -> list[dict[str, Any]]:
    reasons = (mapping(trail.get(each.index).content).get("reason") for each in stops)
    return [{**each.to_dict(), "reason": why} for each, why in zip(stops, reasons, strict=True)]


def _because(stop: dict[str, Any]) -> str:
    return f": {stop['reason']}" if stop["reason"] else "."


def _show(stops: list[dict[str, Any]]) -> None:
    for each in stops:
        since = utc(datetime.fromisoformat(each["time"]))
        say(f"Stopped: {each['agent'] or 'all agents'}, by {each['by']}, since {since}.", "red")
        say(f"  Stop {each['index']}{_because(each)}")
    if not stops:
        say("Nothing is stopped.")
