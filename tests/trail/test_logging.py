import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest
from support.command import python

from sealtrail import Capture, Trail
from sealtrail.errors import BadInput


def test_a_record_comes_back_as_it_was_logged(trail):
    before = datetime.now(timezone.utc)
    record = trail.log(
        "document", {"a": [1, "é\0"]}, name="handbook", actor="loader", meta={"n": 1}
    )
    assert list(trail.query()) == [record] == [trail.get(0)]
    assert (record.index, record.kind, record.run) == (0, "document", None)
    assert (record.actor, record.name, record.meta) == ("loader", "handbook", {"n": 1})
    assert record.content == {"a": [1, "é\0"]}
    assert before <= record.time <= datetime.now(timezone.utc)
    assert trail.verify().intact


def test_queued_content_is_taken_as_it_was_at_the_call(trail):
    content, meta = {"rows": [1]}, {"tags": ["a"]}
    assert trail.log("metric", content, meta=meta, wait=False) is None
    content["rows"].append(2)
    meta["tags"].append("b")
    assert [(r.content, r.meta) for r in trail.query()] == [({"rows": [1]}, {"tags": ["a"]})]


def test_the_queue_is_sealed_without_being_asked(trail, location):
    trail.log("metric", 1, wait=False)
    with Trail(location) as other:
        assert other.wait_for_change(0, timeout=60)


def test_the_queue_is_bounded(trail, location):
    for n in range(9000):
        trail.log("metric", n, wait=False)
    with Trail(location) as other:
        assert other.size >= 9000 - 2 * 4096
    assert [r.content for r in trail.query()] == list(range(9000))


def test_secrets_reach_no_field(path):
    secret = "sk-proj-" + "a1B2" * 12
    with Trail(path) as trail:
        with suppress(RuntimeError), trail.run(secret, metadata={"password": "hunter2hunter2"}):
            trail.log(secret, secret, name=secret, actor=secret, meta={"k": secret})
            raise RuntimeError(f"refused {secret}")
        assert len(list(trail.query(name=secret))) == 3
    assert secret.encode() not in path.read_bytes()
    assert b"hunter2" not in path.read_bytes()


def test_a_custom_redactor_is_named_in_each_record(location):
    with Trail(location, Capture(redactor=lambda value: value, redactor_id="pii-2")) as trail:
        assert trail.log("document", "text").meta == {"redactor_id": "pii-2"}


def test_metadata_capture_keeps_no_content_and_verifies(location):
    with Trail(location, Capture("metadata")) as trail:
        record = trail.log("document", {"email": "a@example.com"})
        assert (record.content, record.erased, record.capture["keys"]) == (None, False, ["email"])
        assert trail.verify()


@pytest.mark.parametrize("kind", ["", None, 3, "erasure", "key.rotate"])
def test_a_bad_or_reserved_kind_is_refused(trail, kind):
    with pytest.raises(BadInput):
        trail.log(kind)
    assert trail.size == 0


@pytest.mark.parametrize("as_if_long", [False, True])
def test_queries_agree_with_a_plain_filter(trail, as_if_long, monkeypatch):
    if as_if_long:
        monkeypatch.setattr("sealtrail.store.sqlite_session._LOOKUP_BATCH", 64)
    chance = random.Random(1)
    values = {"kind": ["a", "b", "c"], "actor": ["x", "y", None], "name": ["n'; --", "%", None]}
    for n in range(400):
        fields = {field: chance.choice(options) for field, options in values.items()}
        trail.log(content=n, **fields, wait=False)
    everything = list(trail.query())
    for _ in range(60):
        wanted = {f: chance.choice(v[:2]) for f, v in values.items() if chance.random() < 0.5}
        since, until = sorted(chance.choice(everything).time for _ in "ab")
        limit, newest_first = chance.choice([None, 0, 3, 200]), chance.random() < 0.5
        expected = [
            record
            for record in (everything[::-1] if newest_first else everything)
            if all(getattr(record, f) == v for f, v in wanted.items())
            and since <= record.time < until
        ]
        found = trail.query(
            **wanted, since=since, until=until, limit=limit, newest_first=newest_first
        )
        assert list(found) == expected[:limit]
    assert len(list(trail.query(kind=["a", "b", "c"], since=timedelta(hours=1)))) == 400


@pytest.mark.parametrize(
    ("text", "found"),
    [("MÜLLER", [0]), ('"quoted"', [1]), ("100%", [1]), ("a_b", []), ("content", []), ("42", [2])],
)
def test_text_search(trail, text, found):
    for content in ("Frau Müller", 'a "quoted" 100% aXb', {"n": 42}):
        trail.log("document", content)
    assert [record.index for record in trail.query(text=text)] == found


def test_summary_counts_by_kind_and_actor(trail):
    for n in range(200):
        trail.log("document", actor=f"agent {n % 50}", wait=False)
    with trail.run("r") as run:
        trail.log("model.call", actor="agent 0", meta={"input_tokens": 10, "output_tokens": 5})
    summary = trail.summary()
    assert summary["kinds"] == {"document": 200, "model.call": 1, "run.start": 1, "run.end": 1}
    assert summary["actors"] == {f"agent {n}": 4 + (n == 0) for n in range(50)}
    assert (summary["records"], summary["runs"], summary["tokens"]) == (203, 1, 15)
    assert (trail.summary(run)["records"], run.stats["tokens"]) == (3, 15)


def test_a_run_numbers_its_records_and_seals_their_count(trail):
    with trail.run("nightly", metadata={"env": "prod"}) as run:
        trail.log("step", wait=False)
        trail.log("note", run=None)
        run.result = "done"
    trail.log("late", run=run)
    start, _, end, _ = records = list(trail.query(run=run.id))
    assert [record.seq for record in records] == [0, 1, 2, None]
    assert (start.name, start.meta["metadata"]) == ("nightly", {"env": "prod"})
    assert (end.content, end.meta["records"], end.meta["stats"]["steps"]) == ("done", 3, 1)


def test_a_failing_run_raises_its_own_error_after_sealing_it(trail):
    error = KeyError("boom")
    with pytest.raises(KeyError) as raised, trail.run("nightly"):
        raise error
    assert raised.value is error
    assert next(trail.query(kind="run.error")).content == {"type": "KeyError", "message": "'boom'"}


def test_concurrent_runs_never_mix(trail):
    async def work(name):
        with trail.run(name) as run:
            for _ in range(5):
                trail.log("step", name, wait=False)
                await asyncio.sleep(0)
        return name, run.id

    async def several(prefix):
        return await asyncio.gather(*(work(f"{prefix}{n}") for n in range(3)))

    with ThreadPoolExecutor(3) as pool:
        runs = [
            run for group in pool.map(lambda p: asyncio.run(several(p)), "abc") for run in group
        ]
    for name, run in runs:
        assert [r.content for r in trail.query(kind="step", run=run)] == [name] * 5


def test_a_run_belongs_to_one_trail(trail, tmp_path):
    with Trail(tmp_path / "other.db") as other, trail.run("a"):
        assert other.log("note").run is None


def test_threads_get_their_own_records_back(trail):
    with ThreadPoolExecutor(16) as pool:
        records = list(pool.map(lambda n: trail.log("n", n), range(400)))
    assert [record.content for record in records] == list(range(400))
    assert sorted(records, key=lambda record: record.index) == list(trail.query())
    assert trail.verify().records == 400


def test_a_failing_transaction_seals_nothing_and_spares_its_neighbours(trail):
    def work(n):
        def change(tx):
            tx.state.put("test", "sum", tx.state.get("test", "sum", 0) + 1)
            tx.append(trail.draft("n", n))
            if n % 2:
                raise LookupError
            time.sleep(0.001)

        try:
            trail.transact(change)
        except LookupError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(60))) == [n % 2 == 0 for n in range(60)]
    with trail.snapshot() as snapshot:
        assert snapshot.state.get("test", "sum") == snapshot.size == 30


def test_the_signed_state_behaves_as_a_dict(trail):
    chance, model = random.Random(2), {}
    for share_deleted in [0.1] * 8 + [1.0] * 12:

        def change(tx, share_deleted=share_deleted):
            for key in map(str, chance.sample(range(1500), 500)):
                if chance.random() < share_deleted:
                    tx.state.delete("test", key)
                    model.pop(key, None)
                else:
                    tx.state.put("test", key, model.setdefault(key, chance.random()))
            tx.append(trail.draft("change"))

        trail.transact(change)
        with trail.snapshot() as snapshot:
            assert dict(snapshot.state.items("test")) == model
            assert all(snapshot.state.get("test", str(n)) == model.get(str(n)) for n in range(50))
        assert trail.verify().problems == []


def test_using_the_trail_inside_a_transaction_is_refused_not_deadlocked(trail):
    with pytest.raises(BadInput, match="inside"):
        trail.transact(lambda tx: trail.log("nested"))


def test_every_record_can_be_proved(trail):
    for n in range(300):
        trail.log("n", n, wait=False)
    assert [trail.get(n).content for n in range(300)] == list(range(300))
    with pytest.raises(BadInput, match="no record 300"):
        trail.get(300)


def test_closing_leaves_no_thread(location):
    with Trail(location) as trail:
        trail.log("n", wait=False)
        timer = trail._writer.queue._background
    assert timer not in threading.enumerate()


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, sealtrail; sealtrail.Trail; print(*sys.modules)").stdout.split()
    assert "sealtrail.trail" in loaded
    assert not {"crewai", "cedarpy", "starlette", "psycopg", "rich", "typer"} & set(loaded)


@pytest.mark.parametrize(
    "kind",
    [
        *("decision", "Decision", " STOP\n", "approval.answer", "witness.add", "key.rotate"),
        *("policy", "de\u200bcision", "\uff44ecision", "erasure\u00a0", "mcp.accept", "timestamp"),
    ],
)
def test_a_logged_record_cannot_pass_for_one_of_sealtrails(path, kind):
    with Trail(path) as trail:
        for wait in (True, False):
            with pytest.raises(BadInput, match="Only sealtrail"):
                trail.log(kind, wait=wait)
        assert trail.log("policy.lookup").index == 0


def test_the_state_of_an_unwritten_trail_is_empty(trail):
    with trail.signed_state() as view:
        assert (view.size, view.state.get("stop", "switch")) == (0, None)
        assert list(view.state.items("approval")) == []
