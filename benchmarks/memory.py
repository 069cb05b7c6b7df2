"""Time agent memory at given sizes, and print JSON.

    python benchmarks/memory.py 1000 10000 100000
    python benchmarks/memory.py 10000 1000000 --dimensions 0
    python benchmarks/memory.py 10000 --location postgresql://...

One trail grows through the sizes. Its texts have 20 words, drawn by Zipf's law from 20,000,
and one of two words that never meet. Each timing is of different queries, in milliseconds.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

WORDS = [f"word{n}" for n in range(20_000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
AGENTS = [f"agent{n}" for n in range(10)]
TAGS = [f"tag{n}" for n in range(50)]
BATCH = 1000
rng = random.Random(1)


def words(count: int) -> str:
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=count))


def vector(dimensions: int):
    if not dimensions:
        return None
    import numpy

    return numpy.random.default_rng(rng.getrandbits(32)).standard_normal(dimensions)


def note(dimensions: int):
    from sealtrail.memory import Note

    side = rng.choice(["north", "south"])
    text = f"{words(20)} {side}"
    filed = rng.choice(AGENTS), [*rng.sample(TAGS, 2), f"{side}ern"], round(rng.random(), 2)
    return Note(text, *filed, vector=vector(dimensions))


def timed(work, argument, repeats: int) -> dict[str, float]:
    times = []
    for given in [argument() for _ in range(repeats)]:
        start = time.perf_counter()
        work(given)
        times.append((time.perf_counter() - start) * 1000)
    times.sort()
    return {
        "median_ms": round(statistics.median(times), 3),
        "p95_ms": round(times[int(0.95 * len(times))], 3),
    }


def measure(memory, ids: list[str], dimensions: int, repeats: int) -> dict[str, object]:
    from sealtrail import Memory

    def agent():
        return rng.choice(AGENTS)

    def tags():
        return rng.sample(TAGS, 2)

    def between(start, end, count):
        return lambda: " ".join(rng.sample(WORDS[start:end], count))

    cases = {
        "search": (memory.search, lambda: words(3)),
        "search_limit_5": (lambda query: memory.search(query, 5), lambda: words(3)),
        "search_common_word": (memory.search, between(0, 5, 1)),
        "search_common_words": (memory.search, between(0, 10, 3)),
        "search_middling_words": (memory.search, between(100, 300, 3)),
        "search_rare_word": (memory.search, between(10_000, 20_000, 1)),
        "search_words_that_never_meet": (memory.search, lambda: "north south"),
        "search_sentence": (memory.search, lambda: words(12)),
        "search_one_agent": (lambda query: memory.search(query, agent=agent()), lambda: words(3)),
        "search_rarely_met_filter": (
            lambda query: memory.search(query, tags="southern"),
            lambda: "north",
        ),
        "tags": (memory.tags, lambda: None),
        "get": (memory.get, lambda: rng.choice(ids)),
        "by_agent": (lambda name: memory.by_agent(name, 10), agent),
        "by_tags_any": (lambda some: memory.by_tags(some, "any", 10), tags),
        "by_tags_all": (lambda some: memory.by_tags(some, "all", 10), tags),
        "recent": (memory.recent, lambda: 10),
        "important": (memory.important, lambda: 10),
        "important_one_agent": (lambda name: memory.important(10, name), agent),
        "count": (memory.count, lambda: None),
        "count_one_agent": (memory.count, agent),
    }
    results: dict[str, object] = {}
    if dimensions:
        fresh = Memory(memory.trail)
        results["similar_first_in_a_process"] = timed(fresh.similar, lambda: vector(dimensions), 1)
        cases["similar"] = (fresh.similar, lambda: vector(dimensions))
        cases["similar_one_agent"] = (
            lambda query: fresh.similar(query, agent=agent()),
            lambda: vector(dimensions),
        )
    cases["update_importance"] = (lambda id: memory.update_importance(id, 0.5), cases["get"][1])
    saved = []
    cases["save"] = (lambda one: saved.extend(memory.save_many([one])), lambda: note(dimensions))
    cases["delete"] = (memory.delete, lambda: saved.pop().id)
    return results | {name: timed(*case, repeats) for name, case in cases.items()}


def search(path: str | os.PathLike[str], count: int) -> dict[str, float]:
    """Save `count` memories, and time a typical search: three words, drawn as the texts' are.

    It is timed again after the file is read through, as the system may not have kept it in RAM.
    """
    from sealtrail import Memory

    def typical(memory):
        rng.seed(2)  # The same queries at every size.
        return timed(memory.search, lambda: words(3), 500)["median_ms"] / 1000

    with Memory(path) as memory:
        while (left := count - len(memory)) > 0:
            memory.save_many([note(0) for _ in range(min(left, BATCH))])
        as_left = typical(memory)
    with open(path, "rb") as file:
        while file.read(2**20):
            pass
    with Memory(path) as memory:
        return {"seconds": as_left, "in_ram": typical(memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--dimensions", type=int, default=384, help="0 saves no vectors")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--location", help="an empty trail; a temporary file by default")
    parser.add_argument("--verify", action="store_true", help="also time verify and an erasure")
    options = parser.parse_args()
    report = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = folder
        from sealtrail import Memory

        with Memory(options.location or Path(folder, "memory.db")) as memory:
            ids = []
            for size in sorted(options.sizes):
                added, seconds = size - len(memory), 0.0
                while (left := size - len(memory)) > 0:
                    notes = [note(options.dimensions) for _ in range(min(left, BATCH))]
                    start = time.perf_counter()
                    items = memory.save_many(notes)
                    seconds += time.perf_counter() - start
                    ids += [item.id for item in items[::50]]
                results = measure(memory, ids, options.dimensions, options.repeats)
                results["save_many_per_second"] = round(added / seconds) if seconds else None
                if options.verify:
                    start = time.perf_counter()
                    if not (verdict := memory.trail.verify()):
                        sys.exit(f"The trail does not verify: {verdict.problems}")
                    results["verify_seconds"] = round(time.perf_counter() - start, 3)
                    results["erase"] = timed(memory.erase, ids.pop, 1)
                report[size] = results
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
