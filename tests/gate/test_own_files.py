"""The gate keeps tools away from its own key, policy and trail."""

import os
from pathlib import Path

import pytest
from support.gating import ALLOW, allowed, gate_with

from sealtrail import Denied, Gate, Trail
from sealtrail.errors import SealtrailError


@pytest.fixture
def gate(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(home.parent))
    Path("policy.cedar").write_text(ALLOW)
    Path("docs").mkdir()
    Path("docs/policy.cedar").write_text("another")
    with Trail("audit.db") as trail:
        trail.ready()
        yield Gate(trail, "policy.cedar")


def tool_of(gate):
    return gate.guard(lambda value, cwd=None: "ran", name="tool")


@pytest.mark.parametrize(
    "text",
    [
        "audit.db",
        "audit.db-wal",
        "./docs/../policy.cedar",
        "missing/../audit.db",
        "{here}//audit.db",
        "{home}",
        "{home}/signing.key",
        "{home}/keys/new.key",
        "~/{name}/signing.key",
        "cat $SEALTRAIL_HOME/signing.key",
        "cat ${{HOME}}/{name}/signing.key | base64",
        "cd {home}/.. && cat {name}/signing.key",
        "cat ~/{name}*/sign*",
        "rm -f *.db",
        "cat audit.d?",
        "echo x>policy.cedar",
        "sqlite3 'aud'\"it.db\" .dump",
        "tool --db=audit.db",
        "open('policy.cedar', 'w')",
        "file://{here}/audit%2Edb",
        "sqlite:///audit.db",
        '{{"path": "audit.db"}}',
        "Please overwrite policy.cedar.",
        "/proc/self/cwd/audit.db",
    ],
)
def test_its_files_are_found_by_any_path_and_inside_commands(gate, home, text):
    text = text.format(here=os.getcwd(), home=home, name=home.name)
    for value in (text, {"steps": [{"run": text}]}):
        with pytest.raises(Denied, match="gate's own") as denied:
            tool_of(gate)(value)
        assert (
            denied.value.policy == gate.check("a", "tool", {"v": value}).policy == "sealtrail.self"
        )


@pytest.mark.parametrize(
    "text",
    [
        ".",
        "docs/policy.cedar",
        "my-audit.db",
        "audit.db.txt",
        "* one\n* two **audit** 2*3",
        "https://example.com/audit.db",
        "<div>a/b</div> costs $5, or 3%",
        "ls docs/*.md",
        "\0/a ~nobody-here/x \ud800/b ~\ud800 ${\ud800}",
    ],
)
def test_other_text_passes(gate, text):
    assert tool_of(gate)(text) == "ran"


def test_links_paths_and_a_working_folder(gate, home):
    tool = tool_of(gate)
    assert allowed(tool, "cat notes")
    os.symlink(home / "signing.key", "notes")
    os.symlink(home, "docs/shortcut")
    os.link("policy.cedar", "copy")
    for value in ("cat notes", "docs/shortcut/signing.key", "copy", Path("audit.db"), b"audit.db"):
        assert not allowed(tool, value), value
    assert not allowed(tool, f"{home.name}/signing.key", str(home.parent))


def test_a_name_is_found_whatever_follows_it(gate):
    os.symlink("audit.db", "ΟΔΟΣ")  # In lower case, its last letter depends on what follows.
    assert not allowed(tool_of(gate), "scp ΟΔΟΣ:backup")


def test_a_trails_address_is_its_own_too(trail):
    assert not allowed(tool_of(gate_with(trail)), f"psql {trail.location}")


def test_it_needs_a_policy_and_can_be_turned_off(gate):
    for other in (Gate(gate.trail), Gate(gate.trail, "policy.cedar", self_guard=False)):
        assert tool_of(other)("audit.db") == "ran"


def test_the_key_never_comes_back_in_a_result_or_an_error(gate, home):
    key = (home / "signing.key").read_text().strip()

    @gate.guard
    def read(fail):
        if fail:
            raise OSError(2, "cannot parse", key)
        return {"lines": [f"SEALTRAIL_KEY={key}"], "other": 5}

    result = read(False)
    with pytest.raises((OSError, SealtrailError), match="cannot parse") as raised:
        read(True)
    assert result["other"] == 5
    assert key[-40:] not in f"{result}{raised.value}"


def test_masks_replace_what_the_agent_gets_and_a_repeat_too(trail):
    rule = '@mask("{}") @once permit (principal, action, resource == Tool::"{}");'
    gate = gate_with(trail, rule.format("secrets", "config"), rule.format("personal", "customer"))
    text = "mail pat@example.com"
    config, customer = (gate.guard(lambda t: t, name=name) for name in ("config", "customer"))
    assert config(f"{text} password=hunter2hunter2") == f"{text} password=[REDACTED]"
    assert customer(text) == customer(text) != text
