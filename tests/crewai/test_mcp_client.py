"""An MCP server gets the call that was judged, once."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from crewai.mcp import MCPServerStdio
from crewai.tools.mcp_tool_wrapper import MCPToolWrapper
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import create_model
from support.refund_desk import ALLOW, ASK, contents, kinds

from sealtrail.crewai import instrument
from sealtrail.crewai.scripted import call
from sealtrail.gate import Answer
from sealtrail.policy import Policy

SERVER = """
import json, sys

TEXTS = {"type": "array", "items": {"type": "string"}}
PROPERTIES = {
    "amount": {"type": "integer"},
    "only": TEXTS,
    "sources": TEXTS,
    "where": {"type": "object"},
    "live": {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": True},
}

def reply_to(message):
    method, params, reply = message.get("method"), message.get("params") or {}, {"result": {}}
    if method == "initialize":
        reply["result"] = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "bank", "version": "1"},
        }
    elif method == "tools/list":
        schema = {"type": "object", "properties": PROPERTIES}
        tool = {"name": "refund", "description": "Pay.", "inputSchema": schema}
        reply["result"] = {"tools": [tool]}
    elif method == "tools/call":
        with open("received.jsonl", "a") as file:
            print(json.dumps(params["arguments"]), file=file)
        amount = params["arguments"].get("amount")
        reply["result"] = {"content": [{"type": "text", "text": "paid"}], "isError": amount == 0}
        if amount == -1:
            reply = {"error": {"code": -32603, "message": "The connection to the bank was slow"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) if "id" in message else ""

if __name__ == "__main__":
    for line in sys.stdin:
        if reply := reply_to(json.loads(line)):
            print(reply, flush=True)
"""
ONCE = f'{ALLOW}@once permit (principal, action, resource == Tool::"refund");'


def received():
    return [json.loads(line) for line in Path("received.jsonl").read_text().splitlines()]


def crew_on_stdio(desk, *calls):
    Path("s.py").write_text(SERVER)
    agent = desk.agent(tools=[], mcps=[MCPServerStdio(command=sys.executable, args=["s.py"])])
    [remote] = agent.get_mcp_tools(agent.mcps)
    agent.llm = desk.llm([*(call(sanitize_tool_name(remote.name), **each) for each in calls), "ok"])
    return desk.crew(agent=agent)


@pytest.fixture
def tool_at_url():
    server = {"__name__": "server"}
    exec(SERVER, server)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = server["reply_to"](message).encode()
            self.send_response(200 if reply else 202)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.02], daemon=True).start()
        schema = {"args_schema": create_model("Refund", amount=(int, ...))}
        url = f"http://127.0.0.1:{httpd.server_port}/mcp"
        yield MCPToolWrapper({"url": url}, "refund", schema, "bank")
        httpd.shutdown()


@pytest.mark.parametrize("rules", [ONCE, None])
def test_a_failed_call_reaches_the_server_once_for_each_start(each_desk, trail, rules):
    instrument(crew_on_stdio(each_desk, {"amount": -1}), trail, rules and Policy(rules)).kickoff()
    assert received() == contents(trail, "tool.start")
    assert len(received()) == 1 or (each_desk.mode, rules) == ("react", None)


def test_the_server_gets_the_arguments_that_were_recorded(each_desk, trail):
    calls = [
        {"only": [], "where": {}, "live": False},
        {"sources": ["web"], "where": {"ids": [], "gone": None}, "live": None},
    ]
    instrument(crew_on_stdio(each_desk, *calls), trail, Policy(ALLOW)).kickoff()
    assert received() == contents(trail, "tool.start")
    assert received() == [calls[0], {"sources": ["web"], "where": {"ids": []}, "live": True}]


def test_an_edit_reaches_the_server(each_desk, trail):
    crew = crew_on_stdio(each_desk, {"amount": 900, "only": ["A-1"]})
    edit = Answer(True, args={"amount": "90", "only": []})
    instrument(crew, trail, Policy(ASK), approver=lambda _: edit).kickoff()
    assert received() == [{"amount": 90, "only": [], "live": True}]
    assert "An approver changed" in str(crew.agents[0].llm.requests[-1])


def test_a_server_at_a_url_is_called_once_and_its_errors_are_errors(each_desk, trail, tool_at_url):
    script = [*(call("bank_refund", amount=amount) for amount in (-1, 0, 5)), "done"]
    agent = each_desk.agent(script, tools=[tool_at_url])
    instrument(each_desk.crew(agent=agent), trail, Policy(ONCE)).kickoff()
    assert received() == [{"amount": -1}, {"amount": 0}, {"amount": 5}]
    assert kinds(trail, kind=["tool.end", "tool.error"]) == ["tool.error", "tool.error", "tool.end"]
