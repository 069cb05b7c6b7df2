"""Options for the whole process, which `sealtrail run` sets."""

from __future__ import annotations

from sealtrail.adapter.options import Options
from sealtrail.gate.context import Context, current_context

_process: Options | None = None


def govern_process(options: Options | None) -> None:
    """From now on every run passes these options' gate, besides any gate of its own."""
    global _process
    _process = options


def options_for(own: Options | None, context: Context | None = None) -> Options | None:
    """The options of work that starts here: its own, or else the process's.

    Work inside a run that passes the process's gate already needs none, and is part of that run.
    """
    return own or missing_from(context or current_context())


def missing_from(context: Context | None) -> Options | None:
    """The process's options, unless a run under way in `context` passes their gate."""
    if _process and context:
        for frame in context.frames:
            if frame.run and not frame.run.has_ended and frame.gate.stands_in_for(_process.gate):
                return None
    return _process
