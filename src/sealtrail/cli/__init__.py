"""The `sealtrail` command."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sealtrail.cli.common import fail, flag, without_passwords
from sealtrail.errors import SealtrailError, Tampered

# The modules in `commands`, by the heading that they have in the help.
_SECTIONS = {
    "Start": ["demo"],
    "Govern": ["policy", "approvals", "stop", "run", "mcp"],
    "Read": ["inspect", "runs", "query", "memory", "serve", "tokens"],
    "Prove": ["verify", "prove", "witness", "report", "export", "timestamp", "otel"],
    "Maintain": ["keys", "annotate", "erase", "copy"],
}
# The commands that have no module of their own name.
_MODULE_OF = {
    "resume": "stop",
    "tools": "mcp",
    "show": "runs",
    "tasks": "runs",
    "steps": "runs",
    "tail": "query",
    "checkpoint": "verify",
    "restore": "keys",
}
_OBJECTS_PER_COLLECTION = 10_000


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sealtrail {version('sealtrail')}")
        raise typer.Exit


class _Root(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "format_message"):  # Typer's own, which quote what was typed.
                vars(error)["message"] = without_passwords(vars(error)["message"])
            raise


def build(wanted: str = "") -> typer.Typer:
    """The application. If `wanted` is a command, only its module is loaded, which is quicker."""
    app = typer.Typer(
        name="sealtrail",
        cls=_Root,
        help="Stop an AI agent's action before it happens, and prove afterwards what did.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",  # The one mode that fits paragraphs to the terminal.
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def root(
        version: Annotated[
            bool, flag("--version", callback=_version, help="Print the version.")
        ] = False,
    ) -> None: ...

    sections = {module: section for section, modules in _SECTIONS.items() for module in modules}
    only = _MODULE_OF.get(wanted, wanted)
    for module in [only] if only in sections else sections:
        commands: typer.Typer = import_module(f"sealtrail.cli.commands.{module}").app
        for command in commands.registered_commands:
            command.rich_help_panel = sections[module]
        for group in commands.registered_groups:
            group.rich_help_panel = sections[module]
        app.add_typer(commands)
    return app


def main() -> None:
    # Modules make no garbage, yet by default they are searched as they load, and again at the exit.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # What the locale lacks is spelled out.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build(*sys.argv[1:2])()
    except SystemExit as stop:
        # Typer exits with 1 on a closed pipe, which here would mean "tampered".
        if isinstance(stop.__context__, BrokenPipeError):
            sys.exit(141)
        raise
    except SealtrailError as error:
        fail(str(error), 1 if isinstance(error, Tampered) else 2)
    except MemoryError:
        pass  # Until this block ends, the error's frames hold the memory that a message needs.
    except OSError as error:
        fail(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.", 2)
    else:
        return
    fail("There is not enough memory for this input. Use a machine with more.", 2)
