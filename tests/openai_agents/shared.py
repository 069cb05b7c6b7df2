"""What the tests of the two agent adapters share."""

import json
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


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
