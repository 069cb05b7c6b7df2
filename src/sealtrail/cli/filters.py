"""The options that choose runs and records, and what the shell completes them with."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import argument, flag, open_trail, option
from sealtrail.errors import BadInput, SealtrailError

if TYPE_CHECKING:
    from sealtrail.trail import Trail
    from sealtrail.views import Selection

_SHELL_SAFE = re.compile(r"\w[\w.-]*", re.ASCII)


def _completing(known: Callable[[Trail], Iterable[str]]) -> Callable[..., list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        # While an option lacks its value, the parser leaves the arguments unassigned.
        location = ctx.params.get("location") or next(iter(ctx.args), "")
        with suppress(SealtrailError, OSError), open_trail(location) as trail:
            names = dict.fromkeys(known(trail))
            return [n for n in names if n.startswith(incomplete) and _SHELL_SAFE.fullmatch(n)]
        return []

    return complete


def _recent_runs(trail: Trail) -> list[str]:
    return ["last", *(r.run or "" for r in trail.query("run.start", limit=50, newest_first=True))]


def _values_of(field: str) -> Callable[[Trail], list[str]]:
    return lambda trail: [getattr(total, field) for total in trail.totals()]


def filter_option(metavar: str, text: str, *names: str, complete: Any = None, **more: Any) -> Any:
    completing = complete and _completing(complete)
    return option(
        metavar, text, *names, rich_help_panel="Filters", autocompletion=completing, **more
    )


def run_option(purpose: str) -> Any:
    """`--run`, for a command that does something with one run."""
    text = f"{purpose}: its id, the start of it, or 'last'."
    return option("RUN", text, "--run", autocompletion=_completing(_recent_runs))


_RUN = "A run's id, the start of it, or 'last'."
RunArgument = Annotated[str | None, argument("RUN", _RUN, autocompletion=_completing(_recent_runs))]
RunOption = Annotated[str | None, filter_option("RUN", _RUN, "--run", complete=_recent_runs)]
Actor = Annotated[
    str | None, filter_option("ROLE", "An agent.", "--actor", complete=_values_of("actor"))
]
Since = Annotated[
    str | None, filter_option("TIME", "From then on: 2h, yesterday, '2027-01-02 14:00'.", "--since")
]
Until = Annotated[
    str | None, filter_option("TIME", "Before then, or to the end of that day.", "--until")
]
Limit = Annotated[int | None, option("N", "Show the newest N.", "--limit", "-n", min=1)]
Every = Annotated[bool, flag("--all", help="Show all on a terminal too, as --json and a pipe do.")]
Full = Annotated[bool, flag("--full", help="Show content whole, on as many lines as needed.")]
Before = Annotated[
    int | None, filter_option("INDEX", "Before this record: the next page.", "--before")
]
Many = list[str] | None


@dataclass
class Filters:
    """The options that choose records, as typed. `with_filters` gives them to a command."""

    kind: Annotated[
        Many,
        filter_option("KIND", "Such as step,decision or 'tool.*'.", complete=_values_of("kind")),
    ] = None
    actor: Annotated[Many, filter_option("ROLE", "An agent.", complete=_values_of("actor"))] = None
    name: Annotated[
        Many,
        filter_option("NAME", "A tool, task, model or run.", "--name", complete=_values_of("name")),
    ] = None
    run: Annotated[Many, filter_option("RUN", _RUN, "--run", complete=_recent_runs)] = None
    task: Annotated[Many, filter_option("ID", "A task's id.")] = None
    call: Annotated[Many, filter_option("ID", "A call's id.")] = None
    outcome: Annotated[
        Many, filter_option("WORD", "allow, flag, approve or deny.", complete=_values_of("outcome"))
    ] = None
    provenance: Annotated[Many, filter_option("WORD", "valid, incomplete or missing.")] = None
    about: Annotated[int | None, filter_option("INDEX", "Notes and answers on this record.")] = None
    text: Annotated[
        str | None,
        filter_option("TEXT", "Holding this text, in any letter case.", "--text", "--search"),
    ] = None
    since: Since = None
    until: Until = None
    start: Annotated[int | None, filter_option("INDEX", "From this record on.", "--from")] = None
    before: Before = None

    def selection(self, trail: Trail) -> Selection:
        from sealtrail.views import Selection, find_run, parse_time

        return Selection(
            kind=_kinds(trail, self.kind) if self.kind else None,
            actor=self.actor or None,
            name=self.name or None,
            run=[find_run(trail, run) for run in self.run] if self.run else None,
            task=self.task or None,
            call=self.call or None,
            outcome=_listed(self.outcome) if self.outcome else None,
            provenance=_listed(self.provenance) if self.provenance else None,
            about=self.about,
            text=self.text,
            since=None if self.since is None else parse_time(self.since),
            until=None if self.until is None else parse_time(self.until, end=True),
            start=self.start,
            end=self.before,
        )

    def hints(self, trail: Trail) -> str:
        """What may have been meant, for when nothing matches."""
        from difflib import get_close_matches

        hints = []
        for field in ("kind", "actor", "outcome", "name"):
            known = {value.lower(): value for value in _values_of(field)(trail) if value}
            for typed in getattr(self, field) or ():
                near = get_close_matches(typed.lower(), known, 1, 0.55)
                if near and typed not in known.values():
                    hints.append(f" Did you mean --{field} {known[near[0]]!r}?")
        return "".join(hints)


def _listed(typed: list[str]) -> list[str]:
    return [value.strip() for each in typed for value in each.split(",")]


def _kinds(trail: Trail, typed: list[str]) -> list[str]:
    from fnmatch import fnmatchcase

    kinds = _listed(typed)
    if patterns := [kind for kind in kinds if "*" in kind]:
        known = {*_values_of("kind")(trail), *_USUAL_KINDS}
        kinds = [kind for kind in kinds if kind not in patterns]
        kinds += sorted(kind for kind in known if any(fnmatchcase(kind, p) for p in patterns))
    return kinds


# So that a pattern also matches the first error that `tail --follow` meets.
_USUAL_KINDS = (
    *(f"{what}.{phase}" for what in ("run", "task", "tool") for phase in ("start", "end", "error")),
    *("approval.request", "approval.answer", "model.call"),
)


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command whose first parameter is `filters` an option for each field of `Filters`."""
    shared = inspect.signature(Filters, eval_str=True).parameters
    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
    parameters = [*own, *shared.values()]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(Filters(**{name: options.pop(name) for name in shared}), **options)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def one_run(trail: Trail, *typed: str | None) -> str | None:
    """The whole id of the run that was named, as an argument or with --run, if any was."""
    from sealtrail.views import find_run

    named = [each for each in typed if each is not None]
    if len(named) > 1:
        raise BadInput("The run is named twice. Give it as an argument or with --run.")
    return find_run(trail, named[0]) if named else None
