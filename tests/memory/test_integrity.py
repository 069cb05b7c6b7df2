import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

import pytest
from support.stores import is_postgres, sql

from sealtrail import Memory, Trail
from sealtrail.errors import Tampered
from sealtrail.memory import Note
from sealtrail.memory.words import parse
from sealtrail.store import open_store
from sealtrail.trail import Snapshot
from sealtrail.trail.erasure import erase
from sealtrail.trail.search import index_faults, rebuild_index

[TEA] = parse("tea").terms
FTS_DELETE = "INSERT INTO memory_words (memory_words, rowid, tokens)"


def fill(location):
    """Records 0 and 1 are living, and record 2 is deleted."""
    with Memory(location) as memory:
        memory.save_many([Note("green tea", "ann", ["drink"]), Note("black coffee", "bob")])
        memory.delete(memory.save("stale tea").id)
        assert memory.trail.verify()


def assert_noticed_and_repaired(location):
    with Memory(location) as memory:
        assert memory.trail.verify().status == "tampered"
        for look in (lambda: memory.search("tea", tags="drink"), lambda: memory.by_agent("ann")):
            with suppress(Tampered):
                assert {item.content for item in look()} <= {"green tea"}
        with suppress(Tampered):
            assert "stale tea" not in [item.content for item in memory.recent()]
        before = memory.trail.checkpoint()
        assert memory.rebuild() == 2
        assert memory.trail.verify().checkpoint == before
        assert memory.trail.verify()
        assert [item.content for item in memory.search("tea")] == ["green tea"]


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM memories WHERE idx = 0",
        "UPDATE memories SET idx = 2 WHERE idx = 0",
        "UPDATE memories SET importance = 1 WHERE idx = 1",
        "UPDATE memories SET length = 99 WHERE idx = 0",
        "UPDATE memories SET terms = NULL WHERE idx = 0",
        "UPDATE memories SET terms = terms || ' ' || terms WHERE idx = 0",
        "UPDATE memories SET labels = (SELECT labels FROM memories WHERE idx = 0)",
        "INSERT INTO memories (idx, importance, length) VALUES (2, 1, 2)",
    ],
)
def test_an_edited_row(location, edit):
    fill(location)
    sql(location, edit)
    assert_noticed_and_repaired(location)


@pytest.mark.parametrize(
    "edit",
    [
        f"{FTS_DELETE} SELECT 'delete', idx, labels FROM memories WHERE idx = 0",
        f"INSERT INTO memory_words (rowid, tokens) VALUES (2, '{TEA}')",
        "INSERT INTO memory_words (rowid, tokens) VALUES (1, 'planted')",
        "INSERT INTO memory_words (rowid, tokens) SELECT 1, labels FROM memories WHERE idx = 0",
        f"{FTS_DELETE} SELECT 'delete', (4 << 40) - 1, terms FROM memories WHERE idx = 0",
        f"INSERT INTO memory_words (rowid, tokens) VALUES ((4 << 40) - 3, '{TEA}')",
        "INSERT INTO memory_words (memory_words) VALUES ('delete-all')",
        "DELETE FROM memory_words_data WHERE id > 10",
        "UPDATE memory_words_data SET block = x'ffffffffffffffff' WHERE id = 10",
        "UPDATE memory_words_config SET v = 99",
        "DROP TABLE memory_words_idx",
        "ALTER TABLE memory_words_data ADD COLUMN extra",
        "DROP TABLE memory_words",
        "DROP TABLE memories",
        "DROP INDEX by_importance",
    ],
)
def test_an_edited_fts5_index(path, edit):
    fill(path)
    sql(path, edit)
    assert_noticed_and_repaired(path)


@pytest.mark.parametrize("words", ["''", f"words || '{TEA}'", "words || 'planted'"])
def test_an_edited_text_vector(url, words):
    fill(url)
    sql(url, f"UPDATE memories SET words = {words} WHERE idx = 1")
    assert_noticed_and_repaired(url)


def test_an_edited_copy_does_not_skew_searches_of_the_trail(path):
    with Memory(path) as memory:
        memory.save_many(["tea"] * 150 + ["milk"] * 200)
    edited = shutil.copy(path, path.with_name("copy.db"))
    sql(edited, f"INSERT INTO memory_words (rowid, tokens) SELECT idx, '{TEA}' FROM memories")
    with Memory(edited) as memory, suppress(Tampered):
        memory.search("tea")
    with Memory(path) as memory:
        assert memory.search("tea milk", 1)[0].content == "tea"  # The rarer word.


def test_words_hidden_from_look_ups_only(path):
    with Memory(path) as memory:
        memory.save_many(f"word{n} other{n}" for n in range(2000))
    last = "SELECT term FROM memory_words_idx ORDER BY pgno DESC LIMIT 3"
    sql(path, f"DELETE FROM memory_words_idx WHERE term IN ({last})")
    with Memory(path) as memory:
        assert not all(memory.search(f"word{n}") for n in range(2000))
        assert "memory index" in memory.trail.verify().problems[0]


def test_no_flipped_bit_changes_an_answer_unnoticed(path, tmp_path):
    rng = random.Random(5)
    words = [f"w{n}" for n in range(12)]
    with Memory(path) as memory:
        memory.save_many(" ".join(rng.sample(words, 3)) for _ in range(40))
        answers = [memory.search(word, 40) for word in words]
    [(block_id, block)] = sql(path, "SELECT * FROM memory_words_data WHERE id > 10")
    for trial in range(40):
        edited, copy = bytearray(block), shutil.copy(path, tmp_path / f"{trial}.db")
        edited[rng.randrange(len(block))] ^= 1 << rng.randrange(8)
        sql(copy, "UPDATE memory_words_data SET block = ? WHERE id = ?", (edited, block_id))
        with Memory(copy) as memory:
            assert not memory.trail.verify() or answers == [memory.search(w, 40) for w in words]


def test_an_edited_record_is_not_returned(location):
    fill(location)
    [(body,)] = sql(location, "SELECT body FROM records WHERE idx = 0")
    sql(location, "UPDATE records SET body = ? WHERE idx = 0", [body.replace(b"green", b"toxic")])
    with Memory(location) as memory:
        for use in (lambda: memory.search("tea"), memory.rebuild):
            with pytest.raises(Tampered, match="record 0"):
                use()


def test_a_record_deleted_after_its_vector_was_loaded(location):
    with Memory(location) as memory:
        memory.save_many([Note("tea", vector=[1, 0]), Note("coffee", vector=[0, 1])])
        assert len(memory.similar([1, 0])) == 2
        sql(location, "DELETE FROM records WHERE idx = 0")
        with pytest.raises(Tampered):
            memory.similar([1, 0])


def test_a_read_only_file_is_checked_and_unchanged(path):
    fill(path)
    sql(path, "INSERT INTO memory_words (rowid, tokens) VALUES (1, 'planted')")
    before = path.read_bytes()
    path.chmod(0o400)
    with Trail(path, readonly=True) as trail:
        assert "memory index" in trail.verify().problems[0]
    assert path.read_bytes() == before


def test_another_sqlite_may_word_its_own_tables_differently(path):
    fill(path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            """PRAGMA writable_schema = ON; UPDATE sqlite_master
            SET sql = replace(replace(sql, '''', '"'), ', ', ',')
            WHERE name LIKE 'memory_words_%'"""
        )
    with Trail(path) as trail:
        assert trail.verify()


def test_a_store_rebuilds_its_index_without_a_key(location, monkeypatch, tmp_path):
    fill(location)
    sql(location, "DELETE FROM memories")
    with monkeypatch.context() as patch, closing(open_store(location)) as store:
        patch.setenv("SEALTRAIL_HOME", str(tmp_path / "empty"))
        with store.writing() as session:
            rebuild_index(session)
    with Trail(location) as trail:
        assert trail.verify()


def test_an_index_can_be_checked_before_it_is_committed(location):
    fill(location)
    with closing(open_store(location)) as store, store.writing() as session:
        rebuild_index(session)
        assert index_faults(Snapshot(session)) == []


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def traces(item, word):
    """Its text, its vector, and the end of its token, which FTS5 stores without a shared start."""
    vector = item.record.row[-1].rpartition(b'"vector":"')[2][:16]
    return [word.encode(), vector, parse(word).terms[0][5:].encode()]


@pytest.mark.parametrize("how", ["index", "run", "age", "id", "deleted", "replaced"])
def test_erasure_removes_words_and_vector(trail, location, path, how):
    memory = Memory(trail)
    with trail.run() as run:
        item = memory.save("Has xerophthalmia", tags=["xerophthalmia"], vector=[0.3, 0.7, 0.11])
    other = memory.save("Likes tea", vector=[1, 0, 0])
    with trail.run():
        assert memory.search("xerophthalmia") == memory.similar([0, 1, 0], 1) == [item]
    if not is_postgres(location):
        assert all(trace in on_disk(path) for trace in traces(item, "xerophthalmia"))
    if how == "deleted":
        memory.delete(item.id)
    if how == "replaced":
        memory.save("Had xerophthalmia", id=item.id)
    if how == "id":
        memory.erase(item.id)
    else:
        ways = {"run": {"run": run}, "age": {"older_than": other.time - timedelta(microseconds=1)}}
        trail.erase(**ways.get(how, {"index": item.index}))
    if not is_postgres(location):
        assert not any(trace in on_disk(path) for trace in traces(item, "xerophthalmia"))
    assert trail.verify()
    assert memory.similar([0, 1, 0]) == [other]
    assert memory.rebuild() == 1
    assert (memory.get(item.id), memory.search("xerophthalmia")) == (None, [])


def test_erasure_reaches_copies_that_rearranged_pages_left_behind(path):
    rng = random.Random(8)
    words = [f"secret{n:04}x" for n in range(1500)]
    with Memory(path) as memory:
        fillers = (
            " ".join(map(str, rng.sample(range(900), rng.randrange(rng.choice([5, 40, 200])))))
            for _ in words
        )
        items = memory.save_many(map("{} {}".format, words, fillers))
        order = rng.sample(range(1500), 1500)
        for end in range(100, 1400, 100):
            chosen = [items[n].record for n in order[end - 100 : end]]
            erase(memory.trail, chosen, None, None, dry_run=False)
            left = set(re.findall(r"secret\d{4}x|w[0-9a-f]{12}", on_disk(path).decode("latin-1")))
            assert [n for n in order[:end] if left & {words[n], *parse(words[n]).terms}] == []
        assert len(left & set(words)) == len(memory) == 200
        assert memory.trail.verify()
