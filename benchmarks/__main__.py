"""Print each target as a ratio to a peer that is measured in the same run.

Every measurement has a process of its own. Ours and the peer's alternate, and each figure is
the median of its rounds.
"""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import duration, median_seconds, private_postgres

ROOT = Path(__file__).parents[1]
MAIF_SEARCH_SECONDS = 0.109  # Measured on another machine: its release cannot be imported.


class Row(NamedTuple):
    work: str
    ours: str
    against: str
    ratio: float
    target: float


def faster(work, ours, peer, theirs, target):
    return Row(work, f"{ours:,.0f}/s", f"{peer}, {theirs:,.0f}/s", ours / theirs, target)


def quicker(work, ours, peer, theirs, target):
    return Row(work, duration(ours), f"{peer}, {duration(theirs)}", theirs / ours, target)


def smaller(work, ours, bound, unit, remark=""):
    return Row(work, f"{ours:,.0f} {unit}", f"under {bound:,} {unit}{remark}", bound / ours, 1)


class Bench:
    def __init__(self, options, stack):
        self.options, self.stack = options, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        self.environment = {
            **os.environ,
            "SEALTRAIL_HOME": str(self.folder / "home"),
            "OTEL_SDK_DISABLED": "true",
            "CREWAI_STORAGE_DIR": str(self.folder / "crewai"),
        }
        self.ours = partial(self.measure, sys.executable, "benchmarks.ours")
        self.peer = partial(self.measure, options.peers, "benchmarks.peers")

    def output(self, *command):
        done = subprocess.run(
            command, cwd=ROOT, env=self.environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        return done.stdout

    def measure(self, python, module, name, **arguments):
        output = self.output(python, "-m", module, name, json.dumps(arguments))
        return json.loads(output.splitlines()[-1])

    def rounds(self, *measurements):
        """For each measurement, the median of each of its figures."""
        results = []
        for _ in range(self.options.rounds):
            results.append([measurement() for measurement in measurements])
            shutil.rmtree(self.folder / "trails", ignore_errors=True)
        return [
            {figure: statistics.median(result[figure] for result in same) for figure in same[0]}
            for same in zip(*results, strict=True)
        ]

    def path(self):
        (self.folder / "trails").mkdir(exist_ok=True)
        return str(self.folder / "trails" / f"{os.urandom(4).hex()}.db")

    def count(self, full):
        return max(int(full * self.options.scale) // 800 * 800, 800)  # Shared out evenly.

    @cached_property
    def postgres(self):
        return self.stack.enter_context(closing(private_postgres()))

    def url(self):
        return self.postgres.url(f"t{os.urandom(4).hex()}")


def write_and_verify(bench, measure, writer, verifier, count, **options):
    path = bench.path()
    written = measure(writer, path=path, count=count, **options)
    return {**written, "verify_rate": measure(verifier, path=path, count=count)["rate"]}


def content(bench):
    count = bench.count(100_000)
    ours, aevum = bench.rounds(
        lambda: write_and_verify(bench, bench.ours, "bulk", "verify", count),
        lambda: bench.peer("aevum_bulk", path=bench.path(), count=count),
    )
    yield faster("append in bulk, content kept", ours["rate"], "Aevum", aevum["rate"], 12)
    rates = ours["verify_rate"], "Aevum", aevum["verify_rate"]
    yield faster(f"verify {count:,}, content kept", *rates, 45)
    yield smaller("size of a record, content kept", ours["bytes"], 1600, "B")


def metadata(bench):
    count = bench.count(1_000_000)
    ours, provena = bench.rounds(
        lambda: write_and_verify(bench, bench.ours, "bulk", "verify", count, mode="metadata"),
        lambda: write_and_verify(bench, bench.peer, "provena_bulk", "provena_verify", count),
    )
    yield faster("append in bulk, `metadata`", ours["rate"], "Provena", provena["rate"], 4)
    rates = ours["verify_rate"], "Provena", provena["verify_rate"]
    yield faster(f"verify {count:,}, `metadata`", *rates, 3)


def synced(bench):
    count, url = bench.count(8000), bench.postgres.url()
    one, aevum, many, aevum_many = bench.rounds(
        lambda: bench.ours("synced", path=bench.path(), count=count),
        lambda: bench.peer("aevum_synced", url=url, count=count),
        lambda: bench.ours("synced", path=bench.path(), count=4 * count, threads=16),
        lambda: bench.peer("aevum_synced", url=url, count=count, threads=16),
    )
    peer = "Aevum on PostgreSQL"
    yield faster("one synced append at a time", one["rate"], peer, aevum["rate"], 2)
    best = max(aevum["rate"], aevum_many["rate"])
    yield faster("synced appends, 16 threads", many["rate"], f"{peer} at its best", best, 8)


def fleet(bench):
    load = {"count": bench.count(16_000), "processes": 4, "threads": 8}
    ours, provena = bench.rounds(
        lambda: bench.ours("fleet", url=bench.url(), **load),
        lambda: bench.peer("provena_fleet", url=bench.postgres.url(), **load),
    )
    work = "synced appends on PostgreSQL, 4 processes of 8 threads"
    yield faster(work, ours["rate"], "Provena", provena["rate"], 5)


def gate(bench):
    folder = str(bench.folder)

    def library(name, python=bench.options.peers):
        return partial(
            bench.measure, python, "benchmarks.gates", "measure", library=name, folder=folder
        )

    ours, agt, edictum, floor = bench.rounds(
        library("sealtrail", sys.executable),
        library("agt"),
        library("edictum"),
        partial(bench.measure, sys.executable, "benchmarks.gates", "floor", folder=folder),
    )
    alone = f"a signature and a sync alone take {duration(floor['seconds'])}"
    for work, row, target in [
        ("a decision over 20 rules, 4 of which apply", "decide 4", 2),
        ("the same, where all apply", "decide 20", 2),
        (f"one guarded call at a time ({alone})", "single synced", 1),
        ("guarded calls from 16 threads", "threads synced", 2),
        ("guarded calls from 200 async tasks", "tasks synced", 2),
        ("guarded calls from 16 threads, beside peers that do not sync", "threads shipped", 1),
        ("the same from 200 async tasks", "tasks shipped", 1),
    ]:
        shown = _rate if row.startswith(("threads", "tasks")) else duration
        own, peers = ours[row.replace("shipped", "synced")], (agt[row], edictum[row])
        against = "AGT, {}; Edictum, {}".format(*map(shown, peers))
        yield Row(work, shown(own), against, min(peers) / own, target)


def _rate(seconds):
    return f"{1 / seconds:,.0f}/s"


def load(bench):
    measure = partial(bench.measure, sys.executable, "benchmarks.gate_load")
    short, long = (measure("sources", path=bench.path(), calls=n)["seconds"] for n in (10, 1000))
    work = "a decision that reads sources, after 10 MB in 1,000 calls"
    yield quicker(work, long, "3 x that after 10 calls, or 1 ms", min(3 * short, 0.001), 1)
    for way, count in [("tasks", bench.count(10_400) - 400), ("threads", 500)]:
        found = measure("waiting", path=bench.path(), count=count, way=way)
        work = f"{count:,} {way} that wait for approval"
        share = max(100 * found["cores"], 0.01)
        yield Row(work, f"{share:.2f}% of a core", "under 2%", 2 / share, 1)
        yield quicker("the release of one of them", found["release"], "a bound", 0.1, 1)


def crew(bench):
    for work, limits in [("a crew's tool call", False), ("the same, under a limit", True)]:
        [call] = bench.rounds(
            lambda on=limits: bench.ours("crew_call", path=bench.path(), limits=on)
        )
        budget = 1.15 * call["bare"] + call["guarded"]
        bound = f"1.15 x the bare {duration(call['bare'])} + one guarded call"
        yield quicker(work, call["governed"], bound, budget, 1)


def reading(bench):
    count = bench.count(100_000)

    def provena():
        bench.peer("provena_bulk", path=(path := bench.path()), count=count, in_runs=True)
        return bench.peer("provena_read", path=path, count=count)

    ours, peer = bench.rounds(lambda: bench.ours("read", path=bench.path(), count=count), provena)
    yield quicker(f"one run's 100 records in {count:,}", ours["run"], "Provena", peer["run"], 10)
    yield quicker(f"`summary()` of {count:,}", ours["summary"], "Provena", peer["summary"], 10)


def search(bench):
    small, large = (int(n * bench.options.scale) for n in (10_000, 1_000_000))
    few, many = (bench.ours("search", path=bench.path(), count=n) for n in (small, large))
    work = "memory search in"
    yield quicker(f"{work} {small:,}", few["seconds"], "MAIF as stated", MAIF_SEARCH_SECONDS, 50)
    yield quicker(f"{work} {large:,}", many["seconds"], "10 x the above", 10 * few["seconds"], 1)
    bound = f"10 x that in {small:,}"
    yield quicker("the same, with both files in RAM", many["in_ram"], bound, 10 * few["in_ram"], 1)


def startup(bench):
    def whole_process(python, statement):
        return median_seconds(lambda: bench.output(python, "-c", statement), 15)

    provena = whole_process(bench.options.peers, "import provena")
    ours = whole_process(sys.executable, "import sealtrail")
    yield quicker("`import sealtrail`", ours, "Provena", provena, 1)


def footprint(bench):
    count, path = bench.count(1_000_000), bench.path()
    peaks = {
        "write": bench.ours("bulk", path=path, count=count),
        "verify": bench.ours("verify", path=path, count=count),
        "export": bench.ours("export", path=path),
    }
    for work, figures in peaks.items():
        yield smaller(f"peak memory to {work} {count:,}", figures["peak_mb"], 150, "MB")


GROUPS = [gate, crew, load, content, metadata, synced, fleet, reading, search, startup, footprint]


def main():
    groups = {group.__name__: group for group in GROUPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups)}; default all")
    parser.add_argument("--peers", required=True, help="a Python that has the peers installed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="below 1, for a quick look")
    parser.add_argument("--folder", help="where to write; it must be on a real disk")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()!r}")

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| work | sealtrail | against | ratio | target | met |\n|---|--:|---|--:|--:|---|")
    with ExitStack() as stack:
        bench = Bench(options, stack)
        for name in options.groups or groups:
            for work, ours, against, ratio, target in groups[name](bench):
                met = "yes" if ratio >= target else "**no**"
                print(
                    f"| {work} | {ours} | {against} | {ratio:,.2f} | {target} | {met} |", flush=True
                )


main()
