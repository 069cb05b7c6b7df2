"""Which gates have a say in a call, and what each of them sees of it."""

from __future__ import annotations

from msgspec.structs import replace

from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.context import Context, Frame
from sealtrail.gate.decide import is_stricter, judge
from sealtrail.gate.facts import Facts


def calls_at_gates(
    call: Call, context: Context, gate: BaseGate | None
) -> tuple[Context, list[tuple[Frame, Call]]]:
    """The context of all its gates, and the call as each that has a say sees it."""
    if gate and not context.frames:
        frame = Frame(gate, call.run, None, True, call.task, call.delegators)
        return Context((frame,)), [(frame, call)]
    outer, own = context, None
    if gate:
        context, own = context.with_gate(gate, call)
    running = outer.running
    if running and running.is_body(call) and not _needs_more(running.call, call, outer):
        # Those gates have let it through already, and would not see an edit.
        if gate is None or any(gate.adds_nothing_to(frame.gate) for frame in outer.frames):
            return outer, []
        recorded = any(frame.gate.trail_id == gate.trail_id for frame in outer.frames)
        call = replace(call, id=running.call.id, start=not recorded, validate=None)
        return context, [(context.frames[-1], _seen_from(context.frames[-1], call, context, 0))]
    found, depth = [], 0
    for frame in context.frames:
        if frame.records or frame.gate.policy or frame is own or _asks_alone(frame, call, context):
            seen = _seen_from(frame, call, context, depth)
            if frame is own:
                seen.key, seen.replay = call.key, call.replay
            found.append((frame, seen))
        depth += frame.governed is not None
    return context, found


def _needs_more(admitted: Call, body: Call, context: Context) -> bool:
    """Whether a gate would have been stricter, had it seen the body's own defaults and marks."""
    marks = admitted.marks | body.marks
    if marks == admitted.marks and len(body.args) == len(admitted.args):
        return False
    for frame in context.frames:
        if not frame.gate.shadow:
            seen = _seen_from(frame, admitted, context, 0)
            both = seen, replace(seen, args=body.args, marks=marks)
            was, whole = (judge(each, frame.gate.policy, Facts(frame.gate, each)) for each in both)
            if is_stricter(whole, was):
                return True
    return False


def _asks_alone(frame: Frame, call: Call, context: Context) -> bool:
    """A gate with no policy leaves marks to those inside it, unless they are in shadow mode."""
    if not call.marks.need_approval or frame.gate.shadow:
        return False
    on_trail = [each for each in context.frames if each.gate.trail_id == frame.gate.trail_id]
    return frame is [each for each in on_trail if not each.gate.shadow][-1]


def _seen_from(frame: Frame, call: Call, context: Context, depth: int) -> Call:
    governed, is_task = frame.governed, call.action == "task"
    records = not governed or (governed.records_tasks if is_task else governed.records_steps)
    wanted, parent = call.wanted, frame.task if is_task else None
    return replace(
        call,
        run=frame.run,
        task=call.task if is_task else frame.task,
        delegators=tuple(each for each in frame.callers if each != call.actor),
        via=frame.call if is_task else None,
        parent_task=parent.id if parent and parent is not call.task else None,
        record=call.record and records,
        start=call.start and frame.records,
        key=call.key and f"{call.key}/{depth}",
        replay=call.replay and frame.gate.enforces,
        wanted=(lambda: context.may_wait() and wanted()) if wanted else context.may_wait,
    )
