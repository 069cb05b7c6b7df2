"""Ways to drive sealtrail as people do: a crew, the command and the dashboard.

Run as a program, it does one whole-trail job and prints its time and peak memory.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.workload import median_seconds, seconds, serve, texts
from sealtrail import Trail
from sealtrail.errors import BadInput
from sealtrail.trail import new_id

RUNS = ["short", "long"]


def fill(location, records, runs, content=None):
    """Tasks of 8 records, a few with a flagged call: each in its own run, or all in a long one."""
    tasks_per_run = 1 if runs == "short" else records // 8
    text = texts(records) if content is None else itertools.repeat(content)
    with Trail(location) as trail:
        for n in range(max(records // (8 * tasks_per_run + 2), 1)):
            with trail.run("refunds", metadata={"batch": n}):
                for m in range(tasks_per_run):
                    task = {"task": new_id(), "actor": f"agent {(n + m) % 5}", "wait": False}
                    call = {**task, "call": new_id(), "name": f"tool {(n + m) % 7}"}
                    took, tokens = {"duration_us": 900}, {"input_tokens": 90, "output_tokens": 9}
                    outcome = "allow" if (n + m) % 50 else "flag"
                    trail.log("task.start", {"description": next(text)}, name="settle", **task)
                    trail.log("model.call", name="model", meta=tokens | took, **task)
                    decided = {"outcome": outcome, "meta": {"action": "tool"}, **call}
                    del decided["wait"]
                    trail.queue(trail.draft("decision", **decided))
                    trail.log("tool.start", {"order": n}, **call)
                    trail.log("tool.end", next(text), meta=took, **call)
                    trail.log("step", {"thought": next(text)}, **task)
                    trail.log("model.call", name="model", meta=tokens | took, **task)
                    trail.log("task.end", next(text), name="settle", meta=took, **task)


def kickoff_seconds(content, calls, gate=None):
    """A real crew whose scripted model calls a tool that returns `content`. Bare without a gate."""
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    from sealtrail.crewai import instrument
    from sealtrail.crewai.scripted import ScriptedLLM, call

    @tool("fetch")
    def fetch(page: int) -> object:
        """Fetch a page."""
        return content

    llm = ScriptedLLM(script=[*(call("fetch", page=n) for n in range(calls)), "Done."])
    agent = Agent(role="clerk", goal="Read", backstory="Careful.", llm=llm, tools=[fetch])
    task = Task(description="Read the pages.", expected_output="A word.", agent=agent)
    crew = Crew(agents=[agent], tasks=[task])
    return seconds((instrument(crew, gate.trail, policy=gate) if gate else crew).kickoff)


def command_seconds(line, location, launch=None):
    """Time a command line in which TRAIL stands for the trail, and FILE for a new file."""
    with tempfile.TemporaryDirectory() as folder:
        given = {"TRAIL": location, "FILE": str(Path(folder, "output"))}
        words = [given.get(word, word) for word in line.split()]
        return seconds(lambda: (launch or _in_a_new_process)(words))


def _in_a_new_process(words):
    command = [sys.executable, "-m", "sealtrail", *words]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stderr.decode()}")


def time_pages(location, pages):
    command = [sys.executable, "-m", "sealtrail", "serve", location, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address, token = server.stdout.readline().decode().strip().split("/?token=")

            # As a page's own updates ask: a person's first load also verifies a small trail.
            headers = {"Authorization": f"Bearer {token}", "X-Live": "1"}

            def get(page):
                request = Request(address + page, headers=headers)
                with build_opener(ProxyHandler({})).open(request) as response:
                    return response.read()

            while b"intact" not in get("/status"):  # The first verification, in the background.
                time.sleep(0.2)
            for page in pages:
                yield f"page `{page}`", median_seconds(lambda page=page: get(page), 7)
        finally:
            server.terminate()


def write(location, records, runs):
    return {"seconds": seconds(lambda: fill(location, records, runs))}


def command(line, location):
    """In this very process, so that its peak memory is the command's."""
    from sealtrail.cli import build

    def launch(words):
        try:
            status = build()(words, standalone_mode=False)
        except BadInput as refusal:
            sys.exit(f"{line}: {refusal}")
        if status:
            sys.exit(status)

    return {"seconds": command_seconds(line, location, launch)}


if __name__ == "__main__":
    serve(globals())
