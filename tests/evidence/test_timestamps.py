import json
import random
import shutil
import ssl
import threading
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import pytest
from support.authority import Authority, serving
from support.command import python, sealtrail
from support.edits import each_edit, verify_data

from sealtrail import Capture, Trail
from sealtrail.errors import BadInput, NoTrail
from sealtrail.evidence import (
    TimestampFailed,
    attest,
    bundle,
    check_timestamps,
    timestamp,
    wait_for_timestamps,
)
from sealtrail.evidence.authority import Certificate
from sealtrail.trail import Draft

pytest.importorskip("rfc3161_client")
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture
def server(authority):
    with serving(authority.reply) as running:
        yield running


@pytest.fixture
def run(trail):
    with trail.run("refunds") as run:
        trail.log("note", "personal")
    return run


def test_a_stamp_is_sealed_and_openssl_verifies_it(trail, run, authority, server):
    note = trail.checkpoint().note
    record = timestamp(trail, server.url, certificate=authority.root)
    assert (record.kind, record.meta["size"], record.meta["checkpoint"]) == ("timestamp", 3, note)
    assert b"sealtrail" not in server.requests[0][1]
    (authority.folder / "note").write_bytes(note.encode())
    (authority.folder / "token").write_bytes(b64decode(record.meta["token"]))
    assert b"OK" in authority.openssl("ts -verify -data note -in token -CAfile root.pem")
    assert trail.verify()


def test_stamps_outlive_rotation_erasure_and_a_redactor(location, authority, server):
    with Trail(location, Capture(redactor=lambda _: "gone", redactor_id="all")) as trail:
        for _ in range(3):
            trail.log("note", "personal")
            timestamp(trail, server.url)
        trail.rotate_key()
        trail.erase(0)
        verdict = check_timestamps(trail, authority.root)
    assert verdict.intact
    assert verdict.notes[0].startswith("3 timestamps verify")
    assert verdict.notes[-1].startswith("The first 5 records existed by")


def test_only_the_given_certificate_counts(trail, run, authority, stranger, server):
    assert "no timestamp" in check_timestamps(trail, authority.root).problems[0]
    with pytest.raises(TimestampFailed, match="does not verify"):
        timestamp(trail, server.url, certificate=stranger.root)
    assert trail.size == 3
    timestamp(trail, server.url)
    assert check_timestamps(trail, stranger.root).status == "untrusted"
    with serving(stranger.reply) as second:
        timestamp(trail, second.url)
    verdict = check_timestamps(trail, stranger.root)
    assert verdict.intact
    assert "do not verify with that certificate: 1" in verdict.notes[0]


def test_a_certificate_is_read_however_it_was_saved(trail, run, authority, server, tmp_path):
    timestamp(trail, server.url)
    pem, path = authority.root.read_bytes(), tmp_path / "certificate"
    chain = (authority.folder / "tsa.pem").read_bytes() + pem
    der = authority.openssl("x509 -in root.pem -outform DER")
    for saved in b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"), chain, der:
        path.write_bytes(saved)
        assert check_timestamps(trail, path)
    path.write_bytes(b"not one")
    with pytest.raises(BadInput, match="no certificate"):
        check_timestamps(trail, path)


def test_an_old_token_cannot_date_new_records(trail, run, authority, server, tmp_path):
    """Even the key's holder cannot move a token, or its checkpoint, over later records."""
    old = timestamp(trail, server.url).meta
    late = trail.log("note", "made up later")
    for meta in old | {"size": 99}, old | {"checkpoint": trail.checkpoint().note}:
        trail.transact(lambda tx, meta=meta: tx.append(Draft.own("timestamp", meta)))
        verdict = verify_data(
            bundle(trail, late.index).to_dict(), tmp_path, tsa_cert=authority.root
        )
        assert verdict.status == "untrusted"


def test_a_stamp_of_other_records_is_tampering(trail, run, authority, server, tmp_path):
    with Trail(tmp_path / "other.db") as other:
        other.log("note")
        meta = timestamp(other, server.url).meta
    trail.transact(lambda tx: tx.append(Draft.own("timestamp", meta)))
    assert check_timestamps(trail, authority.root).status == "tampered"


def test_a_bundle_carries_the_stamps_that_cover_it(trail, authority, stranger, server, tmp_path):
    with trail.run() as run:
        timestamp(trail, server.url)
    covering = timestamp(trail, server.url)
    timestamp(trail, server.url)
    trail.annotate(0, "late")
    made = bundle(trail, run=run).to_dict()
    assert [entry["index"] for entry in made["timestamps"]] == [covering.index]
    assert "was not checked" in verify_data(made, tmp_path).notes[-1]
    verdict = verify_data(made, tmp_path, tsa_cert=authority.root)
    assert (verdict.intact, verdict.notes[-1][:34]) == (True, "The first 2 of its records existed")
    assert verify_data(made, tmp_path, tsa_cert=stranger.root).status == "untrusted"
    for where, edited in each_edit(made["timestamps"]):
        assert not verify_data(made | {"timestamps": edited}, tmp_path, tsa_cert=authority.root), (
            where
        )

    timestamp(trail, server.url)
    verdict = verify_data(bundle(trail, run=run).to_dict(), tmp_path, tsa_cert=authority.root)
    assert verdict.notes[-1].startswith("All of its records existed")


def test_a_damaged_token_never_gives_another_time(trail, run, authority, server):
    meta = timestamp(trail, server.url).meta
    token, note, rng = b64decode(meta["token"]), meta["checkpoint"].encode(), random.Random(3)
    certificate, refused = Certificate(authority.root), 0
    for at in range(len(token)):
        damaged = bytearray(token)
        damaged[at] ^= 1 << rng.randrange(8)
        try:
            assert certificate.time_of(bytes(damaged), note).isoformat() == meta["time"]
        except ValueError:
            refused += 1
    assert refused > len(token) * 0.8


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        (b"", 503, "HTTP status 503"),
        (b"<html>", 200, "not an RFC 3161"),
        (bytes.fromhex("30053003020102"), 200, "not granted"),
        (b"x" * 100_000, 200, "too long"),
    ],
    ids=range(4),
)
def test_a_bad_answer_seals_nothing(trail, run, answer, status, cause):
    with serving(lambda _: answer, status) as bad, pytest.raises(TimestampFailed, match=cause):
        timestamp(trail, bad.url)
    assert trail.size == 3


def test_a_replayed_answer_is_refused(trail, run, server):
    token = b64decode(timestamp(trail, server.url).meta["token"])
    with serving(lambda _: token) as bad, pytest.raises(TimestampFailed, match="another request"):
        timestamp(trail, bad.url)


def test_a_redirect_is_not_followed(trail, run, server):
    with serving(bytes, 302, [("Location", server.url)]) as moved, pytest.raises(TimestampFailed):
        timestamp(trail, moved.url)
    assert server.requests == []


def test_a_password_is_sent_and_not_kept(trail, run, server):
    record = timestamp(trail, server.url.replace("//", "//me:hunter%402@") + "?token=abc")
    assert b64decode(server.requests[0][0]["Authorization"].split()[1]) == b"me:hunter@2"
    assert record.name == f"127.0.0.1:{server.server_port}"


@pytest.mark.parametrize("address", ["", "example.com", "ftp://example.com", "http://", True])
def test_a_bad_address_is_refused_before_the_run(trail, address):
    with pytest.raises(BadInput, match="http"), attest(trail.run(), timestamp=address):
        pytest.fail("it ran")


def test_no_trail_is_made_to_be_stamped(trail, server):
    with pytest.raises(NoTrail):
        timestamp(trail, server.url)


def test_runs_go_on_while_the_authority_hangs(trail, authority):
    released = threading.Event()
    with serving(lambda query: released.wait(60) and authority.reply(query)) as slow:
        for _ in range(5):
            with attest(trail.run(), timestamp=slow.url):
                pass
        assert trail.size == 10
        released.set()
        assert wait_for_timestamps(60)
    assert len(slow.requests) <= 2
    assert list(trail.query("timestamp"))[-1].meta["size"] >= 10


def test_an_authority_that_is_down_is_only_a_warning(trail, caplog):
    with serving(bytes, 503) as down:
        with pytest.raises(KeyError), attest(trail.run(), timestamp=down.url):
            raise KeyError
        assert wait_for_timestamps(60)
    assert "was not timestamped" in caplog.text
    assert trail.verify().records == 2


def test_a_silent_authority_times_out(trail, run):
    released = threading.Event()
    with serving(lambda _: released.wait(60) and b"") as silent:
        with pytest.raises(TimestampFailed, match="timed out"):
            timestamp(trail, silent.url, timeout=0.05)
        released.set()


def test_a_short_script_gets_its_stamp_before_it_exits(location, authority, server):
    program = """
        import sys
        from sealtrail import Trail
        from sealtrail.evidence import attest, timestamps
        timestamps.EXIT_WAIT_SECONDS = 60
        with Trail(sys.argv[1]) as trail, attest(trail.run(), timestamp=sys.argv[2]):
            pass
    """
    done = python(program, location, server.url)
    assert done.returncode == 0
    with Trail(location) as trail:
        assert check_timestamps(trail, authority.root), done.stderr


def test_the_commands(location, run, authority, stranger, server):
    made = sealtrail("timestamp", location, "--tsa", server.url, "--json")
    assert json.loads(made.stdout)["size"] == 3
    checked = sealtrail("verify", location, "--tsa-cert", authority.root)
    assert (checked.returncode, "first 3 records existed by" in checked.stdout) == (0, True)
    assert sealtrail("verify", location, "--tsa-cert", stranger.root).returncode == 3
    with serving(bytes, 503) as down:
        failed = sealtrail("timestamp", location, "--tsa", down.url)
    assert (failed.returncode, "503" in failed.stderr) == (2, True)


def test_an_answer_that_is_not_strict_der_is_read(trail, run, authority, stranger):
    def indefinite(query):
        return b"\x30\x80" + authority.reply(query)[4:] + b"\0\0"

    with serving(indefinite) as server:
        timestamp(trail, server.url, certificate=authority.root)
    assert check_timestamps(trail, authority.root).intact
    assert not check_timestamps(trail, stranger.root).intact


PUBLIC = Path(__file__).parents[3] / "shared" / "vectors" / "rfc3161"


@pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"no public replies in {PUBLIC}")
def test_the_replies_of_public_authorities(stranger):
    chance = random.Random(2)
    for case in json.loads((PUBLIC / "replies.json").read_bytes()):
        token, message = (PUBLIC / f"{case['name']}.tsr").read_bytes(), case["message"].encode()
        root = Certificate(PUBLIC / f"{case['name']}.pem")
        stated = root.time_of(token, message)
        assert str(stated.date()) == case["date"]
        earlier = token.replace(f"{stated:%Y%m%d}".encode(), f"{stated:%Y%m}01".encode(), 1)
        for trusted, *given in [
            (root, token, b"another message"),
            (root, earlier, message),
            (Certificate(stranger.root), token, message),
        ]:
            with pytest.raises(ValueError, match=r"Mismatch|verifying"):
                trusted.time_of(*given)
        for _ in range(25):
            damaged = bytearray(token)
            damaged[chance.randrange(len(token))] ^= 1 << chance.randrange(8)
            with suppress(ValueError):  # A spare certificate is not signed, and may be damaged.
                assert root.time_of(bytes(damaged), message) == stated


def test_an_https_address_needs_a_certificate_that_is_trusted(path, authority, monkeypatch):
    authority.openssl(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=Server"
        " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem"
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.folder / "tls.pem", authority.folder / "tls.key")
    with Trail(path) as trail, serving(authority.reply, tls=context) as server:
        trail.log("note")
        with pytest.raises(TimestampFailed, match="certificate verify failed"):
            timestamp(trail, server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.folder / "tls.pem"))
        assert timestamp(trail, server.url).meta["size"] == 1
