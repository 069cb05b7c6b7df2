"""The one place where a run opens and closes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from langgraph.errors import GraphBubbleUp, ParentCommand

from sealtrail.errors import RecordingFailed
from sealtrail.evidence import Manifest, attest
from sealtrail.gate import Series
from sealtrail.gate.options import Options
from sealtrail.gate.place import Session
from sealtrail.langgraph.outline import name_of
from sealtrail.langgraph.states import brief, fields_of
from sealtrail.trail import Run

if TYPE_CHECKING:
    from sealtrail.langgraph.scope import Scope


# Keeps open runs from the garbage collector. It would end one wherever it happened to run, even
# in the middle of a commit.
_open: set[GraphSession] = set()


class Abandoned(Exception):
    """How a stream that was closed before its end is recorded."""


@dataclass(eq=False)
class Binding:
    """What `instrument` leaves on a graph. Copies of the graph share it."""

    options: Options
    outline: dict[str, Any]
    interrupts: bool
    last_run: Run | None = None

    def __deepcopy__(self, memo: object) -> Binding:
        return self


class GraphSession(Session):
    """One invocation of an instrumented graph."""

    def __init__(
        self, binding: Binding, graph: Any, given: Any, thread: object, outer: Scope | None
    ) -> None:
        options = binding.options
        inputs = fields_of(given)
        meta: dict[str, Any] = {"framework": "langgraph", "input_keys": sorted(inputs)}
        if parent := outer.session.run if outer else options.trail.current_run:
            meta["parent_run"] = parent.id
        content = {**binding.outline, "inputs": inputs}
        if thread is not None:  # It is often a user's id, so it is content and can be erased.
            content["thread"] = thread
        super().__init__(options, name_of(graph) or "langgraph", content, meta)
        binding.last_run = self.run
        self.outer = outer
        self.waits = not binding.interrupts or options.gate.approver is not None
        self.series: Series | None = None
        self.thoughts: dict[str, str] = {}  # What a model said with a tool call, by the call's id.
        self.model_calls: set[object] = set()  # Those under way.
        self._output: Any = None
        self._stack = ExitStack()
        self._context = copy_context()  # A stream may end on another thread than it began on.

    def open(self) -> None:
        self._context.run(self._stack.enter_context, self._opened())
        _open.add(self)

    def close(self, loop: Any, error: BaseException | None) -> None:
        """Seal the run's end. `loop` is LangGraph's, if it came so far."""
        self.ended = True
        finished = (loop and loop.status == "done") or isinstance(error, ParentCommand)
        if isinstance(error, GeneratorExit):
            error = None if finished else Abandoned("The stream was closed before the graph ended.")
        elif isinstance(error, GraphBubbleUp):
            error = None
        if self.series:
            self.series.finished = bool(finished)
        if not (finished or error or self.halted):
            self.log("run.pause", None, name=self.run.name)
        self._output = loop and loop.output
        self.run.result = brief(self._output)
        try:
            self._context.run(self._stack.__exit__, type(error) if error else None, error, None)
        except RecordingFailed as failure:
            failure.output = self._output
            raise
        finally:
            _open.discard(self)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        manifest, timestamp = cast("Manifest | None", self.options.manifest), self.options.timestamp
        with attest(self.run, manifest, timestamp=timestamp, output=lambda: self._output):
            yield
            self.raise_if_halted()
