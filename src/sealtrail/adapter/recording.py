"""Recording what needs no decision, such as an agent's steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sealtrail.gate.context import Context


def record(
    context: Context,
    kind: str,
    content: object,
    *,
    name: str | None = None,
    meta: Mapping[str, Any] | None = None,
    prompt: Callable[[], object] | None = None,
) -> None:
    """Once in each trail. `prompt` gives the content for runs that store prompts."""
    counted = set()
    with context.recording():
        for frame in reversed(context.frames):
            trail, governed, run = frame.gate.log, frame.governed, frame.run
            if frame.records and (governed is None or governed.records_steps):
                shown = prompt() if prompt and governed and governed.records_prompts else content
                links: dict[str, Any] = {"run": run, "task": frame.task and frame.task.id}
                actor = context.actor or None
                trail.queue(trail.draft(kind, shown, name=name, meta=meta, actor=actor, **links))
            elif run and run not in counted:  # A cap on tokens holds where nothing is recorded.
                run.count(run.trail.draft(kind, meta=meta, run=run))
            counted.add(run)
