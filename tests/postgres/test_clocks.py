"""Workers whose clocks disagree."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.postgres import eventually

from sealtrail import Denied, Gate, Trail
from sealtrail.gate import answer, pending
from sealtrail.policy import Policy

PERMIT = "permit (principal, action, resource);"
HOUR = 3600 * 10**9


def refund(trail, annotations):
    gate = Gate(trail, Policy(f"{PERMIT} {annotations} {PERMIT}"), approval_timeout=90)
    return gate.guard(actor="billing")(lambda: "paid")()


@pytest.mark.parametrize(("first", "second"), [(0, 2), (-2, 0)])
def test_no_workers_clock_refills_a_limit(url, monkeypatch, first, second):
    real, limit = time.time_ns, '@limit("1") @per("hour")'
    with Trail(url) as one, Trail(url) as other:
        monkeypatch.setattr(time, "time_ns", lambda: real() + first * HOUR)
        refund(one, limit)
        monkeypatch.setattr(time, "time_ns", lambda: real() + second * HOUR)
        with pytest.raises(Denied):
            refund(other, limit)


def test_an_approver_whose_clock_is_ahead_can_answer(url, monkeypatch):
    real = time.time_ns
    with Trail(url) as worker, Trail(url) as approver, ThreadPoolExecutor(1) as pool:
        worker.ready()
        call = pool.submit(refund, worker, "@approve")
        eventually(lambda: pending(approver))
        monkeypatch.setattr(time, "time_ns", lambda: real() + 2 * HOUR)
        [request] = pending(approver)
        answer(approver, request.id, True)
        assert call.result() == "paid"
