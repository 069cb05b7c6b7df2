"""One live call at one gate: its facts, its decision, and its request for approval."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from time import monotonic

from sealtrail.gate import accounts, records
from sealtrail.gate.approvals.approver import ApproverThread, reject
from sealtrail.gate.approvals.requests import ApprovalPending, Request, request_of, with_details
from sealtrail.gate.approvals.states import REFUSALS, StoredRequest
from sealtrail.gate.approvals.terminal import how_to_answer
from sealtrail.gate.approvals.waiter import Waiter, sweep
from sealtrail.gate.approvals.webhook import announce
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Arguments, Call
from sealtrail.gate.decide import Step, decide, judge, needs_of, next_step
from sealtrail.gate.decision import Changes, Decision
from sealtrail.gate.facts import Facts
from sealtrail.gate.identity import Unidentifiable
from sealtrail.gate.once import PAUSED_APPROVED, OnceRow
from sealtrail.gate.steps import Blocking, Signal, Steps, Wait
from sealtrail.trail import Draft, Record, Trail, Transaction

_SWEEP_EVERY = 600.0
_NAMES_LEASE = 60.0  # It can be long, as `decide` looks again.

log = logging.getLogger("sealtrail")


class Retry(Exception):
    """Something must be read outside the trail's lock. Call `prepare`, and decide again."""

    def __init__(self, prepare: Callable[[], Arguments | None]) -> None:
        self.prepare = prepare
        """It returns the call's new arguments, if an approver has edited them."""


class GateCheck(Facts):
    """`judge` is called outside the trail's write lock, and `decide` and the rest under it."""

    judged: Decision
    decision: Decision
    changes: Changes
    step: Step
    rows: tuple[OnceRow, ...] = ()
    waiter: Waiter | None = None
    twin: GateCheck | None = None  # The same gate further in, whose approval serves both.
    has_asked = False  # Its request is sealed.
    is_rechecked = True
    _drafts: tuple[Draft | None, Draft | None] = None, None  # Of the policy, and the decision.
    _records: dict[int, Record] | None = None
    _edits: tuple[int, ...] = ()
    _shown = b""  # The fingerprint of the arguments that people were asked about.
    _void: tuple[str, str] | None = None
    _filed: Draft | None = None
    _appended: Draft | None = None
    _told = ""  # The request that people were told of.
    _approver: ApproverThread | None = None
    _own_names: frozenset[str] | None = None  # Of the gate's files, as the last judgement had them.

    def __init__(self, gate: BaseGate, call: Call, *, wait: bool) -> None:
        super().__init__(gate, call)
        self.waits = wait

    def judge(self) -> None:
        sealed, call = self.gate.policy_on_trail, self.call
        self.sealed = sealed
        if self.gate.policy_file:
            self.gate.policy_file.warn_if_changed()
        if sealed:
            self.real_names = sealed.real_names
        self.judged = judge(call, self.policy, self)
        self._drafts = None, None
        if self.waiter and call.fingerprint() != self._shown:
            reason = "The arguments changed while the call waited, so the approval is void"
            self._void = self._void or (reason, "")

    def draft_ahead(self, *, holds_args: bool) -> None:
        """Draft what is likely to be sealed, so that others do not wait while it is captured."""
        judged, sealed = self.judged, self.sealed
        plain = judged.cause and judged.outcome != "approve" and not self.waiter
        self._drafts = (
            sealed.draft() if sealed and not sealed.is_sealed else None,
            records.decision(self, judged, holds_args=holds_args) if plain else None,
        )

    def decide(self, tx: Transaction) -> None:
        gate, call, sealed, state = self.gate, self.call, self.sealed, tx.state
        if gate.follows and gate.is_outdated(sealed, state):
            raise Retry(gate.follow)
        self.stops = gate.note_stops(state)
        if sealed and sealed.origin != tx.origin and not gate.follows:
            sealed.is_sealed, sealed.origin = False, tx.origin  # A restore may have lost its text.
        if self.lookups and self.is_behind(state):
            raise Retry(self.catch_up)
        if call.run:
            accounts.restore_halt(state, call.run)
        files, names = gate.own_files, self._own_names
        if (files and names is not None and files.look_again(tx.session) != names) or (
            self.lookups and self.is_stale()
        ):
            self.judge()
        self.state, self.now, self.rows, self.wrote_to_run = state, tx.now, (), False
        if self.waiter or (self.judged.outcome == "approve" and not self.shadow):
            self.request = self._find_request(tx)
        self.decision, self.changes = decide(call, self.policy, self, self.judged)
        self.step = next_step(self.decision, shadow=self.shadow)

    def own_file_named(self) -> str | None:
        """A system call here would hand the interpreter to another thread, once for each call."""
        if not (files := self.gate.own_files):
            return None
        self._own_names = files.names
        return files.named_in(self.call.args, lease=_NAMES_LEASE)

    def seal(
        self, tx: Transaction, decision: Decision, charged: set[object], *, holds_args: bool
    ) -> None:
        """Append `decision`, with its changes if it is this gate's own."""
        policy_draft, draft = self._drafts
        if self.sealed and not self.sealed.is_sealed:
            self.sealed.seal(tx, policy_draft)
        if self.waiter:
            self.waiter.close(tx)
        if decision.halt and not self.shadow:
            accounts.keep_halt(tx, self.call.run, decision.reason)
        if decision is self.decision and any(self.changes):
            self.remember(tx, charged)
        if draft is None or decision is not self.judged or bool(draft.body) != holds_args:
            draft = records.decision(self, decision, holds_args=holds_args)
        tx.append(draft)
        self._appended = draft

    def remember(self, tx: Transaction, charged: set[object]) -> None:
        self.rows = tuple(self.apply(tx, self.changes, charged))
        for row in self.rows:
            if self.call.proposed is not None:  # It would come back with the agent's arguments.
                row.fate_if_paused = None
            elif self.decision.approved:
                row.fate_if_paused = PAUSED_APPROVED

    def withdraw(self, tx: Transaction) -> None:
        assert self.waiter
        if request := self.waiter.close(tx):
            self.request = request
            denial = self.judged.refuse("approval", REFUSALS["withdrawn"], self.judged.rule)
            self.seal(tx, denial, set(), holds_args=True)

    def committed(self, writer: Trail) -> None:
        """What `seal` wrote is on the trail, through `writer`."""
        run = self.call.run
        if self.sealed:
            self.sealed.is_sealed = True
        if run and self.wrote_to_run:
            accounts.expect_account(run)
        if run and run.trail is not writer and self._appended:  # It counts only its own runs.
            run.count(self._appended)

    def ask(self, tx: Transaction, *, editable: bool) -> None:
        """See to it that a request waits for those who must approve now."""
        waiter, request, needs = self.waiter, self.request, tuple(needs_of(self.decision))
        assert waiter
        self._filed = None
        if request and request.verdict is None and request.needs == needs:
            return
        if request is None and waiter.take_over(tx):
            return
        if self.sealed and not self.sealed.is_sealed:
            self.sealed.seal(tx, self._drafts[0])
        draft = self._filed = records.request(self, self.decision)
        editable = editable and self.call.validate is not None
        self.request = waiter.file(tx, draft, needs, request, editable=editable, call=self.call)
        accounts.note_request(tx, self.call, waiter.id)
        if monotonic() >= self.gate.next_sweep:
            self.gate.next_sweep = monotonic() + _SWEEP_EVERY
            sweep(self.gate.log, tx)

    def wait(self, loop: asyncio.AbstractEventLoop | None) -> Steps[None]:
        """Tell people of a new request, and wait until something may have changed."""
        waiter, stored = self.waiter, self.request
        assert waiter
        self.has_asked = True
        if monotonic() >= waiter.deadline:
            return
        if stored and stored.id != self._told:
            self._told = stored.id
            if self._filed:
                record = Record(self._filed.row)
            else:
                record = yield Blocking(partial(self.gate.log.get, stored.index))
            self._tell(with_details(self.gate.log, [request_of(record, stored)])[0], loop)
        yield Wait(waiter.signal, waiter.wake_at - monotonic())
        if failure := waiter.failure or (self._approver and self._approver.failure):
            raise failure
        waiter.signal = Signal()

    def leave(self) -> None:
        if self.waiter:
            self.waiter.leave()
        if self._approver:
            self._approver.cancel()

    def edit(self, call: Call) -> None:
        """Go on with an edited call."""
        self.call, self._once_rows = call, None
        if self._edits:
            self._shown = call.fingerprint()

    def record(self, index: int) -> Record:
        if self._records and index in self._records:
            return self._records[index]
        raise Retry(partial(self._load, index))

    def why_void(self) -> tuple[str, str] | None:
        return self._void

    def _load(self, index: int) -> None:
        self._records = {**(self._records or {}), index: self.gate.log.get(index)}

    def _find_request(self, tx: Transaction) -> StoredRequest | None:
        gate, twin = self.gate, self.twin
        if (
            twin
            and twin.waiter
            and not self.waiter
            and needs_of(twin.judged) == needs_of(self.judged)
        ):
            return twin.request
        if self.waiter is None:
            policy = gate.follows or (self.sealed and self.sealed.policy.digest)
            where = gate.log, gate.trail_id, self.call, policy, gate.approval_timeout, self.waits
            try:
                self._shown, self.waiter = self.call.fingerprint(), Waiter(*where)
            except Unidentifiable:  # `decide` refuses it.
                return None
        request = self.waiter.look(tx)
        if request and request.edits and request.edits != self._edits:
            raise Retry(partial(self._read_edits, request))
        return request

    def _read_edits(self, request: StoredRequest) -> Arguments | None:
        assert self.waiter
        call, edits, self._edits = self.call, self.waiter.edits(request), request.edits
        if not edits:
            self._void = "The approver's edit cannot be read, as the signing key was lost", ""
        if call.validate is None:
            self._void = "The approver edited a call that cannot be edited", ""
        if self._void or call.validate is None:
            return None
        try:
            return call.validate({**call.args, **edits})
        except Exception as error:
            self._void = "The tool does not accept the approver's edit", str(error)
            return None

    def _tell(self, request: Request, loop: asyncio.AbstractEventLoop | None) -> None:
        gate, waiter = self.gate, self.waiter
        assert waiter
        if self._filed and gate.webhook:
            announce(gate.webhook, request)
        if not waiter.waits:
            raise ApprovalPending(request, gate.log)
        if self._approver:
            self._approver.cancel()
        if gate.approver:
            self._approver = ApproverThread(gate.log, gate.approver, request, loop, waiter.wake)
            self._approver.start()
        elif gate.trail is None:
            reason = "it has no approver, and no trail to ask through"
            gate.log.transact(lambda tx: reject(gate.log, tx, request.id, "The gate", reason))
            waiter.wake()
        else:
            log.warning("%s", how_to_answer(request, gate.log.location))
