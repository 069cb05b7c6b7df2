"""Our witness, spoken to as any log would."""

import json
import random
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from sealtrail.errors import BadInput
from sealtrail.outbound import PostFailed, request
from sealtrail.proof.checkpoint import Checkpoint, KeyChange
from sealtrail.proof.cosignature import Cosignature, Submission, TreeHead, checkpoint_path
from sealtrail.proof.merkle import Frontier, consistency_path, leaf_hash
from sealtrail.proof.note import Signer, sign_note
from sealtrail.witness import WitnessFolder, folder, server

ORIGIN = "example.com/log"
KEY, NEW, STRANGER = (Signer("log", bytes([n]) * 32) for n in range(3))
LEAVES = [leaf_hash(b"%d" % n) for n in range(400)]
FORK = [*LEAVES[:2], leaf_hash(b"rewritten"), *LEAVES[3:]]


def root(leaves):
    (tree := Frontier()).extend(leaves)
    return tree.root()


def proof(old, size, leaves=LEAVES):
    return [root(leaves[a:b]) for a, b in consistency_path(old, size)]


def submission(old, size, leaves=LEAVES, key=KEY, origin=ORIGIN):
    note = sign_note(str(TreeHead(origin, size, root(leaves[:size]))), key)
    return Submission(old, proof(old, size, leaves), note)


def send(url, body, path="/add-checkpoint"):
    status, reply = request(
        url + path, 60, 2**20, body if type(body) is bytes else str(body).encode()
    )
    return status, reply.decode()


def newest(url, key):
    status, reply = request(url + checkpoint_path(ORIGIN), 60, 2**20)
    return Cosignature.open(reply.decode(), [key]).head.size if status == 200 else None


@pytest.fixture
def url(witness):
    witness.folder.allow(ORIGIN, KEY.verifier)
    assert newest(witness.url, witness.folder.key) is None
    assert send(witness.url, submission(0, 5))[0] == 200
    return witness.url


def test_it_cosigns_what_extends_and_serves_the_newest(witness, url):
    status, line = send(url, sent := submission(5, 9))
    cosigned = Cosignature.open(sent.note + line, [witness.folder.key])
    assert (status, cosigned.head.size, line.count("\n")) == (200, 9, 1)
    assert request(url + checkpoint_path(ORIGIN), 60, 2**20) == (200, cosigned.note.encode())
    assert send(url, submission(9, 9))[0] == 200


def test_extension_lines_and_strangers_signatures_are_let_through(witness, url):
    note = Checkpoint.sign(ORIGIN, 6, root(LEAVES[:6]), b"s" * 32, KEY).note
    note += f"— large {'A' * 6600}\n" * 16
    status, line = send(url, Submission(5, proof(5, 6), note))
    assert (status, Cosignature.open(note + line, [witness.folder.key]).head.size) == (200, 6)
    assert "large" not in witness.folder.held(ORIGIN).note


GOOD = submission(5, 9)
REFUSED = {
    "an unknown origin": (404, submission(0, 5, origin="example.com/other")),
    "a stranger's key": (403, submission(5, 9, key=STRANGER)),
    "a wrong signature": (403, replace(GOOD, note=GOOD.note.replace("\n9\n", "\n8\n"))),
    "an old size above the size": (400, replace(GOOD, old_size=10)),
    "a stale old size": (409, submission(3, 9)),
    "starting over": (409, submission(0, 9, FORK)),
    "an older checkpoint": (409, submission(3, 3)),
    "no proof": (422, replace(GOOD, proof=[])),
    "a fork": (422, submission(5, 9, FORK)),
    "another root": (422, submission(5, 5, FORK)),
    "a proof for no growth": (422, replace(submission(5, 5), proof=GOOD.proof)),
    "64 hashes": (400, replace(GOOD, proof=[LEAVES[0]] * 64)),
    "a short hash": (400, replace(GOOD, proof=[b"short"])),
    "a leading zero": (400, str(GOOD).replace("old 5", "old 05")),
    "Windows line ends": (400, str(GOOD).replace("\n", "\r\n")),
    "a size past 2**63": (400, str(GOOD).replace("\n9\n", f"\n{2**64}\n")),
    "no UTF-8": (400, b"old 5\n\n\xff\n"),
    "nothing": (400, b""),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_has_the_status_of_the_protocol_and_moves_nothing(witness, url, case):
    expected, body = REFUSED[case]
    status, reply = send(url, body)
    assert status == expected
    assert (reply == "5\n") == (status == 409)
    assert "—" not in reply
    assert newest(url, witness.folder.key) == 5


def test_a_first_checkpoint_needs_no_proof_and_an_empty_one_the_empty_root(witness):
    witness.folder.allow(ORIGIN, KEY.verifier)
    false_root = Submission(0, [], sign_note(str(TreeHead(ORIGIN, 0, LEAVES[0])), KEY))
    assert send(witness.url, false_root)[0] == 422
    assert send(witness.url, replace(submission(0, 5), proof=LEAVES[:1]))[0] == 422
    assert send(witness.url, submission(0, 0))[0] == send(witness.url, submission(0, 5))[0] == 200
    assert witness.folder.conflicts(ORIGIN) == []


def test_no_damaged_request_moves_it_elsewhere(witness, url):
    chance, sound = random.Random(3), str(GOOD).encode()
    for _ in range(300):
        data = bytearray(sound)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        assert send(url, bytes(data))[0] in (400, 403, 404, 409, 422)
    assert newest(url, witness.folder.key) == 5


def test_conflicts_are_kept_once_each_and_cannot_be_pushed_out(witness, url, monkeypatch):
    monkeypatch.setattr(folder, "MAX_CONFLICTS", 3)
    for size in (6, 6, 7, 8, 9, 10):
        assert send(url, submission(5, size, FORK))[0] == 422
    assert send(url, same_size := submission(0, 5, FORK))[0] == 409
    assert send(url, submission(5, 5, FORK, key=STRANGER))[0] == 403
    kept = witness.folder.conflicts(ORIGIN)
    assert [(each.size, each.proved) for each in kept] == [(6, 0), (7, 0), (8, 0), (5, 1)]
    assert (kept[-1].request, kept[-1].held) == (str(same_size), witness.folder.held(ORIGIN).note)


def rotation(old=KEY, new=NEW, at=6, size=9, leaves=LEAVES, lost=False):
    after = Checkpoint.sign(ORIGIN, at, root(leaves[:at]), b"s" * 32, old)
    note = KeyChange.sign(after, None if lost else old, new)
    return str(Submission(at, proof(at, size, leaves), note))


def rotate(url, *parts):
    return send(url, json.dumps(list(map(str, parts))), "/rotate-key")[0]


def test_a_rotation_retires_the_old_key(witness, url):
    by_new = submission(5, 9, key=NEW)
    assert send(url, by_new)[0] == 403
    assert rotate(url, rotation(), by_new) == 200
    assert rotate(url, rotation(), submission(9, 9, key=NEW)) == 200
    assert send(url, submission(9, 10))[0] == 403
    assert rotate(url, rotation(NEW, KEY, 9, 10), submission(9, 10)) == 403
    with pytest.raises(BadInput, match="handed this trail on"):
        witness.folder.allow(ORIGIN, KEY.verifier)
    assert send(url, submission(9, 10, key=NEW))[0] == 200


@pytest.mark.parametrize(
    ("status", "parts"),
    [
        (403, [rotation(lost=True), submission(5, 9, key=NEW)]),
        (403, [rotation(old=STRANGER), submission(5, 9, key=NEW)]),
        (403, [rotation(leaves=FORK), submission(5, 9, key=NEW)]),
        (403, [rotation(), submission(5, 9, key=STRANGER)]),
        (403, ["old 1\n\n", submission(5, 9, key=NEW)]),
        (422, [rotation(leaves=FORK), submission(5, 9, FORK, NEW)]),
        (400, []),
    ],
    ids=["lost", "another's", "of another trail", "unsigned", "empty", "rewriting", "nothing"],
)
def test_no_other_change_of_key_is_followed(url, status, parts):
    assert rotate(url, *parts) == status
    assert send(url, GOOD)[0] == 200


def test_racing_servers_cosign_one_of_two_histories(witness, url, tmp_path):
    with (
        closing(WitnessFolder(tmp_path / "witness")) as same,
        server.WitnessServer(same) as second,
        ThreadPoolExecutor(8) as pool,
    ):
        threading.Thread(target=second.serve_forever, args=(0.01,), daemon=True).start()
        leaves = LEAVES[:5]
        for _ in range(15):
            rivals = [[*leaves, *LEAVES[n : n + 1 + n % 2]] for n in range(8)]
            bodies = [submission(len(leaves), len(each), each) for each in rivals]
            statuses = [status for status, _ in pool.map(send, [url, second.url] * 4, bodies)]
            assert sorted(statuses) == [200] + [409] * 7
            leaves = rivals[statuses.index(200)]
            assert same.held(ORIGIN).root == root(leaves)
        second.shutdown()


def test_it_never_goes_back_on_an_answer_when_it_is_killed(tmp_path):
    with closing(WitnessFolder.create(tmp_path)) as kept:
        kept.allow(ORIGIN, KEY.verifier)
    command = [sys.executable, "-m", "sealtrail", "witness", "serve", tmp_path, "--port", "0"]
    chance, answered = random.Random(5), 0
    for _ in range(5):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            url = process.stdout.readline().strip()
            size = newest(url, kept.key) or 0
            assert answered <= size <= answered + 1
            killer = threading.Timer(chance.uniform(0.005, 0.04), process.kill)
            with suppress(PostFailed):
                for sent in range(70):
                    status, line = send(url, submission(size, size + 1))
                    if not line.endswith("\n"):  # It died in the middle of this answer.
                        break
                    assert status == 200
                    answered = size = size + 1
                    if sent == 0:
                        killer.start()
        assert process.returncode == -signal.SIGKILL
    assert answered >= 5


def exchange(witness, data):
    """All that the server says, until it hangs up."""
    with socket.create_connection(witness.server_address) as connection, suppress(ConnectionError):
        connection.sendall(data)
        return b"".join(iter(lambda: connection.recv(4096), b""))
    return b""


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (b"Content-Length: 131073", b"413"),
        (b"Content-Length: -1", b"411"),
        (b"Content-Length: 1\r\nContent-Length: 2", b"411"),
        (b"Transfer-Encoding: chunked", b"411"),
        (b"Padding: " + b"x" * 20_000, b""),
    ],
    ids=["large", "negative", "two lengths", "chunked", "long headers"],
)
def test_a_request_past_a_limit_is_refused_unread(witness, url, headers, status):
    reply = exchange(witness, b"POST /add-checkpoint HTTP/1.1\r\n%b\r\n\r\n" % headers)
    assert reply[9:12] == status
    assert send(url, GOOD)[0] == 200


def test_a_request_that_never_ends_gives_up_its_place(witness, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.05)
    assert exchange(witness, b"POST /add-checkpoint HTTP/1.1\r\nContent-Length: 9\r\n\r\n") == b""


def test_one_connection_carries_several_requests(witness, url):
    post = b"POST /add-checkpoint HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b"
    bodies = [str(submission(size, size + 1)).encode() for size in (5, 6)]
    data = b"".join(post % (len(body), body) for body in bodies) + b"GET / HTTP/1.0\r\n\r\n"
    assert exchange(witness, data).count(b"200 OK") == 2


def test_its_key_is_private_and_never_replaced(witness, tmp_path):
    assert {stat.S_IMODE(f.stat().st_mode) for f in (tmp_path / "witness").iterdir()} == {0o600}
    with closing(WitnessFolder.create(tmp_path / "witness")) as again:
        assert again.key == witness.folder.key
    with pytest.raises(BadInput, match="holds the witness auditor"):
        WitnessFolder.create(tmp_path / "witness", "another")
    with pytest.raises(BadInput, match="holds no witness"):
        WitnessFolder(tmp_path)
