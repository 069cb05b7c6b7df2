"""`sealtrail policy publish` and `policy published`."""

from __future__ import annotations

from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import (
    By,
    JsonOption,
    Reason,
    TrailArgument,
    argument,
    fail,
    flag,
    open_for_person,
    open_trail,
    option,
    print_json,
    say,
)
from sealtrail.errors import NoTrail, PolicyError
from sealtrail.text import utc

if TYPE_CHECKING:
    from sealtrail.gate.authoring import Inventory
    from sealtrail.gate.authoring.replay import Replayed
    from sealtrail.trail import Trail

commands = typer.Typer()

_LISTED = 20


@commands.command()
def publish(
    location: TrailArgument,
    path: Annotated[Path, argument("POLICY", "A Cedar file.", exists=True, dir_okay=False)],
    name: Annotated[
        str | None, option("NAME", "What workers call it.", show_default="the file's stem")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", help="Check and compare only.")] = False,
    create: Annotated[bool, flag("--create", help="Start the trail if there is none.")] = False,
    recent: Annotated[
        int, option("N", "Compare the calls in the newest N records.", min=0)
    ] = 10_000,
    timezone: Annotated[str, typer.Option(help="The zone that context.time is in.")] = "UTC",
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Check a policy, show which recent decisions it changes, and put it in force.

    Every gate that follows its name uses it from its next decision. To roll back, publish the
    earlier file. Exits 1, and changes nothing, if the policy has an error.
    """
    from sealtrail.gate import Gate, authoring, policies
    from sealtrail.policy import Policy

    name, zone = path.stem if name is None else name, Gate(timezone=timezone).timezone
    with _open(location, write=not dry_run, create=create) as trail:
        start = max(trail.size - recent, 0)
        try:
            policy = Policy.load(path)
            policies.check_publishable(name, policy)
        except PolicyError as error:
            fail(f"{error}\nNothing was published.", 1)
        findings = authoring.check(policy, _inventory(trail, start))
        lines = [f"{path}:{each.line}: {each.level}: {each.message}" for each in findings]
        if any(each.level == "error" for each in findings):
            fail("\n".join([*lines, "Nothing was published."]), 1)
        counts = dict.fromkeys(("same", "changed", "unjudged"), 0)
        changed: deque[Replayed] = deque(maxlen=_LISTED)
        for call in authoring.replay(trail, policy, zone, start):
            counts[call.sort] += 1
            if call.sort == "changed":
                changed.append(call)
        others = [each.name for each in policies.publications(trail)]
        index = None if dry_run else policies.publish(trail, name, policy, by=by, reason=reason)
    if as_json:
        outcome = {"name": name, "digest": policy.digest, "index": index, "counts": counts}
        lists = {"findings": list(map(asdict, findings)), "changed": list(map(asdict, changed))}
        print_json(outcome | lists)
        return
    for line in lines:
        say(line, "yellow")
    for call in changed:
        say(str(call))
    if any(counts.values()):
        summary = "Recent calls: {same} the same, {changed} changed, {unjudged} cannot be judged."
        cut = f" The last {_LISTED} changes are listed." * (counts["changed"] > _LISTED)
        say(summary.format(**counts) + cut)
    if others and name not in others:
        message = f"{name} is a new name. It does not replace {', '.join(others)}: see --name."
        say(message, "yellow")
    if dry_run:
        say("Nothing was published, as this was a dry run.")
    else:
        say(f"Published {name} ({policy.digest[:12]}) in record {index}.", "green")


@commands.command()
def published(
    location: TrailArgument,
    name: Annotated[str | None, argument("[NAME]", "Print this policy's text.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the published policies that are in force, or print one."""
    from sealtrail.gate import policies

    with open_trail(location) as trail:
        found = [each for each in policies.publications(trail) if name in (None, each.name)]
        text = None if name is None else policies.published(trail, name).text
    if as_json:
        print_json([each.to_dict() | ({"text": text} if text else {}) for each in found])
    elif text is not None:
        say(text.removesuffix("\n"), lines=True)
    else:
        for each in found:
            say(f"{each.name}  {each.digest[:12]}  {utc(each.time)}  by {each.by}  #{each.index}")
        if not found:
            say("No policy is published.")


def _inventory(trail: Trail, start: int) -> Inventory:
    """Fields from recent records, and older names from the totals: a long trail is no slower."""
    from sealtrail.gate.authoring import Inventory

    seen = Inventory.of(trail, in_detail=True, start=start)
    for total in trail.totals():
        if total.kind in ("tool.start", "task.start"):
            seen.agents.add(total.actor)
            (seen.tools if total.kind == "tool.start" else seen.tasks).add(total.name)
    return seen


def _open(location: str, *, write: bool, create: bool) -> Trail:
    """A mistyped location must not become a new trail that no worker follows."""
    from sealtrail.trail import Trail

    try:
        return open_for_person(location, write=write)
    except NoTrail as error:
        if create and not error.foreign:
            return Trail(location)
        fail(str(error) + " To start one, pass --create." * (not error.foreign), 2)
