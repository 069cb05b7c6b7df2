"""Print what a witness costs a trail, with our own witness in another process on loopback.

`append_us` is one synced append, with no witness and with one. `sync_ms` is one submission, from
reading the proof to sealing the cosignature, in a short trail and a long one. `fleet` counts the
cosignatures that 8 busy workers seal in 10 seconds.
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing

from sealtrail import Trail
from sealtrail.witness import WitnessFolder

WORKERS, FLEET_SECONDS = 8, 10


def append_us(trail, appends=1000):
    began = time.perf_counter()
    for n in range(appends):
        trail.log("note", n)
    return (time.perf_counter() - began) / appends * 1e6


def sync_ms(trail):
    took = []
    for _ in range(50):
        trail.log("note")
        began = time.perf_counter()
        [witness] = trail.witnesses.sync()
        took.append(time.perf_counter() - began)
        assert not witness.failure, witness.failure
    return round(statistics.median(took) * 1e3, 1)


def work(path):
    with Trail(path) as trail:
        end = time.monotonic() + FLEET_SECONDS
        while time.monotonic() < end:
            with trail.run():
                time.sleep(0.1)


def fleet(trail):
    start = trail.size
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=work, args=[trail.location]) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    counts = {
        kind: len(list(trail.query(kind, start=start))) for kind in ("run.end", "witness.cosign")
    }
    return {**counts, "behind": trail.witnesses.status()[0].behind}


def measure(scratch, folder, url, records):
    with Trail(f"{scratch}/plain.db") as plain, Trail(f"{scratch}/audit.db") as trail:
        trail.ready()
        folder.allow(trail.checkpoint().origin, trail.checkpoint().signer)
        trail.witnesses.add(url, folder.key)
        short = sync_ms(trail)
        rounds = [(append_us(plain), append_us(trail)) for _ in range(9)]
        without, with_one = (round(statistics.mean(each)) for each in zip(*rounds, strict=True))
        for _ in range(records - trail.size):
            trail.log("note", wait=False)
        long = sync_ms(trail)
        trail.close()
        return {
            "append_us": {"no witness": without, "one witness": with_one},
            "sync_ms": {"short": short, f"{records:,} records": long},
            "fleet": fleet(trail),
        }


def main(records=1_000_000):
    with tempfile.TemporaryDirectory() as scratch, closing(WitnessFolder.create(scratch)) as folder:
        os.environ["SEALTRAIL_HOME"] = f"{scratch}/home"
        serve = [sys.executable, "-m", "sealtrail", "witness", "serve", scratch, "--port", "0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                print(json.dumps(measure(scratch, folder, server.stdout.readline(), records)))
            finally:
                server.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
