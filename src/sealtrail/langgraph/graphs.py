"""Each way of running a graph goes through `stream` or `astream`, so a run begins there."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop

from sealtrail.gate import mark, marks_of
from sealtrail.gate.drivers import aside
from sealtrail.gate.seams import Original
from sealtrail.langgraph.interrupts import address_answer
from sealtrail.langgraph.models import listening
from sealtrail.langgraph.outline import name_of
from sealtrail.langgraph.scope import IN_CONFIG, Execution, Halted, Scope, current_scope, scope_for
from sealtrail.langgraph.seams import seam
from sealtrail.langgraph.session import Binding, GraphSession
from sealtrail.langgraph.turns import taking_turn

_BINDING = "_sealtrail_binding"
_END = object()
_collector = threading.local()  # Whether the garbage collector is running on this thread.
gc.callbacks.append(lambda phase, _: setattr(_collector, "running", phase == "start"))


def bind(graph: Any, binding: Binding) -> None:
    vars(graph)[_BINDING] = binding


def binding_of(graph: Any) -> Binding | None:
    return getattr(graph, _BINDING, None)


@seam(Pregel, "copy")
def _copy(original: Original, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`with_config` makes a copy, which must not be a way round the gate."""
    copy = original(graph, *args, **kwargs)
    if binding := binding_of(graph):
        bind(copy, binding)
    return mark(copy, *marks) if any(marks := marks_of(graph)) else copy


class _Invocation:
    """One call of `stream` or `astream`: a run of its own, or a part of the run around it."""

    def __init__(self, graph: Any, given: Any, config: Any, outer: Scope | None) -> None:
        scope = outer or Scope()
        scope.stop_if_halted()
        role = name_of(graph) or scope.actor
        delegators = scope.positions[0].delegators if outer else ()
        if outer and outer.positions[0].call and scope.actor not in (role, *delegators):
            delegators = (*delegators, scope.actor)  # Its tool has handed the work on.
            positions = (replace(at, delegators=delegators) for at in scope.positions)
            scope = scope.child(positions=tuple(positions))
        self.session = None
        if (binding := binding_of(graph)) and not scope.run_to_join(binding.options):
            thread = ((config or {}).get("configurable") or {}).get("thread_id")
            self.session = GraphSession(binding, graph, given, thread, outer)
            scope = scope.in_run(self.session, delegators)
        self._outer, self._execution = outer, Execution(graph, self.session)
        self._scope = scope.child(executions=(*scope.executions, self._execution), actor=role)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Around the graph's own code only: whoever reads the stream is not in the run."""
        try:
            with self._scope.entered(), listening():
                yield
        except Halted as halted:
            if self._outer and self._outer.halted:
                if self.session:
                    self.session.halt(halted.cause)
                raise
            raise halted.cause from halted.cause.__cause__

    def close(self, error: BaseException | None) -> None:
        if self.session:
            cause = error.cause if isinstance(error, Halted) else error
            self.session.close(self._execution.loop, cause)


@seam(Pregel, "stream")
def _stream(
    original: Original, graph: Any, /, input: Any, config: Any = None, **options: Any
) -> Generator[Any, None, None]:
    chunks, outer = original(graph, input, config, **options), scope_for(config)
    if outer is None and binding_of(graph) is None:
        yield from chunks
        return
    invocation = _Invocation(graph, input, config, outer)

    def end(error: BaseException | None) -> None:
        try:
            with invocation.step():
                chunks.close()
        finally:
            invocation.close(error)

    if invocation.session:
        invocation.session.open()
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


@seam(Pregel, "astream")
async def _astream(
    original: Original, graph: Any, /, input: Any, config: Any = None, **options: Any
) -> AsyncGenerator[Any, None]:
    chunks, outer = original(graph, input, config, **options), scope_for(config)
    if outer is None and binding_of(graph) is None:
        async with aclosing(chunks):
            while (chunk := await _next_owned(chunks)) is not _END:
                yield chunk
        return
    invocation = _Invocation(graph, input, config, outer)
    failure = None
    try:
        if invocation.session:
            await aside(invocation.session.open)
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
        if invocation.session:
            await aside(invocation.close, failure)


def _next_owned(chunks: AsyncGenerator[Any, None]) -> Awaitable[Any]:
    """Keep the generator from the event loop, which would close it in a race with its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return anext(chunks, _END)
    finally:
        sys.set_asyncgen_hooks(*hooks)


@seam(PregelLoop, "_first")
def _checkpoint_loaded(original: Original, loop: Any, /, **options: Any) -> Any:
    address_answer(loop)  # Also in a graph that is not governed, as its subgraph may be.
    scope = current_scope()
    if scope is None:
        return original(loop, **options)
    execution = scope.executions[-1]
    execution.loop = loop
    with taking_turn(execution.session, loop):
        updated = original(loop, **options)
    loop.config = patch_configurable(loop.config, {IN_CONFIG: scope})
    return updated


@seam(PregelLoop, "_suppress_interrupt")
def _loop_leaving(original: Original, loop: Any, /, *exception: Any) -> Any:
    """LangGraph is about to wait for its threads, so none of them may wait for a person."""
    scope = loop.config["configurable"].get(IN_CONFIG)
    if scope and scope.executions[-1].loop is loop:
        scope.executions[-1].leaving = True
    return original(loop, *exception)
