"""Gates each attempt at a node, as a task."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import RESUME, RETURN
from langgraph._internal._runnable import RunnableSeq
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import _TaskFunction
from langgraph.pregel import _runner

from sealtrail.gate import Task, mark, marks_of
from sealtrail.gate.passage import Passage
from sealtrail.gate.seams import Original
from sealtrail.langgraph.admission import aadmit, admit, report, report_error
from sealtrail.langgraph.interrupts import is_request
from sealtrail.langgraph.models import follow
from sealtrail.langgraph.outline import marks_on, role_of
from sealtrail.langgraph.reruns import Rerun, tally_numbers
from sealtrail.langgraph.scope import IN_CONFIG, Scope, current_scope
from sealtrail.langgraph.seams import seam
from sealtrail.langgraph.states import brief, fields_of
from sealtrail.trail import new_id


@seam(_runner, "run_with_retry", "arun_with_retry")
def _run_node(original: Original, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The gate goes inside the loop that retries, so that each attempt passes it."""
    if task.config["configurable"].get(IN_CONFIG):
        task = replace(task, proc=_GatedNode(task))
    return original(task, *args, **kwargs)


@seam(_TaskFunction, "__call__")
def _call_task(original: Original, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """LangGraph schedules the function under a `@task`, which must have the task's marks."""
    if any(marks := marks_of(task)):
        mark(task.func, *marks)
    return original(task, *args, **kwargs)


class _GatedNode:
    def __init__(self, task: Any) -> None:
        self._task = task

    def invoke(self, state: Any, config: Any) -> Any:
        attempt = _Attempt(self._task, config)
        passage = attempt.passage
        if passage:
            admit(attempt.outside, passage)
        try:
            with attempt.running():
                result = self._task.proc.invoke(state, attempt.config)
            attempt.pause_if_asked()
        except BaseException as error:
            attempt.leave(error)
            if passage:
                report_error(attempt.outside, passage, error)
            raise
        attempt.finish(result)
        return result

    async def ainvoke(self, state: Any, config: Any) -> Any:
        return await self._arun(config, lambda config: self._task.proc.ainvoke(state, config))

    async def astream(self, state: Any, config: Any) -> AsyncIterator[None]:
        """LangGraph only drains this, and takes the node's result from its writes."""

        async def drain(config: Any) -> Any:
            async for _ in self._task.proc.astream(state, config):
                pass
            writes = dict(self._task.writes)
            return writes.get(RETURN, {k: v for k, v in writes.items() if _is_state(k)})

        await self._arun(config, drain)
        yield

    async def _arun(self, config: Any, body: Callable[[Any], Awaitable[Any]]) -> Any:
        attempt = _Attempt(self._task, config)
        passage = attempt.passage
        if passage:
            await aadmit(attempt.outside, passage)
        try:
            try:
                with attempt.running():
                    result = await body(attempt.config)
                attempt.pause_if_asked()
            except GraphInterrupt:
                await attempt.wait_for_calls()
                raise
        except BaseException as error:
            attempt.leave(error)
            if passage:
                await report(passage, report_error, attempt.outside, passage, error)
            raise
        if passage:
            await report(passage, attempt.finish, result)
        return result


class _Attempt:
    """One attempt at a node. The graph's entry is a node too, but has no `passage`."""

    def __init__(self, task: Any, config: Any) -> None:
        self._task = task
        scope: Scope = config["configurable"][IN_CONFIG]
        execution, caller = scope.executions[-1], current_scope()
        if caller and caller.executions[-1] is execution:
            scope = caller  # A `@task` is inside the node that called it.
        body = task.proc.steps[0] if isinstance(task.proc, RunnableSeq) else task.proc
        actor = role_of(execution.graph, task.name, scope.actor)
        self._rerun = Rerun(execution.loop, task, body) if execution.loop.checkpointer else None
        self.outside = scope.child(actor=actor, rerun=self._rerun or scope.rerun, tallies=())
        self._inside = self.outside
        self.passage: Passage | None = None
        if task.name != START:
            node = Task(new_id(), task.name, marks=marks_on(body))
            args, rerun = _arguments(body, task.input), self.outside.rerun
            key = rerun.key("task", task.name) if rerun else None
            self.passage = self.outside.passage(task.name, args, node.marks, key=key, task=node)
            self._inside = self.outside.in_task(node)
        if self._rerun:
            tally_numbers(config)
        follow(config, self._inside)
        self.config = patch_configurable(config, {IN_CONFIG: self._inside})

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._inside.entered(), self.passage.running() if self.passage else nullcontext():
            yield

    def pause_if_asked(self) -> None:
        """Pause even if the node's own `except` swallowed the interrupt: a person was asked."""
        if self._rerun and self._rerun.requests:
            resumes = [write for write in self._task.writes if write[0] == RESUME]
            self._task.writes.clear()
            self._task.writes.extend(resumes)
            raise GraphInterrupt(())

    async def wait_for_calls(self) -> None:
        """`gather` gives up at one call's interrupt, while the others are still running."""
        while self._rerun and self._rerun.under_way:
            await asyncio.wait(self._rerun.under_way.copy())

    def leave(self, error: BaseException) -> None:
        """Keep what the node's next run needs, and make its interrupt show all of its requests."""
        if (rerun := self._rerun) is None:
            return
        asked = bool(rerun.requests)
        if isinstance(error, GraphInterrupt):
            rerun.paused = True
            interrupts = {each.id: each for each in error.args[0]} | rerun.requests
            error.args = (tuple(interrupts.values()),)
            asked = any(map(is_request, interrupts.values()))
        if asked or self.outside.enforced:
            rerun.save(failed=not isinstance(error, GraphBubbleUp))

    def finish(self, result: object) -> None:
        if self.passage:
            self.passage.finish(brief(result), replayable=False)


def _arguments(body: Any, given: Any) -> dict[str, Any]:
    if not getattr(body, "explode_args", False):
        return fields_of(given)
    args, kwargs = given  # Of a `@task`.
    try:
        bound = inspect.signature(body.func or body.afunc).bind_partial(*args, **kwargs)
    except TypeError:  # The call itself will say what is wrong.
        return fields_of({"args": args, **kwargs})
    bound.apply_defaults()
    return fields_of(bound.arguments)


def _is_state(channel: str) -> bool:
    return not channel.startswith(("__", "branch:", "join:"))
