"""What the tests of the two agent adapters share."""

import json
import subprocess
import sys
from pathlib import Path

from sealtrail.gate import Answer
from sealtrail.policy import Policy

MCP_SERVER = str(Path(__file__).with_name("plain_mcp_server.py"))
PAY = '(principal, action, resource == Tool::"pay")'
OVER_100 = f"{PAY} when {{ context.args.amount > 100 }};"
KNOWN_PAYEE = f"""forbid {PAY}
unless {{ context.sources.to.containsAny(["input.prompt", "look_up.payee", "ask"]) }};"""
NO_FORCE = 'forbid (principal, action, resource == Tool::"remove") when { context.args.force };'


def policy(*rules):
    return Policy("\n".join(["permit (principal, action, resource);", *rules]))


def editing(**args):
    return lambda request: Answer(True, by="lead", args=args)


def records(trail, kind, **filters):
    return sorted(trail.query(kind=kind, **filters), key=lambda record: record.index)


def launched(driver, folder):
    """What `sealtrail run` prints for an agent that is not instrumented, and pays 500 and 5."""
    (folder / "policy.cedar").write_text(policy(f"forbid {OVER_100}").text)
    program = f"""
import sys; sys.path.append({str(Path(__file__).parents[1])!r})
from sealtrail.adapter.conformance import Job
from support.drivers.{driver} import DRIVER
DRIVER.run(Job("billing", {{"pay": print}}, [[("pay", 500)], [("pay", 5)]], None, None))
"""
    run = ["-m", "sealtrail", "run", "audit.db", "--policy", "policy.cedar", "--"]
    command = [sys.executable, *run, sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=folder, text=True)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
