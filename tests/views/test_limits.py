"""What an operator is shown of a limit that has a total for each value."""

import random
import time
from contextlib import nullcontext

import pytest
from support.gating import allowed, gate_with

from sealtrail import Trail
from sealtrail.gate import usage
from sealtrail.gate.counters import SECONDS


@pytest.mark.parametrize("per", ["hour", "month", "ever", "run", "outside a run"])
def test_the_fullest_total_is_shown(path, per, monkeypatch):
    chance, now, paid = random.Random(19), time.time_ns(), []
    monkeypatch.setattr(time, "time_ns", lambda: now)
    rule = f'@limit("100") @of("amount") @by("args.to") @per("{per.split()[-1]}")'
    with Trail(path) as trail, trail.run() if per == "run" else nullcontext():
        gate = gate_with(trail, f"{rule} permit (principal, action, resource);")
        pay = gate.guard(name="pay")(lambda to, amount: paid.append((now, to, amount)))
        for _ in range(80):
            allowed(pay, chance.choice("abcdefgh"), chance.randint(1, 30))
            now += int(chance.random() ** 4 * SECONDS.get(per, 60) / 2) * 10**9
            since = now - SECONDS[per] * 10**9 if per in SECONDS else 0
            totals = [
                sum(n for at, to, n in paid if to == who and at > since) for who in "abcdefgh"
            ]
            assert [each.used for each in usage(trail)] == [max(totals)]
