"""A run's secret inputs stay out of what the gate seals, on whichever thread it does so."""

import asyncio
import threading
import time

import pytest
from support.gating import APPROVE, aside, gate_with, payer, requests

from sealtrail import Denied
from sealtrail.capture import concealing
from sealtrail.gate import Call

SECRET = "plum-tree-42"


def content_of(trail, kind):
    [record] = trail.query(kind=kind)
    return record.content


def test_a_cancelled_call(trail):
    gate = gate_with(trail, APPROVE)

    async def cancel():
        task = asyncio.create_task(gate.aadmit(Call("tool", "billing", "pay", {"note": SECRET})))
        await asyncio.to_thread(requests, trail)
        task.cancel()
        await asyncio.wait([task])

    with concealing({"password": SECRET}):
        asyncio.run(cancel())
    assert content_of(trail, "decision") == {"args": {"note": "[REDACTED]"}}


def test_an_approvers_error(trail):
    def approver(request):
        raise ValueError(f"cannot log in with {SECRET}")

    with concealing({"password": SECRET}), pytest.raises(Denied):
        payer(gate_with(trail, APPROVE, approver=approver))(5)
    assert content_of(trail, "approval.answer")["reason"].endswith("with [REDACTED]")


def test_a_decision_that_another_thread_commits(trail):
    gate, holding = gate_with(trail), threading.Event()

    def hold(tx):
        holding.set()
        time.sleep(0.2)

    first = aside(trail.transact, hold)
    holding.wait(60)
    leader = aside(trail.log, "note")  # The first to wait leads the next commit.
    time.sleep(0.05)
    with concealing({"password": SECRET}):
        gate.admit(Call("tool", "billing", "pay", {"note": SECRET}, start=False))
    first.result(60), leader.result(60)
    assert content_of(trail, "decision") == {"args": {"note": "[REDACTED]"}}
