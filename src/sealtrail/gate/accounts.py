"""What the state remembers of one piece of work, and when it forgets.

An account holds the per-run totals and the calls that must not run twice. It belongs to a run, to
a series of runs that resume one another, or to one keyed call.
"""

from __future__ import annotations

import weakref
from typing import Any

from sealtrail.errors import Denied
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.states import AnyState
from sealtrail.gate.call import Call
from sealtrail.gate.identity import fingerprint
from sealtrail.trail import PendingState, Run, Transaction

ACCOUNTS = "account"  # id -> its newest row's key, when it lapses, a series' usage and requests
ROWS = "account.row"  # id/key -> the value, and the key before it, so that none needs a scan
PER_RUN = "limit.run"  # id -> counter -> total
NO_RUN = "none"
SHADOW = "shadow."  # Shadow mode has totals and rows of its own.
USAGE = ("input_tokens", "output_tokens", "tool_calls", "model_calls", "cost_micro_usd", "unpriced")
_NEXT_SWEEP = ("account.sweep", "next")
_HALT = "halt"
_DAY = 86400 * 1_000_000
_WORK_LASTS = 366 * _DAY
_KEY_LASTS = 30 * _DAY

_series: weakref.WeakKeyDictionary[Run, Series] = weakref.WeakKeyDictionary()
series_of = _series.get
_has_account: weakref.WeakKeyDictionary[Run, bool] = weakref.WeakKeyDictionary()


class Series:
    """Makes `run` part of work that may pause, and go on in another run or process.

    Runs with the same `account` count as one, for `@per("run")`, `@once`, keys, usage and the
    history. They may be under way at the same time. Set `finished` before the run ends if nothing
    will resume it. `replaces` is the account of work that was given up for this. With
    `keeps_halt`, a rule that halts one of its runs halts them all.
    """

    def __init__(
        self, run: Run, account: str, *, replaces: str | None = None, keeps_halt: bool = False
    ) -> None:
        self.account, self.finished, self.keeps_halt = account, False, keeps_halt
        self.run_id, self.trail, self.trail_id = run.id, run.trail, run.trail.store.identity
        self._replaces, self._stats = replaces, run.stats
        self.earlier_usage: dict[str, int] | None = None
        """That of its runs that had ended by the last `read_usage`."""
        _series[run] = self
        run.at_end.append(self._end)

    def read_usage(self) -> None:
        with self.trail.signed_state() as view:
            self.earlier_usage = dict(view.state.get(ACCOUNTS, self.account, {}).get("usage", {}))

    def _end(self, tx: Transaction) -> None:
        if self._replaces:
            self._forget(tx, self._replaces)
        if self.finished:
            self._forget(tx, self.account)
        elif any(self._stats[name] for name in USAGE):
            _keep(tx, self.account, _WORK_LASTS)
            head = tx.state.get(ACCOUNTS, self.account)
            before = head.get("usage", {})
            usage = {name: before.get(name, 0) + self._stats[name] for name in USAGE}
            tx.state.put(ACCOUNTS, self.account, {**head, "usage": usage})

    def _forget(self, tx: Transaction, account: str) -> None:
        for request_id in tx.state.get(ACCOUNTS, account, {}).get("requests", ()):
            if request := states.load(tx.state, request_id):
                states.close(self.trail, tx, request, "withdrawn")
        _drop(tx.state, account)


def series_name(account: str) -> str:
    """What records call a series, as its account may be named after a person."""
    return fingerprint(account).hex()[:16]


def account_of(call: Call) -> str:
    """Where a call's per-run totals are kept."""
    if call.run is None:
        return NO_RUN
    series = series_of(call.run)
    return series.account if series else call.run.id


def account_of_key(call: Call) -> str:
    """Where its key is remembered. Outside a series, that must outlast the run."""
    in_series = call.run and series_of(call.run)
    return account_of(call) if in_series else f"key-{fingerprint(call.key).hex()[:32]}"


def keep_open(tx: Transaction, call: Call, *, per_run: bool, keyed: bool) -> None:
    """Have a call's accounts dropped at its run's end, or once they have lain unused."""
    if call.run and (per_run or series_of(call.run)):
        _keep(tx, account := account_of(call), _WORK_LASTS)
        if call.run not in _has_account and not series_of(call.run):
            _has_account[call.run] = False
            call.run.at_end.append(lambda last: _drop(last.state, account))
    if keyed and not (call.run and series_of(call.run)):
        _keep(tx, account_of_key(call), _KEY_LASTS)


def expect_account(run: Run) -> None:
    """The commit that `keep_open` took part in has succeeded."""
    if run in _has_account:
        _has_account[run] = True


def why_gone(state: AnyState, run: Run) -> str | None:
    """Why a run's totals cannot be read. A run that is alive must never get its budget back."""
    if run.has_ended:
        return "This call's run has ended, and its totals with it"
    if _has_account.get(run) and state.get(ACCOUNTS, run.id) is None:
        return "This run's totals lay unused for a year, and were dropped. Start a new run"
    return None


def note_request(tx: Transaction, call: Call, request_id: str) -> None:
    """A request can outlast its run, but must not outlast the series."""
    if call.run and (series := series_of(call.run)):
        head = tx.state.get(ACCOUNTS, series.account, {})
        still_open = [each for each in head.get("requests", ()) if states.load(tx.state, each)]
        tx.state.put(ACCOUNTS, series.account, {**head, "requests": [*still_open, request_id]})
        _keep(tx, series.account, _WORK_LASTS)


def keep_series(tx: Transaction, account: str) -> None:
    _keep(tx, account, _WORK_LASTS)


def keep_halt(tx: Transaction, run: Run | None, reason: str) -> None:
    if run and (series := series_of(run)) and series.keeps_halt:
        if recall(tx.state, series.account, _HALT) is None:
            remember(tx.state, series.account, _HALT, reason)
        keep_series(tx, series.account)


def restore_halt(state: AnyState, run: Run | None) -> None:
    """Halt a run if another of its series was halted."""
    series = series_of(run) if run else None
    if run and series and series.keeps_halt and (reason := recall(state, series.account, _HALT)):
        run.halt(Denied(reason, halt=True))


def recall(state: AnyState, account: str, key: str) -> Any:
    row = state.get(ROWS, f"{account}/{key}")
    return row and row[0]


def remember(state: PendingState, account: str, key: str, value: object) -> None:
    if row := state.get(ROWS, f"{account}/{key}"):
        previous = row[1]
    else:
        head = state.get(ACCOUNTS, account, {})
        previous = head.get("last")
        state.put(ACCOUNTS, account, {**head, "last": key})
    state.put(ROWS, f"{account}/{key}", [value, previous])


def _keep(tx: Transaction, account: str, lasts: int) -> None:
    """Have the account lapse once it has lain unused that long. Once a day, drop any that has."""
    state, now = tx.state, tx.now
    head = state.get(ACCOUNTS, account, {})
    if head.get("until", 0) >= now + lasts:
        return
    state.put(ACCOUNTS, account, {**head, "until": now + lasts + _DAY})
    if not now < state.get(*_NEXT_SWEEP, 0) <= now + _DAY:  # Later still, the clock was wrong.
        state.put(*_NEXT_SWEEP, now + _DAY)
        for other, each in list(state.items(ACCOUNTS)):
            if each.get("until", now) < now:
                _drop(state, other)


def _drop(state: PendingState, account: str) -> None:
    key = state.get(ACCOUNTS, account, {}).get("last")
    while key is not None:
        row = f"{account}/{key}"
        key = state.get(ROWS, row)[1]
        state.delete(ROWS, row)
    for table in (ACCOUNTS, PER_RUN, SHADOW + PER_RUN):
        if state.get(table, account) is not None:
            state.delete(table, account)
