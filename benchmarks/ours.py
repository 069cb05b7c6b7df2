"""sealtrail, under its default guarantees: redacted, signed and synced."""

import itertools
import os
import statistics
from pathlib import Path

from benchmarks.memory import search  # noqa: F401  Served by name.
from benchmarks.workload import (
    RUN_RECORDS,
    append_all,
    fleet_rate,
    median_seconds,
    seconds,
    serve,
    texts,
)
from sealtrail import Trail

# Twenty policies. Four of them apply to a refund, and three of those have conditions.
POLICY = "\n".join(
    [
        '@id("work") permit (principal, action, resource);',
        '@id("large") @approve permit (principal, action, resource == Tool::"refund")'
        " when { context.args.amount > 5000 };",
        '@id("huge") forbid (principal, action, resource == Tool::"refund")'
        " when { context.args.amount > 90000 };",
        '@id("tests") forbid (principal == Agent::"billing", action, resource == Tool::"refund")'
        ' when { context.args.order like "TEST-*" };',
        *(
            f'@id("rule-{n}") forbid (principal, action, resource == Tool::"export_{n}")'
            f" when {{ context.args.size > {n} }};"
            for n in range(16)
        ),
    ]
)
LIMIT = """
@id("daily") @limit("1000000000000") @of("amount") @per("day")
permit (principal, action, resource == Tool::"refund");
"""


def bulk(path, count, mode="full"):
    trail = Trail(path, mode)
    trail.ready()

    def write():
        for text in texts(count):
            trail.log("document", text, name="search", actor="loader", wait=False)
        trail.close()

    rate = count / seconds(write)
    return {"rate": rate, "bytes": 0 if "://" in path else os.path.getsize(path) / count}


def _appender(location):
    trail = Trail(location)
    trail.ready()
    return lambda text: trail.log("document", text, name="search", actor="loader")


def synced(path, count, threads=1):
    append = _appender(path)
    return {"rate": count / seconds(lambda: append_all(append, count, threads))}


def fleet(url, count, processes, threads):
    return {"rate": fleet_rate(lambda: _appender(url), count, processes, threads)}


def verify(path, count):
    def check():
        verdict = Trail(path).verify()
        assert (verdict.intact, verdict.records) == (True, count)

    return {"rate": count / seconds(check)}


def export(path):
    from typer.testing import CliRunner

    from sealtrail.cli import build

    output = Path(f"{path}.jsonl")
    result = CliRunner().invoke(build(), ["export", path, "--format", "jsonl", "-o", str(output)])
    assert result.exit_code == 0, result.output
    output.unlink()
    return {}


def read(path, count):
    trail, runs = Trail(path), []
    for _ in range(count // RUN_RECORDS):
        with trail.run("nightly") as run:
            for text in texts(RUN_RECORDS - 2):
                trail.log("document", text, name="search", actor="loader", wait=False)
        runs.append(run.id)

    def one_run():
        assert len([r.to_dict() for r in trail.query(run=runs[len(runs) // 2])]) == RUN_RECORDS

    return {"run": median_seconds(one_run), "summary": median_seconds(trail.summary)}


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


def crew_call(path, limits=False):
    """The cost of one more tool call and its model turn, in a bare crew and a governed one."""
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    from sealtrail import Gate
    from sealtrail.crewai import instrument
    from sealtrail.crewai.scripted import ScriptedLLM, call
    from sealtrail.policy import Policy

    trail = Trail(path)
    gate = Gate(trail, Policy(POLICY + (LIMIT if limits else "")))

    def kickoff(calls, governed):
        script = [*(call("refund", order=f"A-{n}", amount=19.99) for n in range(calls)), "Done."]
        agent = Agent(
            role="billing",
            goal="Refund",
            backstory="Careful.",
            llm=ScriptedLLM(script=script),
            tools=[tool("refund")(refund)],
            max_iter=100,
        )
        task = Task(description="Refund the orders.", expected_output="A word.", agent=agent)
        crew = Crew(agents=[agent], tasks=[task])
        return seconds((instrument(crew, trail, policy=gate) if governed else crew).kickoff)

    cases = list(itertools.product((1, 41), (False, True)))
    rounds = [[kickoff(*case) for case in cases] for _ in range(21)]
    bare, governed, long_bare, long_governed = map(statistics.median, zip(*rounds, strict=True))
    assert trail.summary()["tool_calls"] >= 21 * 42
    guarded, orders = gate.guard(actor="billing")(refund), itertools.count()
    return {
        "bare": (long_bare - bare) / 40,
        "governed": (long_governed - governed) / 40,
        "per_run": governed - bare,
        "guarded": median_seconds(lambda: guarded(f"B-{next(orders)}", 19.99), 201),
    }


if __name__ == "__main__":
    serve(globals())
