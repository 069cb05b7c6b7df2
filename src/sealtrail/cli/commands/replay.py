"""`sealtrail policy replay`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import JsonOption, KeyOption, argument, fail, open_trail, print_json, say
from sealtrail.errors import BadInput, KeyProblem

if TYPE_CHECKING:
    from sealtrail.gate.authoring.replay import Replayed

commands = typer.Typer()
_UNPROVED = 4  # Not 3, so that a script can accept it and still refuse a stranger's key.


@commands.command()
def replay(
    location: Annotated[str, argument("TRAIL", "A trail's path or URL, or a run's bundle.")],
    path: Annotated[
        Path | None, argument("POLICY", "For a trail: a Cedar file.", exists=True, dir_okay=False)
    ] = None,
    key: KeyOption = None,
    timezone: Annotated[str, typer.Option(help="The zone that context.time is in.")] = "UTC",
    limit: Annotated[int, typer.Option(min=0, help="List at most this many of each sort.")] = 100,
    as_json: JsonOption = False,
) -> None:
    """Judge recorded calls again: a trail's by a policy, or a bundle's by its own policies.

    For a bundle, exits 0 only if every decision follows and was enforced. Exits 1 if one does not
    follow or the file was edited, 3 if its key is not trusted here, and 4 if one cannot be told
    or shadow mode let a call past it.
    """
    from sealtrail.evidence import is_document
    from sealtrail.gate import Gate, authoring
    from sealtrail.policy import Policy

    if is_document(location):
        if path or timezone != "UTC":
            raise BadInput("A bundle is judged by its own policies and time zone. Give neither.")
        raise typer.Exit(_recheck(location, key, limit, as_json))
    if path is None:
        raise BadInput("Name the policy to try: sealtrail policy replay TRAIL POLICY")
    if key:
        raise BadInput("--key is for a bundle. To check a trail, run `sealtrail verify`.")
    policy, zone = Policy.load(path), Gate(timezone=timezone).timezone
    sorts = {"same": "the same", "changed": "changed", "unjudged": "cannot be judged"}
    with open_trail(location) as trail:
        _report(authoring.replay(trail, policy, zone), sorts, limit, as_json)


def _recheck(location: str, key: list[str] | None, limit: int, as_json: bool) -> int:
    from sealtrail.evidence import read_bundle
    from sealtrail.gate.authoring.recheck import recheck

    try:
        bundle = read_bundle(location, key=key)
    except KeyProblem as error:
        fail(str(error), 3)
    if not any(record.kind == "decision" for record in bundle.records):
        raise BadInput(f"{location} holds no decision, so there is nothing to judge again.")
    sorts = {
        "follow": "follow from the policy",
        "do_not_follow": "do not",
        "cannot_tell": "cannot be told",
    }
    calls = list(recheck(bundle.records, bundle.policies))
    counts = _report(calls, sorts, limit, as_json)
    if counts["do_not_follow"]:
        return 1
    unenforced = any(each.shadow and each.was in ("deny", "approve") for each in calls)
    return _UNPROVED if counts["cannot_tell"] or unenforced else 0


def _report(
    calls: Iterable[Replayed], sorts: dict[str, str], limit: int, as_json: bool
) -> dict[str, int]:
    """`sorts` names the calls that get the same outcome, another, and none."""
    same, other, unjudged = sorts
    counts = dict.fromkeys(sorts, 0)
    listed: dict[str, list[Any]] = {other: [], unjudged: []}
    shadow = 0
    for each in calls:
        shadow += each.shadow
        sort = {"same": same, "changed": other, "unjudged": unjudged}[each.sort]
        counts[sort] += 1
        if sort != same and counts[sort] <= limit:
            listed[sort].append(asdict(each))
            if not as_json:
                say(str(each), "yellow" if each.now else None)
    if as_json:
        print_json({"calls": sum(counts.values()), "counts": counts, "shadow": shadow, **listed})
    else:
        say(", ".join(f"{counts[sort]} {words}" for sort, words in sorts.items()) + ".")
        if shadow:
            say(f"{shadow} of these were decided in shadow mode, and not enforced.", "yellow")
        if max(counts[other], counts[unjudged]) > limit:
            say("Raise --limit to list them all.")
    return counts
