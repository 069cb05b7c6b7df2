import json
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support.command import python, sealtrail
from support.witnesses import backup, elsewhere, until

from sealtrail import Trail
from sealtrail.evidence import bundle, verify_file, with_witnesses

pytestmark = pytest.mark.usefixtures("_by_hand")


def run(code, *arguments, **options):
    done = sealtrail(*arguments, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
    return done.stdout + done.stderr


def test_from_no_witness_to_a_verdict(witness, path, tmp_path):
    folder = tmp_path / "witness"
    with Trail(path) as trail:
        trail.log("note")
    assert run(0, "witness", "init", folder) == f"{witness.key}\n"
    assert "has no witness" in run(2, "witness", "sync", path)
    assert "no cosignature" in run(3, "verify", path, "--witness", witness.key)
    told = run(0, "witness", "add", path, witness.url, witness.key)
    assert "does not know this trail" in run(2, "witness", "sync", path)
    command = shlex.split(told.partition("runs: sealtrail ")[2].splitlines()[0])
    run(0, *(folder if word == "FOLDER" else word for word in command))
    assert "Witnessed up to record 2 by auditor" in run(0, "witness", "sync", path)
    asked = "--witness", witness.key, "--witness-url", witness.url
    [found] = json.loads(run(0, "verify", path, *asked, "--json"))["witnesses"]
    assert (found["key"], found["size"]) == (witness.key, 3)
    assert "3 records, cosigned at" in run(0, "witness", "status", folder)
    assert "Give that beside its address" in run(2, "verify", path, *asked[2:])
    witness.stop()
    assert "cannot be reached" in run(2, "witness", "sync", path)
    assert "cannot be reached" in run(2, "verify", path, *asked)
    assert json.loads(run(0, "witness", "status", path, "--json"))[0]["behind"] == 0


def test_the_command_that_lets_in_a_restore_closes_the_old_origin(audit, witness, path, tmp_path):
    folder, old = tmp_path / "witness", audit.checkpoint()
    saved = tmp_path / "saved.checkpoint"
    saved.write_bytes(old.note.replace("\n", "\r\n").encode("utf-8-sig"))
    assert f"Let in already: {old.origin}" in run(0, "witness", "allow", folder, saved, old.signer)
    with Trail(backup(audit, tmp_path / "restored.db")) as restored:
        restored.restore()
        [refused] = restored.witnesses.sync()
    _, *words = shlex.split(refused.failure.message.partition("witness allow ")[2])
    assert f"again with --replaces {old.origin}" in run(0, "witness", "allow", folder, *words[:2])
    assert f"Closed: {old.origin}, with 2 records" in run(0, "witness", "allow", folder, *words)
    assert "in this one's place" in run(1, "witness", "sync", path)


def test_a_conflict_is_shown_on_both_sides(audit, witness, tmp_path, monkeypatch):
    old = backup(audit, tmp_path / "old.db")
    audit.log("payment", 900)
    audit.witnesses.sync()
    with elsewhere(old, monkeypatch, audit.keys.signers()[0].export()) as forger:
        forger.log("payment", 9)
        assert "sealtrail restore" in run(1, "witness", "sync", old)
    [held] = json.loads(run(0, "witness", "status", tmp_path / "witness", "--json"))["trails"]
    assert held["conflicts"][0]["proved"] is True


def test_prove_gets_a_cosignature_when_it_can_and_seals_nothing(audit, witness, path, tmp_path):
    def prove(name, **options):
        said = run(0, "prove", path, "--run", "last", "-o", tmp_path / name, **options)
        return said, verify_file(tmp_path / name, witness=witness.key).status

    with audit.run():
        audit.log("note")
    size = audit.size
    said, status = prove("keyless.json", env={"SEALTRAIL_HOME": tmp_path / "reader"})
    assert ("needs the trail's key" in said, status) == (True, "untrusted")
    said, status = prove("fresh.json")
    assert ("covers all of its records" in said, status) == (True, "intact")
    run(0, *shlex.split(said.partition("To check it: sealtrail ")[2]), "--witness-url", witness.url)
    witness.stop()
    said, status = prove("late.json")
    assert ("No fresh cosignature" in said, "exits 3" in said, status) == (True, True, "untrusted")
    assert audit.size == size


def test_the_example_is_caught():
    example = Path(__file__).parents[2] / "examples" / "witness_rewrite.py"
    done = python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", example)
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert [word for word in verdicts if word.isupper()] == ["INTACT", "INTACT", "TAMPERED"]


OUTSIDER = shutil.which(os.environ.get("SEALTRAIL_TEST_WITNESS", "aics-witness"))


@pytest.mark.skipif(
    not (OUTSIDER or os.environ.get("SEALTRAIL_TEST_WITNESS")), reason="needs aics-witness"
)
def test_a_witness_that_we_did_not_write(path, tmp_path, monkeypatch):
    def outsider(*arguments):
        done = subprocess.run([OUTSIDER, *arguments], cwd=tmp_path, capture_output=True, check=True)
        return done.stdout.decode()

    with Trail(path) as trail, socket.create_server(("127.0.0.1", 0)) as free:
        trail.log("note")
        address = f"127.0.0.1:{free.getsockname()[1]}"
        free.close()
        said = outsider("init", "--name", "outside.example/w1")
        key = next(word for word in said.split() if word.startswith("outside.example/w1+"))
        checkpoint, url = trail.checkpoint(), f"http://{address}"
        outsider("add-log", "--origin", checkpoint.origin, "--vkey", str(checkpoint.signer))
        trail.witnesses.add(url, key)
        with subprocess.Popen([OUTSIDER, "serve", "--listen", address], cwd=tmp_path) as server:
            try:
                until(lambda: server.poll() is not None or not trail.witnesses.sync()[0].failure)
                old = backup(trail, tmp_path / "old.db")
                for records in (1, 2, 61, 700):
                    for _ in range(records):
                        trail.log("note", wait=False)
                    assert trail.witnesses.sync()[0].size == trail.size - 1
                assert with_witnesses(trail.verify(), trail, key, url).intact
                assert verify_file(bundle(trail, 5).write(tmp_path / "b.json"), witness=key)
                with elsewhere(old, monkeypatch, trail.keys.signers()[0].export()) as forger:
                    for _ in range(800):
                        forger.log("forged", wait=False)
                    assert forger.witnesses.sync()[0].failure.cause == "conflict"
                    assert with_witnesses(forger.verify(), forger, key, url).status == "tampered"
                trail.rotate_key()
                assert trail.witnesses.sync()[0].failure.cause == "refused"
            finally:
                server.kill()
