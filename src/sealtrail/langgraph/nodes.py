"""Gates each attempt at a node, as a task."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import RESUME, RETURN
from langgraph._internal._runnable import RunnableSeq
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import _TaskFunction
from langgraph.pregel import _runner

from sealtrail.adapter import Call, Context, Original, Permit, Task, current_context
from sealtrail.gate import mark, marks_of
from sealtrail.langgraph.admission import aadmit, admit, report_error
from sealtrail.langgraph.interrupts import is_request
from sealtrail.langgraph.invocations import IN_CONFIG, Halted, Node, changed, state_of
from sealtrail.langgraph.models import follow
from sealtrail.langgraph.outline import marks_on, role_of
from sealtrail.langgraph.patches import wrap
from sealtrail.langgraph.reruns import Rerun
from sealtrail.langgraph.states import brief, named_arguments
from sealtrail.langgraph.tallies import tally_numbers
from sealtrail.trail import new_id


@wrap(_runner, "run_with_retry", "arun_with_retry")
def _run_node(original: Original, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The gate goes inside the loop that retries, so that each attempt passes it."""
    if task.config["configurable"].get(IN_CONFIG):
        task = replace(task, proc=_GatedNode(task))
    return original(task, *args, **kwargs)


@wrap(_TaskFunction, "__call__")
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
        permit = admit(attempt.outside, attempt.call) if attempt.call else None
        try:
            with attempt.running(permit) as inner_config:
                result = self._task.proc.invoke(state, inner_config)
            attempt.pause_if_asked()
        except BaseException as error:
            attempt.leave(error)
            if permit:
                report_error(permit, error)
            raise
        if permit:
            _finish(permit, result)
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
        permit = await aadmit(attempt.outside, attempt.call) if attempt.call else None
        try:
            try:
                with attempt.running(permit) as inner_config:
                    result = await body(inner_config)
                attempt.pause_if_asked()
            except GraphInterrupt:
                await attempt.wait_for_calls()
                raise
        except BaseException as error:
            attempt.leave(error)
            if permit:
                await permit.aend(report_error, permit, error)
            raise
        if permit:
            await permit.aend(_finish, permit, result)
        return result


class _Attempt:
    """One attempt at a node. The graph's entry is a node too, but has no `call`."""

    def __init__(self, task: Any, config: Any) -> None:
        self._task, self._config = task, config
        context: Context = config["configurable"][IN_CONFIG]
        execution, caller = state_of(context).executions[-1], current_context()
        if caller and state_of(caller).executions[-1:] == (execution,):
            context = caller  # A `@task` is inside the node that called it.
        body = task.proc.steps[0] if isinstance(task.proc, RunnableSeq) else task.proc
        actor = role_of(execution.graph, task.name, context.actor)
        self._rerun = Rerun(execution.loop, task, body) if execution.loop.checkpointer else None
        self._node = Node()
        rerun = self._rerun or state_of(context).rerun
        self.outside = changed(context, actor=actor, node=self._node, rerun=rerun, tallies=())
        self.call: Call | None = None
        if task.name != START:
            node = Task(new_id(), task.name, marks=marks_on(body))
            self.call = Call("task", actor, task.name, _arguments(body, task.input), task=node)
            self.call.marks, self.call.replay = node.marks, False
            self.call.key = rerun.key("task", task.name) if rerun else None
        if self._rerun:
            tally_numbers(config)

    @contextmanager
    def running(self, permit: Permit | None) -> Iterator[Any]:
        """Around the node. Gives its config, which takes the context to the user's threads."""
        inside = permit.inside() if permit else self.outside
        follow(self._config, inside)
        try:
            with inside.entered():
                yield patch_configurable(self._config, {IN_CONFIG: inside})
        except Exception:
            if not self._node.denial:
                raise
        if self._node.denial:  # The node's own `except` may have swallowed it.
            raise Halted(self._node.denial)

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


def _finish(permit: Permit, result: object) -> None:
    permit.finish(brief(result), replayable=False)


def _arguments(body: Any, given: Any) -> dict[str, Any]:
    if not getattr(body, "explode_args", False):
        return named_arguments(given)
    args, kwargs = given  # Of a `@task`.
    try:
        bound = inspect.signature(body.func or body.afunc).bind_partial(*args, **kwargs)
    except TypeError:  # The call itself will say what is wrong.
        return named_arguments({"args": args, **kwargs})
    bound.apply_defaults()
    return named_arguments(bound.arguments)


def _is_state(channel: str) -> bool:
    return not channel.startswith(("__", "branch:", "join:"))
