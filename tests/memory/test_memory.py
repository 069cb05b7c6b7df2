import threading

import pytest
from support.command import python, start_python

from sealtrail import Capture, Memory, Provenance, Trail
from sealtrail.errors import BadInput
from sealtrail.memory import Note
from sealtrail.store.search import SearchIndex


@pytest.fixture
def memory(trail):
    return Memory(trail)


def texts(items):
    return [item.content for item in items]


def test_a_saved_memory_says_who_wrote_it_and_in_which_run(trail, memory, location):
    source = Provenance(source_url="https://example.com/chat")
    with trail.run("chat") as run:
        saved = memory.save("Short answers\0", "writer", ["style"], 0.8, provenance=source)
    with Memory(location) as reopened:
        item = reopened.get(saved.id)
    assert item == saved
    assert (item.content, item.agent, item.tags) == ("Short answers\0", "writer", ["style"])
    assert (item.importance, item.run, item.provenance) == (0.8, run.id, source)
    assert trail.get(item.index).capture == {}
    assert trail.verify()


def test_look_ups(memory):
    memory.save("one", "ann", ["x"], 0.9)
    memory.save("two", "bob", ["x", "Y"], 0.1, scope="/crew/a")
    memory.save("three", "ann", "y", 0.5, scope="crew/ab/")
    assert texts(memory.by_agent("ann")) == ["three", "one"]
    assert texts(memory.by_tags(["x", "y"])) == ["three", "two", "one"]
    assert texts(memory.by_tags(["x", "y"], "all")) == ["two"]
    assert memory.by_tags([]) == []
    assert texts(page := memory.recent(2)) == ["three", "two"]
    assert texts(memory.recent(2, before=page[-1].index)) == ["one"]
    assert texts(memory.oldest(1)) == ["one"]
    assert texts(memory.recent(scope="/crew/a")) == ["two"]
    assert texts(memory.important()) == ["one", "three", "two"]
    assert texts(memory.important(tags="y")) == ["three", "two"]
    assert memory.important(agent="nobody") == memory.recent(0) == []
    assert (len(memory), memory.count("ann"), memory.count(tags="x", scope="/crew")) == (3, 2, 1)
    assert memory.agents() == {"ann": 2, "bob": 1}
    assert memory.tags() == {"x": 2, "y": 2}
    assert memory.scopes() == {"/crew": 2, "/crew/a": 1, "/crew/ab": 1}


def test_large_selections_are_paged_and_ordered(trail, memory):
    memory.save_many(Note(f"n{n}", f"a{n % 9 // 8}", importance=n % 97 / 100) for n in range(1300))
    everything = memory.by_agent("a0")
    assert texts(everything) == [f"n{n}" for n in reversed(range(1300)) if n % 9 < 8]
    assert memory.important(20, "a0") == sorted(everything, key=lambda i: -i.importance)[:20]
    assert memory.clear("a0") == len(everything)
    assert len(memory) == memory.count("a1") == 1300 - len(everything)
    assert trail.verify()


def test_every_change_is_in_the_history(trail, memory):
    item = memory.save("Likes tea", "writer")
    assert memory.acting_as("editor").update_importance(item.id, 1)
    assert memory.get(item.id).importance == memory.important(1)[0].importance == 1
    memory.save("Likes coffee", "writer", id=item.id)
    assert (texts(memory.search("likes")), len(memory)) == (["Likes coffee"], 1)
    assert memory.delete(item.id)
    assert not memory.delete(item.id)
    assert not memory.update_importance(item.id, 0.2)
    assert (memory.get(item.id), memory.search("coffee"), len(memory)) == (None, [], 0)
    assert memory.erase(item.id, "asked")
    assert [(r.kind, r.actor, r.erased) for r in memory.history(item.id)] == [
        ("memory.save", "writer", True),
        ("memory.update", "editor", False),
        ("memory.save", "writer", True),
        ("memory.delete", None, False),
        ("erasure", None, False),
    ]
    assert [r.kind for r in memory.history(item.id, 1)] == ["erasure"]
    assert trail.verify()


def test_reads_are_recorded_inside_a_run_only(trail, location):
    with Memory(location) as memory:
        item = memory.save("Likes tea")
        memory.search("tea")
        with trail.run() as run:
            memory.acting_as("waiter").search("tea")
            memory.get(item.id)
        first, second = trail.query("memory.read")
        assert memory.history(item.id)[1:] == [first, second]
    assert (first.run, first.seq, first.actor, first.about) == (run.id, 1, "waiter", item.index)
    assert (first.content, second.meta["via"]) == ({"query": "tea"}, "get")


def test_a_run_shows_what_it_read_from_another_trail(trail, tmp_path):
    with Memory(tmp_path / "other.db") as memory:
        item = memory.save("Likes tea")
        with trail.run():
            memory.recent()
    [read] = trail.query("memory.read")
    assert (read.name, read.about, read.meta["record"]) == (item.id, None, item.index)


def test_reading_needs_no_key_and_creates_nothing(location, path, monkeypatch, tmp_path):
    nowhere = Memory(tmp_path / "none.db")
    assert (len(nowhere), nowhere.search("x"), nowhere.delete("x")) == (0, [], False)
    assert not (tmp_path / "none.db").exists()
    with Memory(location) as memory:
        memory.save("Likes tea")
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "empty"))
    with Trail(location, readonly=True) as trail:
        assert texts(Memory(trail).search("tea")) == ["Likes tea"]
        with pytest.raises(BadInput, match="readonly"):
            Memory(trail).save("More")
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize(
    ("capture", "message"),
    [
        (Capture(max_bytes=1024), "would be cut"),
        (Capture("metadata"), "would not store"),
        (Capture("summary", summarizer=len), "would not store"),
        (Capture(redactor=lambda _: 1 / 0, redactor_id="r"), "ZeroDivisionError"),
        (Capture(redactor=lambda _: "gone", redactor_id="r"), "shape"),
    ],
)
def test_what_capture_would_lose_is_refused(path, capture, message):
    with Trail(path, capture) as trail:
        with pytest.raises(BadInput, match=message):
            Memory(trail).save_many(["fits", "word " * 400])
        assert trail.size == 0


def test_secrets_reach_neither_the_index_nor_the_embedder(trail):
    embedded = []
    memory = Memory(trail, lambda batch: embedded.extend(batch) or [[1.0]] * len(batch))
    item = memory.save("Log in with password=hunter2hunter2")
    assert "hunter2" not in item.content
    assert (embedded, memory.search("hunter2hunter2")) == ([item.content], [])
    assert memory.similar("Log in with password=hunter2hunter2") == [item]
    assert embedded == [item.content] * 2


def test_a_query_that_cannot_be_redacted_is_not_embedded(path):
    embedded, broken = [], Capture(redactor=lambda _: 1 / 0, redactor_id="r")
    with Trail(path, broken) as trail, pytest.raises(BadInput, match="redactor"):
        Memory(trail, embedded.extend).similar("private")
    assert embedded == []


@pytest.mark.parametrize(
    "misuse",
    [
        lambda m: m.save(" "),
        lambda m: m.save({"a": 1}),
        lambda m: m.save("x", importance=1.5),
        lambda m: m.save("x", importance=float("nan")),
        lambda m: m.save("x", importance="high"),
        lambda m: m.save("x", tags=[1]),
        lambda m: m.save("x", agent=7),
        lambda m: m.save("x", id=""),
        lambda m: m.save("x", vector=[float("inf")]),
        lambda m: m.save(" ".join(map(str, range(38_000)))),
        lambda m: m.search(None),
        lambda m: m.search("x", limit=-1),
        lambda m: m.search(" ".join(map(str, range(3000)))),
        lambda m: m.by_tags(["x"], "some"),
        lambda m: m.similar("no embedder"),
        lambda m: m.similar([1], min_score=None),
        lambda m: m.similar([1], min_score=float("nan")),
        lambda m: m.similar([1], where="x"),
        lambda m: Memory(m.trail, lambda texts: None).save("x"),
        lambda m: Memory(m.trail, lambda texts: None).similar("x"),
        lambda m: m.save_many({"content": "x", "agent": "ann"}),
        lambda m: m.save_many(Note("x")),
        lambda m: m.delete_where(ids=5),
        lambda m: m.delete_where(ids=[m.recent()[0].id, None]),
        lambda m: m.delete_where(where=True),
        lambda m: m.clear(None),
        lambda m: m.delete_where(tags=[]),
        lambda m: m.trail.log("memory.save", {"text": "forged"}),
    ],
)
def test_bad_input_is_refused(path, misuse):
    with Memory(path) as memory:
        memory.save("kept")
        with pytest.raises(BadInput):
            misuse(memory)
        assert memory.trail.size == 1


def test_the_largest_memory_fits_every_store(trail, memory, monkeypatch):
    monkeypatch.setattr("sealtrail.trail.search.SAMPLE", 1)
    memory.save(" ".join(f"{n:x} {n:x}" for n in range(0x1000, 0x1000 + 25_000)))
    assert len(memory.search("1001")) == 1
    assert trail.verify()


def test_threads_and_processes_share_it(trail, memory, location):
    program = """
        import sys
        from sealtrail import Memory
        memory = Memory(sys.argv[1])
        for n in range(20):
            memory.save(f"fact {n}", sys.argv[2])
            memory.save(f"shared {n}", id="shared")
    """
    workers = [start_python(program, location, name) for name in "ab"]
    threads = [threading.Thread(target=memory.save, args=("fact", "c")) for _ in range(20)]
    memory.save("first")
    for thread in threads:
        thread.start()
    memory.rebuild()
    for thread in threads:
        thread.join()
    for worker in workers:
        worker.communicate()
    assert memory.agents() == {"a": 20, "b": 20, "c": 20}
    assert texts(memory.search("shared")) == ["shared 19"]
    assert trail.verify()


def test_a_kill_loses_nothing_that_was_acknowledged(location):
    program = """
        import itertools, sys
        from sealtrail import Memory
        memory = Memory(sys.argv[1])
        for n in itertools.count():
            print(memory.save(f"fact {n}").id, flush=True)
    """
    with start_python(program, location) as worker:
        ids = [worker.stdout.readline().strip() for _ in range(30)]
        worker.kill()
    with Memory(location) as memory:
        assert [memory.search(str(n))[0].id for n in range(30)] == ids
        assert memory.trail.verify()


def test_text_search_loads_no_vector_library(path):
    program = """
        import sys
        from sealtrail import Memory
        memory = Memory(sys.argv[1])
        memory.save("tea")
        print(len(memory.search("tea")), {"faiss", "numpy"} & set(sys.modules))
    """
    assert python(program, path).stdout == "1 set()\n"


def test_names_are_kept_up_to_date_from_what_is_new(trail, memory, location, monkeypatch):
    starts, groups = [], SearchIndex.label_groups

    def watched(index, labels, start):
        starts.append(start)
        return groups(index, labels, start)

    monkeypatch.setattr(SearchIndex, "label_groups", watched)
    first = memory.save("one", "ann", ["Tea"], scope="/a/b")
    assert (memory.tags(), memory.scopes("/a")) == ({"Tea": 1}, {"/a": 1, "/a/b": 1})
    with Memory(location) as other:
        other.save("two", "bob", ["tea", "milk"])
        assert (memory.tags(), memory.tags("/a")) == ({"tea": 2, "milk": 1}, {"Tea": 1})
        assert starts == [0, 0, 1, 1]
        other.save("one again", "cy", id=first.id)
        assert (memory.agents(), memory.scopes("/a")) == ({"bob": 1, "cy": 1}, {})
        other.erase(first.id)
        other.save("three", "di")
        assert memory.agents() == {"bob": 1, "di": 1}


def test_a_tag_matches_however_its_accents_were_typed(memory):
    item = memory.save("Opens at nine", tags=["caf\u00e9"])
    assert memory.by_tags("CAFE\u0301") == [item]
