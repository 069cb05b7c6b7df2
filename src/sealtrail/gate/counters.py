"""The totals of limits, in the signed state.

Under `@by`, a total that only grows has a row without a digest too, which holds the fullest. A
rolling one also ebbs, so its fullest is looked for when somebody asks.
"""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sealtrail.gate import accounts, policies
from sealtrail.gate.accounts import NO_RUN, PER_RUN
from sealtrail.gate.window import EXACT, Window
from sealtrail.trail import State, Trail

_DAY = 86400
SECONDS = {"hour": 3600, "day": _DAY, "week": 7 * _DAY, "month": 30 * _DAY}
_WINDOWS = "limit.window"
_EVER = "limit.ever"  # counter -> total
_KEYED = "limit.keyed"  # counter -> the id of the key behind its digests
_QUEUE = "limit.queue"  # The windows of keyed limits, oldest first, so that idle ones can go.
_SWEEP = 2  # Windows looked at for each one that is added.


@dataclass(frozen=True)
class Usage:
    """How much of a limit is used."""

    policy: str
    limit: Decimal
    used: Decimal  # Under `by`: the fullest of the values' totals.
    of: str | None  # The argument that is added up; None counts calls.
    per: str
    run: str | None = None  # For a limit per run: a run under way, or None outside any run.
    by: str | None = None
    retired: bool = False  # No policy in force has it.

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "limit": f"{self.limit:f}", "used": f"{self.used:f}"}


class Counter:
    """One total. `digest` names the value under `@by`; `prefix` keeps shadow mode's apart."""

    def __init__(
        self, state: Any, now: int, prefix: str, name: str, per: str, account: str, digest: str = ""
    ) -> None:
        self._state, self._now, self._prefix = state, now, prefix
        self._name, self._per, self._digest = name, per, digest
        self._account = account if per == "run" else ""
        self._key = f"{name}:{digest}" if digest else name
        self.id = prefix, self._key, self._account
        """The same for the same total, whichever gate charges it."""
        self._window = self._window_at(self._key, per) if per in SECONDS else None
        self.used = self._window.used if self._window else Decimal(self._stored() or 0)

    def key_id(self) -> str | None:
        """Names the trail's secret that the digests of this limit were made with."""
        found: str | None = self._state.get(self._prefix + _KEYED, self._name, {}).get("key")
        return found

    def charge(self, amount: Decimal, key_id: str = "") -> None:
        if amount and self._digest and self.key_id() != key_id:
            self._state.put(self._prefix + _KEYED, self._name, {"key": key_id})
        if self._window:
            is_new = self._state.get(self._prefix + _WINDOWS, self._key) is None
            self._window.charge(amount)
            if amount and self._digest and is_new:
                self._enqueue()
        elif amount:
            self._store(str(total := EXACT.add(self.used, amount)))
            if self._digest:
                which = self._prefix, self._name, self._per, self._account
                if total > (fullest := Counter(self._state, self._now, *which)).used:
                    fullest._store(str(total))

    def _stored(self) -> Any:
        state, prefix = self._state, self._prefix
        if self._per == "ever":
            return state.get(prefix + _EVER, self._key)
        if self._digest:
            return accounts.recall(state, self._account, prefix + self._key)
        return state.get(prefix + PER_RUN, self._account, {}).get(self._key)

    def _store(self, total: str) -> None:
        state, prefix = self._state, self._prefix
        if self._per == "ever":
            state.put(prefix + _EVER, self._key, total)
        elif self._digest:
            accounts.remember(state, self._account, prefix + self._key, total)
        else:
            totals = state.get(prefix + PER_RUN, self._account, {})
            state.put(prefix + PER_RUN, self._account, {**totals, self._key: total})

    def _window_at(self, key: str, per: str) -> Window:
        return Window(self._state, self._prefix + _WINDOWS, key, SECONDS[per], self._now)

    def _enqueue(self) -> None:
        """Add this window to its period's queue, and delete the oldest if they are idle."""
        state, table, per = self._state, self._prefix + _QUEUE, self._per
        first, end = state.get(table, per, (0, 0))
        keys = [self._key]
        for number in range(first, first := min(first + _SWEEP, end)):
            key = state.get(table, f"{per}/{number}")
            state.delete(table, f"{per}/{number}")
            if (window := self._window_at(key, per)).used:
                keys.append(key)
            else:
                window.delete()
        for number, key in enumerate(keys, end):
            state.put(table, f"{per}/{number}", key)
        state.put(table, per, [first, end + len(keys)])


def usage(trail: Trail) -> list[Usage]:
    """Each limit of the policies in force, and any other that still has something charged."""
    with trail.signed_state() as (state, now, _):
        in_force = {each["counter"]: each for each in policies.limits_in_force(state)}
        limits = dict(in_force)
        for each in policies.all_limits(state):
            limits.setdefault(each["counter"], each)
        runs: dict[str, list[str]] = {}
        for run, totals in state.items(PER_RUN):
            for name in totals:
                runs.setdefault(name, []).append(run)
        windows: dict[str, list[str]] = {}
        for place, key in state.items(_QUEUE):
            if place not in SECONDS:
                windows.setdefault(key.partition(":")[0], []).append(key)
        found = []
        for name, each in limits.items():
            for run in runs.get(name, [NO_RUN]):
                if name in windows:
                    used = _fullest(state, now, windows[name], SECONDS[each["per"]])
                else:
                    used = Counter(state, now, "", name, each["per"], run).used
                if used or name in in_force:
                    where = each["of"], each["per"], None if run == NO_RUN else run, each.get("by")
                    limit = Decimal(each["limit"])
                    found.append(Usage(each["id"], limit, used, *where, name not in in_force))
    return found


def _fullest(state: State, now: int, keys: list[str], seconds: int) -> Decimal:
    """A window holds at most what it did at its last charge, so few need working out."""
    heads = state.get_many(_WINDOWS, keys).items()
    fullest = Decimal(0)
    bounds = ((EXACT.subtract(Decimal(h["total"]), Decimal(h["gone"])), key) for key, h in heads)
    for bound, key in sorted(bounds, reverse=True):
        if bound <= fullest:
            break
        fullest = max(fullest, Window(state, _WINDOWS, key, seconds, now).used)
    return fullest
