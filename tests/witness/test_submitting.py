"""What a trail's writers do for its witnesses, unasked."""

import asyncio
import random
import socket
import threading
import time
from contextlib import suppress

import pytest
from support.authority import serving
from support.command import python, start_python
from support.witnesses import submitters_ended, until, witness_in

from sealtrail import Trail
from sealtrail.errors import BadInput, KeyProblem
from sealtrail.evidence import with_witnesses
from sealtrail.proof.cosignature import Cosignature, Submission, WitnessKey
from sealtrail.proof.note import Signer
from sealtrail.trail import witness_submitter

LIAR = Signer("liar", b"l" * 32)


def status(trail, name="auditor"):
    return next(each for each in trail.witnesses.status() if each.name == name)


@pytest.mark.usefixtures("_quick")
def test_a_commit_is_witnessed_and_then_the_trail_rests(location, witness):
    with Trail(location) as trail:
        witness.watch(trail)
        index = trail.log("note").index
        until(submitters_ended)
        found = status(trail)
        assert (found.size > index, found.behind, found.lag, found.failure) == (True, 0, 0, None)
        at_rest = trail.size, witness.requests
        for _ in range(3):
            trail.ready()
            trail.close()
        assert (trail.size, witness.requests) == at_rest
        trail.witnesses.sync()
        assert (trail.size, witness.requests) == (at_rest[0], at_rest[1] + 1)
        assert trail.verify()


def test_the_end_of_a_run_does_not_wait_for_more_records(audit, monkeypatch, path):
    audit.close()
    monkeypatch.setattr(witness_submitter, "INTERVAL_SECONDS", 10**6)
    monkeypatch.setattr(witness_submitter, "since_cosigned", lambda *_: 10**7)
    with audit.run():
        audit.log("note")
    until(lambda: not status(audit).behind)


def test_a_trail_with_no_witness_starts_nothing(path, monkeypatch):
    monkeypatch.setattr(witness_submitter.Submitter, "__init__", None)
    with Trail(path) as trail, trail.run():
        trail.log("note")
    assert trail.witnesses.status() == trail.witnesses.sync() == []


@pytest.mark.usefixtures("_by_hand")
def test_readers_never_submit(audit, witness, path):
    audit.close()
    audit.log("note")
    requests = witness.requests
    program = "import sealtrail, sys; t = sealtrail.Trail(sys.argv[1]); t.verify(); list(t.query())"
    assert python(program, path).returncode == 0
    assert (witness.requests, status(audit).behind) == (requests, 1)


PATIENT = """
import multiprocessing, sys
from sealtrail import Trail
from sealtrail.trail import witness_submitter
witness_submitter.CLOSE_SECONDS = 30
trail = Trail(sys.argv[1])
"""


@pytest.mark.parametrize(
    "ending",
    [
        "trail.log('last')",
        "trail.log('last', wait=False)",
        "import atexit; atexit.register(trail.log, 'last')",
        "trail.log('note'); p = multiprocessing.get_context('fork').Process(target=trail.log,"
        " args=['last']); p.start(); p.join(); import os; os._exit(0)",
    ],
    ids=["exit", "queued", "in atexit", "forked worker"],
)
def test_a_process_has_its_last_records_witnessed(audit, witness, path, ending):
    audit.close()
    done = python(PATIENT + ending, path)
    assert done.returncode == 0, done.stderr
    [last] = audit.query("last")
    assert witness.size(audit) > last.index


@pytest.mark.usefixtures("_quick")
def test_a_hanging_witness_holds_up_neither_calls_nor_other_witnesses(audit):
    asked, release = threading.Event(), threading.Event()
    with serving(lambda _: asked.set() or (release.wait() and b"")) as hanging:
        audit.witnesses.add(hanging.url, WitnessKey.of(LIAR))
        asked.wait()
        with audit.run():
            audit.log("note")
            asyncio.run(audit.atransact(lambda tx: tx.append(audit.draft("note"))))
        until(lambda: not status(audit).behind)
        assert status(audit, "liar").size == 0
        release.set()
        audit.close()


def test_exit_does_not_wait_for_a_hanging_witness(path):
    release = threading.Event()
    with serving(lambda _: release.wait() and b"") as hanging:
        program = """
            import sealtrail, sys
            sealtrail.Trail(sys.argv[1]).witnesses.add(*sys.argv[2:])
        """
        done = python(program, path, hanging.url, WitnessKey.of(LIAR))
        release.set()
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


@pytest.mark.usefixtures("_quick")
def test_the_next_submission_covers_an_outage(audit, witness, tmp_path, caplog):
    witness.stop()
    for _ in range(3):
        audit.log("note")
        audit.close()
    failed = status(audit)
    assert (failed.failure.cause, failed.behind, failed.lag > 0) == ("unreachable", 4, True)
    assert caplog.text.count("is not being witnessed") == 1
    audit.log("note")
    with witness_in(tmp_path / "witness", port=witness.server_address[1]):
        until(submitters_ended)
    assert (status(audit).behind, status(audit).failure) == (0, None)


def cosign(request, signer=LIAR, seconds=None, change=str):
    text = change(str(Submission.parse(request.decode()).head))
    return Cosignature.line(text, signer, int(time.time()) if seconds is None else seconds).encode()


LIES = {
    "nothing": (200, lambda _: b""),
    "markup": (200, lambda _: b"<script>\x1b[2J\xff</script>\n"),
    "too much": (200, lambda request: cosign(request) * 5000),
    "another key": (200, lambda request: cosign(request, Signer("liar", b"x" * 32))),
    "another tree": (200, lambda request: cosign(request, change=lambda text: f"x{text}")),
    "a longer note": (200, lambda request: b"\n" + cosign(request)),
    "no time": (200, lambda request: cosign(request, seconds=0)),
    "next year": (200, lambda request: cosign(request, seconds=int(time.time()) + 10**8)),
    "an error": (500, cosign),
    "a redirect": (307, cosign),
    "ever another size": (409, lambda request: b"0\n" if request.startswith(b"old 1") else b"1\n"),
}


@pytest.mark.usefixtures("_by_hand")
@pytest.mark.parametrize("lie", LIES)
def test_a_false_answer_is_not_kept_and_cannot_make_the_trail_grow(path, lie):
    code, reply = LIES[lie]
    with Trail(path) as trail, serving(reply, code) as liar:
        trail.witnesses.add(liar.url, WitnessKey.of(LIAR))
        for _ in range(3):
            [found] = trail.witnesses.sync()
            assert (found.size, found.failure.cause) == (0, "unreachable")
            assert "script" not in found.failure.message
        assert [record.kind for record in trail.query()] == ["witness.add", "witness.failure"]


@pytest.mark.usefixtures("_by_hand")
def test_an_answer_that_trickles_in_is_given_up(path):
    def trickle():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nPadding: ")
            while True:
                connection.sendall(b"x")
                time.sleep(0.01)

    with Trail(path) as trail, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        trail.witnesses.add(f"http://127.0.0.1:{listener.getsockname()[1]}", WitnessKey.of(LIAR))
        assert trail.witnesses.sync(timeout=0.2)[0].failure.cause == "unreachable"


@pytest.mark.usefixtures("_by_hand")
def test_a_true_answer_is_kept_without_its_other_lines(path):
    other = Signer("other", b"o" * 32)
    with Trail(path) as trail, serving(lambda r: cosign(r, other) + cosign(r)) as honest:
        trail.witnesses.add(honest.url, WitnessKey.of(LIAR))
        assert trail.witnesses.sync()[0].size == 1
        assert "other" not in trail.get(1).meta["note"]
        assert honest.requests[0][1].decode().split("\n\n")[1].count("\n") == 2  # No extension.


WORKER = (
    PATIENT
    + """
import time
print(flush=True)
sys.stdin.readline()
for _ in range(60):
    with trail.run():
        time.sleep(0.05)
"""
)


def test_a_fleet_submits_about_as_often_as_one_worker(audit, witness, path):
    audit.close()
    before = witness.requests
    workers = [start_python(WORKER, path, stdin=-1) for _ in range(6)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait() for worker in workers] == [0] * 6
    assert not status(audit).behind
    # The trail's own times say how many intervals the work lasted on this machine.
    times = [record.time for record in audit.query("run.end")]
    intervals = (times[-1] - times[0]).total_seconds() / witness_submitter.INTERVAL_SECONDS
    assert witness.requests - before <= 2 * intervals + 6


@pytest.mark.usefixtures("_quick")
def test_another_worker_takes_over_from_one_that_died(audit, witness, path, monkeypatch):
    audit.close()
    monkeypatch.setattr(witness_submitter, "_TAKEOVER_SECONDS", (0.1, 0.2))
    with monkeypatch.context() as held:
        held.setattr(witness_submitter, "since_cosigned", lambda *_: 0)  # It may not submit yet.
        audit.log("note")
        python(f"{PATIENT}trail.log('last'); import os; os._exit(0)", path)
    until(submitters_ended)
    assert not status(audit).behind


@pytest.mark.usefixtures("_by_hand")
def test_choosing_witnesses(path, tmp_path):
    key, url = WitnessKey.of(LIAR), "https://witness.example/a"
    (file := tmp_path / "key").write_text(f'\ufeff# Legal\r\n "{key}" \r\n\r\n', "utf-8")
    with Trail(path) as trail:
        assert trail.witnesses.add(f" {url}/add-checkpoint ", file)
        assert not trail.witnesses.add(f"{url}/", str(key))
        assert trail.witnesses.add(f"{url}/moved", key)
        assert [each.url for each in trail.witnesses.status()] == [f"{url}/moved"]
        for bad in (
            "witness.example",
            "ftp://a",
            "https://a/\nb",
            "https://u:p@a",
            "https://a?t=1",
        ):
            with pytest.raises(BadInput, match="address"):
                trail.witnesses.add(bad, key)
        for bad in ("", "absent.vkey", str(LIAR.verifier), LIAR.export(), f"{key} {key}"):
            with pytest.raises(KeyProblem, match="not a witness's verifier key") as refusal:
                trail.witnesses.add(url, bad)
            assert LIAR.export()[-20:] not in str(refusal.value)
        for n in range(15):
            trail.witnesses.add(url, WitnessKey.of(Signer(f"w{n}", b"w" * 32)))
        with pytest.raises(BadInput, match="at most 16"):
            trail.witnesses.add(url, WitnessKey.of(Signer("one-more", b"w" * 32)))
        trail.witnesses.remove(key)
        with pytest.raises(BadInput, match="no witness of this trail"):
            trail.witnesses.remove(key)
        assert len(trail.witnesses.status()) == 15


def test_writers_that_are_killed_never_look_like_a_rewrite(location, witness):
    program = f"""{PATIENT}
witness_submitter.INTERVAL_SECONDS = witness_submitter._TICK_SECONDS = 0.002
while True:
    trail.log("note")
    print(trail.witnesses.status()[0].size, flush=True)
"""
    chance = random.Random(8)
    with Trail(location) as trail:
        witness.watch(trail)
        trail.close()
        for _ in range(3):
            writers = [start_python(program, location) for _ in range(2)]
            for writer in writers:
                cosigned, wanted = set(), chance.randrange(3, 8)
                while len(cosigned) < wanted:
                    cosigned.add(int(writer.stdout.readline()))
                writer.kill()
                writer.communicate()
        assert [(each.failure, each.behind) for each in trail.witnesses.sync()] == [(None, 0)]
        assert not any(trail.query("witness.failure"))
        assert witness.folder.conflicts(trail.checkpoint().origin) == []
        assert with_witnesses(trail.verify(), trail, witness.key, witness.url).intact
