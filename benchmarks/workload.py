"""The inputs and the clock, the same for sealtrail and its peers."""

import json
import multiprocessing
import random
import resource
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORDS = (
    "agent task tool result market revenue quarter report customer order invoice summary review "
    "policy source region growth forecast budget supplier contract the of and to in for with from"
)
CORPUS = " ".join(random.Random(0).choices(WORDS.split(), k=80_000))
RUN_RECORDS = 100


def texts(count, size=1024):
    """Distinct, repeatable texts, made cheaply enough not to affect the timing."""
    for n in range(count):
        start = n * 7919 % (len(CORPUS) - size)
        yield f"record {n:08x} {CORPUS[start : start + size - 16]}"


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work, repeats=21):
    return statistics.median(seconds(work) for _ in range(repeats))


def duration(seconds):
    if seconds < 1e-4:
        return f"{seconds * 1e6:.1f} µs"
    if seconds < 1e-3:
        return f"{seconds * 1e6:,.0f} µs"
    return f"{seconds * 1e3:,.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def private_postgres():
    """The server that the tests use: default settings, syncing, on a local socket."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.postgres import Server

    return Server()


def append_all(append, count, threads=1):
    def share(_):
        for text in texts(count // threads):
            append(text)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, range(threads)))


def fleet_rate(connect, count, processes, threads):
    """Appends a second from processes that each call `connect`, and then all start together."""
    context = multiprocessing.get_context("fork")
    together = context.Barrier(processes + 1, timeout=600)

    def worker():
        append = connect()
        together.wait()
        append_all(append, count // processes, threads)
        together.wait()

    workers = [context.Process(target=worker) for _ in range(processes)]
    for process in workers:
        process.start()
    together.wait()
    elapsed = seconds(together.wait)
    for process in workers:
        process.join()
    return count / elapsed


def peak_mb():
    """Of this program alone: `ru_maxrss` on Linux starts from that of its parent."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6


def serve(measurements):
    """Run the measurement that the command line names, and print its figures."""
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    print(json.dumps({**measurements[name](**arguments), "peak_mb": peak_mb()}))
