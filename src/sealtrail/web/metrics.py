"""`/metrics`, in Prometheus' text format. Counters come from the trail's signed totals."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from sealtrail import gate
from sealtrail.errors import SealtrailError
from sealtrail.trail import Trail
from sealtrail.views.approvals import open_rows
from sealtrail.views.decisions import OUTCOMES
from sealtrail.web.site import Visit

MAX_VALUES = 200
"""Of each label. Models and policies can make up any number of names."""
OTHER = "(other)"
_STATUSES = ("intact", "untrusted", "tampered", "missing", "checking")
_Samples = Iterable[tuple[Sequence[str], float]]


class Labels:
    """The first values of a label keep their names, so that no counter ever moves to another."""

    def __init__(self) -> None:
        self._named: dict[str, set[str]] = defaultdict(set)

    def bounded(self, label: str, value: str) -> str:
        named, value = self._named[label], value[:100]
        if len(named) < MAX_VALUES:
            named.add(value)
        return value if value in named else OTHER


class _Scrape(Collector):
    def __init__(self, visit: Visit) -> None:
        self._visit, self._shared = visit, visit.request.app.state

    def collect(self) -> Iterator[Metric]:
        """Integrity is told however damaged or far away the trail is."""
        watch = self._visit.watch
        try:
            watch.require_database()
            yield from list(self._of_trail(self._visit.trail))
        except SealtrailError as error:
            watch.take_note(error)
        integrity = watch.status()
        states = (([status], integrity.status == status) for status in _STATUSES)
        yield self._family("integrity", "1 for the trail's present status.", "status", states)
        checked: _Samples = [([], integrity.checked.timestamp())] if integrity.checked else []
        yield self._family("verified_timestamp_seconds", "The last whole check.", "", checked)
        failing = sum(sender.failing for sender in self._shared.senders)
        yield self._value("alert_receivers_failing", "Those that took no last alert.", failing)

    def _of_trail(self, trail: Trail) -> Iterator[Metric]:
        totals, family, value = trail.totals(), self._family, self._value
        yield value("records_total", "Records sealed.", sum(each.records for each in totals))

        decided = (([each.outcome], each.records) for each in totals if each.kind == "decision")
        zeros = [([outcome], 0) for outcome in OUTCOMES]  # A rate needs a first sample.
        yield family("decisions_total", "Decisions.", "outcome", [*zeros, *decided])
        matched = trail.rule_totals().items()
        yield family("rule_matches_total", "Calls that a rule matched.", "rule outcome", matched)

        models = [each for each in totals if each.kind == "model.call"]
        read = [([each.name, "input"], each.input_tokens) for each in models]
        written = [([each.name, "output"], each.output_tokens) for each in models]
        yield family("tokens_total", "Tokens of model calls.", "model type", read + written)
        costs = (([each.name], each.cost_micro_usd / 1e6) for each in models)
        yield family("cost_dollars_total", "The cost of priced model calls.", "model", costs)
        unpriced = (([each.name], each.unpriced) for each in models)
        yield family("unpriced_calls_total", "Model calls with no known price.", "model", unpriced)

        waiting = open_rows(trail)
        yield value("waiting_requests", "Calls that wait for approval.", len(waiting))
        age = time.time() - trail.get(waiting[0].index).time.timestamp() if waiting else 0
        yield value("oldest_request_age_seconds", "How long the oldest has waited.", max(age, 0))
        yield value("stops", "Stops in force.", len(gate.stops(trail)))

        limits = [each for each in gate.usage(trail) if not each.retired]
        used = (([e.policy], float(e.used / e.limit) if e.limit else 1.0) for e in limits)
        yield family("limit_used_ratio", "How full each limit is.", "rule", used)

        witnesses = trail.witnesses.status()
        lags = (([each.name], each.lag) for each in witnesses)
        yield family("witness_lag_seconds", "The wait of the oldest record.", "witness", lags)
        behind = (([each.name], each.behind) for each in witnesses)
        yield family("witness_lag_records", "Records not yet cosigned.", "witness", behind)

    def _value(self, name: str, text: str, value: float) -> Metric:
        return self._family(name, text, "", [([], value)])

    def _family(self, name: str, text: str, labels: str, samples: _Samples) -> Metric:
        """Of samples with the same labels, a counter has the sum and a gauge the greatest."""
        counts, names = name.endswith("_total"), labels.split()
        merged: dict[tuple[str, ...], float] = defaultdict(float)
        for values, amount in samples:
            key = tuple(map(self._shared.labels.bounded, names, values))
            merged[key] = merged[key] + amount if counts else max(merged[key], amount)
        kind = CounterMetricFamily if counts else GaugeMetricFamily
        family = kind(f"sealtrail_{name}", text, labels=names)
        for key, amount in merged.items():
            family.add_metric(key, amount)
        return family


def metrics(visit: Visit) -> Response:
    return Response(generate_latest(_Scrape(visit)), media_type="text/plain; version=0.0.4")
