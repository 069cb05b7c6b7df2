"""Opening a governed run, or joining the one around the code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sealtrail.adapter.defaults import missing_from
from sealtrail.adapter.options import Options
from sealtrail.adapter.threads import follow_threads
from sealtrail.errors import Denied, RecordingFailed
from sealtrail.evidence import attest
from sealtrail.gate import frameworks
from sealtrail.gate.context import OUTSIDE, Context, Frame, GovernedRun, current_context
from sealtrail.gate.history import add_inputs, join


class FrameworkRun(GovernedRun):
    """One run of a framework under its options. `name` is used if they give none."""

    def __init__(
        self,
        options: Options,
        outer: Context,
        framework: str,
        *,
        name: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        content: object = None,
    ) -> None:
        frameworks.follow()
        metadata, process = options.metadata, missing_from(outer)
        self.around: FrameworkRun | None = None
        """The same work as a run on the process's trail, if that is another trail."""
        if process and process is not options:
            if process.gate.trail_id == options.gate.trail_id:
                outer = outer.with_frame(Frame(process.gate, None))
                metadata = {**metadata, **process.metadata}
            else:
                self.around = FrameworkRun(
                    process, outer, framework, name=name, inputs=inputs, content=content
                )
                outer = self.around.context
        meta: dict[str, Any] = {"framework": framework}
        if inputs is not None:
            meta["input_keys"] = sorted(map(str, inputs))
        parents = [options.trail.current_run, *(frame.run for frame in outer.frames)]
        if parent := next(filter(None, reversed(parents)), None):
            meta["parent_run"] = parent.id
        name = options.name or name or framework
        run = options.trail.run(name, metadata, content=content, meta=meta, inputs=inputs)
        join(run, outer)
        super().__init__(options.gate, run)
        self.options, self.framework = options, framework
        self.records_tasks = options.record != "steps"
        self.records_steps = options.record != "tasks"
        self.records_prompts = options.prompts
        if process:  # The program has no `with` block to keep its threads inside.
            follow_threads()
            self.follows_threads = self.gates_outlast = True
        self.context: Context = outer.with_frame(Frame(self.gate, run, self))
        """The context of the code inside it."""
        self.output: Any = None
        """What the framework returned, if that is more than `run.result`."""
        self.files: list[Path] = []
        """Those that it wrote, for its manifest."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Seals run.start; after the block, run.end or run.error, and then any manifest."""
        with self.around.opened() if self.around else nullcontext(), self._attested():
            yield
            if self.around:
                self.around.run.result = self.run.result

    @contextmanager
    def _attested(self) -> Iterator[None]:
        options, run = self.options, self.run

        def output() -> Any:
            return run.result if self.output is None else self.output

        try:
            with attest(
                run, options.manifest, timestamp=options.timestamp, output=output, files=self.files
            ):
                try:
                    yield
                finally:
                    self.ended = True  # A sibling task or a timed-out agent may still be going.
                self._raise_if_halted()
        except RecordingFailed as failure:
            if self.output is not None:
                failure.output = self.output
            raise

    def _raise_if_halted(self) -> None:
        """The work has returned, but something in it may have caught the halt."""
        if isinstance(halted := self.run.halted, Denied):
            raise halted
        if halted:
            message = f"The run finished, but not all of it could be recorded. {halted}"
            raise RecordingFailed(message, self.run.result) from halted


def context_for(options: Options | None, context: Context | None = None) -> Context:
    """The context that work under these options starts in. Raises if nothing may start there."""
    outer = context or current_context() or OUTSIDE
    # What a `with` block has left behind would go unrecorded, unless it has options of its own.
    if options or not any(each.follows_threads for each in outer.governed_runs):
        outer = outer.without_ended_runs(options.gate if options else None)
    if obstacle := outer.obstacle():
        raise obstacle
    return outer


def run_to_join(context: Context, options: Options, framework: str) -> FrameworkRun | None:
    """The nearest run of that framework to which `options` add nothing."""
    for frame in reversed(context.frames):
        run = frame.governed
        is_own = frame.records and isinstance(run, FrameworkRun) and run.framework == framework
        if is_own and isinstance(run, FrameworkRun) and options.adds_nothing_to(run.options):
            return run
    return None


@contextmanager
def governing(
    options: Options,
    framework: str,
    *,
    name: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    content: object = None,
    threads: bool = False,
) -> Iterator[FrameworkRun]:
    """Govern the block, as a new run or as part of the one around it.

    With `threads`, those that the block starts are inside it too.
    """
    outer = context_for(options)
    if joined := run_to_join(outer, options, framework):
        add_inputs(outer, inputs or {})
        with outer.entered():
            yield joined
        return
    run = FrameworkRun(options, outer, framework, name=name, inputs=inputs, content=content)
    if threads:
        follow_threads()
        run.follows_threads = True
    with run.opened(), run.context.entered():
        yield run
