"""Keys, last-seen checkpoints, and the recorded ways to go on after a break."""

import json
import shutil
import time
from dataclasses import replace

import pytest
from support.command import sealtrail

from sealtrail import Gate, Trail
from sealtrail.errors import BadInput, KeyProblem, Tampered
from sealtrail.policy import Policy
from sealtrail.proof.note import Signer
from sealtrail.trail import Draft
from sealtrail.trail.keys import Keyring, generate
from sealtrail.trail.transaction import Batch


def write(location, count=1):
    with Trail(location) as trail:
        for n in range(count):
            trail.log("n", n)
        return trail.checkpoint()


def verify(location, **options):
    with Trail(location) as trail:
        return trail.verify(**options)


@pytest.fixture
def elsewhere(monkeypatch, tmp_path):
    """Call it to go on as on another machine."""
    return lambda name="elsewhere": monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / name))


def test_the_key_is_private_and_announced_once(path, home, caplog):
    write(path)
    write(path.with_name("second.db"))
    assert (home / "signing.key").stat().st_mode & 0o777 == 0o600
    assert [str(home / "signing.key") in message for message in caplog.messages] == [True]
    assert Keyring().default().seed not in path.read_bytes()


def test_a_supplied_key_needs_no_home(location, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_KEY", sealtrail("keys", "generate").stdout)
    monkeypatch.setenv("SEALTRAIL_HOME", "/dev/null/home")
    write(location)
    write(location)
    assert verify(location).intact


def test_no_key_and_no_home_names_the_fix(location, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_HOME", "/dev/null/home")
    with pytest.raises(KeyProblem, match="SEALTRAIL_KEY"):
        write(location)


def test_a_damaged_key_is_refused_without_being_shown(path, monkeypatch):
    key = generate().export()[:-3]
    monkeypatch.setenv("SEALTRAIL_KEY", key)
    with pytest.raises(KeyProblem, match="SEALTRAIL_KEY is not a signing key") as refusal:
        write(path)
    assert key[-20:] not in str(refusal.value)


def test_an_exported_key_goes_on_elsewhere_and_no_other_does(location, elsewhere, monkeypatch):
    write(location)
    exported = sealtrail("keys", "export").stdout
    elsewhere()
    with pytest.raises(KeyProblem, match=r"SEALTRAIL_KEY.*SEALTRAIL_HOME"):
        write(location)
    monkeypatch.setenv("SEALTRAIL_KEY", exported)
    assert write(location).size == 2


def test_exit_codes_follow_trust(path, elsewhere):
    write(path)
    key = sealtrail("keys", "show").stdout.strip()
    assert sealtrail("verify", path).returncode == 0
    assert sealtrail("verify", path, "--key", generate().verifier).returncode == 3
    elsewhere()
    assert sealtrail("verify", path).returncode == 3
    assert sealtrail("verify", path, "--key", key).returncode == 0
    assert sealtrail("verify", path, "--key", "nonsense").returncode == 2
    assert sealtrail("verify", path.with_name("typo.db")).returncode == 2
    assert sealtrail("keys", "show").returncode == 2
    assert sealtrail("keys", "trust", key).returncode == 0
    assert json.loads(sealtrail("verify", path, "--json").stdout)["intact"] is True


def test_an_older_copy_is_caught_until_it_is_restored(path, tmp_path):
    old = write(path, 3)
    shutil.copy(path, tmp_path / "backup.db")
    newest = write(path, 2)
    assert verify(tmp_path / "backup.db").intact
    with pytest.raises(Tampered, match="sealtrail restore"):
        write(tmp_path / "backup.db")

    shutil.copy(tmp_path / "backup.db", path)
    assert "records 3 to 4: signed earlier but not here" in verify(path).problems[0]
    with pytest.raises(Tampered, match="sealtrail restore"):
        write(path)

    assert sealtrail("restore", path).returncode == 0
    assert write(path).origin != old.origin
    verdict = verify(path, since=old)
    assert verdict.intact
    assert f"{old.origin}, had 5 records" in verdict.notes[0]
    assert not verify(path, since=newest)


def test_a_restored_copy_cannot_stand_in_for_a_trail_that_went_on(path, tmp_path):
    write(path, 3)
    shutil.copy(path, tmp_path / "branch.db")
    with Trail(tmp_path / "branch.db") as branch:
        branch.restore()
    write(path)
    shutil.copy(tmp_path / "branch.db", path)
    assert verify(path).status == "tampered"


def test_another_trail_in_its_place_is_caught(path, tmp_path):
    write(path)
    write(tmp_path / "other.db", 5)
    shutil.copy(tmp_path / "other.db", path)
    assert "another trail" in verify(path).problems[0]
    with pytest.raises(Tampered):
        write(path)


def test_last_seen_checkpoints_come_back_when_deleted_under_a_writer(path, tmp_path, home):
    write(path)
    shutil.copy(path, tmp_path / "older.db")
    with Trail(path) as trail:
        trail.log("n")
        time.sleep(0.1)
        trail.log("n")
        shutil.rmtree(home / "seen")
        trail.log("n")
    shutil.copy(tmp_path / "older.db", path)
    assert "older copy" in verify(path).problems[0]


def test_last_seen_checkpoints_come_back_when_deleted_after_the_first_commit(path, home):
    with Trail(path) as trail:
        trail.log("n")
        shutil.rmtree(home / "seen")
        trail.log("n")
    assert len(list((home / "seen").iterdir())) == 2


def test_a_moved_trail_goes_on(path, tmp_path):
    first = write(path)
    moved = path.rename(tmp_path / "moved.db")
    assert write(moved).origin == first.origin
    assert verify(moved).intact


def test_a_new_trail_cites_the_deleted_one(path):
    first = write(path, 4)
    path.unlink()
    assert "4 records was last seen" in verify(path).problems[0]
    write(path)
    verdict = verify(path)
    assert verdict.intact
    assert f"{first.origin}, had 4 records" in verdict.notes[0]


def test_a_saved_checkpoint_catches_a_rewrite_by_the_key_holder(path, tmp_path, home):
    write(path, 2)
    shutil.copy(path, tmp_path / "backup.db")
    write(path, 2)
    saved = tmp_path / "checkpoint.txt"
    note = sealtrail("checkpoint", path).stdout
    saved.write_bytes(note.replace("\n", " \r\n").encode("utf-8-sig") + b"\r\n")
    write(path)
    assert sealtrail("verify", path, "--since", saved).returncode == 0

    shutil.copy(tmp_path / "backup.db", path)
    shutil.rmtree(home / "seen")
    write(path, 5)
    assert verify(path).intact
    assert sealtrail("verify", path, "--since", saved).returncode == 1
    with pytest.raises(BadInput, match="saved checkpoint is unusable"):
        verify(path, since=note.replace("\n4\n", "\n3\n"))


def test_rotation_keeps_the_first_key_verifying_and_other_trails_writable(location, tmp_path):
    first = write(location)
    write(tmp_path / "other.db")
    with Trail(location) as trail, Trail(location) as worker:
        digest = worker.keyed_digest(b"call")
        trail.rotate_key()
        trail.rotate_key()
        assert worker.log("n").index == 3
        assert worker.keyed_digest(b"call") == digest
    verdict = verify(location, key=first.signer, since=first)
    assert (verdict.intact, len(verdict.notes)) == (True, 2)
    assert verdict.checkpoint.signer != first.signer == write(tmp_path / "other.db").signer


def test_a_retired_key_cannot_extend_the_trail(location, elsewhere, monkeypatch):
    write(location)
    retired = Keyring().default()
    with Trail(location) as trail:
        trail.rotate_key()
        with trail.store.writing() as session:  # As a thief with the retired key would.
            batch = Batch(session, replace(trail._writer.head, signer=retired), {})
            batch.add(Draft.own("forged", {}))
            batch.seal()
    with pytest.raises(Tampered):
        write(location)
    elsewhere()
    assert "wrong key" in verify(location, key=retired.verifier).problems[0]
    monkeypatch.setenv("SEALTRAIL_KEY", retired.export())
    with pytest.raises(Tampered):
        write(location)


def test_a_fleet_rotates_through_its_environment(location, monkeypatch):
    old, new = generate(), generate()
    monkeypatch.setenv("SEALTRAIL_KEY", old.export())
    write(location)
    assert "in front of" in sealtrail("keys", "rotate", location).stderr
    monkeypatch.setenv("SEALTRAIL_KEY", f"{new.export()} {old.export()}")
    assert write(location).signer == old.verifier
    assert sealtrail("keys", "rotate", location).returncode == 0
    monkeypatch.setenv("SEALTRAIL_KEY", new.export())
    assert write(location).signer == new.verifier
    monkeypatch.setenv("SEALTRAIL_KEY", old.export())
    with pytest.raises(KeyProblem):
        write(location)


def test_a_lost_key_has_a_way_forward_that_inherits_no_trust(location, elsewhere):
    lost = write(location).signer
    elsewhere()
    assert "keys trust" in sealtrail("keys", "recover", location).stderr
    assert sealtrail("keys", "recover", location, "--lost", lost).returncode == 0
    write(location)
    verdict = verify(location)
    assert verdict.intact
    assert f"{lost} was declared lost" in verdict.notes[0]
    assert verify(location, key=lost).status == "untrusted"


def test_recovery_never_hands_a_fleet_a_key_that_it_cannot_use(location, monkeypatch):
    retired, lost, fresh = (generate() for _ in range(3))
    monkeypatch.setenv("SEALTRAIL_KEY", retired.export())
    write(location)
    monkeypatch.setenv("SEALTRAIL_KEY", f"{lost.export()} {retired.export()}")
    assert sealtrail("keys", "rotate", location).returncode == 0
    monkeypatch.setenv("SEALTRAIL_KEY", retired.export())
    assert "was retired" in sealtrail("keys", "recover", location).stderr
    monkeypatch.setenv("SEALTRAIL_KEY", f"{fresh.export()} {retired.export()}")
    assert sealtrail("keys", "recover", location).returncode == 0
    assert write(location).signer == fresh.verifier


def test_export_and_trust_answer_in_json(location):
    signer, other = write(location).signer, str(generate().verifier)
    exported = json.loads(sealtrail("keys", "export", "--json").stdout)
    assert exported == {"signing_key": Keyring().default().export(), "verifier_key": str(signer)}
    for added in True, False:
        answer = json.loads(sealtrail("keys", "trust", other, "--json").stdout)
        assert answer == [{"verifier_key": other, "added": added}]


def test_a_rollback_is_noticed_after_a_key_with_a_long_name(path, monkeypatch):
    long, short = Signer("k" * 900, b"1" * 32), Signer("k", b"2" * 32)
    monkeypatch.setenv("SEALTRAIL_KEY", f"{long.export()} {short.export()}")
    with Trail(path) as trail:
        trail.log("n")
        trail.rotate_key(short.export())
        older = path.read_bytes()
        trail.log("n")
    path.write_bytes(older)
    assert Trail(path).verify().status == "tampered"


@pytest.fixture
def worker(path, tmp_path, monkeypatch):
    """Opens the trail, or another, from a home of its own."""
    monkeypatch.setenv("SEALTRAIL_KEY", generate().export())

    def open_as(name, location=path):
        monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / name))
        return Trail(location)

    with open_as("a") as trail:
        trail.log("replicated")
    shutil.copy(path, tmp_path / "backup.db")
    for name in "ab":
        with open_as(name) as trail:
            trail.log("lost")
    return open_as


def test_one_restore_serves_every_worker_and_each_reports_what_it_lost(worker, path, tmp_path):
    shutil.copy(tmp_path / "backup.db", path)
    with worker("a") as trail:
        trail.restore()
    with worker("b") as trail:
        assert trail.verify()
        trail.log("n")
        trail.log("n")
        [lost] = trail.query("trail.lost")
        assert lost.meta["follows"][0]["size"] == 3
        assert "had 3 records" in trail.verify().notes[-1]


def test_a_gate_that_outlives_a_restore_seals_its_lost_policy_again(worker, path, tmp_path):
    with worker("b") as trail:
        gate = Gate(trail, Policy("permit (principal, action, resource);"))
        tool = gate.guard(lambda: "ran", name="tool")
        tool()
        trail.close()
        shutil.copy(tmp_path / "backup.db", path)
        with worker("a") as other:
            other.restore()
        assert tool() == tool() == "ran"
        [policy] = trail.query("policy")
        cited = {record.meta["policy_digest"] for record in trail.query("decision")}
        assert cited == {policy.meta["policy_digest"]}


@pytest.mark.parametrize("drill", ["elsewhere", "at the same address"])
def test_a_restored_drill_copy_cannot_pass_for_the_live_trail(worker, path, tmp_path, drill):
    backup, live = tmp_path / "backup.db", path.read_bytes()
    if drill == "elsewhere":  # By the one worker that knows how far the live trail has come.
        with worker("b", backup) as trail:
            trail.restore()
    else:
        shutil.copy(backup, path)
        with worker("another machine") as trail:
            trail.restore()
        shutil.copy(path, backup)
        path.write_bytes(live)
        with worker("b") as trail:
            trail.log("the live trail goes on")
    shutil.copy(backup, path)
    with worker("b") as trail:
        assert trail.verify().status == "tampered"
        with pytest.raises(Tampered, match="restore"):
            trail.log("n")
