"""Time each feature through Python, a crew, the command and the dashboard.

    python -m benchmarks.features [--records 1000 1000000] [--runs short long] [--postgres]
    python -m benchmarks.features --growth 100000

The first table varies the content. The second varies the size of the trail, which is written
twice: as short runs of 10 records, and as one long run. `--growth` prints instead the time and
peak memory of the jobs that go through a whole trail or run, at a size and at ten times that.
"""

import argparse
import itertools
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks.interfaces import RUNS, command_seconds, fill, kickoff_seconds, time_pages
from benchmarks.ours import LIMIT, POLICY, refund
from benchmarks.workload import duration, median_seconds, private_postgres, seconds, texts
from sealtrail import Gate, Memory, Trail
from sealtrail.evidence import bundle
from sealtrail.memory import Note
from sealtrail.policy import Policy
from sealtrail.trail import new_id

SHOW, QUERY = "show TRAIL last --limit 500", "query TRAIL --kind tool.end --limit 20"
VERIFY, REPORT = "verify TRAIL", "report TRAIL -o FILE"
EXPORT, PROVE_RUN = "export TRAIL --format jsonl -o FILE", "prove TRAIL --run last -o FILE"
WHOLE_JOBS = [VERIFY, EXPORT, REPORT, PROVE_RUN, "erase TRAIL --run last"]
COMMANDS = [
    "inspect TRAIL",
    "runs TRAIL --limit 20",
    SHOW,
    "tasks TRAIL --limit 20",
    "steps TRAIL --limit 20",
    QUERY,
    "tail TRAIL",
    "approvals list TRAIL",
    "memory TRAIL",
    "memory TRAIL --search forecast",
    "memory TRAIL --history m0",
    "prove TRAIL --index 500 -o FILE",
    VERIFY,
    REPORT,
    EXPORT,
]
RUN_PAGE, RECORD_PAGE, SEARCH_PAGE = "/runs/last", "/records/501", "/search?q=absent"
PAGES = [
    *("/", "/runs", RUN_PAGE, "/approvals", "/decisions", SEARCH_PAGE, RECORD_PAGE, "/limits"),
    *("/memory", "/memory?q=forecast", "/memory/m0", "/integrity", "/stop"),
]
CALLS, ROUNDS = 10, 7


def shapes():
    chance = random.Random(0)
    kanji = [chr(code) for code in range(0x4E00, 0x5200)]
    rows = [{"id": n, "tags": ["new", "paid"], "total": {"eur": n + 0.5}} for n in range(18)]
    return {
        "100 B of text": (next(texts(1, 100)), 100_000),
        "1 KB of text": (next(texts(1)), 100_000),
        "200 KB of text": (next(texts(1, 200_000)), 1000),
        "1 KB of nested JSON": ({"orders": rows}, 100_000),
        "1 KB of Chinese text": ("".join(chance.choices(kanji, k=341)), 100_000),
        "1 KB with a secret": (f"{next(texts(1, 990))} api_key=9f8e7d6c5b4a39281706", 100_000),
    }


def time_writing(location, content, count):
    with Trail(location) as trail:

        def write():
            for _ in range(count):
                trail.log("document", content, wait=False)
            trail.flush()

        trail.ready()
        yield "append in bulk", f"{count / seconds(write):,.0f}/s"
        yield "verify", f"{count / seconds(trail.verify):,.0f}/s"
        synced = median_seconds(lambda: trail.log("document", content), 201)
        yield "one synced append", duration(synced)
        gate = Gate(trail, Policy(POLICY))
        guarded = gate.guard(name="fetch")(lambda: content)
        yield "a guarded call", duration(median_seconds(guarded, 201))
        cases = list(itertools.product((1, 1 + CALLS), (None, gate)))
        rounds = [[kickoff_seconds(content, *case) for case in cases] for _ in range(ROUNDS)]
    bare, governed, long_bare, long_governed = map(median, zip(*rounds, strict=True))
    bare_call, governed_call = (long_bare - bare) / CALLS, (long_governed - governed) / CALLS
    yield "a bare crew's tool call", duration(bare_call)
    yield "added to that by sealtrail", duration(governed_call - bare_call)


def time_content(new_location, content, count):
    """Commands and pages read one run of 1,000 records, half of which hold the content."""
    fill(location := new_location(), 1000, "long", content)
    return itertools.chain(
        time_writing(new_location(), content, count),
        as_durations(time_commands(location, [SHOW, QUERY, EXPORT, PROVE_RUN, REPORT])),
        as_durations(time_pages(location, [RUN_PAGE, RECORD_PAGE, SEARCH_PAGE])),
    )


def time_python(location):
    def reopen():
        with Trail(location) as trail:
            trail.ready()

    yield "open", median_seconds(reopen)
    with Trail(location) as trail:
        gate, n = Gate(trail, Policy(POLICY + LIMIT)), itertools.count()
        guarded = gate.guard(actor="billing")(refund)
        memory = Memory(trail)
        recent, middle = timedelta(days=1), trail.get(trail.size // 2).time
        for name, work in {
            "`log`": lambda: trail.log("document", "text"),
            "a guarded call under a limit": lambda: guarded(f"A-{next(n)}", 19.99),
            "`check` under a limit": lambda: gate.check(
                "billing", "refund", {"amount": 1, "order": ""}
            ),
            "`query` by kind": lambda: list(trail.query(kind="tool.end", limit=20)),
            "`query` by actor and name": lambda: list(
                trail.query(None, "agent 1", "tool 1", limit=2)
            ),
            "`query` since a day ago": lambda: list(trail.query(since=recent, limit=20)),
            "`query` since the middle": lambda: list(trail.query(since=middle, limit=20)),
            "`summary`": trail.summary,
            "`bundle` of a record": lambda: bundle(trail, 500),
            "`annotate`": lambda: trail.annotate(500, "checked"),
            "`Memory.search`": lambda: memory.search("quarter forecast"),
            "`Memory.save`": lambda: memory.save("Prefers short answers"),
            "`erase` a record": lambda: trail.erase(600 + next(n)),
        }.items():
            yield name, median_seconds(work, 5 if "erase" in name else 51)
        kickoffs = [kickoff_seconds("text", CALLS, gate) for _ in range(ROUNDS)]
        yield f"a crew's kickoff, with {CALLS} tool calls", median(kickoffs)


def time_commands(location, lines):
    for line in lines:
        repeats = 1 if line in WHOLE_JOBS else 3
        yield title(line), median(command_seconds(line, location) for _ in range(repeats))


def time_size(location, records, runs):
    """The trail also gets a memory for every 100 records."""
    fill(location, records, runs)
    with Memory(location) as memory:
        memory.save_many(Note(t, id=f"m{n}") for n, t in enumerate(texts(records // 100, 200)))
    timings = time_commands(location, COMMANDS), time_pages(location, PAGES), time_python(location)
    return as_durations(itertools.chain(*timings))


def measure_whole_jobs(location, records, runs):
    def job(name, **arguments):
        arguments = json.dumps({"location": location, **arguments})
        command = [sys.executable, "-m", "benchmarks.interfaces", name, arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:  # Such as for a run too large for a bundle.
            print(done.stderr, file=sys.stderr)
            return "failed"
        figures = json.loads(done.stdout.splitlines()[-1])
        return f"{duration(figures['seconds'])}, {figures['peak_mb']:,.0f} MB"

    yield "write", job("write", records=records, runs=runs)
    for line in WHOLE_JOBS:
        yield title(line), job("command", line=line)


def title(line):
    return f"`sealtrail {line.replace(' TRAIL', '').replace(' -o FILE', '')}`"


def as_durations(timings):
    return ((name, duration(took)) for name, took in timings)


def table(columns):
    """Each column has a heading, and pairs of a row's name and its cell."""
    cells = [dict(column) for column in columns.values()]
    rows = [[name, *(column[name] for column in cells)] for name in cells[0]]
    for row in (["", *columns], ["---", *["--:"] * len(cells)], *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=int, nargs="*", default=[1000, 1_000_000])
    parser.add_argument("--runs", nargs="+", default=RUNS, choices=RUNS)
    parser.add_argument("--contents", nargs="*", default=list(shapes()), choices=list(shapes()))
    parser.add_argument("--growth", type=int, metavar="RECORDS")
    parser.add_argument("--postgres", action="store_true", help="on a private server")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(
            SEALTRAIL_HOME=str(folder / "home"),
            CREWAI_STORAGE_DIR=str(folder / "crewai"),
        )
        server = options.postgres and stack.enter_context(closing(private_postgres()))

        def new_location():
            return server.url(f"t{new_id()}") if server else str(folder / f"{new_id()}.db")

        def by_size(measure, sizes):
            return {
                f"{size:,}, {runs} runs": list(measure(new_location(), size, runs))
                for runs, size in itertools.product(options.runs, sizes)
            }

        if options.growth:
            table(by_size(measure_whole_jobs, [options.growth, 10 * options.growth]))
            return
        if options.contents:
            table({name: time_content(new_location, *shapes()[name]) for name in options.contents})
        if options.records:
            table(by_size(time_size, options.records))


if __name__ == "__main__":
    main()
