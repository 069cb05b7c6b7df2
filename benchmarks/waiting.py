"""Print what calls that wait for approval cost, on SQLite and on PostgreSQL.

A worker process holds 10,000 async calls or 500 threads, and 10 of each for comparison. `core_pct`
is its share of a core while they only wait, and `files` its open files and sockets. `connections`
are its own to PostgreSQL. `release_ms` runs from an answer's commit in this process to the start
of the body in the worker. `page_ms` is `pending(trail, 50)`, and `all_ms` is `pending(trail)`.

    python -m benchmarks.waiting [sqlite|postgres] [tasks|threads]
"""

import asyncio
import json
import logging
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing

from benchmarks.workload import private_postgres
from sealtrail import Gate, Trail
from sealtrail.gate import answer, pending
from sealtrail.policy import Policy

PERMIT = "permit (principal, action, resource);"
COUNTS = {"tasks": 10_000, "threads": 500}
ANSWERS, IDLE_SECONDS = 200, 4


def work(location, way, count, pipe):
    logging.disable(logging.WARNING)
    gate = Gate(location, Policy(f"{PERMIT} @approve {PERMIT}"))

    @gate.guard
    def pay(order):
        pipe.send(time.monotonic())  # One clock serves every process.

    @gate.guard(name="pay")
    async def pay_async(order):
        pipe.send(time.monotonic())

    async def in_tasks():
        await asyncio.gather(*map(pay_async, range(count)))

    works = [(asyncio.run, in_tasks())] if way == "tasks" else [(pay, n) for n in range(count)]
    for function, argument in works:
        threading.Thread(target=function, args=[argument], daemon=True).start()
    while seconds := pipe.recv():
        began, used = time.monotonic(), time.process_time()
        time.sleep(seconds)
        share = (time.process_time() - used) / (time.monotonic() - began)
        pipe.send({"core_pct": round(100 * share, 2), "files": len(os.listdir("/dev/fd"))})


def connections(server):
    with server.connect() as admin:
        clients = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
        return admin.execute(clients).fetchone()[0]


def milliseconds(function, *args):
    began = time.perf_counter()
    function(*args)
    return round(1000 * (time.perf_counter() - began))


def releases(trail, pipe):
    dice, delays = random.Random(1), []
    for request in dice.sample(pending(trail), ANSWERS):
        time.sleep(dice.uniform(0, 0.04))  # Answers must not fall into step with the watcher.
        answer(trail, request.id, True)
        answered = time.monotonic()
        delays.append(1000 * max(pipe.recv() - answered, 0))
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return {"median": round(cuts[49], 1), "p99": round(cuts[98], 1)}


def measure(location, way, count, server):
    processes = multiprocessing.get_context("spawn")
    pipe, theirs = processes.Pipe()
    worker = processes.Process(target=work, args=(location, way, count, theirs), daemon=True)
    with Trail(location) as trail, ExitStack() as stack:
        trail.ready()
        worker.start()
        stack.callback(worker.join)
        stack.callback(worker.kill)
        while trail.summary()["kinds"].get("approval.request", 0) < count:
            assert worker.is_alive()
            time.sleep(0.2)
        trail.close()

        def idle(seconds):
            pipe.send(seconds)
            return pipe.recv()

        for _ in range(60):  # The last calls are still on their way to wait.
            if idle(0.3)["core_pct"] < 10:
                break
        found = idle(IDLE_SECONDS)
        if server:
            found["connections"] = connections(server)
        if count >= ANSWERS:
            found["page_ms"] = milliseconds(pending, trail, 50)
            found["all_ms"] = milliseconds(pending, trail)
            found["release_ms"] = releases(trail, pipe)
        return found


def main(*chosen):
    stores = [each for each in ("sqlite", "postgres") if each in chosen] or ["sqlite", "postgres"]
    ways = [each for each in COUNTS if each in chosen] or list(COUNTS)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["SEALTRAIL_HOME"] = folder
        logging.disable(logging.WARNING)
        for store in stores:
            server = stack.enter_context(closing(private_postgres())) if store != "sqlite" else None
            for way, count in [(each, n) for each in ways for n in (10, COUNTS[each])]:
                location = server.url(f"{way}{count}") if server else f"{folder}/{way}{count}.db"
                found = measure(location, way, count, server)
                print(json.dumps({"store": store, way: count, **found}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
