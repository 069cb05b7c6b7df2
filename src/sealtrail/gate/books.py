"""What one gate keeps between calls: its limits, its last look at the stop switch, its tidying."""

from __future__ import annotations

import weakref
from time import monotonic
from typing import TYPE_CHECKING

from sealtrail.errors import NoTrail
from sealtrail.gate import accounts, switch
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision
from sealtrail.gate.limits import Limits
from sealtrail.gate.ticket import sweep
from sealtrail.gate.unsealed import MemoryState
from sealtrail.trail import Run, Trail, Transaction

if TYPE_CHECKING:
    from sealtrail.policy import Policy

_SWEEP_EVERY = 600.0


class Books:
    def __init__(self, trail: Trail, policy: Policy | None, shadow: bool) -> None:
        self.trail = trail
        self.prefix = accounts.SHADOW if shadow else ""
        self.limits = Limits(policy, self.prefix)
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._next_sweep = 0.0
        self._switch: tuple[float, switch.Entries] = (0.0, {})

    def dry_run(self, call: Call, decision: Decision) -> Decision:
        """Apply the stop switch and the limits as they stand, and change nothing."""
        if stopped := self.stopped(call):
            return decision.refuse("stop", stopped)
        if decision.outcome == "deny" or not any(rule.limit for rule in decision.rules):
            return decision
        try:
            with self.trail.snapshot() as snapshot:
                return self.limits.apply(snapshot.state, snapshot.now, call, decision)
        except NoTrail as error:
            self._allow_unwritten(error)
            return self.limits.apply(MemoryState(), 0, call, decision)

    def stopped(self, call: Call) -> str | None:
        """Why the switch would stop this call. An admission reads it again, under the lock."""
        until, entries = self._switch
        if (now := monotonic()) >= until:
            try:
                with self.trail.snapshot() as snapshot:
                    entries = switch.read(snapshot.state)
            except NoTrail as error:
                self._allow_unwritten(error)
            self._switch = now + switch.LEASE, entries
        return switch.why_stopped(self.trail, entries, call) if entries else None

    def schedule_cleanup(self, tx: Transaction, call: Call) -> None:
        """Have the call's account dropped when its run ends, or when its key or series lapses.

        A run that never ends keeps its account. It cannot be told from a slow one, which would
        get its budget back.
        """
        run = call.run
        if run and accounts.series_of(run):
            accounts.keep(tx.state, call.account, tx.now, accounts.SERIES_LASTS)
            return
        if call.key is not None:
            accounts.keep(tx.state, call.key_account, tx.now, accounts.KEY_LASTS)
        if run and run not in self._runs:
            self._runs.add(run)
            account = run.id
            run.at_end.append(lambda last: accounts.drop(last.state, account))

    def tie_to_series(self, tx: Transaction, call: Call, request_id: str) -> None:
        """A request can outlast its run, but must not outlast the series."""
        if call.run and accounts.series_of(call.run):
            accounts.note_request(tx.state, call.account, request_id)
            self.schedule_cleanup(tx, call)

    def sweep_if_due(self, tx: Transaction) -> None:
        if monotonic() >= self._next_sweep:
            self._next_sweep = monotonic() + _SWEEP_EVERY
            sweep(self.trail, tx)

    def _allow_unwritten(self, error: NoTrail) -> None:
        """A trail that is not yet written has no stops and no totals. A lost one is an error."""
        if error.foreign or self.limits.enrolled:
            raise error
