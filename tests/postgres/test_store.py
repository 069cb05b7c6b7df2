"""Set-up, roles, encodings, notifications and query plans."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.postgres import eventually
from support.stores import sql

from sealtrail import Gate, Memory, Trail
from sealtrail.errors import NoTrail, StorageError, Tampered

AWKWARD = [
    "nul \0 byte",
    "É \u0131 İ ß 語 🎉 \u2028",
    "\\x00 \\. \t\r\n ' ? $1 %",
    {"b": 1.0, "a": 1e100},
]


def schema_of(url):
    return f"sealtrail_{url.rpartition('=')[2]}"


def test_named_trails_share_a_database_and_nothing_else(postgres, url):
    with Trail(url) as one, Trail(f"{url}-b") as other, Trail(postgres.url()) as unnamed:
        one.log("one")
        with one.store.writing():  # Its lock is its own, too.
            other.log("other")
            unnamed.log("unnamed")
        for trail, kind in ((one, "one"), (other, "other"), (unnamed, "unnamed")):
            assert [record.kind for record in trail.query()] == [kind]
            assert trail.verify()


def test_a_reader_creates_nothing(postgres, url):
    with Trail(url) as trail:
        assert (trail.verify().status, list(trail.query()), trail.size) == ("missing", [], 0)
    with pytest.raises(NoTrail, match="no trail"):
        Trail(url, readonly=True)
    assert postgres.admin("SELECT to_regnamespace(%s)", [schema_of(url)]) == [(None,)]


def test_set_up_is_safe_to_race_and_to_watch(url):
    def take_part(location, start, number):
        with Trail(location) as trail:
            start.wait()
            if number % 2:
                return trail.log("n")
            while trail.size < 3:
                pass
            return trail.verify().problems

    with ThreadPoolExecutor(6) as pool:
        for attempt in range(5):
            arguments = [f"{url}-{attempt}"] * 6, [threading.Barrier(6)] * 6, range(6)
            results = list(pool.map(take_part, *arguments))
            assert sorted(record.index for record in results[1::2]) == [0, 1, 2]
            assert results[::2] == [[], [], []]


def test_a_schema_with_something_else_is_left_alone(postgres, url):
    postgres.admin(f"CREATE SCHEMA {schema_of(url)} CREATE TABLE records (name text)")
    with Trail(url) as trail:
        with pytest.raises(NoTrail, match="something else"):
            trail.log("n")
        assert trail.verify().status == "missing"


def test_a_trail_dropped_while_in_use_is_not_started_anew(postgres, url):
    with Trail(url) as trail:
        trail.log("n")
        postgres.admin(f"DROP SCHEMA {schema_of(url)} CASCADE")
        for _ in range(2):
            with pytest.raises(Tampered):
                trail.log("n")
    with Trail(url) as successor:
        successor.log("n")
        assert "Started anew" in successor.verify().notes[0]


def test_the_documented_roles_can_do_their_work_and_no_more(postgres):
    page = (Path(__file__).parents[2] / "docs" / "postgres.md").read_text(encoding="utf-8")
    before, after = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)[:2]

    def opened(role):
        postgres.admin(f"ALTER ROLE {role} PASSWORD 'p'")
        return Trail(postgres.url("billing", user=f"{role}:p"))

    postgres.admin(before)
    with opened("trail_owner") as owner:
        owner.ready()
        with opened("trail_auditor") as auditor, pytest.raises(StorageError, match="Grant"):
            auditor.verify()
        postgres.admin(after)
        with opened("trail_worker") as worker:
            with worker.run("r"):
                Gate(worker).guard(actor="billing")(lambda: None)()
                Memory(worker).save("Prefers short answers")
                for n in range(200):
                    worker.log("n", n, wait=False)
            with pytest.raises(StorageError, match="permission denied"):
                worker.erase(30)
        assert owner.erase(30).records == 1
    postgres.admin("ALTER ROLE trail_auditor SET default_transaction_read_only = on")
    with opened("trail_auditor") as auditor:
        assert auditor.verify().problems == []
        assert len(list(auditor.query(kind="n"))) == 200
        with pytest.raises(StorageError, match="read-only"):
            auditor.ready()


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1", "WIN1252", "SQL_ASCII"])
def test_what_is_hashed_comes_back_in_any_encoding(postgres, encoding, monkeypatch):
    database = f"in_{encoding.lower()}"
    postgres.admin(f"CREATE DATABASE {database} ENCODING '{encoding}' TEMPLATE template0")
    for setting in ("bytea_output = escape", "default_transaction_isolation = serializable"):
        postgres.admin(f"ALTER DATABASE {database} SET {setting}")
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN2")
    with Trail(postgres.url(database=database)) as trail:
        written = [trail.log("n", value, name=str(value), meta={"v": value}) for value in AWKWARD]
        for value in AWKWARD * 20:  # Enough for COPY.
            trail.log("bulk", value, name=str(value), meta={"v": value}, wait=False)
        assert list(trail.query(kind="n")) == written
        assert [record.content for record in trail.query()] == AWKWARD * 21
        assert len(list(trail.query(name=AWKWARD[1]))) == 21
        assert len(list(trail.query(text="é \u0131"))) == len(list(trail.query(text="NUL"))) == 21
        assert trail.verify().problems == []


def test_an_encoding_that_cannot_hold_every_text_is_refused(postgres):
    postgres.admin("CREATE DATABASE japanese ENCODING 'EUC_JP' TEMPLATE template0")
    with pytest.raises(StorageError, match=r"EUC_JP.*UTF8"):
        Trail(postgres.url(database="japanese")).log("n")


@pytest.mark.parametrize(("asked", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_is_synced_whatever_the_default(url, asked, used):
    with Trail(f"{url}&options=-csynchronous_commit%3D{asked}") as trail:
        assert trail.transact(lambda tx: tx.session.execute("SHOW synchronous_commit")) == [(used,)]


def test_a_failed_statement_fails_its_commit_even_if_it_was_caught(url):
    def careless(tx):
        with pytest.raises(Tampered):
            tx.session.execute("SELECT * FROM nowhere")
        tx.append(trail.draft("lost"))

    with Trail(url) as trail:
        trail.log("first")
        with pytest.raises(Tampered):
            trail.transact(careless)
        assert trail.log("next").index == 1


def test_erasure_leaves_no_dead_row_and_no_sample(url):
    with Trail(url) as trail:
        trail.log("n", "personal")
        sql(url, "ANALYZE records")
        trail.erase(0)
    sql(url, "CREATE EXTENSION IF NOT EXISTS pageinspect SCHEMA public")
    rows = sql(url, "SELECT t_data FROM public.heap_page_items(public.get_raw_page('records', 0))")
    stored = b"".join(data for (data,) in rows if data)
    assert b"erasure" in stored
    assert b"personal" not in stored
    sampled = sql(url, "SELECT attname FROM pg_stats WHERE schemaname = current_schema()")
    assert ("kind",) in sampled
    assert ("body",) not in sampled


def test_waiters_are_woken_by_a_notification_over_one_connection(postgres, url, monkeypatch):
    from sealtrail.store import postgres_listener

    monkeypatch.setattr(postgres_listener, "_RECHECK_SECONDS", 1000)
    name = schema_of(url)
    sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
    listeners = f"{sessions} AND pid IN (SELECT pid FROM pg_locks WHERE mode = 'ShareLock')"
    monkeypatch.setattr(postgres_listener, "_LINGER_SECONDS", 1000)
    with Trail(url) as writer, Trail(f"{url}&application_name={name}") as reader:
        writer.ready()
        with ThreadPoolExecutor(30) as pool:
            waits = [pool.submit(reader.wait_for_change, 0, 100) for _ in range(30)]
            eventually(lambda: postgres.admin(listeners, [name]) == [(1,)])
            time.sleep(0.2)
            writer.log("n")
            assert all(wait.result(50) for wait in waits)
        assert not reader.wait_for_change(1, 0.05)
        eventually(lambda: postgres.admin(sessions, [name])[0][0] <= 9)
    eventually(lambda: postgres.admin(sessions, [name]) == [(0,)])


@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
def test_a_query_reads_only_about_as_many_rows_as_it_returns(url, statistics):
    from sealtrail.store import Filter

    with Trail(url) as trail:
        trail.log("common", actor="common", run="common")
        sql(url, "ALTER TABLE records SET (autovacuum_enabled = false)")
        if statistics == "stale":
            sql(url, "ANALYZE records")
        for n in range(1, 5000):
            label = "rare" if n % 1000 == 500 else "common" if n < 2500 else "late"
            trail.log(label, actor=label, run=label, about=n // 2, wait=False)
        trail.flush()
        if statistics == "fresh":
            sql(url, "ANALYZE records")
        fetched = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
            WHERE relnamespace = current_schema()::regnamespace"""
        for among, expected in [
            ({}, 10),
            ({"kind": ["rare"]}, 5),
            ({"kind": ["late"]}, 10),
            ({"kind": ["common"]}, 10),
            ({"kind": ["absent", "late", "rare", "late"]}, 10),
            ({"run": ["rare"], "kind": ["common"]}, 0),
            ({"actor": ["late"]}, 10),
            ({"about": [7, 2000]}, 4),
        ]:
            for newest_first in (False, True):
                with trail.store.reading() as session:
                    [(before,)] = session.execute(fetched)
                    rows = session.select(Filter(0, 5000, among), 10, newest_first)
                    [(after,)] = session.execute(fetched)
                indexes = [row[0] for row in rows]
                assert indexes == sorted(set(indexes), reverse=newest_first)
                assert len(rows) == expected
                assert expected <= after - before < 100, among


def test_a_session_tells_the_time_by_the_server(postgres, url, monkeypatch):
    def on_the_server():
        return postgres.admin("SELECT extract(epoch FROM clock_timestamp()) * 1e6")[0][0]

    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    with Trail(url) as trail:
        start = on_the_server()
        times = [trail.transact(lambda tx: tx.session.now()) for _ in range(2)]
        with trail.store.reading() as session:
            times.append(session.now())
        assert all(start <= each <= on_the_server() for each in times)


@pytest.mark.parametrize("format", [1, 2])
def test_a_trail_can_be_written_where_its_tables_are_published(url, format):
    with Trail(url) as trail:
        trail.log("n")
    if format == 1:
        sql(url, "ALTER TABLE head REPLICA IDENTITY DEFAULT")
    [(schema,)] = sql(url, "SELECT current_schema()")
    sql(url, f"CREATE PUBLICATION {schema} FOR TABLE head, records, state, tree, memories")
    with Trail(url) as trail:
        assert trail.log("n").index == 1
        assert trail.verify()
