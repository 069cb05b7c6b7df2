"""What people type when they answer, stop, publish or annotate, and what erasure leaves of it."""

import sqlite3
from contextlib import closing

import pytest
from support.gating import ALLOW, APPROVE, gate_with
from typer.testing import CliRunner

from sealtrail import Capture, Denied, Trail
from sealtrail.cli import build
from sealtrail.gate import ApprovalPending, Call, pending, stops

BY, CUSTOMER, NAME, SECRET = "ann@example.com", "cy@example.org", "Quillfeather", "hunter2hunter2"
SAID = f"Mr {NAME} wrote from {CUSTOMER}, with password={SECRET}"


def command(*words):
    result = CliRunner().invoke(build(words[0]), [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def stored(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*")).decode(
        "latin1"
    )


def everything_is_said(path, capture):
    """By the command, which has none of the worker's capture."""
    said, policy = ("--by", BY, "--reason", SAID), path.with_name("rules.cedar")
    policy.write_text(ALLOW + APPROVE)
    with Trail(path, capture) as trail:
        gate, calls = gate_with(trail, APPROVE), []
        for key in ("approve", "reject", "stop"):
            calls.append(call := Call("tool", "billing", "pay", {"amount": 5}, key=key))
            with pytest.raises(ApprovalPending) as waiting:
                gate.admit(call, wait=False)
            with Trail(path) as other:  # So that the newest record is not the worker's.
                other.log("note")
            if key == "stop":
                command("stop", path, *said)
            else:
                command("approvals", key, path, waiting.value.request.id, *said)
            if key == "approve":
                gate.admit(call, wait=False)
            else:
                with pytest.raises(Denied, match=NAME):
                    gate.admit(call, wait=False)
    command("resume", path, *said)
    command("policy", "publish", path, policy, "--create", *said)
    command("annotate", path, 1, SAID, "--by", BY)
    command("erase", path, "--index", waiting.value.request.index, *said)


@pytest.mark.parametrize("mode", ["full", "metadata"])
def test_the_command_stores_pseudonyms_where_the_workers_do(path, mode):
    everything_is_said(path, Capture(mode, personal=True))
    assert [each in stored(path) for each in (BY, CUSTOMER, SECRET, NAME)] == [0, 0, 0, 1]
    with Trail(path) as trail:
        kinds = {record.kind for record in trail.query(text=BY)}
    assert kinds >= {"approval.answer", "stop", "resume", "policy.publish", "annotation"}


@pytest.mark.parametrize("personal", [False, True])
def test_erasing_a_person_reaches_every_reason(path, personal):
    everything_is_said(path, Capture(personal=personal))
    assert (BY in stored(path)) != personal
    with Trail(path) as trail:
        assert trail.erase(text=CUSTOMER).permanent == {}
        assert trail.verify().intact
    assert [each in stored(path) for each in (CUSTOMER, SECRET, NAME)] == [0, 0, 0]


@pytest.mark.parametrize("meta", ["'{'", "'[1]'", "x'00ff'"])
def test_a_damaged_record_does_not_keep_anyone_from_stopping_the_agents(path, meta):
    with Trail(path, Capture(personal=True)) as trail:
        for _ in range(90):
            trail.log("note", wait=False)
    with Trail(path) as trail:  # Only the damaged record tells of the pseudonyms.
        for _ in range(40):
            trail.log("later", wait=False)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"UPDATE records SET meta = {meta} WHERE idx = 89")
    command("stop", path, "--by", BY)
    with Trail(path) as trail:
        assert stops(trail)[0].by.startswith("[EMAIL:")


def test_only_those_who_hold_the_key_see_who_has_approved_so_far(path, monkeypatch, tmp_path):
    with Trail(path, Capture(personal=True)) as trail, pytest.raises(ApprovalPending) as waiting:
        gate_with(trail, f'@quorum("2") {APPROVE}').admit(
            Call("tool", "a", "b", key="k"), wait=False
        )
    command("approvals", "approve", path, waiting.value.request.id, "--by", BY)
    assert BY not in stored(path)
    with Trail(path) as trail:
        assert pending(trail)[0].approvals[0].by == BY
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "auditor"))
    with Trail(path) as trail:
        assert pending(trail)[0].approvals[0].by.startswith("[EMAIL:")
