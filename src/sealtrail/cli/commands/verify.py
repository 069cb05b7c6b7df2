"""`sealtrail verify` and `sealtrail checkpoint`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import (
    EXIT_CODES,
    JsonOption,
    KeyOption,
    TrailArgument,
    argument,
    fail,
    open_trail,
    option,
    print_json,
    progress,
    say,
    say_signer,
)
from sealtrail.errors import BadInput
from sealtrail.text import count

if TYPE_CHECKING:
    from sealtrail.trail import Verdict

app = typer.Typer()


@app.command()
def verify(
    location: Annotated[str, argument("TRAIL", "A trail's path or URL, a bundle or a manifest.")],
    key: KeyOption = None,
    since: Annotated[
        Path | None, option("FILE", "A saved checkpoint, whose records must all be there.")
    ] = None,
    witness: Annotated[
        list[str] | None, option("VKEY", "A witness that must have cosigned it, or its key's file.")
    ] = None,
    witness_url: Annotated[
        list[str] | None,
        option("URL", "Ask that witness for its newest checkpoint, which the trail must hold."),
    ] = None,
    tsa_cert: Annotated[
        Path | None, option("FILE", "Check timestamps with this authority's root certificate.")
    ] = None,
    root: Annotated[
        Path | None, option("FOLDER", "Recheck a manifest's artifacts under this folder.")
    ] = None,
    content: Annotated[
        Path | None, option("FILE", "Check that a bundle's record has this content.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that nothing was changed, added or removed since it was signed.

    Exits 0 if intact, 1 if tampered with, 2 for bad usage or no such trail, and 3 if it is
    consistent but its key is not trusted here, or it lacks the --witness's cosignature or a
    timestamp that verifies with --tsa-cert.
    """
    from sealtrail.evidence import is_document, verify_file, with_timestamps, with_witnesses
    from sealtrail.trail import Trail

    if is_document(location):
        if since:
            raise BadInput("--since is for a trail, and this is a bundle or a manifest.")
        verdict = verify_file(
            location, key=key, root=root, tsa_cert=tsa_cert, content=content, witness=witness or ()
        )
        if witness_url:
            if not witness:
                raise BadInput("--witness-url needs that witness's key, as --witness.")
            verdict.notes.append("No witness was asked: a file needs only its cosignatures.")
    elif root or content:
        raise BadInput("--root is for a manifest, and --content for a bundle: see `prove`.")
    else:
        with Trail(location) as trail, progress("Verifying") as report:
            location, verdict = trail.location, trail.verify(key, since, report)
            if tsa_cert:
                verdict = with_timestamps(verdict, trail, tsa_cert)
            verdict = with_witnesses(verdict, trail, witness or (), witness_url or ())
    if as_json:
        print_json(verdict.to_dict())
    else:
        show(verdict, location)
    raise typer.Exit(EXIT_CODES[verdict.status])


def show(verdict: Verdict, subject: str) -> None:
    records = count(verdict.records, "record")
    if verdict.status == "missing":
        fail(verdict.problems[0], EXIT_CODES["missing"])
    if verdict.status == "tampered":
        say(f"TAMPERED: {subject} is not what was signed", "red")
        for problem in verdict.problems:
            say(f"  - {problem}")
        return
    if verdict.intact:
        say(f"INTACT: {subject}, {records}", "green")
    else:
        say(f"UNTRUSTED: {subject} is consistent, {records}, but", "yellow")
        for problem in verdict.problems:
            say(f"  - {problem}")
    say_signer(verdict)
    if any("key not trusted" in problem for problem in verdict.problems):
        say(
            "Anyone can sign with a key of their own. Get the owner's key by another route"
            " (`sealtrail keys show`),\nthen pass it with --key, or run `sealtrail keys trust`.",
            lines=True,
        )


@app.command()
def checkpoint(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Print the newest signed checkpoint.

    Keep it out of the workers' reach. `verify --since` then catches even a rewrite by someone
    who holds the key.
    """
    with open_trail(location) as trail:
        head = trail.checkpoint()
    if as_json:
        fields = {"origin": head.origin, "size": head.size, "root": head.root.hex()}
        print_json({**fields, "signer": str(head.signer), "note": head.note})
    elif sys.stdout.isatty():
        say(head.note.rstrip(), lines=True)
    else:
        sys.stdout.buffer.write(head.note.encode())  # The signed bytes, whatever the locale.
