import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)


def test_the_example_runs():
    printed = output("examples/mcp_refunds.py")
    for expected in ["Refunded 19.99 on A-1", "are not for agents", "The trail is intact"]:
        assert expected in printed


def test_the_benchmark_prints_a_table():
    assert output("-m", "benchmarks.mcp_call", "5").count("\n| MCP: ") == 3
