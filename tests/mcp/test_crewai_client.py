"""CrewAI's own MCP client, which starts the proxy anew for each call."""

import json
import os
import sys
from pathlib import Path

from crewai import Agent, Crew, Task
from crewai.mcp import MCPServerStdio
from crewai.utilities.string_utils import sanitize_tool_name

from sealtrail import Trail
from sealtrail.crewai.scripted import ScriptedLLM, call

POLICY = """
permit (principal, action, resource);
@once @limit("2") permit (principal, action, resource == Tool::"pay");
forbid (principal, action, resource == Tool::"pay") when { context.args.amount > 1 }
unless { context.called.contains("pay") };
"""


def test_once_limits_and_history_bind_a_crew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.cedar").write_text(POLICY)
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    Path("tools.json").write_text(
        json.dumps([{"name": "pay", "description": "Pay.", "inputSchema": schema}])
    )
    server = [sys.executable, str(Path(__file__).with_name("plain_server.py"))]
    words = ["-m", "sealtrail", "mcp", "audit.db", "--policy", "policy.cedar", "--", *server]
    servers = [MCPServerStdio(command=sys.executable, args=words, env=dict(os.environ))]
    agent = Agent(role="Billing", goal="Work", backstory="Careful", llm=ScriptedLLM(script=[]))
    [offered] = agent.tools = agent.get_mcp_tools(servers)
    script = [call(sanitize_tool_name(offered.name), amount=n) for n in (1, 2, 1, 3)]
    agent.llm = ScriptedLLM(script=[*script, "Done"])
    task = Task(description="Work", expected_output="A note", agent=agent)
    Crew(agents=[agent], tasks=[task], cache=False).kickoff()

    lines = map(json.loads, Path("received").read_text().splitlines())
    assert [m["params"]["arguments"]["amount"] for m in lines if "call" in m["method"]] == [1, 2]
    with Trail("audit.db") as trail:
        decisions = list(trail.query("decision"))
    assert [each.outcome for each in decisions] == ["allow", "allow", "allow", "deny"]
    assert len({each.run for each in decisions}) == 4
