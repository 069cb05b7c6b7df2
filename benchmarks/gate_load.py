"""The gate in a long run, and with many calls waiting for a person."""

import asyncio
import itertools
import logging
import statistics
import threading
import time

from benchmarks.workload import median_seconds, serve, texts
from sealtrail import Gate, Trail
from sealtrail.gate import answer, pending
from sealtrail.policy import Policy

PERMIT = "permit (principal, action, resource);"
KNOWN_PAYEE = """
forbid (principal, action, resource == Tool::"pay")
unless { context.sources.iban.contains("read.iban") };
"""


def sources(path, calls):
    """A decision that reads where a value came from, after results of 10 KB each."""
    with Trail(path) as trail, trail.run("long"):
        gate = Gate(trail, Policy(PERMIT + KNOWN_PAYEE))
        results = ({"iban": f"DE{n:020}", "text": t} for n, t in enumerate(texts(calls, 10_000)))
        read = gate.guard(name="read")(lambda: next(results))
        for _ in range(calls):
            read()
        numbers = itertools.count()

        def decide():
            args = {"iban": f"DE{next(numbers) * 7919 % calls:020}"}
            assert gate.check("billing", "pay", args).outcome == "allow"

        return {"seconds": median_seconds(decide, 501)}


def waiting(path, count, way):
    """The share of a core that waiting calls use, and how soon an answer releases one."""
    logging.disable(logging.WARNING)
    trail, released = Trail(path), threading.Semaphore(0)
    gate = Gate(trail, Policy(f"{PERMIT} @approve {PERMIT}"), approval_timeout=3600)

    @gate.guard
    def pay(order):
        released.release()

    @gate.guard(name="pay")
    async def pay_async(order):
        released.release()

    async def in_tasks():
        await asyncio.gather(*map(pay_async, range(count)))

    trail.ready()
    works = [(asyncio.run, in_tasks())] if way == "tasks" else [(pay, n) for n in range(count)]
    for work, argument in works:
        threading.Thread(target=work, args=[argument], daemon=True).start()
    while trail.summary()["kinds"].get("approval.request", 0) < count:
        time.sleep(0.5)
    time.sleep(2)
    began, used = time.monotonic(), time.process_time()
    time.sleep(5)
    cores = (time.process_time() - used) / (time.monotonic() - began)
    delays = []
    with Trail(path) as approver:  # On connections of its own, as another process is.
        for request in pending(approver)[:21]:
            answer(approver, request.id, True)
            answered = time.perf_counter()
            assert released.acquire(timeout=30)
            delays.append(time.perf_counter() - answered)
    return {"cores": cores, "release": statistics.median(delays)}


if __name__ == "__main__":
    serve(globals())
