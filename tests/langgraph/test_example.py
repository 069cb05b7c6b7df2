"""The example and the benchmark run, and the commands read what the example wrote."""

import subprocess
import sys
from pathlib import Path

from sealtrail import Trail

ROOT = Path(__file__).parents[2]


def test_the_example_leaves_a_trail_that_every_command_reads(tmp_path):
    def python(*args):
        return subprocess.check_output([sys.executable, *args], cwd=tmp_path, text=True)

    said = python(ROOT / "examples/langgraph_refunds.py")
    assert [line for line in said.splitlines() if line.startswith("PAID")] == [
        "PAID 19.99 on A-1",
        "PAID 250 on A-2",
    ]
    assert "denied: Refunds over 1000" in said
    with Trail(tmp_path / "refunds.db") as trail:
        paused, resumed = (each.run for each in trail.query(kind="run.start"))
    assert "supervisor@example.com" in python("-m", "sealtrail", "show", "refunds.db", paused)
    for run in (paused, resumed):
        python("-m", "sealtrail", "prove", "refunds.db", "--run", run, "-o", f"{run}.json")
        python("-m", "sealtrail", "verify", f"{run}.json")


def test_the_benchmark_prints_a_table():
    command = [sys.executable, "-m", "benchmarks.langgraph_call", "2", "1"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).count("\n| LangGraph: ") == 2
