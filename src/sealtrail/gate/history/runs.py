"""Which runs share a history, and whose inputs are trusted.

A run that opens inside another shares its history, so nesting neither hides a call nor loses a
source. So do the runs of a series. Inputs are a source only if the program itself gave them:

    given inside a tool or a task         no source
    given after a model has run           `later_input.<name>`, and `input.<name>` too for the
                                          values that are in no model's reply
    otherwise                             `input.<name>`
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, ref

from sealtrail.gate.accounts import USAGE, Series, series_of
from sealtrail.gate.call import Call
from sealtrail.gate.context import Context, current_context
from sealtrail.gate.history.history import History, Inputs
from sealtrail.gate.history.recorded import CALL_KINDS, RecordedCalls, records_of
from sealtrail.gate.history.replies import Replies
from sealtrail.gate.history.series import SeriesLink
from sealtrail.gate.history.sources import MAX_CHARACTERS, Lineage, RecordRef
from sealtrail.gate.history.values import INPUT, LATER_INPUT, keep, part_of
from sealtrail.trail import Draft, Run, Trail, Transaction
from sealtrail.trail.run import current_runs, on_start

_CACHED_SERIES = 64


class Shared(History):
    """A history, with the runs that share it."""

    def __init__(self, trail: Trail | None = None) -> None:
        super().__init__()
        self.trail = trail  # That of the outermost run.
        self.runs: set[str] = set()
        self.open_runs: dict[str, Mapping[str, int]] = {}  # With their statistics.
        self.links: dict[tuple[str, str], SeriesLink] = {}
        self.replies = Replies()
        self._had_model = False

    @property
    def has_model(self) -> bool:
        """Whether an agent or a model has run."""
        stats = list(self.open_runs.values())
        counted = any(each["model_calls"] or each["tasks"] for each in stats)
        return self._had_model or self.replies.has_any or counted

    def leave(self, run_id: str) -> None:
        with self.lock:
            self._had_model = self.has_model
            self.open_runs.pop(run_id, None)
            self.unread = [each for each in self.unread if run_id not in (each.given_to or ())]

    def keep_values(self) -> None:
        """From now on. The calls that it has missed are read from the trail."""
        for tries_left in (2, 1, 0):
            with self.lock:
                if self.keeps or self.trail is None:
                    return
                version, runs, inputs = self.version, list(self.runs), list(self.unread)
                missed = self.begun.total()
            past = History(keeps=True)
            for each in inputs:
                if not each.after_calls:
                    past.give(each)
            recorded = RecordedCalls(self.trail.store.identity if missed else "")
            for found in records_of(self.trail, runs if missed else (), CALL_KINDS):
                recorded.add(past, self.trail.get(found.index))
            with self.lock:
                is_whole = self.version == version and past.called.total() == missed
                if not self.keeps and (is_whole or not tries_left):
                    self.sources, self.earlier, self.keeps = past.sources, past.earlier, True
                    if not is_whole:
                        self.forget_calls(self.called)
                    for each in self.unread:
                        if each.after_calls:
                            self.give(each)
                    self.unread, self.version = [], self.version + 1

    def by_name(self) -> Shared:
        """What is left of it for a run that has ended, which must not hold on to values."""
        left = Shared()
        left.called = self.called
        return left


class RunHistory:
    """One run's side of a history. With no run, that of a gate's calls outside any."""

    def __init__(self, run: Run | None = None, parent: Run | None = None, *, inside: bool = False):
        outer = history_of(parent) if parent else None
        self.shared: Shared = outer.shared if outer else Shared(run.trail if run else None)
        self.lineage: Lineage = (*outer.lineage, run.id) if outer and run else ()
        self.parents: tuple[Run, ...] = (*outer.parents, parent) if outer and parent else ()
        self.inputs_as = ""
        self._run = ref(run) if run else lambda: None
        self._has_inputs = False
        self._tool_calls = 0
        if run:
            self._enter(run)
            run.at_end.append(self._leave)
            self.inputs_as = self.give(run.inputs, inside=inside, opens=not parent)

    @property
    def is_shared(self) -> bool:
        """Whether its history may hold more than the run's own records."""
        return len(self.shared.runs) != 1 or any(link.has_others for link in self.links())

    def give(self, inputs: Mapping[str, Any], *, inside: bool = False, opens: bool = False) -> str:
        """Returns what the inputs count as."""
        prefix = "" if inside else LATER_INPUT if self.shared.has_model else INPUT
        if prefix and inputs:
            self._has_inputs = True
            with self.shared.lock:
                is_own = self.shared.replies.so_far() if prefix == LATER_INPUT else None
                given_to = None if opens else self.lineage
                self.shared.give(Inputs(inputs, prefix, given_to, is_own=is_own))
        return prefix

    def sees(self, given_to: Lineage) -> bool:
        """A run has the inputs of those around it, and of those that are open inside it."""
        mine = self.lineage
        if given_to == mine[: len(given_to)]:
            return True
        return mine == given_to[: len(mine)] and given_to[-1] in self.shared.open_runs

    def prepare(self, *, values: bool, refresh: bool) -> None:
        """Before a rule reads it. This may read the trail. `refresh` asks for a series' news."""
        if values and not self.shared.keeps:
            self._resume_series()
            self.shared.keep_values()
        for series in self._series():
            link = self._link(series)
            if is_due := refresh or link.is_due:
                link.catch_up()
            if is_due or series.earlier_usage is None:
                series.read_usage()

    def links(self) -> list[SeriesLink]:
        """To each series that its calls are part of."""
        return [self._link(series) for series in self._series()]

    def begin(self, call: Call) -> None:
        if call.action == "tool":
            with self.shared.lock:
                self._tool_calls += 1
                self.shared.begin(call.id, call.name, call.args)

    def cancel(self, call: Call) -> None:
        if call.action == "tool":
            with self.shared.lock:
                self._tool_calls -= 1
                self.shared.cancel(call.id, call.name)

    def end(
        self, call: Call, result: object, records: Mapping[str, Draft], meta: Mapping[str, Any]
    ) -> None:
        """`records` are the call's end in each trail, and `meta` is theirs."""
        if "error_type" in meta or "paused" in meta:
            self.shared.fail(call.id)
        else:
            how = {"read": meta.get("read", ""), "by_model": "by_model" in meta}
            self.shared.end(call.id, call.name, call.args, result, RecordRef(records), **how)

    def note_start(self, tx: Transaction, trail_id: str, call: Call) -> None:
        """Tell other processes of a call that this transaction starts."""
        for series in self._series():
            if series.trail_id == trail_id and call.run:
                link = self._link(series)
                link.note_run(tx, series.run_id, has_inputs=self._of(series)._has_inputs)
                link.note_run(tx, call.run.id, has_inputs=False)
                link.note_outside(tx)
                link.note_call(tx, call.name)

    def usage(self) -> dict[str, int]:
        if (run := self._run()) is None:
            return dict.fromkeys(USAGE, 0)
        used = {name: run.stats[name] for name in USAGE}
        used["tool_calls"] = max(used["tool_calls"], self._tool_calls)
        if series := series_of(run):
            for name, earlier in (series.earlier_usage or {}).items():
                used[name] += earlier
            used["tool_calls"] = max(used["tool_calls"], self._link(series).calls)
        return used

    def _series(self) -> list[Series]:
        return [s for run in (*self.parents, self._run()) if run and (s := series_of(run))]

    def _of(self, series: Series) -> RunHistory:
        return next((history_of(run) for run in self.parents if run.id == series.run_id), self)

    def _link(self, series: Series) -> SeriesLink:
        shared, key = self.shared, (series.trail_id, series.account)
        return shared.links.get(key) or shared.links.setdefault(
            key, SeriesLink(series.trail, series.account, shared, shared.runs)
        )

    def _enter(self, run: Run) -> None:
        with self.shared.lock:
            self.shared.runs.add(run.id)
            self.shared.open_runs[run.id] = run.stats

    def _resume_series(self) -> None:
        """Go on with the history that this process holds of the series, if the run has none yet."""
        run, own = self._run(), self.shared
        if not (run and (series := series_of(run))) or own.called or len(own.runs) > 1:
            return
        key = series.trail_id, series.account
        held = _paused.get(key)
        if held and key in held.links and held.links[key].is_current():
            with own.lock:
                if self.shared is own and not own.called and not own.keeps:
                    held.links[key].trail = run.trail
                    if own.has_model:
                        held.replies.forget()
                    self.shared = held
                    self._enter(run)
                    for inputs in own.unread:
                        held.give(inputs)

    def _leave(self, tx: Transaction) -> None:
        shared, run = self.shared, self._run()
        assert run
        shared.leave(run.id)
        if series := series_of(run):
            link = self._link(series)
            if (self._has_inputs or link.outside) and not series.finished:
                link.note_run(tx, run.id, has_inputs=self._has_inputs)
                link.note_outside(tx)
            holds = shared.keeps and not (series.finished or self.parents)
            _hold((series.trail_id, series.account), shared if holds else None)
        if shared.keeps:
            self.shared = shared.by_name()


_histories: WeakKeyDictionary[Run | Trail, RunHistory] = WeakKeyDictionary()
_paused: dict[tuple[str, str], Shared] = {}  # The histories of series, least recently used first.
_holding = threading.Lock()


def history_of(run: Run | Trail) -> RunHistory:
    """That of a run, or of the calls on a trail that are outside any run."""
    return _histories.get(run) or _histories.setdefault(
        run, RunHistory(run) if isinstance(run, Run) else RunHistory()
    )


def join(run: Run, context: Context | None) -> RunHistory:
    """Have a run that is about to start in `context` share the history of those around it."""
    around = [*(current_runs.get() or {}).values()]
    around += [frame.run for frame in context.frames if frame.run] if context else ()
    still_open = [each for each in around if not each.has_ended]
    parent = max(still_open, key=lambda each: len(history_of(each).lineage), default=None)
    inside = any(each and each.running for each in (context, current_context()))
    return nest(run, parent, inside=inside)


def nest(run: Run, parent: Run | None, *, inside: bool = False) -> RunHistory:
    history = _histories[run] = RunHistory(run, parent, inside=inside)
    return history


def add_inputs(context: Context, inputs: Mapping[str, Any]) -> None:
    """Give the innermost run more inputs, as when a crew is kicked off in a run that is open."""
    runs = {f.gate.trail_id: f.run for f in context.frames if f.run}
    if not (runs and inputs and context.running is None):
        return
    kept = {str(name): copy.value for name, value in inputs.items() if (copy := keep(value))}
    innermost = max(map(history_of, runs.values()), key=lambda each: len(each.lineage))
    meta = {"inputs_as": innermost.give(kept)}
    with context.recording():
        for run in runs.values():
            run.trail.queue(run.trail.draft("run.inputs", {"inputs": inputs}, run=run, meta=meta))


def expect_reply(context: Context) -> Callable[[Callable[[], object] | None], None]:
    """A model call starts. Pass its `prompt`, which has the `response`, to the function given."""
    expected = []
    for shared in {history_of(frame.run).shared for frame in context.frames if frame.run}:
        with shared.lock:
            if not shared.keeps:
                shared.replies.forget()
            if (number := shared.replies.begin()) is not None:
                expected.append((shared, number))

    def replied(prompt: Callable[[], object] | None) -> None:
        reply = None
        with suppress(Exception):  # It is then not known.
            reply = part_of(prompt(), "response") if prompt and expected else None
        for shared, number in expected:
            with shared.lock:
                shared.replies.end(number, reply)

    return replied


def _started(run: Run) -> dict[str, Any]:
    """What `run.start` must say, for its history to be rebuilt."""
    history = _histories.get(run) or join(run, current_context())
    if history.parents:
        return {"parent_run": history.parents[-1].id, "inputs_as": history.inputs_as}
    return {} if history.inputs_as == INPUT else {"inputs_as": history.inputs_as}


def _hold(key: tuple[str, str], shared: Shared | None) -> None:
    with _holding:
        _paused.pop(key, None)
        if shared:
            _paused[key] = shared
        sizes = [s.sources.size + s.earlier.size + s.replies.size for s in _paused.values()]
        while len(sizes) > _CACHED_SERIES or sum(sizes) > 2 * MAX_CHARACTERS:
            del _paused[next(iter(_paused))], sizes[0]


on_start.append(_started)
