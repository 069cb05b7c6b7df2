"""Requests that format 1 stored: open, approved, rejected, and one whose worker was killed."""

import gzip
import time
from pathlib import Path

import pytest
from support.gating import APPROVE, gate_with

from sealtrail import Denied, Trail
from sealtrail.gate import ApprovalPending, Call, answer, pending
from sealtrail.proof.note import Signer

KEPT = Path(__file__).with_name("version-1") / "waiting.db.gz"


@pytest.fixture
def kept(path, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_KEY", Signer("sealtrail", b"1" * 32).export())
    path.write_bytes(gzip.decompress(KEPT.read_bytes()))
    with Trail(path) as trail:
        real = time.time_ns
        back = real() - int(trail.get(trail.size - 1).time.timestamp() + 1) * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: real() - back)
        yield trail


def comes_back(gate, key):
    call = Call("tool", "billing", "pay", {"order": key, "amount": 5.5}, key=key)
    return gate.admit(call, wait=False)


def test_they_are_listed_answered_and_taken_up(kept):
    gate, (paused, killed) = gate_with(kept, APPROVE), pending(kept)
    assert (paused.args["order"], killed.args["order"], paused.quorum) == ("open", "killed", 1)
    answer(kept, paused.id, True, by="bob")
    answer(kept, killed.id, False, by="bob")
    for key in ("open", "approved"):
        assert comes_back(gate, key).decision.approved
    with pytest.raises(Denied, match="ann rejected the request: checked"):
        comes_back(gate, "rejected")
    assert (pending(kept), kept.verify().problems) == ([], [])


def test_an_approval_of_then_does_not_help_to_a_quorum(kept):
    with pytest.raises(ApprovalPending) as waiting:
        comes_back(gate_with(kept, '@quorum("2")', APPROVE), "approved")
    assert answer(kept, waiting.value.request.id, True, by="ann").missing == [(None, 1)]
