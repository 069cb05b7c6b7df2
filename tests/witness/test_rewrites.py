"""The key's holder tries every way to another history, and an auditor verifies the result."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.edits import accepted_edits, verify_data
from support.stores import sql
from support.witnesses import backup, elsewhere, witness_in

from sealtrail import Trail
from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence import attest, bundle, verify_file, with_witnesses
from sealtrail.proof.cosignature import Cosignature, TreeHead
from sealtrail.proof.note import Signer, sign_note
from sealtrail.trail import keys
from sealtrail.trail.witness_client import WitnessFailed

pytestmark = pytest.mark.usefixtures("_by_hand")


def audited(trail, witness, asking=False, key=None):
    verdict = trail.verify(key or trail.checkpoint().signer)
    assert verdict.intact
    return with_witnesses(verdict, trail, witness.key, witness.url if asking else ())


def statuses(trail, witness):
    """Offline, and with the witness asked."""
    return audited(trail, witness).status, audited(trail, witness, asking=True).status


def failure(trail):
    [found] = trail.witnesses.sync()
    return found.failure and found.failure.cause


@pytest.fixture
def old(audit, tmp_path):
    """A copy from before three payments, which the witness has since seen."""
    path = backup(audit, tmp_path / "old.db")
    for _ in range(3):
        audit.log("payment", 900)
    assert failure(audit) is None
    return path


@pytest.fixture
def forger(audit, old, monkeypatch):
    with elsewhere(old, monkeypatch, audit.keys.signers()[0].export()) as trail:
        yield trail


def test_an_honest_trail_says_how_far_when_and_by_whom(audit, witness):
    audit.log("note")
    verdict = audited(audit, witness)
    [cosignature] = verdict.cosignatures
    assert (verdict.status, cosignature.head.size) == ("intact", 2)
    assert f"Witnessed up to record 1 by auditor at {cosignature.time:%Y-%m-%d}" in verdict.notes[0]
    assert "can still rewrite them: 1 record" in verdict.notes[1]
    assert "auditor was not asked" in verdict.notes[2]
    assert statuses(audit, witness) == ("intact", "intact")
    assert "Only the owner vouches" in with_witnesses(audit.verify(), audit).notes[0]


def test_a_script_can_see_what_an_offline_verdict_leaves_open(audit, forger, witness):
    def left_open(trail, asking):
        [each] = audited(trail, witness, asking).to_dict()["witnesses"]
        return each["asked"], each["unwitnessed"]

    assert left_open(audit, True) == (True, 0)
    assert left_open(forger, False) == (False, 0)
    forger.log("payment", 9)
    assert left_open(forger, False) == (False, 1)


@pytest.mark.parametrize("payments", [0, 1, 3, 20])
def test_a_rewrite_is_refused_and_caught(forger, witness, payments):
    with forger.run() as run:
        for _ in range(payments):
            forger.log("payment", 9)
    assert audited(forger, witness, asking=True).status == "tampered"
    assert failure(forger) == "conflict"
    assert statuses(forger, witness) == ("untrusted", "tampered")
    assert bool(witness.folder.conflicts(forger.checkpoint().origin)) == (payments > 0)
    made = bundle(forger, run=run).write(f"{forger.location}.json")
    assert verify_file(made, witness=witness.key).status == "untrusted"


def test_an_older_copy_is_caught_by_asking(forger, witness):
    size = forger.size
    assert statuses(forger, witness) == ("intact", "tampered")
    assert (failure(forger), forger.size) == ("conflict", size)


def test_dropping_the_witness_hides_nothing(forger, witness, tmp_path):
    forger.witnesses.remove(witness.key)
    forger.log("payment", 9)
    with witness_in(tmp_path / "accomplice") as accomplice:  # It has the same name.
        accomplice.watch(forger)
        assert statuses(forger, witness) == ("untrusted", "tampered")
        with pytest.raises(WitnessFailed, match="not cosigned by a witness that you gave"):
            with_witnesses(forger.verify(), forger, witness.key, accomplice.url)
    forger.witnesses.add(witness.url, witness.key)
    assert statuses(forger, witness) == ("untrusted", "tampered")


def test_a_witness_that_is_added_again_covers_the_gap(audit, witness):
    audit.witnesses.remove(witness.key)
    audit.log("note")
    witness.watch(audit)
    assert statuses(audit, witness) == ("intact", "intact")


def test_a_restore_is_a_new_history_until_it_is_let_in(forger, witness):
    forger.restore()
    assert statuses(forger, witness) == ("untrusted", "tampered")
    [found] = forger.witnesses.sync()
    assert f"witness allow FOLDER {forger.checkpoint().origin}" in found.failure.message
    assert (found.size, statuses(forger, witness)) == (0, ("untrusted", "tampered"))
    witness.let_in(forger)
    assert (failure(forger), statuses(forger, witness)) == (None, ("intact", "intact"))
    notes = "\n".join(audited(forger, witness, asking=True).notes)
    assert "This trail lacks some of those; the witness let it in" in notes
    assert "so the owner can go back to it" in notes


def test_the_owner_cannot_go_back_to_the_trail_that_a_restore_replaced(audit, witness, tmp_path):
    first = audit.checkpoint()
    with Trail(backup(audit, tmp_path / "restored.db")) as restored:
        restored.restore()
        second = restored.checkpoint()
        assert restored.witnesses.allow_command().endswith(f" --replaces {first.origin}")
        witness.folder.allow(second.origin, second.signer, [first.origin])
        restored.log("payment", 900)
        assert (failure(restored), statuses(restored, witness)) == (None, ("intact", "intact"))
        assert "go back" not in "".join(audited(restored, witness, asking=True).notes)

        assert "in this one's place" in audited(audit, witness, asking=True).problems[0]
        index = audit.log("payment", 9).index
        assert (failure(audit), statuses(audit, witness)) == ("conflict", ("untrusted",) * 2)
        assert not verify_data(bundle(audit, index).to_dict(), tmp_path, witness=witness.key)

        # The operator can go back knowingly, and that closes the newest trail of the line.
        witness.folder.allow("third", second.signer, [second.origin])
        with pytest.raises(BadInput, match="--replaces third"):
            witness.let_in(audit)
        witness.folder.allow(first.origin, first.signer, ["third"])
        assert (failure(audit), failure(restored)) == (None, "conflict")


def test_each_witness_that_was_not_asked_is_named(audit, witness, tmp_path):
    with witness_in(tmp_path / "second", "second") as second:
        second.watch(audit)
        verdict = with_witnesses(audit.verify(), audit, [witness.key, second.key], witness.url)
    assert [note.split()[0] for note in verdict.notes if "not asked" in note] == ["second"]


def test_a_migration_does_not_launder_a_rewrite(witness, tmp_path, monkeypatch):
    released = Path(__file__).parents[1] / "trail" / "version-1" / "audit.db.gz"
    key = Signer("sealtrail", b"2" * 32).export()
    for name in ("true.db", "old.db"):
        (tmp_path / name).write_bytes(gzip.decompress(released.read_bytes()))
    with elsewhere(tmp_path / "true.db", monkeypatch, key) as trail:
        witness.watch(trail)
        assert statuses(trail, witness) == ("intact", "intact")
    with elsewhere(tmp_path / "old.db", monkeypatch, key) as forger:
        assert statuses(forger, witness) == ("untrusted", "tampered")
        forger.log("payment", 9)
        forger.witnesses.add(witness.url, witness.key)
        assert (failure(forger), statuses(forger, witness)[1]) == ("conflict", "tampered")


def test_a_rotation_does_not_launder_a_rewrite(audit, old, witness, monkeypatch):
    both = f"{keys.generate().export()} {audit.keys.signers()[0].export()}"
    with elsewhere(old, monkeypatch, both) as forger:
        forger.rotate_key()
        for _ in range(9):
            forger.log("payment", 9)
        assert failure(forger) == "conflict"
        assert statuses(forger, witness) == ("untrusted", "tampered")
    audit.log("note")
    assert failure(audit) is None


def test_a_recovered_key_does_not_launder_a_rewrite(audit, old, witness, monkeypatch):
    with elsewhere(old, monkeypatch, keys.generate().export()) as forger:
        forger.recover_key(audit.checkpoint().signer)
        assert statuses(forger, witness) == ("untrusted", "tampered")
        assert failure(forger) == "refused"
        witness.let_in(forger)
        assert failure(forger) == "conflict"
        assert statuses(forger, witness) == ("untrusted", "tampered")


def test_a_recovered_key_goes_on_once_it_is_let_in(audit, witness, tmp_path, monkeypatch):
    moved = backup(audit, tmp_path / "moved.db")
    with elsewhere(moved, monkeypatch, keys.generate().export()) as trail:
        trail.recover_key(audit.checkpoint().signer)
        assert (statuses(trail, witness), failure(trail)) == (("untrusted",) * 2, "refused")
        witness.let_in(trail)
        assert (failure(trail), statuses(trail, witness)) == (None, ("intact", "intact"))


@pytest.mark.parametrize("rotations", [1, 3])
def test_rotation_goes_on(location, witness, rotations):
    with Trail(location) as trail:
        witness.watch(trail)
        first = trail.checkpoint().signer
        for _ in range(2):
            for _ in range(rotations):
                trail.rotate_key()
            assert failure(trail) is None
            assert witness.size(trail) == trail.size - 1
        assert audited(trail, witness, asking=True, key=first).intact


def test_a_trail_made_anew_has_no_cosignature(witness, audit, tmp_path):
    with Trail(tmp_path / "new.db") as trail:
        trail.witnesses.add(witness.url, witness.key)
        assert (failure(trail), statuses(trail, witness)) == ("refused", ("untrusted",) * 2)


@pytest.mark.parametrize("genuine", [True, False])
def test_a_planted_cosignature_is_seen_through(forger, audit, witness, genuine):
    for _ in range(9):
        forger.log("payment", 9)
    [before] = forger.witnesses.status()
    planted = Cosignature.open(witness.folder.trails()[0].note, [before.key])
    if not genuine:
        checkpoint = forger.checkpoint()
        head = TreeHead(checkpoint.origin, checkpoint.size, checkpoint.root)
        note = sign_note(str(head), forger.keys.signers()[0]) + planted.note.split("\n")[-2] + "\n"
        planted = Cosignature(before.key, head, planted.time, note)
    assert forger.witnesses.keep(before, planted)
    assert audited(forger, witness).status == "tampered"


def test_damaged_storage_is_not_shown_to_the_witness_as_a_rewrite(audit, witness, path):
    for _ in range(3):
        audit.log("note")
    sql(path, "UPDATE records SET leaf = zeroblob(32) WHERE idx = 3")
    with pytest.raises(Tampered):
        audit.witnesses.sync()
    assert witness.folder.conflicts(audit.checkpoint().origin) == []


def test_a_bundle_has_the_first_cosignature_that_covers_it(audit, witness, tmp_path):
    def verdict():
        return verify_data(bundle(audit, run=run).to_dict(), tmp_path, witness=witness.key)

    with audit.run() as run:
        assert failure(audit) is None
        audit.log("note")
    assert "covers 2 of its records" in verdict().problems[0]
    assert "covers the first 1 of its records" in verdict().notes[-1]
    size = audit.size
    for _ in range(3):
        assert failure(audit) is None
        audit.log("note")
    assert [each.head.size for each in verdict().cosignatures] == [size]
    assert verdict().intact
    audit.annotate(size - 1, "checked")
    assert verdict().status == "untrusted"
    assert failure(audit) is None
    assert [each.head.size for each in verdict().cosignatures] == [size, audit.size - 1]


def test_an_erasure_in_a_bundle_needs_a_cosignature_too(audit, witness, tmp_path):
    def verdict():
        return verify_data(bundle(audit, index).to_dict(), tmp_path, witness=witness.key)

    index = audit.log("payment", 900).index
    assert (failure(audit), verdict().status) == (None, "intact")
    audit.erase(index, reason="Sealed on a copy that no witness sees")
    assert "covers its erasure" in verdict().problems[0]
    assert (failure(audit), verdict().status) == (None, "intact")


@pytest.mark.parametrize("hours", [0, 5])
def test_a_bundle_says_if_it_was_witnessed_late(audit, witness, tmp_path, monkeypatch, hours):
    record = audit.log("payment", 9)
    later = record.time.timestamp() + 3600 * hours
    monkeypatch.setattr("sealtrail.witness.cosigning.time", SimpleNamespace(time=lambda: later))
    assert failure(audit) is None
    verdict = verify_data(bundle(audit, record.index).to_dict(), tmp_path, witness=witness.key)
    assert (verdict.status, "Witnessed late" in verdict.notes[-1]) == ("intact", hours > 0)


def test_no_edit_of_a_cosigned_bundle_passes(audit, witness, tmp_path):
    audit.rotate_key()
    index = audit.log("note", "text").index
    assert failure(audit) is None
    made = bundle(audit, index).to_dict()
    assert verify_data(made, tmp_path, witness=witness.key)
    assert accepted_edits(made, tmp_path, witness=witness.key) == []


def test_a_manifest_keeps_its_format(audit, witness, tmp_path):
    with attest(audit.run(), tmp_path) as run:
        assert failure(audit) is None
    assert verify_file(run.manifest_path)
    assert verify_file(run.manifest_path, witness=witness.key).status == "untrusted"
