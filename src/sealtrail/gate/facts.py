"""All that a decision depends on besides the call and the policy, and where its changes go."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sealtrail.gate import accounts, once, stop_switch
from sealtrail.gate.approvals.states import AnyState, StoredRequest
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call, Task
from sealtrail.gate.counters import Counter
from sealtrail.gate.decision import Changes, Decision
from sealtrail.gate.history import RunHistory, history_of
from sealtrail.gate.limits import Uncountable
from sealtrail.gate.marks import UNMARKED
from sealtrail.gate.prices import Tokens, cost_of
from sealtrail.trail import Links, Record, Trail, Transaction

if TYPE_CHECKING:
    from sealtrail.gate.history.lookups import Lookups
    from sealtrail.policy import Policy, Rule

_NO_TASK = Task("", "")
# The parts of a policy's context that another call of the same run can change.
READS_VALUES = frozenset({"earlier", "sources", "sources_of"})
_HISTORY = READS_VALUES | {"called", "usage"}


class Facts:
    """The facts of one call at one gate.

    `state` is a transaction for a live call, a snapshot for a dry run, and memory for a rehearsal.
    """

    state: AnyState
    now: int
    stops: stop_switch.Entries
    request: StoredRequest | None = None  # The call's request for approval, if it has one.
    wrote_to_run = False  # Whether `apply` changed the run's own account.
    is_rechecked = False  # Whether it is judged again, under the trail's lock, if it is stale.
    is_sealed = True  # Whether its decision can end up on a trail.
    lookups: Lookups | None = None  # What the last judgement asked of the history.
    tool_calls: int | None = None  # As the last judgement read them.
    _history: RunHistory | None = None
    _links: Links | None = None
    _prepared: Policy | None = None
    _key_row: once.OnceRow | None = None
    _once_rows: list[once.OnceRow] | None = None

    def __init__(self, gate: BaseGate, call: Call) -> None:
        self.gate, self.call, self.shadow = gate, call, gate.shadow
        self.approves = gate.shadow  # Whether an approval is taken as given.
        self.sealed = sealed = gate.policy_on_trail
        self.real_names = sealed.real_names if sealed else frozenset()

    @property
    def log(self) -> Trail:
        """The trail whose secret keys the digests."""
        return self.gate.log

    @property
    def links(self) -> Links:
        if self._links is None:
            self._links = self.gate.log.links(**self.call.links)
        return self._links

    @property
    def policy(self) -> Policy | None:
        return self.sealed.policy if self.sealed else None

    def context(self, policy: Policy) -> dict[str, Any]:
        """What the policy's rules read as `context`."""
        context: dict[str, Any] = {"args": self.call.args}
        self.lookups = None
        if not _HISTORY.isdisjoint(policy.reads) or self._keeps_ahead:
            self.lookups = self.look_up(policy)
            context |= self.lookups.context()
        for part in policy.reads:
            if part in CONTEXT:
                context[part] = CONTEXT[part](self)
        return context

    @property
    def history(self) -> RunHistory:
        if self._history is None:
            self._history = history_of(self.call.run or self.gate.log)
        return self._history

    def look_up(self, policy: Policy) -> Lookups:
        from sealtrail.gate.history.lookups import Lookups

        history = self.history
        if self._prepared is not policy:
            values = not READS_VALUES.isdisjoint(policy.reads) or self._keeps_ahead
            history.prepare(values=values, refresh=not self.is_rechecked)
            history.shared.indexes |= "sources" in policy.reads or "sources_of" in policy.reads
            self._prepared = policy
        return Lookups(history, self.call, policy, self.gate.trail_id, is_sealed=self.is_sealed)

    def why(self, decision: Decision) -> tuple[str, ...]:
        """What the rules found in the history and among the items, in plain sentences."""
        if self.lookups is None and self.policy and any(e.items for e in decision.evaluations):
            return self.look_up(self.policy).why(decision)
        return self.lookups.why(decision) if self.lookups else ()

    def is_behind(self, state: AnyState) -> bool:
        """Whether its series has started a call in another process. If so, `catch_up`."""
        links = self.history.links()
        return any(link.is_behind(state) for link in links if link.trail_id == self.gate.trail_id)

    def catch_up(self) -> None:
        self.history.prepare(values=False, refresh=True)

    def is_stale(self) -> bool:
        """Whether another judgement could differ from the last, which read the history."""
        assert self.lookups
        counted = self.tool_calls
        return self.lookups.is_stale or counted not in (None, self.history.usage()["tool_calls"])

    def note_start(self, tx: Transaction) -> None:
        # The state cannot change in a commit that has no record.
        if self.call.action == "tool" and self.call.start and self.call.run and tx.drafts:
            self.history.note_start(tx, self.gate.trail_id, self.call)

    def time(self) -> object:
        from sealtrail.policy import clock

        return clock(datetime.now(self.gate.timezone))

    def stop(self) -> str | None:
        return stop_switch.why_stopped(self.stops, self.call.agents) if self.stops else None

    def own_file_named(self) -> str | None:
        """Which of the gate's own files the arguments name."""
        files = self.gate.own_files
        return files.named_in(self.call.args) if files else None

    def has_price(self) -> bool:
        call = self.call
        return cost_of(self.gate.prices, call.name, call.provider, Tokens()) is not None

    def totals_gone(self) -> str | None:
        return accounts.why_gone(self.state, self.call.run) if self.call.run else None

    def used(self, rule: Rule, key: str | None) -> Decimal:
        counter = self._counter(rule, key)
        if key is not None and counter.key_id() not in (None, once.key_id(self.log)):
            raise Uncountable(
                f"The signing key was lost, so the totals of limit {rule.id} cannot be found. "
                "Give the rule a new @id to start new ones"
            )
        return counter.used

    def fate_of_key(self) -> once.Fate | None:
        return self.key_row.fate(self.state)

    def fate_under_once(self) -> once.Fate | None:
        fates = (row.fate(self.state) for row in self.once_rows)
        return next((fate for fate in fates if fate is not None), None)

    def record(self, index: int) -> Record:
        return self.gate.log.get(index)

    def is_whole(self, index: int) -> bool:
        return once.is_whole(self.record(index))

    def reason_in(self, index: int) -> str:
        said = self.record(index).content
        return str(said.get("reason", "")) if isinstance(said, dict) else ""

    def why_void(self) -> tuple[str, str] | None:
        """Why the request cannot release this call, and a detail."""
        return None

    @property
    def key_row(self) -> once.OnceRow:
        if self._key_row is None:
            args = self.call.proposed or self.call.args
            self._key_row = once.KeyRow(self.log, self.call, args, shadow=self.shadow)
        return self._key_row

    @property
    def once_rows(self) -> list[once.OnceRow]:
        """After an edit, neither what the agent asked for nor what ran may come again."""
        if self._once_rows is None:
            call = self.call
            forms = [call.args] if call.proposed is None else [call.proposed, call.args]
            self._once_rows = [once.OnceRow(self.log, call, a, shadow=self.shadow) for a in forms]
        return self._once_rows

    def apply(self, tx: Transaction, changes: Changes, charged: set[object]) -> list[once.OnceRow]:
        """Write the changes, and return the rows that await the call's fate.

        Gates may share a total, which a call pays once: `charged` has those that it has paid.
        """
        per_run = changes.remember_once
        for rule, key, amount in changes.charges:
            assert rule.limit
            counter = self._counter(rule, key)
            per_run |= rule.limit.per == "run"
            if counter.id not in charged:
                charged.add(counter.id)
                counter.charge(amount, "" if key is None else once.key_id(self.log))
        rows = [self.key_row] if changes.remember_key else []
        rows += self.once_rows if changes.remember_once else ()
        request = self.request
        for row in rows:
            if request and request.verdict == "rejected":
                rejection = {"verdict": "rejected", "by": request.by, "answer": request.answer}
                row.open(tx.state, rejection)
            else:
                row.open(tx.state)
        self.wrote_to_run = per_run
        accounts.keep_open(tx, self.call, per_run=per_run, keyed=changes.remember_key)
        return rows

    @property
    def _keeps_ahead(self) -> bool:
        """The next published policy may read values, which this trail could not give it."""
        if self.gate.follows is None:
            return False
        capture = self.gate.log.capture
        return capture.mode != "full" or capture.redactor_id is not None

    def _counter(self, rule: Rule, key: str | None) -> Counter:
        assert self.sealed
        assert rule.limit
        name, prefix = self.sealed.counter_of(self.state, rule), accounts.SHADOW * self.shadow
        digest = "" if key is None else self.log.keyed_digest(ascii((name, key)).encode())[:32]
        account = accounts.account_of(self.call)
        return Counter(self.state, self.now, prefix, name, rule.limit.per, account, digest)


def _task(facts: Facts) -> dict[str, Any]:
    task = facts.call.task or _NO_TASK
    return {
        "name": task.name,
        "description": task.description,
        "expected_output": task.expected_output,
        **task.marks._asdict(),
    }


def _tool(facts: Facts) -> dict[str, Any]:
    marks = facts.call.marks if facts.call.action == "tool" else UNMARKED
    return {**marks._asdict(), "changed": facts.call.changed}


def _usage(facts: Facts) -> dict[str, object]:
    from sealtrail.policy import Unknown

    used = facts.history.usage()
    facts.tool_calls = used["tool_calls"]
    cost: object = Decimal(used.pop("cost_micro_usd")).scaleb(-6)
    if used.pop("unpriced"):
        cost = Unknown("is not known, as a model call of this run had no price")
    return {**used, "tokens": used["input_tokens"] + used["output_tokens"], "cost": cost}


def _resolve_path(_: Facts) -> object:
    from sealtrail.policy import resolve_path

    return resolve_path


CONTEXT: dict[str, Callable[[Facts], object]] = {
    "metadata": lambda facts: facts.call.run.sealed_metadata if facts.call.run else {},
    "delegators": lambda facts: list(facts.call.delegators),
    "task": _task,
    "tool": _tool,
    "usage": _usage,
    "time": lambda facts: facts.time(),
    "resolve_path": _resolve_path,
}
