"""`sealtrail demo`."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sqlite3
import sys
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import JsonOption, argument, fail, option, print_json
from sealtrail.errors import BadInput, Denied, SealtrailError
from sealtrail.text import visible

if TYPE_CHECKING:
    from sealtrail.gate import Answer, Request
    from sealtrail.trail import Record, Trail, Verdict

app = typer.Typer()
_RUN_NAME = "sealtrail demo"
_OFFLINE = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
_VERDICTS = {
    "allow": ("ALLOWED", "green"),
    "flag": ("FLAGGED", "yellow"),
    "approve": ("APPROVED", "green"),
    "deny": ("BLOCKED", "red"),
}


@app.command()
def demo(
    folder: Annotated[
        Path, argument("DIR", "Where to write audit.db and policy.cedar.", show_default=True)
    ] = Path("sealtrail-demo"),
    llm: Annotated[
        str | None,
        option("MODEL", "Call a real model, such as openai/gpt-4o-mini, with your provider's key."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch a policy govern a real CrewAI crew, then verify and tamper with its trail.

    It runs offline, on a scripted model. Running it again adds a run to the same trail, under
    the policy as you have edited it.
    """
    with tempfile.TemporaryDirectory(prefix="sealtrail-demo-") as scratch:
        os.environ.update(_OFFLINE, CREWAI_STORAGE_DIR=scratch)  # Read when CrewAI is imported.
        _Demo(folder, Path(scratch), quiet=as_json).play(llm)


class _Demo:
    def __init__(self, folder: Path, scratch: Path, *, quiet: bool) -> None:
        from sealtrail.trail import Trail

        self.folder, self.scratch, self.quiet = folder, scratch, quiet
        self.path, self.policy = folder / "audit.db", folder / "policy.cedar"
        self.trail = Trail(self.path)
        self.told = 0  # How many records have been narrated.

    def play(self, model: str | None) -> None:
        from sealtrail.crewai.demo import POLICY

        with self.trail:
            self.claim_folder(POLICY)
        self.heading("A support crew works through four messages")
        self.line(
            f"The crew and its tools are real, and so is the model: {model}."
            if model
            else "The crew and its tools are real. The model is scripted, and offline."
        )
        with self.trail:
            run, effects = self.run_crew(model)
        self.line("")
        self.line(f"What the tools really did:{'' if effects else ' nothing.'}")
        for effect in effects:
            self.line(f"  {effect}")

        self.heading("Every step was sealed in a signed trail")
        verdict = self.trail.verify()
        self.show(verdict, str(self.path))

        self.heading("Someone edits a copy of the trail")
        forged = self.forge(run)
        self.show(forged, "the copy")
        if self.quiet:
            decisions = self.trail.query(kind="decision", run=run)
            print_json(
                {
                    "trail": str(self.path),
                    "policy": str(self.policy),
                    "model": model or "scripted",
                    "run": run,
                    "decisions": [{"name": r.name, "outcome": r.outcome} for r in decisions],
                    "effects": effects,
                    "verdict": verdict.to_dict(),
                    "tampered_copy": forged.to_dict(),
                }
            )
        self.suggest()
        self.trail.close()
        if not verdict or forged:
            raise typer.Exit(1)

    def run_crew(self, model: str | None) -> tuple[str, list[str]]:
        from sealtrail.crewai import instrument, last_run
        from sealtrail.crewai.demo import INPUTS, refund_crew

        effects: list[str] = []
        try:
            crew = refund_crew(model, effects)
            instrument(crew, self.trail, self.policy, name=_RUN_NAME, approver=self.approve)
            self.line("")
            call = f"instrument(crew, {json.dumps(str(self.path))},"
            self.line(f"crew = {call}", "cyan")
            self.line(f"{' ' * 18}policy={json.dumps(str(self.policy))})", "cyan")
            self.told = self.trail.size
            crew.kickoff(INPUTS)
        except Denied:
            pass  # An edited policy ended the run, which the narration shows.
        except Exception as error:
            if model is None or isinstance(error, SealtrailError):
                raise
            fail(f"The model {model} could not be used: {error}\nLeave out --llm to go offline.", 2)
        self.narrate()
        run = last_run(crew)
        assert run
        return run.id, effects

    def claim_folder(self, policy: str) -> None:
        """Write only where nothing is, and extend only a trail that the demo began."""
        if os.path.lexists(self.path):
            taken = None if _is_demo_trail(self.trail) else self.path
        else:
            title = policy.partition("\n")[0].encode()
            foreign = self.policy.exists() and title not in self.policy.read_bytes()
            taken = self.policy if foreign else None
        if taken:
            raise BadInput(
                f"{taken} is not the demo's, and was left alone. "
                "Name another folder: sealtrail demo DIR"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(self.policy):
            self.policy.write_bytes(policy.encode())
        self.trail.keys.default()  # If a key is made, that is said before the story begins.

    def approve(self, request: Request) -> Answer:
        from sealtrail.gate import Answer, ask_in_terminal

        self.narrate()
        self.verdict("WAITING", "yellow", _signature(request.name, request.args))
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and not self.quiet:
            return ask_in_terminal(request)
        self.detail(f"{request.reason} [{request.policy}].")
        self.detail("There is no terminal to ask at, so the demo answers yes itself.")
        return Answer(True, "the demo", "there was no terminal to ask at")

    def narrate(self) -> None:
        """Tell what the trail says has been decided since the last time."""
        decisions = [r for r in self.trail.query(kind="decision") if r.index >= self.told]
        for decision in decisions:
            self.told = decision.index + 1
            if decision.meta["action"] == "tool" or decision.outcome != "allow":
                word, colour = _VERDICTS[decision.outcome or "deny"]
                details = _why(decision), *decision.meta.get("why", ()), *self.mail_of(decision)
                self.verdict(word, colour, self.call_of(decision), *details)

    def call_of(self, decision: Record) -> str:
        if decision.meta["action"] == "task":
            return f"the task {decision.name}"
        started = next(iter(self.trail.query(kind="tool.start", call=decision.call)), None)
        return _signature(decision.name, started.content if started else decision.content["args"])

    def mail_of(self, decision: Record) -> list[str]:
        """The injected instruction, which the reader must see to follow the story."""
        ends = self.trail.query(kind="tool.end", name="read_email", call=decision.call or "")
        return [f'The e-mail says: "{end.content["body"]}"' for end in ends]

    def forge(self, run: str) -> Verdict:
        from sealtrail.trail import Trail

        blocked = self.trail.query(kind="decision", outcome="deny", run=run)
        target = next(iter(blocked), None) or next(iter(self.trail.query(kind="decision", run=run)))
        lie = "allow" if target.outcome == "deny" else "deny"
        self.line(f"They rewrite the decision on {target.name}:")
        statement = f"UPDATE records SET outcome = '{lie}' WHERE idx = {target.index}"
        self.line(statement, "cyan")
        copy = shutil.copyfile(self.path, self.scratch / "copy.db")
        with closing(sqlite3.connect(copy)) as database, database:
            database.execute(statement)
        with Trail(copy) as forged:
            return forged.verify()

    def suggest(self) -> None:
        trail = shlex.quote(str(self.path))
        self.heading("Try next")
        for command, purpose in {
            f"inspect {trail}": "see what happened",
            f"verify {trail}": "check it yourself",
            f"serve {trail}": "open the dashboard",
            f"demo {shlex.quote(str(self.folder))}": f"after editing {self.policy.name}",
        }.items():
            self.line(f"sealtrail {command:<{len(trail) + 9}} # {purpose}")

    def show(self, verdict: Verdict, subject: str) -> None:
        if verdict:
            self.verdict(
                "INTACT", "green", subject, f"{verdict.records} records match the signature"
            )
        else:
            self.verdict(verdict.status.upper(), "red", subject, *verdict.problems)

    def heading(self, text: str) -> None:
        if not self.quiet:
            typer.secho(f"\n{text}", bold=True)

    def line(self, text: str, colour: str | None = None) -> None:
        if not self.quiet:
            typer.secho(f"  {visible(text)}".rstrip(), fg=colour)

    def verdict(self, word: str, colour: str, subject: str, *details: str) -> None:
        if not self.quiet:
            label = typer.style(f"{word:<9}", fg=colour, bold=True)
            typer.echo(f"\n  {label} {visible(subject)}")
        for detail in details:
            self.detail(detail)

    def detail(self, text: str) -> None:
        for row in textwrap.wrap(text, 66, break_long_words=False, break_on_hyphens=False):
            self.line(f"{' ' * 10}{row}")


def _is_demo_trail(trail: Trail) -> bool:
    try:
        names = {start.name for start in trail.query(kind="run.start")}
    except SealtrailError:
        return False
    return names == {_RUN_NAME}


def _signature(name: str | None, args: dict[str, object]) -> str:
    return f"{name}({', '.join(f'{key}={json.dumps(value)}' for key, value in args.items())})"


def _why(decision: Record) -> str:
    meta = decision.meta
    rule = f" [{meta['policy']}]" if meta.get("policy") else ""
    if decision.outcome == "approve":
        return f"Approved by {meta['by']}, for this one call{rule}."
    if decision.outcome == "deny":
        return f"Never ran: {meta['reason'].rstrip('.')}{rule}."
    return f"The policy permits it{rule}."
