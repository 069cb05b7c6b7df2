"""A trail of format 1, which every release must open whole. Its files are never made again."""

import gzip
import itertools
import json
from pathlib import Path

import pytest
from support.command import python
from support.stores import sql

from sealtrail import Gate, Memory, Trail
from sealtrail.errors import KeyProblem, StorageError
from sealtrail.proof.note import Signer
from sealtrail.trail.copy import copy

KEPT = Path(__file__).with_name("version-1")
FIRST_KEY, ROTATED_KEY = Signer("sealtrail", b"1" * 32), Signer("sealtrail", b"2" * 32)


@pytest.fixture
def kept(location, tmp_path, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_KEY", ROTATED_KEY.export())
    file = tmp_path / "kept.db"
    file.write_bytes(gzip.decompress((KEPT / "audit.db.gz").read_bytes()))
    if "://" in location:
        copy(file, location)
    with Trail(location if "://" in location else file) as trail:
        yield trail


def test_it_verifies_and_shows_all_that_it_showed(kept):
    shown = json.loads((KEPT / "shown.json").read_bytes())
    assert kept.verify(key=FIRST_KEY.verifier, since=shown["checkpoint"]).problems == []
    assert shown["summary"].items() <= kept.summary().items()
    lines = gzip.decompress((KEPT / "records.jsonl.gz").read_bytes()).splitlines()
    for line, record in zip(lines, kept.query(), strict=True):
        assert json.loads(line).items() <= record.to_dict().items()
    assert [item.content for item in Memory(kept).search("preferences")] == [
        "Prefers short answers"
    ]


def test_it_goes_on_with_its_totals_results_and_stops(kept):
    gate = Gate(kept, KEPT / "policy.cedar")
    assert gate.check("exporter", "export").outcome == "deny"
    assert gate.check("billing", "refund", {"order": "B-2", "amount": 210}).outcome == "approve"
    assert gate.check("billing", "refund", {"order": "B-2", "amount": 210.01}).outcome == "deny"

    @gate.guard(actor="billing")
    def refund(order, amount):
        return "paid now"

    assert (refund("B-1", 90), refund("B-2", 90)) == ("refunded B-1", "paid now")
    assert kept.verify(key=FIRST_KEY.verifier)


@pytest.fixture
def file(path, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_KEY", ROTATED_KEY.export())
    path.write_bytes(gzip.decompress((KEPT / "audit.db.gz").read_bytes()))
    return path


def through_indexes(trail):
    records = list(trail.query())
    queries = [{"since": records[len(records) // 2].time}]
    for field in ("kind", "run", "name", "actor", "outcome", "about"):
        queries += [{field: value} for value in dict.fromkeys(getattr(r, field) for r in records)]
    return [list(trail.query(**query)) for query in queries]


def test_only_a_writer_with_the_key_migrates_it(file, monkeypatch):
    before = file.read_bytes()
    with Trail(file) as trail:
        shown, checkpoint = through_indexes(trail), trail.checkpoint()
    with monkeypatch.context() as stranger:
        stranger.delenv("SEALTRAIL_KEY")
        with Trail(file) as trail, pytest.raises(KeyProblem):
            trail.ready()
    assert file.read_bytes() == before
    with Trail(file) as reader, Trail(file) as trail:
        assert reader.size
        trail.ready()
        assert "\nsealtrail/2 " in str(trail.checkpoint())
        assert sql(file, "SELECT count(*) FROM lookup") == [(checkpoint.size,)]
        assert through_indexes(reader) == shown
        assert trail.verify(key=FIRST_KEY.verifier, since=checkpoint).problems == []


def test_a_migration_survives_a_kill_before_any_statement(file):
    program = """
        import itertools, os, signal, sqlite3, sys
        from sealtrail import Trail
        connect, statements = sqlite3.connect, itertools.count()
        def strike(_):
            if next(statements) == int(sys.argv[2]):
                os.kill(os.getpid(), signal.SIGKILL)
        def watched(name, **options):
            connection = connect(name, **options)
            if name != ":memory:":
                connection.execute("PRAGMA cache_size = 1")  # So that half of it reaches the disk.
                connection.set_trace_callback(strike)
            return connection
        sqlite3.connect = watched
        Trail(sys.argv[1]).ready()
        os._exit(0)
    """
    with Trail(file) as trail:
        shown = through_indexes(trail)
    for statement in itertools.count(10, 2):
        code = python(program, file, str(statement)).returncode
        with Trail(file) as trail:
            assert trail.verify().problems == []
            assert through_indexes(trail) == shown
            migrated = "\nsealtrail/2 " in str(trail.checkpoint())
        if migrated:
            break
        assert code == -9
    assert statement > 30


def test_a_newer_format_is_refused_as_that(location, monkeypatch):
    with monkeypatch.context() as newer, Trail(location) as trail:
        newer.setattr("sealtrail.proof.checkpoint.FORMAT", 3)
        trail.log("n")
    sql(location, "CREATE TABLE novelty (n int)")
    with Trail(location) as trail:
        for use in (trail.ready, trail.verify, trail.summary):
            with pytest.raises(StorageError, match="format 3; upgrade"):
                use()
