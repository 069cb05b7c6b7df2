"""One call's way through the gate, written once for callers that block and callers that await.

`steps` is a generator that yields how many seconds to sleep, so that waiting holds no lock and no
thread of the gate's. `drivers` does the sleeping.
"""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from datetime import timezone
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from sealtrail.errors import BadInput, Denied
from sealtrail.gate import once, switch, waiting
from sealtrail.gate.approvals import ApprovalPending, Row
from sealtrail.gate.asking import announce, log
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision, judge
from sealtrail.gate.identity import Unidentifiable
from sealtrail.gate.permit import Permit
from sealtrail.gate.ticket import Ticket, pauses
from sealtrail.trail import Draft, Run, Transaction

if TYPE_CHECKING:
    from sealtrail.gate.core import Gate

Steps = Generator[float, None, Permit]
_halts: WeakKeyDictionary[Run, Decision] = WeakKeyDictionary()  # Kept, as a halt can be caught.


class Admission:
    def __init__(
        self,
        gate: Gate,
        call: Call,
        wait: bool,
        caller: object,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        if not wait and call.key is None:
            raise BadInput("A call that does not wait needs a `key`, to find its answer by.")
        self._gate, self._books, self._trail, self._call = gate, gate.books, gate.books.trail, call
        self._wait, self._caller, self._loop = wait, caller, loop
        self._slots: list[once.Slot] = []
        self._turn: object = None  # Its key in `once.in_flight`, while repeats must wait for it.
        self._ticket: Ticket | None = None
        self._approval: Row | None = None
        self._earlier: Any = None  # What became of the same call before.
        self._paused: str | None = None  # How this very call was left, if it was interrupted.

    def steps(self) -> Steps:
        gate, call = self._gate, self._call
        decision = judge(gate.policy, call, gate.timezone)
        try:
            yield from self._take_turn(decision)
            if decision.outcome == "approve" and not gate.shadow:
                return (yield from self._with_approval(decision))
            return self._admit(decision)
        except Unidentifiable as error:
            self._release()
            return self._admit(decision.refuse("arguments", str(error)))
        except BaseException as error:
            self._release()
            if self._ticket and not isinstance(error, ApprovalPending | Denied):
                self._withdraw(decision)
            raise
        finally:
            if self._ticket:
                self._ticket.close()

    def _take_turn(self, decision: Decision) -> Generator[float, None, None]:
        """Find where the state remembers this call, and let an earlier one here finish first."""
        gate, call, trail = self._gate, self._call, self._trail
        only_once = decision.outcome != "deny" and any(rule.once for rule in decision.rules)
        keyed = call.key is not None and (
            _matters_if_repeated(decision) or (call.replay and not gate.shadow)
        )
        if not (keyed or only_once):
            return
        trail.keyed_digest(b"")  # Loads the secret, which cannot be done inside a commit.
        same = call.fingerprint()
        if keyed:
            self._slots.append(once.KeyedSlot(trail, call, same, shadow=gate.shadow))
        if only_once:
            group = self._books.prefix, call.name
            self._slots.append(once.Slot(trail, call.account, group, same))
        if gate.shadow:
            return
        turn = (id(trail), call.account if only_once else call.key, same)
        deadline = monotonic() + gate.approval_timeout
        for pause in pauses():
            first = once.in_flight.setdefault(turn, self)
            if first is self:
                self._turn = turn
            if first._caller == self._caller:  # Nobody can wait for their own call to end.
                return
            if monotonic() > deadline or self._books.stopped(call) or call.given_up:
                return
            yield pause

    def _release(self) -> None:
        if once.in_flight.get(self._turn) is self:
            del once.in_flight[self._turn]

    def _admit(self, decision: Decision) -> Permit:
        """Seal the decision and the start in one commit, if the state allows; or refuse."""
        gate, call, trail = self._gate, self._call, self._trail
        if self._blocks(decision) and not self._slots:
            self._refuse(decision)
        if call.action == "task" and not (call.record or decision.cause or self._slots):
            halted = call.run is not None and call.run in _halts
            if not (halted or self._books.stopped(call)):  # There is nothing to seal.
                return Permit(gate, call, decision)
        starts = call.start and (call.record or decision.cause)
        # Drafted before the commit, so that others do not wait while content is captured.
        expected = start = None
        if decision.cause and not self._paused:
            expected = self._draft(decision, holds_args=not starts)
        if starts:
            meta = {} if decision.cause else _policy_inputs(call)
            if call.parent_task:
                meta["parent_task"] = call.parent_task
            start = trail.draft(f"{call.action}.start", call.args, meta=meta, **call.links)
        final = trail.transact(partial(self._start, decision, expected, start))
        if self._blocks(final):
            return self._repeat_or_refuse(final)
        self._books.limits.enrolled = True
        slots = () if gate.shadow and call.key is None else self._slots
        return Permit(gate, call, final, recorded=bool(start), slots=slots, release=self._release)

    def _start(
        self, judged: Decision, expected: Draft | None, start: Draft | None, tx: Transaction
    ) -> Decision:
        """Under the write lock: charge and seal. `expected` is the record of `judged`."""
        if ticket := self._ticket:
            row = ticket.held(tx.state)
            if not row or row["verdict"] != "approved":
                raise _Superseded
            if ticket.too_late(row, tx.now):
                return judged.refuse("approval", "The approval expired unused", judged.rule)
        decision = self._apply_state(tx.state, tx.now, judged, charge=True)
        if self._blocks(decision):
            return decision
        if ticket:
            ticket.finish(tx, "approved")
        elif decision.outcome == "approve" and not self._gate.shadow:
            if self._paused != once.PAUSED_APPROVED:  # Raising undoes the charge.
                raise _Superseded
            decision = replace(decision, reason="It goes on with the approval that it was given")
        if self._slots or _counts_per_run(decision):
            self._books.schedule_cleanup(tx, self._call)
        if expected and decision is judged and not self._paused:
            self._seal(tx, expected)
        elif decision.cause or (self._slots and not start):
            self._seal(tx, self._draft(decision, holds_args=start is None))
        if start is not None:
            tx.append(start)
        return decision

    def _apply_state(self, state: Any, now: int, decision: Decision, *, charge: bool) -> Decision:
        """Apply the stop switch, then the memory of earlier calls, then the limits."""
        call = self._call
        self._earlier = self._paused = None
        if stopped := switch.why_stopped(self._trail, switch.read(state), call):
            return decision.refuse("stop", stopped)
        if call.run and (halt := _halts.get(call.run)) is not None:
            reason = f"This run was halted: {halt.reason}"
            return replace(decision.refuse("halt", reason, halt.rule), halt=True)
        if _counts_per_run(decision) and call.run_has_ended:
            return decision.refuse("limit", "This call's run has ended, and its totals with it")
        for slot in self._slots:
            earlier = slot.earlier(state)
            if earlier in once.PAUSES and (self._paused or isinstance(slot, once.KeyedSlot)):
                self._paused = earlier
            elif earlier is not None:
                self._earlier = earlier
                rule = next((rule for rule in decision.rules if rule.once), None)
                return decision.refuse("once", "The same call was already made", rule)
        if decision.outcome == "deny":
            return decision
        if not self._paused:
            decision = self._books.limits.apply(state, now, call, decision, charge=charge)
        if charge and decision.outcome != "deny":
            for slot in self._slots:
                slot.take(state)
        return decision

    def _blocks(self, decision: Decision) -> bool:
        return decision.outcome == "deny" and (not self._gate.shadow or decision.cause == "stop")

    def _repeat_or_refuse(self, denial: Decision) -> Permit:
        """Give a repeat the first call's result, if that can be done. Refuse anything else."""
        earlier = self._earlier
        if earlier is None:
            self._refuse(denial)
        if isinstance(earlier, dict):  # This keyed call was already turned down by a person.
            self._refuse(waiting.denial(self._trail, denial, earlier))
        whole, result = False, None
        if isinstance(earlier, int):
            whole, result = once.result_at(self._trail, earlier)
        if not whole:
            why = once.why_refused(once.NOT_WHOLE if isinstance(earlier, int) else earlier)
            self._refuse(replace(denial, reason=why), once.AlreadyRan)
        decision = replace(denial, outcome="allow", reason="A repeat: it gets the first result")
        self._seal_without_start(decision, repeats=earlier)
        self._release()
        permit = Permit(self._gate, self._call, decision)
        permit.repeated, permit.result = True, result
        return permit

    def _refuse(self, decision: Decision, kind: type[Denied] = Denied) -> NoReturn:
        if decision.halt and self._call.run:
            _halts.setdefault(self._call.run, decision)
        self._seal_without_start(decision)
        raise decision.error(self._call, kind)

    def _seal_without_start(self, decision: Decision, **more: object) -> None:
        """Seal the decision on a call that will not start, and close its request."""
        draft = self._draft(decision, holds_args=True, **more)

        def seal(tx: Transaction) -> None:
            if self._ticket:
                self._ticket.finish(tx, "withdrawn")
            # A keyed call that is sent again must stay rejected, so its slot keeps the answer.
            row = self._approval or {}
            rejected = row.get("verdict") == "rejected"
            if rejected and self._call.key is not None and not self._slots[0].earlier(tx.state):
                self._slots[0].take(
                    tx.state, {key: row[key] for key in ("verdict", "by", "answer")}
                )
                self._books.schedule_cleanup(tx, self._call)
            self._seal(tx, draft)

        self._trail.transact(seal)
        self._books.limits.enrolled = True

    def _withdraw(self, decision: Decision) -> None:
        try:
            self._seal_without_start(
                waiting.denial(self._trail, decision, {"verdict": "withdrawn"})
            )
        except Exception as error:
            log.warning("A request could not be withdrawn, and will expire: %s", error)

    def _with_approval(self, decision: Decision) -> Steps:
        """File a request, or take over one left by a dead worker, and act on its verdict."""
        gate, trail = self._gate, self._trail
        trail.ready()
        with trail.snapshot() as snapshot:  # Nobody is asked about a call that cannot run anyway.
            weighed = self._apply_state(snapshot.state, snapshot.now, decision, charge=False)
        if weighed.outcome == "deny":
            return self._repeat_or_refuse(weighed)
        if self._paused == once.PAUSED_APPROVED:
            with suppress(_Superseded):
                return self._admit(decision)
        ticket = self._ticket = Ticket(trail, self._call, gate.approval_timeout, waits=self._wait)
        held = (yield from ticket.adopt()) if self._wait else False
        while True:
            if not held:
                self._file(ticket, decision)
                held = True
            row = self._approval = yield from waiting.verdict(gate, ticket, self._loop)
            if row is None:  # Another call took the request over, so file a new one.
                held = False
                continue
            if row["verdict"] != "approved":
                self._refuse(waiting.denial(trail, decision, row))
            if ticket.call_changed():
                reason = "The arguments changed while the call waited, so the approval is void"
                self._refuse(decision.refuse("approval", reason, decision.rule))
            fresh = judge(gate.policy, self._call, gate.timezone)  # Time and usage have moved on.
            try:
                return self._admit(
                    fresh if fresh.outcome == "deny" else decision.with_rules_of(fresh)
                )
            except _Superseded:
                continue

    def _file(self, ticket: Ticket, decision: Decision) -> None:
        gate = self._gate
        draft = ticket.draft(self._meta(decision))

        def seal(tx: Transaction) -> bool | Decision:
            if stopped := switch.why_stopped(self._trail, switch.read(tx.state), self._call):
                return decision.refuse("stop", stopped)
            if not ticket.file(tx, draft):
                return False
            self._books.limits.enrol(self._trail, tx)
            self._books.tie_to_series(tx, self._call, ticket.id)
            self._books.sweep_if_due(tx)
            return True

        filed = self._trail.transact(seal)
        if isinstance(filed, Decision):
            self._refuse(filed)
        if filed and gate.webhook and (request := ticket.request()):
            announce(gate.webhook, request)

    def _draft(self, decision: Decision, *, holds_args: bool, **more: object) -> Draft:
        content: dict[str, object] = {"args": self._call.args} if holds_args else {}
        if decision.detail:
            content["detail"] = decision.detail
        meta = {**self._meta(decision), **more}
        return self._trail.draft(
            "decision", content or None, outcome=decision.outcome, meta=meta, **self._call.links
        )

    def _seal(self, tx: Transaction, draft: Draft) -> None:
        self._books.limits.enrol(self._trail, tx)
        tx.append(draft)

    def _meta(self, decision: Decision) -> dict[str, Any]:
        gate, call, row = self._gate, self._call, self._approval or {}
        meta = {
            "action": call.action,
            "cause": decision.cause,
            "policy": decision.policy,
            "policies": [rule.id for rule in decision.rules],
            "reason": decision.reason,
            "policy_digest": gate.policy.digest if gate.policy else None,
            "halt": decision.halt,
            "shadow": gate.shadow and decision.cause != "stop",
            **_policy_inputs(call),
            "resumed": bool(self._paused),
            "timezone": gate.timezone is not timezone.utc and str(gate.timezone),
            "request": self._ticket and self._ticket.id,
            "answer": row.get("answer"),
            "by": row.get("by"),
        }
        return {key: value for key, value in meta.items() if value or key == "policies"}


class _Superseded(Exception):
    """The request changed between the look at it and the release."""


def _policy_inputs(call: Call) -> dict[str, Any]:
    """What a policy may read of a call besides its arguments, kept so that it can be replayed."""
    meta: dict[str, Any] = {}
    if call.delegators:
        meta["delegators"] = list(call.delegators)
    if any(call.marks):
        meta["marks"] = call.marks.names
    if call.task and any(call.task.marks):
        meta["task_marks"] = call.task.marks.names
    if call.changed:
        meta["changed"] = True
    return meta


def _matters_if_repeated(decision: Decision) -> bool:
    """Whether a second admission would charge, ask or refuse."""
    return decision.outcome == "approve" or any(rule.once or rule.limit for rule in decision.rules)


def _counts_per_run(decision: Decision) -> bool:
    rules = () if decision.outcome == "deny" else decision.rules
    return any(rule.once or (rule.limit and rule.limit.per == "run") for rule in rules)
