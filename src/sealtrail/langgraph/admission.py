"""Takes a node or a tool through the gate, and turns what comes back into LangGraph's terms."""

from __future__ import annotations

from contextlib import suppress

from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from sealtrail import adapter
from sealtrail.adapter import Call, Context, Permit, in_thread
from sealtrail.gate import AnswerRefused, ApprovalPending, NotPending, answer
from sealtrail.langgraph.interrupts import answer_in, interrupt_for
from sealtrail.langgraph.invocations import Halted, state_of, stop_if_halted
from sealtrail.langgraph.states import brief


def admit(context: Context, call: Call) -> Permit:
    answered: set[str] = set()
    while True:
        try:
            return adapter.admit(call, context)
        except ApprovalPending as error:
            pending = error
        except Exception:
            stop_if_halted(context)
            raise
        _answer_or_pause(context, pending, answered)


async def aadmit(context: Context, call: Call) -> Permit:
    answered: set[str] = set()
    while True:
        try:
            return await adapter.aadmit(call, context)
        except ApprovalPending as error:
            pending = error
        except Exception:
            stop_if_halted(context)
            raise
        await in_thread(_answer_or_pause, context, pending, answered)


def _answer_or_pause(context: Context, pending: ApprovalPending, answered: set[str]) -> None:
    """Pass on what the graph was resumed with. If that is not enough, it pauses again."""
    state, request, refused = state_of(context), pending.request, None
    assert state.rerun
    interrupt_id = interrupt_for(request).id
    answers = state.executions[-1].loop.config["configurable"].get(CONFIG_KEY_RESUME_MAP) or {}
    if interrupt_id in answers and interrupt_id not in answered:
        answered.add(interrupt_id)
        said = answer_in(answers[interrupt_id])
        # NotPending: it was answered elsewhere a moment ago.
        with context.recording(), suppress(NotPending):
            try:
                answer(pending.trail, request.id, via="callback", **vars(said))
            except AnswerRefused as refusal:
                refused = str(refusal)
        if refused is None:
            return
    interrupt = state.rerun.requests[interrupt_id] = interrupt_for(request, refused)
    raise GraphInterrupt((interrupt,))


def report_error(permit: Permit, error: BaseException) -> BaseException:
    """Record how a body that raised has ended, and give the error to raise.

    LangGraph raises to pause and to jump, too.
    """
    if isinstance(error, ParentCommand):
        error.args = (permit.finish(error.args[0], record=brief, read="content"),)
    elif isinstance(error, Halted):
        permit.fail(error.cause)
    elif isinstance(error, GraphBubbleUp):
        permit.pause()
    else:
        error = permit.fail(error)
        if isinstance(error, Exception):
            stop_if_halted(permit.context)
    return error
