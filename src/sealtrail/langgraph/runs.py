"""The one place where a run opens and closes."""

from __future__ import annotations

from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand

from sealtrail.adapter import Context, FrameworkRun, record_pause
from sealtrail.adapter.bindings import Binding
from sealtrail.gate import Series
from sealtrail.langgraph.outline import name_of
from sealtrail.langgraph.states import brief, inputs_in

FRAMEWORK = "langgraph"

# Keeps open runs from the garbage collector. It would end one wherever it happened to run, even
# in the middle of a commit.
_open: set[GraphRun] = set()


class Abandoned(Exception):
    """How a stream that was closed before its end is recorded."""


@dataclass(eq=False)
class GraphBinding(Binding):
    outline: dict[str, Any]
    interrupts: bool


class GraphRun(FrameworkRun):
    """One invocation of an instrumented graph."""

    def __init__(
        self, binding: GraphBinding, graph: Any, given: Any, thread: object, outer: Context
    ) -> None:
        inputs = inputs_in(given)
        content = {**binding.outline, "inputs": inputs}
        if thread is not None:  # It is often a user's id, so it is content and can be erased.
            content["thread"] = thread
        options = binding.options
        super().__init__(
            options, outer, FRAMEWORK, name=name_of(graph), inputs=inputs, content=content
        )
        binding.last_run = self.run
        self.outer = outer
        self.waits = not binding.interrupts or options.gate.approver is not None
        self._series: list[Series] = []
        self._stack = ExitStack()
        self._variables = copy_context()  # A stream may end on another thread than it began on.

    def open(self) -> None:
        self._variables.run(self._stack.enter_context, self.opened())
        _open.add(self)

    def join(self, account: str, replaces: str | None = None) -> None:
        """Make it part of a series, also on the trail of `sealtrail run`."""
        runs = filter(None, (self, self.around))
        self._series = [Series(each.run, account, replaces=replaces) for each in runs]

    def close(self, loop: Any, error: BaseException | None) -> None:
        """Seal the run's end. `loop` is LangGraph's, if it came so far."""
        self.ended = True
        finished = (loop and loop.status == "done") or isinstance(error, ParentCommand)
        if isinstance(error, GeneratorExit):
            error = None if finished else Abandoned("The stream was closed before the graph ended.")
        elif isinstance(error, GraphBubbleUp):
            error = None
        for series in self._series:
            series.finished = bool(finished)
        if not (finished or error or self.run.halted):
            record_pause(self.context)
        self.output = loop and loop.output
        self.run.result = brief(self.output)
        try:
            self._variables.run(self._stack.__exit__, type(error) if error else None, error, None)
        finally:
            _open.discard(self)
