import asyncio
import json
import subprocess
import sys
import zlib
from datetime import datetime, timedelta, timezone

import crewai
import pytest
from crewai.memory.storage.backend import EmbeddingDimensionMismatchError, StorageBackend
from crewai.memory.types import MemoryRecord
from support.openai_server import openai_server

from sealtrail import Memory, Trail
from sealtrail.crewai import instrument, last_run
from sealtrail.crewai.memory import TrailStorage
from sealtrail.crewai.scripted import Raw, ScriptedLLM
from sealtrail.errors import BadInput

FACT = "The customer prefers refunds by voucher"
ANALYSIS = {"suggested_scope": "/customers", "categories": ["refunds"], "importance": 0.7}


def embed(texts):
    vectors = [[0.0] * 64 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % 64] += 1
    return vectors


def remembering(trail, **options):
    options.setdefault("llm", ScriptedLLM(script=[]))
    return crewai.Memory(storage=TrailStorage(trail), embedder=embed, **options)


def support_crew(location, llm, analyst, role):
    agent = crewai.Agent(role=role, goal="Help", backstory="Helpful", llm=llm)
    task = crewai.Task(description="Handle the customer refunds", expected_output="A", agent=agent)
    memory = remembering(location, llm=analyst)
    return instrument(crewai.Crew(agents=[agent], tasks=[task], memory=memory), location)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # Crew.copy(), with any memory.
def test_a_crew_remembers_and_the_run_shows_what_it_recalled(trail, location):
    analysis = {
        "Result: Voucher": [Raw(json.dumps({"memories": [FACT]}))],
        "Result: Done": [Raw(json.dumps({"memories": []}))],
        FACT: [Raw(json.dumps(ANALYSIS))],
    }
    with openai_server(analysis) as analyst:
        first = support_crew(location, ScriptedLLM(script=["Voucher"]), analyst.llm(), "Clerk")
        first.kickoff()
        with openai_server(["Done"]) as server:
            second = support_crew(location, server.llm(), analyst.llm(), "Manager").copy()
            second.kickoff()
    [item] = Memory(trail).recent()
    tasks = [record.task for record in trail.query("task.start")]
    assert (item.content, item.tags, item.importance) == (FACT, ["refunds"], 0.7)
    assert (item.agent, item.run, item.task) == ("Clerk", last_run(first).id, tasks[0])
    assert FACT in str(server.requests[0]["messages"])
    [read] = trail.query("memory.read")
    assert (read.name, read.actor) == (item.id, "Manager")
    assert (read.run, read.task) == (last_run(second).id, tasks[1])
    assert "customer refunds" in read.content["query"]
    assert trail.verify()


@pytest.mark.parametrize("depth", ["shallow", "deep"])
def test_only_what_was_handed_over_counts_as_read(trail, depth):
    memory = remembering(trail)
    filed = {"scope": "/a", "categories": ["x"], "importance": 0.5}
    with trail.run():
        wanted = memory.remember("tea with lemon", **filed)
        memory.remember("tea", source="ann", private=True, **filed)
        memory.remember("something else entirely", **filed)
        [match] = remembering(trail, read_only=True).recall("lemon tea", limit=1, depth=depth)
    assert match.record.model_dump(exclude={"last_accessed"}) == wanted.model_dump(
        exclude={"last_accessed"}
    )
    assert [record.name for record in trail.query("memory.read")] == [wanted.id]
    assert "tea" not in [m.record.content for m in memory.recall("tea", depth=depth)]
    assert memory.recall("tea", depth=depth, source="ann")[0].record.content == "tea"


def test_the_whole_backend_protocol(trail):
    storage = TrailStorage(trail)
    assert isinstance(storage, StorageBackend)
    long_ago = datetime(2020, 1, 1)
    a = MemoryRecord(content="a", scope="/x", embedding=[1, 0], created_at=long_ago)
    b = MemoryRecord(content="b", scope="/x/y", embedding=[1, 1], categories=["c"])
    c = MemoryRecord(content="c", scope="/xy", embedding=[-1, 0], metadata={"k": 1})
    asyncio.run(storage.asave([a, b, c]))

    def found(**filters):
        return "".join(r.content for r, _ in asyncio.run(storage.asearch([1, 0], **filters)))

    assert (found(), found(scope_prefix="/x"), found(min_score=0.9)) == ("abc", "ab", "a")
    assert (found(categories=["c", "d"]), found(metadata_filter={"k": 1})) == ("b", "c")
    assert (storage.list_scopes(), storage.list_scopes("/x/")) == (["/x", "/xy"], ["/x/y"])
    info = storage.get_scope_info("/x")
    assert (info.record_count, info.categories, info.child_scopes) == (2, ["c"], ["/x/y"])
    assert (info.oldest_record, info.newest_record) == (long_ago, b.created_at)
    assert [r.content for r in storage.list_records(limit=1, offset=1)] == ["b"]
    storage.update(storage.get_record(b.id).model_copy(update={"content": "B"}))
    assert (found(), storage.get_record(b.id).embedding) == ("aBc", [1, 1])
    with pytest.raises(EmbeddingDimensionMismatchError):
        storage.save([MemoryRecord(content="d", embedding=[1, 2, 3])])
    assert storage.delete(record_ids=[]) == storage.delete("/xy", record_ids=[a.id]) == 0
    assert storage.delete(older_than=datetime.now(timezone.utc) - timedelta(days=1)) == 1
    assert asyncio.run(storage.adelete(record_ids=[c.id, "unknown"])) == 1
    storage.reset()
    assert (storage.count(), storage.get_record(b.id), found()) == (0, None, "")
    assert trail.verify()


def test_a_trail_that_keeps_no_text_is_refused_before_the_crew_runs(path):
    with pytest.raises(BadInput, match="metadata"):
        TrailStorage(Trail(path, "metadata"))


def test_only_the_memory_backend_needs_vectors():
    code = (
        "import sys; sys.modules['faiss'] = None; import sealtrail.crewai; print('crews work');"
        "import sealtrail.crewai.memory"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "crews work\n"
    assert "pip install 'sealtrail[vectors]" in result.stderr.splitlines()[-1]
