"""`Gate.check`: the decision that a call would get, from snapshots of the state."""

from __future__ import annotations

from contextlib import ExitStack

from sealtrail.gate import stop_switch
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.context import current_context
from sealtrail.gate.decide import combine, decide, next_step
from sealtrail.gate.decision import Decision
from sealtrail.gate.facts import Facts
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.gate.surrounding import calls_at_gates
from sealtrail.trail import State, Trail
from sealtrail.trail.reading import StateView


class _SnapshotFacts(Facts):
    """Most decisions read no more of the state than the stop switch, so it is opened on demand."""

    reading: ExitStack | None = None

    def own_file_named(self) -> str | None:
        files = self.gate.own_files
        return files.named_in(self.call.args, lease=stop_switch.LEASE) if files else None

    @property
    def log(self) -> Trail:
        # A dry run must not create the trail. One that is not written has nothing to find.
        return self.gate.log if self._open().size else MemoryTrail()

    @property
    def state(self) -> State:  # type: ignore[override]
        return self._open().state

    @property
    def now(self) -> int:  # type: ignore[override]
        return self._open().now

    def _open(self) -> StateView:
        if self.reading is None:
            self.reading = ExitStack()
            self._view = self.reading.enter_context(self.gate.log.signed_state())
        return self._view


def dry_run(gate: BaseGate, call: Call) -> Decision:
    if (context := current_context()) is None:
        call.run = gate.log.current_run
        return _decide(gate, call)
    call.run = context.run_on(gate)
    context = context.without_ended_runs(gate)
    if obstacle := context.obstacle():
        return Decision("deny", "Nothing more can start in this run", "halt", detail=str(obstacle))
    _, found = calls_at_gates(call, context, gate)
    decisions = [_decide(frame.gate, seen) for frame, seen in found]
    steps = [
        next_step(d, shadow=frame.gate.shadow)
        for d, (frame, _) in zip(decisions, found, strict=True)
    ]
    if (step := combine(steps, decisions)) != "run":
        return decisions[steps.index(step)]
    # Nothing holds it up, so the answer is this gate's, and not that of another in shadow mode.
    own = max(at for at, (frame, _) in enumerate(found) if gate.adds_nothing_to(frame.gate))
    return decisions[own]


def _decide(gate: BaseGate, call: Call) -> Decision:
    entries = gate.recent_stops()  # First, as it takes up a newly published policy.
    facts = _SnapshotFacts(gate, call)
    facts.stops = entries
    try:
        return decide(call, facts.policy, facts)[0]
    finally:
        if facts.reading:
            facts.reading.close()
