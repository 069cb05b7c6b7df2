"""`sealtrail run`, on programs that know nothing of sealtrail."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.command import sealtrail

import sealtrail as package
from sealtrail import Trail
from sealtrail.gate import frameworks
from sealtrail.launcher.startup import sealtrail_startup as startup

SOURCE = Path(package.__file__).parents[1]
ON_PAY = '(principal, action, resource == Tool::"pay")'
POLICY = f"""
permit (principal, action, resource);
@reason("Too much") forbid {ON_PAY} when {{ context.args.amount > 100 }};
@limit("2") @per("run") permit {ON_PAY};
"""
GRAPH = '''
import contextlib, threading
from langchain_core.tools import tool
from langgraph.graph import StateGraph

@tool
def pay(amount: int) -> str:
    """Pay an amount."""
    print("paid", amount, flush=True)
    return "paid"

def attempt(amount):
    with contextlib.suppress(Exception):
        pay.invoke({"amount": amount})

def in_thread(work, *args):
    thread = threading.Thread(target=work, args=args)
    thread.start()
    thread.join()

def node(state):
    for amount in state["amounts"]:
        in_thread(attempt, amount)
    return state

def build():
    return StateGraph(dict).add_node("billing", node).set_entry_point("billing").compile()
'''
needs_langgraph = pytest.mark.skipif(sys.version_info < (3, 11), reason="the langgraph extra")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.cedar").write_text(POLICY)
    Path("shop.py").write_text(GRAPH)


def run(*command, options=(), **more):
    return sealtrail(
        "run", "audit.db", "--policy", "policy.cedar", *options, "--", *command, **more
    )


def python(program, *flags, **more):
    return run(sys.executable, *flags, "-c", program, **more)


def paid(done):
    assert done.returncode == 0, done.stderr
    return [int(line[5:]) for line in done.stdout.splitlines() if line.startswith("paid ")]


def records(kind, trail="audit.db"):
    with Trail(trail) as opened:
        assert opened.verify()
        return list(opened.query(kind))


def fake(module, text=""):
    file = Path(*module.split(".")).with_suffix(".py")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def new_environment():
    venv.create("env", symlinks=True)
    return str(Path("env/bin/python").absolute()), next(Path("env").glob("lib/*/site-packages"))


@needs_langgraph
def test_each_invocation_is_a_run_in_any_thread_or_child():
    Path("child.py").write_text("import shop; shop.build().invoke({'amounts': [700, 7]})")
    done = python(
        "import os, subprocess, sys, shop\n"
        "shop.build().invoke({'amounts': [500, 1, 2, 3]})\n"
        "shop.in_thread(shop.build().invoke, {'amounts': [4, 5, 6]})\n"
        "open('policy.cedar', 'w').write('permit (principal, action, resource);')\n"
        f"own = {{'PYTHONPATH': {str(SOURCE)!r}}}\n"
        "subprocess.run([sys.executable, os.path.abspath('child.py')], cwd='/', env=own)",
        options=["--metadata", "env=prod"],
    )
    assert paid(done) == [1, 2, 4, 5, 7]
    starts = records("run.start")
    assert [each.content["inputs"]["amounts"][0] for each in starts] == [500, 4, 700]
    assert {each.meta["metadata"]["env"] for each in starts} == {"prod"}
    assert "governed nothing" not in done.stderr


@needs_langgraph
def test_what_is_also_instrumented_passes_both_policies_and_is_recorded_once_in_each_trail():
    own = (
        f"permit (principal, action, resource); forbid {ON_PAY} when {{ context.args.amount < 2 }};"
    )
    Path("own.cedar").write_text(own)
    done = python(
        "from sealtrail.langgraph import instrument\n"
        "import shop\n"
        "for n, where in enumerate([('audit.db', 'policy.cedar'), ('audit.db', 'own.cedar'),\n"
        "                           ('own.db', 'own.cedar')]):\n"
        "    instrument(shop.build(), *where).invoke({'amounts': [500, 1, 10 + n]})"
    )
    assert paid(done) == [1, 10, 11, 12]
    assert [each.content["amount"] for each in records("tool.start")] == [1, 10, 11, 12]
    assert [each.content["amount"] for each in records("tool.start", "own.db")] == [12]
    assert len(records("run.start")) == len(records("run.end")) == 3


@needs_langgraph
@pytest.mark.parametrize("trail", ["audit.db", "own.db"])
def test_a_thread_that_outlives_its_run_goes_on_under_the_launchers_policy(trail):
    Path("own.cedar").write_text(
        f"permit (principal, action, resource); forbid {ON_PAY} when {{ context.args.amount < 2 }};"
    )
    done = python(f"""
import contextlib, threading, shop
from sealtrail import Denied, Gate, Trail
from sealtrail.langgraph import instrument

@Gate(Trail({trail!r}), "own.cedar").guard(actor="worker")
def pay(amount):
    print("paid", amount)

def work():
    ended.wait()
    for amount in (500, 1, 5):
        with contextlib.suppress(Denied):
            pay(amount)
    shop.attempt(600)
    shop.build().invoke({{"amounts": [700, 1, 6]}})
    instrument(shop.build(), {trail!r}, "own.cedar").invoke({{"amounts": [800, 1, 7, 8, 9]}})

ended, worker = threading.Event(), threading.Thread(target=work)
first = shop.StateGraph(dict).add_node("start", lambda _: worker.start())
first.set_entry_point("start").compile().invoke({{}})
ended.set()
worker.join()
""")
    assert paid(done) == [5, 1, 6, 7, 8], done.stderr
    starts = sorted(records("tool.start"), key=lambda each: each.index)
    assert [each.content["amount"] for each in starts] == [5, 1, 6, 7, 8]
    assert [bool(each.run) for each in starts] == [False, True, True, True, True]
    assert len(records("run.start")) == len(records("run.end")) == 3


def test_a_crew_is_governed_with_its_inputs():
    from support.openai_server import openai_server

    from sealtrail.crewai.scripted import call

    Path("app.py").write_text('''
from crewai import Agent, Crew, Task
from crewai.tools import tool

@tool("pay")
def pay(amount: int) -> str:
    """Pay an amount."""
    print("paid", amount)
    return "paid"

agent = Agent(role="Billing", goal="Work", backstory="Careful", tools=[pay], llm="gpt-4o-mini")
task = Task(description="Refund {order}", expected_output="A note", agent=agent)
Crew(agents=[agent], tasks=[task]).kickoff_for_each([{"order": "A-1"}, {"order": "A-2"}])
''')
    with openai_server([*(call("pay", amount=n) for n in (500, 1, 2, 3)), "Done"]) as server:
        model = {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "scripted"}
        assert paid(run(sys.executable, "app.py", env=model)) == [1, 2, 1, 2]
    assert [each.content["inputs"]["order"] for each in records("run.start")] == ["A-1", "A-2"]


def test_a_python_without_sealtrail_stops_with_the_command_that_installs_it():
    program, _ = new_environment()
    fake("crewai.crew")
    caught = "try: import crewai.crew\nexcept BaseException: pass\nprint('ungoverned')"
    bare = ["env", f"PYTHONPATH={startup.FOLDER}", program, "-c", caught]
    done = run("sh", "-c", f"{shlex.join(bare)} 2>/dev/null; true")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{program} -m pip install 'sealtrail[crewai] @ file:///" in done.stderr


def test_an_unsupported_release_or_framework_stops():
    fake("crewai.__init__", "__version__ = '0.9.0'; from . import crew")
    fake("crewai.crew")
    fake("smolagents.agents")
    for module, said in {
        "crewai": "pip install 'crewai>=",
        "smolagents.agents": "--ignore",
    }.items():
        done = python(f"import {module}; print('ungoverned')")
        assert (done.returncode, done.stdout, done.stderr.count(said)) == (2, "", 1)
    done = python("import smolagents.agents; print('ran')", options=["--ignore", "smolagents"])
    assert (done.returncode, done.stdout) == (0, "ran\n")


def test_the_program_keeps_its_sitecustomize_its_modules_and_its_exit_code():
    fake("own.sitecustomize", "MINE = 'mine'")
    fake("agents", "ROLE = 'billing'")
    done = python(
        "import agents, sitecustomize, sys; print(sitecustomize.MINE, agents.ROLE, input(), "
        f"{startup.FOLDER!r} in sys.path); sys.exit(7)",
        env={"PYTHONPATH": os.pathsep.join(["own", str(SOURCE)])},
        input="typed",
    )
    assert (done.returncode, done.stdout) == (7, "mine billing typed False\n")
    assert "governed nothing" in done.stderr


@pytest.mark.parametrize("handled", [True, False])
def test_a_signal_reaches_the_program_and_its_end_comes_back(handled):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(9)); " if handled else ""
    program = f"import signal, sys; {handler}print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-m", "sealtrail", "run", "audit.db", "--", sys.executable, "-c"]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, program], stdin=pipe, stdout=pipe) as launcher:
        launcher.stdout.readline()
        launcher.terminate()
        assert launcher.wait() == (9 if handled else -signal.SIGTERM)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("uv run python -I app.py", "-I"),
        ("env A=1 /absent/python3.12 -X dev -uE -m app", "-E"),
        ("/absent/python -W ignore -S app.py", "-S"),
        ("/absent/python -Wignore::ImportWarning app.py -I", None),
        ("/absent/python -m pytest -S", None),
        ("/absent/python -c -I", None),
        ("grep python -I", None),
    ],
)
def test_options_that_skip_the_startup_are_found(command, option):
    assert startup.blinding_option(command.split(), {}) == option


def test_an_isolated_python_is_governed_where_sealtrail_is_installed_and_else_refused():
    program, packages = new_environment()
    fake("smolagents.agents")
    shutil.move("smolagents", packages)
    isolated = program, "-I", "-c", "import smolagents.agents"
    assert "With -I" in run(*isolated).stderr
    (packages / "_paths.pth").write_text(f"{SOURCE}\n{sysconfig.get_path('purelib')}\n")
    shutil.copy(SOURCE / "sealtrail/launcher/sealtrail_run.pth", packages)
    assert "has no adapter" in run(*isolated).stderr
    done = python("import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', ''])")
    assert "cannot govern a Python that is started with -S" in done.stderr


@pytest.mark.parametrize(
    ("command", "options", "said"),
    [
        ([], [], "Name the command"),
        (["./absent"], [], "cannot be started"),
        (["true"], ["--published", "shop"], "not both"),
        (["true"], ["--ignore", "crewai"], "--ignore takes"),
        ([sys.executable, "-m", "sealtrail", "run", "other.db", "--", "true"], [], "already"),
    ],
)
def test_bad_usage_is_explained(command, options, said):
    done = run(*command, options=options)
    assert (done.returncode, said in done.stderr) == (2, True)


def test_the_startup_knows_every_framework():
    assert startup.FRAMEWORKS == frameworks.FRAMEWORKS
