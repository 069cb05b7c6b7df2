"""Recording what needs no decision, such as an agent's steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from sealtrail.gate.base import BaseGate
from sealtrail.gate.context import Context
from sealtrail.trail import Draft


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
    with context.recording():
        for gate, draft in drafts_for(context, kind, content, name, lambda _: meta, prompt):
            gate.log.queue(draft)


def drafts_for(
    context: Context,
    kind: str,
    content: object,
    name: str | None,
    meta: Callable[[BaseGate], Mapping[str, Any] | None],
    prompt: Callable[[], object] | None,
    required: Collection[str] = (),
) -> Iterator[tuple[BaseGate, Draft]]:
    """One for each trail that records steps or is `required`. Other runs only count it."""
    counted = set()
    for frame in reversed(context.frames):
        gate, governed, run = frame.gate, frame.governed, frame.run
        wanted = governed is None or governed.records_steps or gate.trail_id in required
        if frame.records and wanted:
            shown = prompt() if prompt and governed and governed.records_prompts else content
            links: dict[str, Any] = {"run": run, "task": frame.task and frame.task.id}
            actor = context.actor or None
            yield (
                gate,
                gate.log.draft(kind, shown, name=name, meta=meta(gate), actor=actor, **links),
            )
        elif run and run not in counted:  # A cap on tokens holds where nothing is recorded.
            run.count(run.trail.draft(kind, meta=meta(gate), run=run))
        counted.add(run)


def record_malformed(
    context: Context, tool: str | None, asked: object, given: object, error: object
) -> None:
    """A model's call that never reached the gate: an unknown tool, or unreadable arguments.

    `tool` is the real tool that it meant, if any. What the model wrote goes into the content only.
    """
    message = (
        f"The model called {tool} with arguments that it does not accept. Nothing ran."
        if tool
        else "The model called a tool that it does not have, or in a broken form. Nothing ran."
    )
    content = {"action": asked, "input": given, "error": str(error)}
    meta = {"finding": "malformed_call", "message": message}
    record(context, "finding", content, name=tool, meta=meta)


def record_pause(context: Context) -> None:
    """The innermost run is about to end with its work unfinished."""
    _record_of_run(context, "run.pause", {})


def record_resume(context: Context, first_run: str) -> None:
    _record_of_run(context, "run.resume", {"first_run": first_run})


def _record_of_run(context: Context, kind: str, meta: Mapping[str, Any]) -> None:
    run = context.governed_runs[-1].run
    with context.recording():
        run.trail.queue(run.trail.draft(kind, name=run.name, run=run, meta=meta))
