"""`sealtrail witness`."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    argument,
    cleaning_up_on_sigterm,
    open_trail,
    option,
    print_json,
    say,
)
from sealtrail.errors import BadInput
from sealtrail.text import count, utc

if TYPE_CHECKING:
    from sealtrail.trail.witnesses import WitnessStatus
    from sealtrail.witness import WitnessFolder

app = typer.Typer()
group = typer.Typer(
    help="Have others cosign a trail, so that not even its owner can rewrite it.",
    no_args_is_help=True,
)
app.add_typer(group, name="witness")

_OPERATOR, _OWNER = "For whoever runs a witness", "For a trail's owner"
Folder = Annotated[Path, argument("FOLDER", "The witness's folder.")]
WitnessKeyArgument = Annotated[str, argument("VKEY", "The witness's verifier key, or its file.")]


@group.command(rich_help_panel=_OPERATOR)
def init(
    folder: Folder,
    name: Annotated[
        str | None, option("NAME", "What verdicts call it, such as audit.example.com.", "--name")
    ] = None,
) -> None:
    """Make a witness, and print its verifier key. Run it again to see that key."""
    from sealtrail.witness import WitnessFolder

    with closing(WitnessFolder.create(folder, name)) as witness:
        say(str(witness.key))


@group.command(rich_help_panel=_OPERATOR)
def allow(
    folder: Folder,
    origin: Annotated[str, argument("ORIGIN", "The first line of a checkpoint, or its file.")],
    key: Annotated[str, argument("VKEY", "The trail's verifier key, or its file.")],
    replaces: Annotated[
        list[str] | None, option("ORIGIN", "After a restore: the old origin, which is then closed.")
    ] = None,
) -> None:
    """Let one trail in, or accept the key that replaces a lost one."""
    from sealtrail.trail.keys import parse_verifiers
    from sealtrail.witness import WitnessFolder

    verifier, *more = parse_verifiers(key)
    if more:
        raise BadInput(f"{key} holds several keys. Give the one that signs this trail.")
    origin, replaced = _origin(origin), list(map(_origin, replaces or ()))
    with closing(WitnessFolder(folder)) as witness:
        before = witness.allow(origin, verifier, replaced)
        trails = {held.origin: held for held in witness.trails()}
    if before is None or before.successor:
        say(f"Now let in: {origin}", "green")
        others = [t for t in trails.values() if str(verifier) in (t.key, *t.retired.split())]
        for other in [t for t in others if t.origin != origin and not t.successor][-3:]:
            say(
                f"This key also signs {other.origin}. If the new trail takes its place, run this"
                f" again with --replaces {quote(other.origin)}, or the owner can go back to it.",
                "yellow",
            )
    elif before.key == str(verifier):
        say(f"Let in already: {origin}")
    else:
        say(f"{origin} now needs this key, in place of {before.key}", "yellow")
        say(f"It must still extend the {count(before.size, 'record')} cosigned so far.")
    for old in replaced:
        if held := trails.get(old):
            seen = count(held.size, "record")
            say(f"Closed: {old}, with {seen} cosigned. Ask the owner which of those are lost.")
        else:
            say(f"Nothing to close: this witness does not know {old}.", "yellow")


def _origin(given: str) -> str:
    """An origin, given as itself or as a file that starts with it, such as a checkpoint."""
    from sealtrail.trail.keys import read_text

    text = read_text(Path(given)) if os.path.isfile(given) else given
    return text.strip().partition("\n")[0].strip()


@group.command(rich_help_panel=_OPERATOR)
def serve(
    folder: Folder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8766,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve a witness, and print its address. Trails can be let in while it runs."""
    from sealtrail.witness import WitnessFolder, WitnessServer

    with (
        closing(WitnessFolder(folder)) as witness,
        WitnessServer(witness, port, host) as server,
        cleaning_up_on_sigterm(),
        suppress(KeyboardInterrupt),
    ):
        say(server.url)
        trails = count(len(witness.trails()), "trail")
        say(f"Witnessing {trails} as {witness.key}. Ctrl-C stops the server.", stderr=True)
        server.serve_forever()


@group.command(rich_help_panel=_OWNER)
def add(
    location: TrailArgument,
    url: Annotated[str, argument("URL", "The witness's address.")],
    key: WitnessKeyArgument,
) -> None:
    """Seal the choice of a witness. From then on the trail's writers submit to it."""
    from sealtrail.trail.witness_client import parse_witness_key

    with open_trail(location, write=True) as trail:
        witness = parse_witness_key(key)
        new = trail.witnesses.add(url, witness)
        [found] = [each for each in trail.witnesses.sync(timeout=3) if each.key == witness]
        command = trail.witnesses.allow_command()
    say(f"{'Added' if new else 'Added already'}: {found.name} at {found.url}", "green")
    if not found.failure:
        say(str(found))
        return
    if found.failure.cause != "refused":
        say(found.failure.message, "yellow")
    if found.failure.cause != "conflict":
        say(f"To let this trail in, its operator runs: {command}")
        say(f"Then check it with: sealtrail witness sync {quote(trail.location)}")


@group.command(rich_help_panel=_OWNER)
def remove(location: TrailArgument, key: WitnessKeyArgument) -> None:
    """Stop submitting to a witness. `verify --witness` with its key then exits 3."""
    with open_trail(location, write=True) as trail:
        trail.witnesses.remove(key)
    say("Removed. Its cosignatures stay on record.")


@group.command(rich_help_panel=_OWNER)
def sync(
    location: TrailArgument,
    timeout: Annotated[float, option("SECONDS", "How long to wait for a witness.")] = 10.0,
    as_json: JsonOption = False,
) -> None:
    """Submit to every witness now.

    Exits 0 if all cosign, 1 if one holds another history, and 2 if one cannot be reached or has
    not let the trail in.
    """
    with open_trail(location, write=True) as trail:
        witnesses = trail.witnesses.sync(timeout)
    if not witnesses:
        raise BadInput(f"{trail.location} has no witness. Add one with `sealtrail witness add`.")
    _show_witnesses(witnesses, as_json)
    causes = {each.failure.cause for each in witnesses if each.failure}
    raise typer.Exit(1 if "conflict" in causes else 2 if causes else 0)


@group.command(rich_help_panel="For both")
def status(
    location: Annotated[str, argument("TRAIL|FOLDER", "A trail, or a witness's folder.")],
    as_json: JsonOption = False,
) -> None:
    """Show how far a trail is witnessed, or what a witness has seen. Nobody is contacted."""
    if os.path.isdir(location):
        from sealtrail.witness import WitnessFolder

        with closing(WitnessFolder(location)) as witness:
            _show_trails(witness, as_json)
        return
    with open_trail(location) as trail:
        witnesses = trail.witnesses.status()
    _show_witnesses(witnesses, as_json)
    if not (witnesses or as_json):
        say("This trail has no witness. Add one with `sealtrail witness add`.")


def _show_witnesses(witnesses: list[WitnessStatus], as_json: bool) -> None:
    if as_json:
        print_json([each.to_dict() for each in witnesses])
        return
    for each in witnesses:
        say(str(each), "yellow" if each.behind or each.failure else "green")
        say(f"  address {each.url}")
        say(f"  key     {each.key}")
        if each.failure:
            say(f"  failure {each.failure.message}", "red")


def _show_trails(witness: WitnessFolder, as_json: bool) -> None:
    trails = [(held, witness.conflicts(held.origin)) for held in witness.trails()]
    if as_json:
        listed = [{**_plain(held), "conflicts": list(map(_plain, its))} for held, its in trails]
        print_json({"key": str(witness.key), "trails": listed})
        return
    say(f"{witness.key} has let in {count(len(trails), 'trail')}.")
    for held, conflicts in trails:
        seen = f"{count(held.size, 'record')}, cosigned at {utc(_time(held.time))}"
        say(f"{held.origin}: {seen if held.note else 'nothing is submitted yet'}")
        say(f"  key      {held.key}")
        if held.successor:
            say(f"  closed   {held.successor} took its place")
        for each in conflicts:
            how = "with another root" if each.proved else "with a proof that fails"
            said = f"{utc(_time(each.time))}: {count(each.size, 'record')}, signed, {how}"
            say(f"  conflict {said}", "red")
    if any(conflicts for _, conflicts in trails):
        say("--json prints the signed checkpoints on both sides of each conflict.")


def _plain(row: Any) -> dict[str, Any]:
    return {
        **vars(row),
        "root": row.root.hex(),
        "time": _time(row.time).isoformat() if row.time else None,
    }


def _time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
