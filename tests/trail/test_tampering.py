"""Edits made to the file without the key."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.command import sealtrail
from support.stores import sql

from sealtrail import Provenance, Trail
from sealtrail.errors import Tampered
from sealtrail.store.sqlite_layout import FILL_LOOKUP
from sealtrail.trail.record import LEAF, seal_entry


@pytest.fixture(autouse=True)
def filled(path):
    with Trail(path) as trail:
        with trail.run("nightly"):
            for n in range(1, 149):
                source = Provenance("https://example.com") if n % 5 == 0 else None
                fields = {"name": f"name {n % 3}", "actor": f"agent {n % 40}", "meta": {"n": n}}
                trail.log("document", f"text {n}", **fields, provenance=source, wait=False)
        trail.erase(20, reason="asked")
    sql(path, FILL_LOOKUP.replace("WHERE", "WHERE idx < 100 AND"))  # As in a longer trail.


def edit(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def verify(path):
    with Trail(path) as trail:
        return trail.verify()


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("UPDATE records SET body = x'7b7d' WHERE idx = 5", "record 5: content edited"),
        ("UPDATE records SET body = CAST(body AS TEXT) WHERE idx = 5", "record 5: content edited"),
        ("UPDATE records SET salt = zeroblob(16) WHERE idx = 5", "record 5: content edited"),
        ("UPDATE records SET salt = x'', body = x'' WHERE idx = 5", "record 5: content removed"),
        (
            "UPDATE records SET body = CAST(salt || body AS BLOB), salt = x'' WHERE idx = 140",
            "record 140: content edited",
        ),
        ("UPDATE records SET body = x'7b7d' WHERE idx = 149", "record 149: content edited"),
        ("UPDATE records SET digest = zeroblob(32) WHERE idx = 5", "record 5: fields edited"),
        ("UPDATE records SET name = 'other' WHERE idx = 5", "record 5: fields edited"),
        ("UPDATE records SET name = CAST(name AS BLOB) WHERE idx = 5", "record 5: fields edited"),
        ("UPDATE records SET name = CAST(x'ff' AS TEXT) WHERE idx = 5", "to 150: cannot be read"),
        ("UPDATE records SET time = time + 1 WHERE idx = 5", "record 5: fields edited"),
        ("UPDATE records SET provenance = 'valid' WHERE idx = 5", "record 5: fields edited"),
        ("UPDATE records SET leaf = NULL WHERE idx = 5", "record 5: fields edited"),
        ("DELETE FROM records WHERE idx BETWEEN 5 AND 9", "records 5 to 9: deleted"),
        ("DELETE FROM records WHERE idx > 140", "records 141 to 150: cut off the end"),
        (
            "UPDATE records SET idx = -idx WHERE idx IN (5, 6);"
            "UPDATE records SET idx = 11 + idx WHERE idx < 0",
            "records 5 to 6: fields edited, or moved",
        ),
        ("INSERT INTO records (idx, kind) VALUES (151, 'forged')", "record 151: inserted"),
        ("INSERT INTO records (idx, kind) VALUES (-4, 'forged')", "record -4: inserted"),
        (
            "UPDATE tree SET hash = zeroblob(32) WHERE id = 191",
            "records 64 to 127: the stored hash",
        ),
        ("INSERT INTO tree VALUES (1, x'00')", "added to the tree"),
        ("DELETE FROM state WHERE path LIKE 'total/_%'", "signed state was edited"),
        ("INSERT INTO state VALUES ('stop/', x'7b7d')", "added to the signed state"),
        ("UPDATE head SET note = replace(note, '\n151\n', '\n140\n')", "signature is wrong"),
        ("DELETE FROM head", "checkpoint was altered"),
        ("DELETE FROM lookup WHERE idx = 5", "'lookup'"),
        ("UPDATE lookup SET name = 'other' WHERE idx = 5", "'lookup'"),
        ("INSERT INTO lookup (idx) VALUES (120)", "'lookup'"),
        ("DROP INDEX by_run", "'by_run' was dropped"),
        ("DROP TABLE records", "'records' was dropped"),
        ("ALTER TABLE records ADD COLUMN note", "'records' was changed"),
        (
            "CREATE TRIGGER t BEFORE INSERT ON records BEGIN SELECT RAISE(IGNORE); END",
            "'t' was added",
        ),
    ],
)
def test_an_edit_is_caught_and_named(path, script, finding):
    edit(path, script)
    verdict = verify(path)
    assert (verdict.status, bool(verdict)) == ("tampered", False)
    assert finding in "\n".join(verdict.problems)


def test_a_record_rewritten_with_its_hash_is_narrowed_down(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        row = list(connection.execute("SELECT * FROM records WHERE idx = 70").fetchone())
        row[9] = "other"
        sql = "UPDATE records SET name = 'other', leaf = ? WHERE idx = 70"
        connection.execute(sql, [seal_entry(row[:LEAF])])
    assert [(p.first, p.last) for p in verify(path).problems] == [(64, 127)]
    with Trail(path) as trail, pytest.raises(Tampered):
        trail.get(70)


def test_an_index_that_hides_a_record_is_caught(path):
    definition = "CREATE INDEX by_name ON lookup (name) WHERE name <> ''''"
    edit(
        path,
        f"""DROP INDEX by_name;
        CREATE INDEX by_name ON lookup (name) WHERE name <> '' AND idx <> 4;
        PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET sql = '{definition}' WHERE name = 'by_name';""",
    )
    with Trail(path) as trail:
        assert 4 not in [record.index for record in trail.query(name="name 1")]
        assert "by_name" in trail.verify().problems[0]


def test_a_trail_rebuilt_with_another_key_is_never_intact(path, tmp_path, monkeypatch):
    with monkeypatch.context() as forger:
        forger.setenv("SEALTRAIL_HOME", str(tmp_path / "forger"))
        with Trail(tmp_path / "forged.db") as forged:
            forged.log("document", "text")
    assert verify(tmp_path / "forged.db").status == "untrusted"
    shutil.copy(tmp_path / "forged.db", path)
    result = sealtrail("verify", path)
    assert (result.returncode, result.stdout.split(":")[0]) == (1, "TAMPERED")


@pytest.mark.parametrize("size", [0, 50, 20_000])
def test_a_truncated_file_is_tampered(path, size):
    os.truncate(path, size)
    assert verify(path).status == "tampered"


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM records WHERE idx = 150",
        "DELETE FROM head",
        "UPDATE head SET note = replace(note, '\n151\n', '\n150\n')",
        "UPDATE state SET node = x'7b7d' WHERE path = ''",
        "INSERT INTO records (idx) VALUES (151)",
        "CREATE TRIGGER t BEFORE INSERT ON records BEGIN SELECT RAISE(IGNORE); END",
    ],
)
def test_a_writer_does_not_sign_over_a_damaged_head(path, script):
    edit(path, script)
    with Trail(path) as trail, pytest.raises(Tampered):
        trail.log("document")


def test_housekeeping_is_not_tampering(path):
    edit(path, "VACUUM; ANALYZE; REINDEX")
    assert verify(path).intact


@pytest.mark.parametrize("edit", ["DELETE FROM state", "UPDATE state SET node = '{}'"])
def test_many_keys_are_read_as_one_is_and_an_edited_node_is_caught(trail, location, edit):
    def read():
        with trail.snapshot() as snapshot:
            return snapshot.state.get_many("t", [f"k{n}" for n in range(2000)])

    stored = {f"k{n}": n for n in range(0, 2000, 2)}
    trail.log("n")
    assert read() == {}

    def fill(tx):
        tx.append(draft)
        for key, value in stored.items():
            tx.state.put("t", key, value)

    draft = trail.draft("n")
    trail.transact(fill)
    assert read() == stored
    [(leaf,)] = sql(location, "SELECT max(path) FROM state WHERE path LIKE 't/%'")
    sql(location, f"{edit} WHERE path = ?", [leaf])
    with pytest.raises(Tampered, match="signed state"):
        read()
