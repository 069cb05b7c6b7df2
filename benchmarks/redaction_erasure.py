"""What erasing costs in a small trail and in a large one, on both stores.

python -m benchmarks.redaction_erasure [RECORDS]
"""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.workload import duration, private_postgres, seconds, texts
from sealtrail import Trail

SMALL = 10_000
NIGHT = 1_000  # records


def measure(location, records):
    with Trail(location) as trail:
        for text in texts(records, 200):
            trail.log("note", text, wait=False)
        with trail.run("support") as run:
            trail.log("message", "From ann@example.com")
        nights = [trail.get(records // 2 + NIGHT * night).time for night in range(4)]
        times = {"the older half": seconds(lambda: trail.erase(older_than=nights[0]))}
        nightly = [seconds(lambda t=time: trail.erase(older_than=t)) for time in nights[1:]]
        times[f"the next {NIGHT:,} by age"] = sorted(nightly)[1]
        times["by age, with nothing new"] = seconds(lambda: trail.erase(older_than=nights[-1]))
        times["one record"] = seconds(lambda: trail.erase(records - 1))
        times["by text, dry run"] = seconds(
            lambda: trail.erase(text="ann@example.com", dry_run=True)
        )
        times["one run"] = seconds(lambda: trail.erase(run=run))
    return times


def main(large):
    with tempfile.TemporaryDirectory() as folder, closing(private_postgres()) as server:
        os.environ["SEALTRAIL_HOME"] = folder
        stores = {
            "SQLite": lambda size: Path(folder, f"{size}.db"),
            "PostgreSQL": lambda size: server.url(f"t{size}"),
        }
        print(f"| store | erasing | in {SMALL:,} | in {large:,} |\n|---|---|--:|--:|")
        for store, locate in stores.items():
            few, many = (measure(locate(size), size) for size in (SMALL, large))
            for job in few:
                print(f"| {store} | {job} | {duration(few[job])} | {duration(many[job])} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
