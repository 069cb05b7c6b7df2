"""Many calls that wait, and a database that goes away meanwhile."""

import threading
from contextlib import closing

import pytest
from support.gating import APPROVE, aside, gate_with, payer, requests, until
from support.postgres import Server

from sealtrail import Trail
from sealtrail.errors import StorageError
from sealtrail.gate import Call, answer


def watchers():
    return {each for each in threading.enumerate() if each.name == "sealtrail-watcher"}


def test_one_watcher_serves_every_gate_and_leaves_a_closed_trail_closed(path):
    others = watchers()
    with Trail(path) as first, Trail(path) as second:
        early = aside(payer(gate_with(first, APPROVE)), 0)
        [request] = requests(second)
        calls = [aside(payer(gate_with(second, APPROVE)), amount) for amount in range(1, 20)]
        requests(second, 20)
        assert len(watchers() - others) == 1
        answer(second, request.id, True)
        early.result(60)
        first.close()
        for request in requests(second, 19):
            answer(second, request.id, True)
        assert all(call.result(60) for call in calls)
    until(lambda: watchers() <= others)
    assert [file.name for file in path.parent.glob("audit.db*")] == ["audit.db"]


def test_one_callers_broken_function_fails_only_its_own_call(trail):
    gate, is_broken = gate_with(trail, APPROVE), threading.Event()
    wanted = Call("tool", "a", "pay", wanted=lambda: 1 / (not is_broken.is_set()))
    broken, sound = aside(gate.admit, wanted), aside(payer(gate), 5)
    requests(trail, 2)
    is_broken.set()
    with pytest.raises(ZeroDivisionError):
        broken.result(60)
    answer(trail, next(each.id for each in requests(trail) if each.args), True)
    assert sound.result(60) == "paid 5"


def test_waiting_calls_and_a_callbacks_answer_outlast_an_outage():
    with closing(Server()) as server, Trail(server.url()) as trail:
        is_down = threading.Event()
        calls = [aside(payer(gate_with(trail, APPROVE)), amount) for amount in range(10)]
        asked = aside(payer(gate_with(trail, APPROVE, approver=lambda _: is_down.wait(60))), 99)
        waiting = requests(trail, 11)
        trail.store.patience = 0.05
        server.stop()
        is_down.set()
        with pytest.raises(StorageError):
            trail.ready()
        server.start()
        del trail.store.patience
        with Trail(server.url()) as desk:
            for request in (each for each in waiting if each.args["amount"] != 99):
                answer(desk, request.id, True)
        assert all(call.result(60) for call in [*calls, asked])
