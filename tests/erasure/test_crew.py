"""One person's data in a crew's run: masked, approved, and then erased from the whole store."""

import json
from pathlib import Path

import pytest
from support.command import sealtrail
from support.stores import is_postgres, sql

from sealtrail import Capture, Trail
from sealtrail.policy import Policy

EMAIL, KEY = "ann.lee@example.com", "hunter2-Example9"
POLICY = """
permit (principal, action, resource);
@mask("personal") permit (principal, action, resource == Tool::"lookup");
@approve @once @limit("1") @by("args.to") @per("ever")
permit (principal, action, resource == Tool::"send");
@id("inside") @each("address") forbid (principal, action, resource == Tool::"share")
unless { context.each.host == "corp.example" };
"""


def everything_in(location):
    if not is_postgres(location):
        files = Path(location).parent.glob("audit.db*")
        return b"".join(file.read_bytes() for file in files).decode("latin-1")
    tables = sql(location, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    assert tables
    return repr([sql(location, f"SELECT * FROM {name}") for (name,) in tables])


@pytest.mark.parametrize("mode", ["full", "personal", "metadata"])
def test_nothing_of_the_person_is_left(location, mode):
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    from sealtrail.crewai import instrument
    from sealtrail.crewai.scripted import ScriptedLLM, call

    def echo(to: str) -> str:
        """Acts for a customer."""
        return json.dumps({"to": to, "api_key": KEY})

    names = ["lookup", "send", "send", "share"]
    llm = ScriptedLLM(script=[*(call(name, to=EMAIL) for name in names), "Done"])
    tools = [tool(name)(echo) for name in dict.fromkeys(names)]
    agent = Agent(role="Support", goal="Help", backstory="Careful", llm=llm, tools=tools)
    task = Task(description="Answer {email}", expected_output="A reply", agent=agent)
    capture = Capture(personal=True) if mode == "personal" else mode
    with Trail(location, capture) as trail:
        crew = instrument(
            Crew(agents=[agent], tasks=[task]), trail, Policy(POLICY), approver=lambda _: True
        )
        crew.kickoff(inputs={"email": EMAIL})
        assert [r.outcome for r in trail.query(kind="decision", name="share")] == ["deny"]
    stored = everything_in(location)
    assert KEY not in stored
    assert (EMAIL in stored) == (mode == "full")

    erased = json.loads(sealtrail("erase", location, "--text", EMAIL.upper(), "--json").stdout)
    assert (erased["runs"], erased["permanent"]) == (int(mode != "metadata"), {})
    assert "ann.lee" not in everything_in(location).lower()
    assert sealtrail("verify", location).returncode == 0
