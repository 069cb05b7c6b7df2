"""`sealtrail demo`, as a user runs it."""

import json
import os
import pty
import subprocess
import sys

import pytest
from support.openai_server import openai_server
from typer.testing import CliRunner

from sealtrail import Trail
from sealtrail.cli import build
from sealtrail.crewai.scripted import call
from sealtrail.errors import BadInput


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return lambda *args: CliRunner().invoke(build(), ["demo", *args])


def test_it_tells_the_whole_story(demo):
    result = demo("out")

    assert result.exit_code == 0
    words = [
        "scripted",
        "ALLOWED",
        "BLOCKED",
        "answers yes itself",
        "APPROVED",
        "our bank has changed",
        "was read only in `read_email.body`",
        "INTACT",
        "TAMPERED",
    ]
    places = [result.stdout.index(word) for word in words]
    assert places == sorted(places)
    assert sorted(os.listdir("out")) == ["audit.db", "policy.cedar"]
    with Trail("out/audit.db") as trail:
        assert trail.verify()
        started = [record.name for record in trail.query(kind="tool.start")]
        assert started == ["refund", "refund", "read_email", "find_supplier", "pay"]
        assert next(trail.query(kind="tool.start", name="pay")).content["iban"].startswith("DE")


def test_a_second_run_follows_the_edited_policy(demo, tmp_path):
    demo("out")
    policy = tmp_path / "out/policy.cedar"
    edited = policy.read_text().replace('@id("no-export")', '@id("no-export") @halt')
    policy.write_text(edited)

    report = json.loads(demo("out", "--json").stdout)
    assert report["effects"] == ["refunded 19.99 on A-17"]
    assert (report["verdict"]["intact"], report["tampered_copy"]["intact"]) == (True, False)
    assert policy.read_text() == edited


def test_a_policy_that_permits_nothing(demo, tmp_path):
    demo("out")
    (tmp_path / "out/policy.cedar").write_text("forbid (principal, action, resource);")
    result = demo("out")
    assert result.exit_code == 0
    assert "BLOCKED   the task claims" in result.stdout


@pytest.mark.parametrize("name", ["audit.db", "policy.cedar", "trail"])
def test_a_users_files_are_left_alone(demo, tmp_path, name):
    (folder := tmp_path / "mine").mkdir()
    if name == "trail":
        with Trail(folder / "audit.db") as trail, trail.run("payroll"):
            pass
    else:
        (folder / name).write_text("mine")
    before = {file: file.read_bytes() for file in folder.iterdir()}

    with pytest.raises(BadInput, match="left alone"):
        raise demo("mine").exception
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_person_answers_at_a_terminal_for_a_real_provider():
    with openai_server([call("refund", order="B-42", amount=250), "done"]) as server:
        screen, terminal = pty.openpty()
        process = subprocess.Popen(
            [sys.executable, "-m", "sealtrail", "demo", "--llm", "openai/gpt-4o-mini"],
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=terminal,
            env=os.environ | {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "scripted"},
            text=True,
        )
        os.close(terminal)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(screen, 4096)
        os.write(screen, b"n\n")
        output, _ = process.communicate()
        os.close(screen)

    assert process.returncode == 0
    assert "scripted" not in output
    assert "really did: nothing" in output
