"""Each way of running a graph goes through `stream` or `astream`, so a run begins there."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop

from sealtrail.adapter import (
    OUTSIDE,
    Context,
    Options,
    Original,
    current_context,
    in_thread,
    options_for,
    run_to_join,
)
from sealtrail.adapter.bindings import binding_of
from sealtrail.gate import mark, marks_of
from sealtrail.langgraph.interrupts import address_answer
from sealtrail.langgraph.invocations import (
    IN_CONFIG,
    Execution,
    Halted,
    changed,
    context_in,
    state_of,
    stop_if_halted,
)
from sealtrail.langgraph.outline import DEFAULT_ROLE, Outline, name_of
from sealtrail.langgraph.patches import wrap
from sealtrail.langgraph.runs import FRAMEWORK, GraphBinding, GraphRun
from sealtrail.langgraph.series import joining_series
from sealtrail.langgraph.tools import check_tool

_END = object()
_collector = threading.local()  # Whether the garbage collector is running on this thread.
gc.callbacks.append(lambda phase, _: setattr(_collector, "running", phase == "start"))


def _binding_for(graph: Any, outer: Context | None) -> GraphBinding | None:
    """Its own, or that of `sealtrail run`, whose program does not expect our interrupts."""
    if isinstance(binding := binding_of(graph), GraphBinding):
        return binding
    options = options_for(None, outer)
    return prepared(graph, options, interrupts=False) if options else None


def prepared(graph: Any, options: Options, *, interrupts: bool) -> GraphBinding:
    """Refuse now what would go wrong later: the key, a misspelled rule, an ungovernable tool."""
    outline = Outline(graph)
    for tool in outline.tools:
        check_tool(tool, enforced=options.gate.enforces)
    options.gate.prepare(outline.agents, [tool.name for tool in outline.tools], outline.task_names)
    return GraphBinding(options, outline.content(), interrupts)


@wrap(Pregel, "copy")
def _copy(original: Original, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`with_config` makes a copy, which must not be a way round the gate."""
    copy = original(graph, *args, **kwargs)
    if binding := binding_of(graph):
        binding.attach(copy)
    return mark(copy, *marks) if any(marks := marks_of(graph)) else copy


class _Invocation:
    """One call of `stream` or `astream`: a run of its own, or a part of the run around it."""

    def __init__(
        self,
        graph: Any,
        binding: GraphBinding | None,
        given: Any,
        config: Any,
        outer: Context | None,
    ) -> None:
        context = outer or OUTSIDE
        stop_if_halted(context)
        if binding or not state_of(context).executions:
            context = context.without_ended_runs(binding.options.gate if binding else None)
        self._outer = context if state_of(context).executions else None  # If it is in a graph.
        self.run: GraphRun | None = None
        if binding and not run_to_join(context, binding.options, FRAMEWORK):
            thread = ((config or {}).get("configurable") or {}).get("thread_id")
            self.run = GraphRun(binding, graph, given, thread, context)
            context = self.run.context
            if self._outer:  # Its own policy binds the agents that handed it the work, too.
                context.frames[-1].callers = self._outer.frames[-1].callers
        self._execution = Execution(graph, self.run)
        executions = (*state_of(context).executions, self._execution)
        actor = name_of(graph) or context.actor or DEFAULT_ROLE
        self._context = changed(context, actor=actor, executions=executions)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Around the graph's own code only: whoever reads the stream is not in the run."""
        try:
            with self._context.entered():
                yield
        except Halted as halted:
            if self._outer and self._outer.halted:
                if self.run:
                    self.run.run.halt(halted.cause)
                raise
            raise halted.cause from halted.cause.__cause__

    def close(self, error: BaseException | None) -> None:
        if self.run:
            cause = error.cause if isinstance(error, Halted) else error
            self.run.close(self._execution.loop, cause)


@wrap(Pregel, "stream")
def _stream(
    original: Original, graph: Any, /, input: Any, config: Any = None, **options: Any
) -> Generator[Any, None, None]:
    chunks, outer = original(graph, input, config, **options), context_in(config)
    binding = _binding_for(graph, outer)
    if outer is None and binding is None:
        yield from chunks
        return
    invocation = _Invocation(graph, binding, input, config, outer)

    def end(error: BaseException | None) -> None:
        try:
            with invocation.step():
                chunks.close()
        finally:
            invocation.close(error)

    if invocation.run:
        invocation.run.open()
    try:
        while True:
            with invocation.step():
                chunk = next(chunks, _END)
            if chunk is _END:
                break
            yield chunk
    except BaseException as error:
        if isinstance(error, GeneratorExit) and getattr(_collector, "running", False):
            # The garbage collector dropped the stream, perhaps while this thread was in a commit.
            with suppress(RuntimeError):  # No thread starts once Python is shutting down.
                threading.Thread(target=end, args=[error], name="sealtrail-abandoned").start()
        else:
            end(error)
        raise
    invocation.close(None)


@wrap(Pregel, "astream")
async def _astream(
    original: Original, graph: Any, /, input: Any, config: Any = None, **options: Any
) -> AsyncGenerator[Any, None]:
    chunks, outer = original(graph, input, config, **options), context_in(config)
    binding = _binding_for(graph, outer)
    if outer is None and binding is None:
        async with aclosing(chunks):
            while (chunk := await _next_owned(chunks)) is not _END:
                yield chunk
        return
    invocation = _Invocation(graph, binding, input, config, outer)
    failure = None
    try:
        if invocation.run:
            await in_thread(invocation.run.open)
        while True:
            with invocation.step():
                chunk = await _next_owned(chunks)
            if chunk is _END:
                break
            yield chunk
    except BaseException as error:
        failure = error
        with invocation.step():
            await chunks.aclose()
        raise
    finally:
        if invocation.run:
            await in_thread(invocation.close, failure)


def _next_owned(chunks: AsyncGenerator[Any, None]) -> Awaitable[Any]:
    """Keep the generator from the event loop, which would close it in a race with its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return anext(chunks, _END)
    finally:
        sys.set_asyncgen_hooks(*hooks)


@wrap(PregelLoop, "_first")
def _checkpoint_loaded(original: Original, loop: Any, /, **options: Any) -> Any:
    address_answer(loop)  # Also in a graph that is not governed, as its subgraph may be.
    context = current_context()
    if context is None or not state_of(context).executions:
        return original(loop, **options)
    execution = state_of(context).executions[-1]
    execution.loop = loop
    with joining_series(execution.run, loop):
        updated = original(loop, **options)
    loop.config = patch_configurable(loop.config, {IN_CONFIG: context})
    return updated


@wrap(PregelLoop, "_suppress_interrupt")
def _loop_leaving(original: Original, loop: Any, /, *exception: Any) -> Any:
    """LangGraph is about to wait for its threads, so none of them may wait for a person."""
    context = loop.config["configurable"].get(IN_CONFIG)
    if context and state_of(context).executions[-1].loop is loop:
        state_of(context).executions[-1].leaving = True
    return original(loop, *exception)
