import json
import os
import pty
import random
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from rich.cells import cell_len
from support.command import python, sealtrail
from support.sample import log_oddities, tamper, write_sample
from typer.main import get_command
from typer.testing import CliRunner

from sealtrail import Trail
from sealtrail.cli import build
from sealtrail.errors import BadInput, SealtrailError, Tampered
from sealtrail.text import visible
from sealtrail.views import as_data, run_tree

APP = build()
COMMAND = [sys.executable, "-m", "sealtrail"]
READERS = ("inspect", "runs", "show", "tasks", "steps", "query", "tail")


@pytest.fixture
def sample(path):
    return write_sample(path, pace=0)


def call(*arguments):
    """In this process, which is quick. An error that `main` would print is raised."""
    return CliRunner().invoke(APP, list(map(str, arguments)), catch_exceptions=False)


def data(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def every_screen(location, run):
    screens = [[command, location] for command in READERS]
    screens += [["show", location, run], ["query", location, "--all"]]
    return screens + [[*screen, "--full"] for screen in screens[2:]]


def in_terminal(screens, columns):
    """What these commands write to a real terminal."""
    main, child = pty.openpty()
    program = (
        "import json, sys; from sealtrail.cli import build\n"
        "for screen in json.loads(sys.argv[1]): build()(screen, standalone_mode=False)"
    )
    env = {
        **os.environ,
        "COLUMNS": str(columns),
        "TERM": "xterm",
        "PYTHONUTF8": "1",
        "NO_COLOR": "",
    }
    arguments = [sys.executable, "-c", program, json.dumps(screens, default=str)]
    with subprocess.Popen(arguments, stdout=child, stderr=subprocess.DEVNULL, env=env) as process:
        os.close(child)
        output = b""
        with suppress(OSError):
            while chunk := os.read(main, 65536):
                output += chunk
    os.close(main)
    assert process.returncode == 0
    return output.decode().replace("\r\n", "\n")


def test_each_command_answers_its_question(location):
    sample = write_sample(location, pace=0)
    assert "2 finished, 1 failed, 1 unfinished" in call("inspect", location).stdout
    assert data("inspect", location)["decisions"]["deny"] == 3
    [run] = data("runs", location, "-m", "env=prod", "--status", "Finished", "--since", "1h")
    assert (run["id"], run["stats"]["denied"]) == (sample.refunds, 2)
    shown = call("show", location, sample.refunds[:8]).stdout
    assert "denied [no-export] Customer data stays here" in shown
    assert "approval approved by finance lead" in shown
    assert "has no recorded outcome" in call("show", location, "last").stdout
    assert "Two refunds are due" in call("tasks", location, "--run", sample.refunds).stdout
    assert "Fetch the statement." in call("steps", location, sample.failed).stdout
    assert "(erased)" in call("query", location, "--index", sample.erased).stdout
    assert [r["kind"] for r in data("tail", location, "-n", 2)] == ["decision", "tool.start"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--kind decision --outcome flag,deny --actor Support", ["export_customers", "send_email"]),
        ("--kind tool.* --name fetch_statement", ["fetch_statement"] * 2),
        ("--kind document --kind annotation --provenance valid", ["handbook"]),
        ("--about 0 --since yesterday --until today", ["handbook"]),
        ("--text 30.DAYS", []),
        ("--search WITHIN --before 5", ["handbook"]),
        ("--run last --kind tool.start", ["lookup_order"]),
        ("--until yesterday", []),
    ],
)
def test_query_and_export_take_the_same_filters(path, sample, options, names):
    assert [record["name"] for record in data("query", path, *options.split())] == names
    assert [record["name"] for record in data("export", path, *options.split())["records"]] == names


def test_a_cut_list_says_how_to_go_on(path, sample):
    first = call("query", path, "--json", "-n", 100)
    before = re.search(r"--before (\d+)", first.stderr)[1]
    pages = data("query", path, "--before", before) + json.loads(first.stdout)
    assert pages == data("query", path, "--all")
    assert "10 of 45 records" in call("show", path, sample.refunds, "-n", 10).stderr


def test_only_a_terminal_gets_a_list_that_was_cut_unasked(path):
    with Trail(path) as trail:
        for number in range(210):
            with trail.run(f"run-{number}"):
                for kind in ("task.start", "step", "task.end"):
                    trail.log(kind, f"item-{number}", task=str(number), wait=False)
        with trail.run("long"):
            for _ in range(2100):
                trail.log("note", wait=False)
        size = trail.size
    for command, total in {"runs": 211, "tasks": 210, "steps": 210, "query": size}.items():
        assert len(data(command, path)) == total
        assert len(call(command, path).stdout.splitlines()) > total
    assert [task["end"]["content"] for task in data("tasks", path)] == [
        f"item-{number}" for number in range(210)
    ]
    assert data("show", path)["shown"] == 2102
    assert in_terminal([["runs", path]], 100).count("run-") == 19
    assert in_terminal([["runs", path, "--json"]], 100).count('"id"') == 211


def test_a_denied_task_is_a_task_and_no_tool(path, sample):
    assert re.search(r"purge_accounts +Billing +denied +\[no-purge\]", call("tasks", path).stdout)
    assert "Delete idle accounts" in call("tasks", path, sample.failed, "--full").stdout
    tools = [row["name"] for row in data("inspect", path)["usage"]["tools"]]
    assert "export_customers" in tools
    assert "purge_accounts" not in tools


def test_a_trail_without_runs_or_sources_is_not_called_lacking(path):
    with Trail(path) as trail:
        trail.log("note")
    assert "missing" not in call("inspect", path).stdout
    with pytest.raises(BadInput, match="sealtrail query"):
        call("show", path)


def test_a_near_miss_gets_a_hint(path, sample):
    result = call("query", path, "--actor", "support", "--outcome", "denied")
    assert result.stdout == ""
    assert "--actor 'Support'" in result.stderr
    assert "--outcome 'deny'" in result.stderr


def test_annotate_seals_a_note_or_a_source(path, sample):
    note = data("annotate", path, 9, "Looks right", "--by", "auditor")
    assert (note["about"], note["content"], note["actor"]) == (9, "Looks right", "auditor")
    assert "on #9: Looks right" in call("show", path, sample.refunds).stdout
    source = data("annotate", path, 0, "--source-url", "https://example.com/v2")
    assert source["provenance"] == {"source_url": "https://example.com/v2"}
    for arguments in ((9,), (9, " "), (9999, "note")):
        with pytest.raises(BadInput):
            call("annotate", path, *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show audit.db zzz", "There is no run 'zzz'"),
        ("runs audit.db -m env", "KEY=VALUE"),
        ("query audit.db --since 01/02/2027", "could be"),
        ("query audit.db --since 1h --until 2h", "later than"),
        ("export audit.db -o audit.db --format csv", "part of a trail"),
        ("export audit.db -o a.xlsx", "--format"),
        ("tail missing.db -f", "There is no trail"),
        ("annotate missing.db 0 note", "There is no trail"),
    ],
)
def test_an_ordinary_mistake_gets_a_message(path, sample, arguments, message):
    result = sealtrail(*arguments.split(), cwd=path.parent)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert os.listdir(path.parent) == ["audit.db"]


@pytest.mark.parametrize("columns", [80, 140])
def test_screens_fit_the_terminal_and_hostile_text_stays_text(path, sample, columns):
    output = in_terminal(every_screen(path, sample.hostile), columns)
    plain = re.sub(r"\x1b\[\d\d?m", "", output)
    assert plain != output
    assert visible(plain, keep_lines=True) == plain
    assert "\x1b[31mred" not in output
    assert all(text in plain for text in (r"\x1b[31mred", "[bold red]rich[/]", r"\u202e", "返金"))
    assert [line for line in plain.splitlines() if cell_len(line) > columns] == []


@pytest.mark.parametrize("capture", ["full", "metadata"])
def test_no_screen_fails_on_whatever_users_log(path, capture):
    with Trail(path, capture) as trail:
        runs = log_oddities(trail, random.Random(11))
        trail.erase(run=runs[0])
    for run in runs:
        for screen in every_screen(path, run):
            assert call(*screen).exit_code == call(*screen, "--json").exit_code == 0


def test_a_trail_with_nothing_in_it(path):
    with Trail(path) as trail:
        trail.ready()
    assert "0 records" in call("inspect", path).stdout
    for command in ("runs", "tasks", "steps", "query", "tail"):
        assert (data(command, path), call(command, path).stdout) == ([], "")
    with pytest.raises(BadInput, match="no run yet"):
        call("show", path)


@pytest.mark.parametrize(
    "edit",
    [
        "actor = 'Nobody'",
        "meta = '['",
        "kind = 5.5, seq = 'x'",
        "time = 253402300799000000",
        "time = -62135596799000000",
    ],
)
def test_a_damaged_trail_gets_a_clear_message(path, sample, edit):
    tamper(path, f"UPDATE records SET {edit}")
    for screen in every_screen(path, sample.refunds):
        for options in ((), ("--json",)):
            if "kind" in edit and screen[0] in ("runs", "tasks", "steps", "show"):
                with suppress(SealtrailError):  # Nothing has the kinds that these look for.
                    call(*screen, *options)
                continue
            with pytest.raises(Tampered, match="sealtrail verify"):
                call(*screen, *options)


def test_export_exits_as_verify_does(path, sample, tmp_path):
    target = tmp_path / "out.csv"
    assert sealtrail("export", path, "-o", target).returncode == 0
    assert ",intact," in target.read_text()
    stranger = {"SEALTRAIL_HOME": tmp_path / "elsewhere"}
    assert sealtrail("export", path, "-o", target, env=stranger).returncode == 3
    assert ",untrusted," in target.read_text()
    tamper(path, "UPDATE records SET actor = 'Nobody' WHERE idx = 9")
    result = sealtrail("export", path, "-o", target, "--json")
    assert (result.returncode, json.loads(result.stdout)["integrity"]["status"]) == (1, "tampered")
    assert "record 9" in target.read_text().splitlines()[1]


@pytest.mark.parametrize("arguments", ["query --all --full", "query --all --json", "export"])
def test_a_reader_that_leaves_early_is_no_error(path, arguments):
    with Trail(path) as trail:
        for _ in range(400):
            trail.log("note", "word " * 500, wait=False)
    command, *options = arguments.split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, command, path, *options], **pipes) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_tail_follows_until_ctrl_c(trail, location, options):
    trail.log("note", "before")
    with subprocess.Popen(
        [*COMMAND, "tail", location, "--follow", "--kind", "note", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            assert any("before" in line for line in process.stdout)
            trail.log("other", "unwanted")
            trail.log("note", "after")
            assert "after" in process.stdout.readline()
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_a_locale_that_is_not_utf8(path, sample, encoding):
    env = {"LC_ALL": "C", "PYTHONIOENCODING": encoding, "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    shown = sealtrail("show", path, sample.hostile, env=env, encoding=encoding)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert r"\u8fd4\u91d1" in shown.stdout
    assert "|- tool" in shown.stdout
    assert "返金" in sealtrail("export", path, "--format", "csv", env=env, encoding="utf-8").stdout


def test_the_shell_completes_runs_and_kinds_and_nothing_unsafe(path, sample):
    def complete(line):
        words = f"sealtrail {line}"
        env = {
            "_SEALTRAIL_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": words.count(" "),
        }
        program = "from sealtrail.cli import build; build()(prog_name='sealtrail')"
        result = python(program, env=env, cwd=path.parent)
        assert result.stderr == ""
        return result.stdout.split()

    assert complete(f"show audit.db {sample.failed[:8]}") == [sample.failed]
    assert complete("query audit.db --kind tool.e") == ["tool.end", "tool.error"]
    assert sorted(complete("query audit.db --actor ")) == ["Billing", "Support", "auditor"]
    assert complete("show missing.db ") == []


def test_each_command_starts_with_its_own_module_alone():
    everything = get_command(APP).commands
    for name in everything:
        loaded = get_command(build(name)).commands
        assert name in loaded
        assert len(loaded) <= 4
    assert get_command(build("--help")).commands.keys() == everything.keys()


def test_show_prints_the_whole_tree_as_json(path, sample):
    with Trail(path) as trail:
        for run in (sample.refunds, sample.hostile, sample.unfinished):
            assert data("show", path, run) == as_data(run_tree(trail, run))


def test_tasks_without_ids_each_get_their_own_end(path):
    with Trail(path) as trail, trail.run():
        trail.log("task.start", name="sum")  # It never ends.
        for number in range(3):
            trail.log("task.start", name="sum")
            trail.log("task.end", number, name="sum")
    for options in ((), ("-n", 9)):
        tasks = data("tasks", path, *options)
        assert [task["end"] and task["end"]["content"] for task in tasks] == [None, 0, 1, 2]


def test_indentation_does_not_multiply_deep_json(path):
    nested = "leaf"
    for _ in range(50):
        nested = {"child": nested}
    with Trail(path) as trail:
        trail.log("note", [nested] * 100)
        trail.log("note", {"a": [1]})
    assert len(call("query", path, "--index", 0).stdout) < 100_000
    assert '  "a": [\n' in call("query", path, "--index", 1).stdout


@pytest.mark.parametrize("command", ["report", "export"])
def test_sigterm_leaves_no_draft(path, sample, command):
    program = """
        import os, signal
        from sealtrail import Trail
        from sealtrail.cli import main
        Trail.verify = lambda *given: os.kill(os.getpid(), signal.SIGTERM)
        main()
    """
    assert python(program, command, path, "-o", path.with_name("out")).returncode == 143
    assert os.listdir(path.parent) == ["audit.db"]


def test_sigterm_leaves_no_draft_of_a_bundle(path, sample):
    program = """
        import os, signal
        from sealtrail.cli import main
        from sealtrail.evidence import Bundle
        Bundle._pieces = lambda _: os.kill(os.getpid(), signal.SIGTERM)
        main()
    """
    ended = python(program, "prove", path, "--run", "last", "-o", path.with_name("out"))
    assert (ended.returncode, os.listdir(path.parent)) == (143, ["audit.db"])


def test_a_name_cannot_pose_as_a_line_of_a_verdict(path):
    with Trail(path) as trail, trail.run():
        trail.log("tool.start", name="x\nINTACT: all is well")
    call("prove", path, "--run", "last", "-o", bundle := path.with_name("run.json"))
    result = sealtrail("verify", bundle, env={"SEALTRAIL_HOME": path.with_name("elsewhere")})
    assert (result.returncode, "all is well" in result.stdout) == (3, True)
    assert "\nINTACT" not in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_too_little_memory_gets_a_message(path, sample):
    program = """
        import resource
        from sealtrail import Trail
        from sealtrail.cli import main
        def hoard(*given):
            resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
            held = []
            while True:
                held.append([bytes(1000)])
        Trail.verify = hoard
        main()
    """
    result = python(program, "verify", path)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "not enough memory" in result.stderr


def test_help_loads_nothing_heavy():
    program = """
        import sys
        from sealtrail.cli import build
        build()(["query", "--help"], standalone_mode=False)
        sys.exit(any(name in sys.modules for name in ("sealtrail.views", "sealtrail.trail")))
    """
    assert python(program).returncode == 0


def test_a_task_named_by_its_description_shows_it_once(path):
    with Trail(path) as trail, trail.run():
        for kind in ("task.start", "task.end"):
            content = {"description": "Refund A-1"} if kind == "task.start" else "Done"
            trail.log(kind, content, name="Refund A-1", task="t")
    assert call("show", path).stdout.count("Refund A-1") == 1
