"""Pairing starts with ends."""

import random

from sealtrail import Trail
from sealtrail.trail.calls import pair


def paired(path, *records):
    with Trail(path) as trail:
        for kind, labels in records:
            trail.queue(trail.draft(kind, **labels))
        return [
            tuple(each and each.index for each in (work.decision, work.start, work.end))
            for work in pair(trail.query())
        ]


def test_interleaved_calls_are_paired_by_their_ids(path):
    records = [(kind, {"call": f"c{n}"}) for n in range(40) for kind in ("start", "end")]
    order = random.Random(1).sample([labels["call"] for _, labels in records], len(records))
    kinds = ["tool.end" if call in order[:n] else "tool.start" for n, call in enumerate(order)]
    found = paired(path, *((kind, {"call": call}) for kind, call in zip(kinds, order, strict=True)))
    assert len(found) == 40
    assert all(order[start] == order[end] and start < end for _, start, end in found)


def test_a_retry_leaves_the_first_attempt_without_an_end(path):
    same = {"actor": "clerk", "name": "pay"}
    found = paired(path, ("tool.start", same), ("tool.start", same), ("tool.error", same))
    assert found == [(None, 1, 2), (None, 0, None)]


def test_a_task_a_tool_and_another_run_do_not_share_an_end(path):
    both = {"task": "x", "call": "x"}
    found = paired(
        path, ("task.start", both), ("tool.end", both), ("task.end", {**both, "run": "r"})
    )
    assert found == [(None, None, 1), (None, None, 2), (None, 0, None)]


def test_only_a_decision_that_lets_a_call_run_is_joined_to_its_start(path):
    def decision(call, outcome, **meta):
        return "decision", {"call": call, "outcome": outcome, "meta": {"action": "tool", **meta}}

    found = paired(
        path,
        decision("a", "deny"),
        ("tool.start", {"call": "a"}),
        decision("b", "deny", shadow=True),
        ("tool.start", {"call": "b"}),
        decision("c", "deny", action="model"),
    )
    assert found == [(0, None, None), (None, 1, None), (2, 3, None)]
