"""`sealtrail keys` and `sealtrail restore`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from sealtrail.errors import BadInput, KeyProblem
from sealtrail.text import count

if TYPE_CHECKING:
    from sealtrail.proof.note import Signer
    from sealtrail.trail import Record, Trail

app = typer.Typer()
group = typer.Typer(help="Show, make, move and replace signing keys.", no_args_is_help=True)
app.add_typer(group, name="keys")

WhoseKey = Annotated[
    str | None, argument("TRAIL", "The key of this trail, not that for new trails.")
]


def _own_key(location: str | None) -> Signer:
    from sealtrail.trail.keys import Keyring

    keys = Keyring()
    if location:
        with open_trail(location) as trail:
            wanted = trail.checkpoint().signer
        if signer := keys.signer_for(wanted):
            return signer
        raise KeyProblem(f"That trail is signed by a key that is not here: {wanted}")
    if signers := keys.signers():
        return signers[0]
    raise KeyProblem(
        f"There is no key in {keys.home} yet. One is made with the first trail, or by"
        " `sealtrail keys generate --save`."
    )


@group.command()
def show(location: WhoseKey = None, as_json: JsonOption = False) -> None:
    """Print this machine's verifier key. It is public: give it to whoever verifies."""
    from sealtrail.trail.keys import Keyring

    verifier = _own_key(location).verifier
    if as_json:
        keys = Keyring()
        source = "SEALTRAIL_KEY" if keys.supplied else str(keys.home)
        trusted = list(map(str, keys.trusted()))
        print_json({"verifier_key": str(verifier), "source": source, "trusted": trusted})
    else:
        say(str(verifier))


@group.command()
def generate(
    save: Annotated[bool, flag("--save", help="Keep it as this machine's key.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a new secret signing key, to put in SEALTRAIL_KEY."""
    from sealtrail.trail import keys

    signer, ring = keys.generate(), keys.Keyring()
    if save and not ring.keep(signer, ring.default_path):
        raise BadInput(f"{ring.default_path} exists already, and was left as it is.")
    if as_json:
        secret = {"path": str(ring.default_path)} if save else {"signing_key": signer.export()}
        print_json({**secret, "verifier_key": str(signer.verifier)})
    elif save:
        say(f"Saved in {ring.default_path}. Back it up. Its verifier key is:", stderr=True)
        say(str(signer.verifier))
    else:
        say(signer.export())
        say(f"Keep that secret. Its public verifier key is {signer.verifier}", stderr=True)


@group.command()
def export(location: WhoseKey = None, as_json: JsonOption = False) -> None:
    """Print this machine's secret signing key, for a backup or for SEALTRAIL_KEY."""
    signer = _own_key(location)
    if as_json:
        print_json({"signing_key": signer.export(), "verifier_key": str(signer.verifier)})
    else:
        say(signer.export())


@group.command()
def trust(
    key: Annotated[str, argument("VKEY", "A verifier key, or a file of them.")],
    as_json: JsonOption = False,
) -> None:
    """Have `verify` accept trails that another machine's key signed."""
    from sealtrail.trail.keys import Keyring, parse_verifiers

    keys = Keyring()
    added = {str(each): keys.trust(each) for each in dict.fromkeys(parse_verifiers(key))}
    if as_json:
        print_json([{"verifier_key": each, "added": new} for each, new in added.items()])
        return
    for each, new in added.items():
        say(f"{'Now trusted' if new else 'Trusted already'}: {each}")


@group.command()
def rotate(
    location: TrailArgument,
    to: Annotated[
        Path | None, option("FILE", "A file with the new signing key. Default: make one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Hand one trail to a new key. Its first verifier key still verifies all of it."""
    from sealtrail.trail.keys import read_text

    with open_trail(location, write=True) as trail:
        record = trail.rotate_key(read_text(to) if to else None)
    _report(
        record,
        as_json,
        f"Record {record.index} hands the trail to {record.meta['new']}\n"
        "Back it up, and give it to other workers:"
        f" sealtrail keys export {shlex.quote(trail.location)}",
    )


@group.command()
def recover(
    location: TrailArgument,
    lost: Annotated[
        str | None, option("VKEY", "The lost key's verifier key, unless trusted here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Go on under this machine's key when a trail's own is lost. `verify` reports it."""
    with open_trail(location, write=True) as trail:
        record = trail.recover_key(lost)
        advice = _witness_advice(trail)
    _report(
        record,
        as_json,
        f"Record {record.index} declares the old key lost. Whoever verifies this trail now needs"
        f"\n{record.meta['new']}{advice}",
    )


@app.command()
def restore(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Go on from a backup. The trail gets a new origin, and a record of what it replaces."""
    with open_trail(location, write=True) as trail:
        record = trail.restore()
        advice = _witness_advice(trail)
    replaced = record.meta["follows"][-1]
    _report(
        record,
        as_json,
        f"Restored: {trail.location} goes on from {count(record.index, 'record')}."
        " Its predecessor had"
        f" {replaced['size']:,}.\n"
        f"Limits, approvals and the stop switch are as they were in this copy.{advice}",
    )


def _witness_advice(trail: Trail) -> str:
    from sealtrail.trail.witness_client import allow_command

    if not trail.witnesses.status():
        return ""
    return (
        "\nIts witnesses take this for a new history. Each operator must let it in with:"
        f"\n{allow_command(trail.checkpoint())}"
    )


def _report(record: Record, as_json: bool, message: str) -> None:
    if as_json:
        print_json(record.to_dict())
    else:
        say(message, lines=True)
