"""Takes a node or a tool through the gate, and turns what comes back into LangGraph's terms."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from sealtrail.gate import ApprovalPending, NotPending, Request, answer
from sealtrail.gate.drivers import aside
from sealtrail.gate.passage import Passage
from sealtrail.langgraph.interrupts import answer_in, interrupt_for
from sealtrail.langgraph.scope import Halted, Scope
from sealtrail.langgraph.states import brief


def admit(scope: Scope, passage: Passage) -> None:
    while True:
        try:
            return passage.admit()
        except ApprovalPending as pending:
            request = pending.request
        except Exception:
            scope.stop_if_halted()
            raise
        _answer_or_pause(scope, passage, request)


async def aadmit(scope: Scope, passage: Passage) -> None:
    while True:
        try:
            return await passage.aadmit()
        except ApprovalPending as pending:
            request = pending.request
        except Exception:
            scope.stop_if_halted()
            raise
        await aside(_answer_or_pause, scope, passage, request)


def _answer_or_pause(scope: Scope, passage: Passage, request: Request) -> None:
    assert scope.rerun
    interrupt = interrupt_for(request)
    answers = scope.executions[-1].loop.config["configurable"].get(CONFIG_KEY_RESUME_MAP) or {}
    if interrupt.id not in answers:
        passage.pause()
        scope.rerun.requests[interrupt.id] = interrupt
        raise GraphInterrupt((interrupt,))
    said, trail = answer_in(answers[interrupt.id]), passage.next_gate.books.trail
    # NotPending: it was answered elsewhere a moment ago, and the first answer counts.
    with scope.session.recording(), suppress(NotPending):
        answer(trail, request.id, said.approved, by=said.by, reason=said.reason)


def report_error(scope: Scope, passage: Passage, error: BaseException) -> None:
    """Record how a body that raised has ended. LangGraph raises to pause and to jump, too."""
    if isinstance(error, ParentCommand):
        passage.finish(brief(error.args[0]), replayable=False)
    elif isinstance(error, Halted):
        passage.fail(error.cause)
    elif isinstance(error, GraphBubbleUp):
        passage.pause()
    else:
        passage.fail(error)
        scope.halt_if_told(error)
        if isinstance(error, Exception):
            scope.stop_if_halted()


async def report(passage: Passage, end: Callable[..., None], *args: Any) -> None:
    """Call `end`, off the event loop if it will wait for the disk."""
    if passage.syncs:
        await aside(end, *args)
    else:
        end(*args)
