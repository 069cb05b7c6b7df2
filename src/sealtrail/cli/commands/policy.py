"""`sealtrail policy`: start, check, test and replay a policy."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sealtrail.cli.commands import publish, replay
from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    argument,
    fail,
    open_trail,
    option,
    print_json,
    say,
)
from sealtrail.errors import PolicyError

app = typer.Typer()
group = typer.Typer(help="Start, check, test, replay and publish a policy.", no_args_is_help=True)
group.add_typer(replay.commands)
group.add_typer(publish.commands)
app.add_typer(group, name="policy")

PolicyArgument = Annotated[Path, argument("POLICY", "A Cedar file.", exists=True, dir_okay=False)]


@group.command()
def init(
    location: TrailArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new file to write, instead of printing."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a policy from a trail: its agents' tools, and where their arguments came from."""
    from sealtrail.gate.authoring import Inventory
    from sealtrail.gate.authoring.starter import Flows, starter

    with open_trail(location) as trail:
        seen, flows = Inventory.of(trail), Flows.of(trail)
    if not seen.agents:
        fail("This trail has seen no agent yet. Record a run first, with no policy.", 2)
    text = starter(seen, flows)
    if output:
        if output.exists():
            fail(f"{output} exists already. Name a new file.", 2)
        output.write_text(text, "utf-8")
    if as_json:
        print_json({"agents": sorted(seen.agents), "tools": sorted(seen.tools), "policy": text})
    elif output:
        say(f"Wrote {output} (agents: {len(seen.agents)}, tools: {len(seen.tools)}).")
    else:
        print(text, end="")


@group.command()
def check(
    path: PolicyArgument,
    location: Annotated[
        str | None, option("TRAIL", "Also compare names and fields with this trail's.", "--trail")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find mistakes in a policy, with file and line. Exits 1 if there is an error."""
    from sealtrail.gate import authoring
    from sealtrail.policy import Policy
    from sealtrail.policy.lint import Finding

    seen = None
    if location:
        with open_trail(location) as trail:
            seen = authoring.Inventory.of(trail, in_detail=True)
    try:
        findings = authoring.check(Policy.load(path), seen)
    except PolicyError as error:
        located = re.findall(rf"^{re.escape(str(path))}:(\d+): (.*)", str(error), re.MULTILINE)
        if not located:
            raise
        findings = [Finding(int(line), "error", message) for line, message in located]
    ok = all(finding.level != "error" for finding in findings)
    if as_json:
        print_json({"ok": ok, "file": str(path), "findings": list(map(asdict, findings))})
    else:
        for each in findings:
            colour = "red" if each.level == "error" else "yellow"
            say(f"{path}:{each.line}: {each.level}: {each.message}", colour)
        if not findings:
            say(f"{path}: no mistakes found.", "green")
    raise typer.Exit(0 if ok else 1)


@group.command("test")
def try_cases(
    path: PolicyArgument,
    cases: Annotated[Path, argument("CASES", "A TOML file of example calls.")],
    as_json: JsonOption = False,
) -> None:
    """Run example calls against a policy. Exits 1 if one gets another outcome than expected.

    Each `case` table has agent, expect (allow, flag, approve or deny), and tool, task or model.
    It may have name, args, inputs, earlier, metadata, usage, spends, delegators, marks,
    description, time, times, policy and exact.
    """
    from sealtrail.gate.authoring import run_cases
    from sealtrail.policy import Policy

    results = run_cases(Policy.load(path), cases)
    failed = [result for result in results if not result.passed]
    passed = len(results) - len(failed)
    if as_json:
        print_json({"passed": passed, "failed": len(failed), "cases": list(map(asdict, results))})
    else:
        for each in failed:
            got = each.outcome + (f" by {each.policy}" if each.policy else "")
            line = f"FAILED {each.name}: expected {each.expected}, got {got}. {each.reason}"
            say(line, "red")
        say(f"{passed} passed, {len(failed)} failed.", "red" if failed else "green")
    raise typer.Exit(1 if failed else 0)
