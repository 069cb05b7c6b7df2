"""Runs at the start of each Python under `sealtrail run`, and waits for a framework's import.

It is reached through PYTHONPATH, and where sealtrail is installed also through a .pth file, which
-I and -E do not turn off. It needs only the standard library, of any Python from 3.8.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

SETTINGS = "SEALTRAIL_RUN"  # The path of a JSON file, whose name is its SHA-256.
FOLDER = os.path.dirname(os.path.abspath(__file__))
GOVERNED, STOPPED = "governed", "stopped"  # Files beside the settings, for the launcher to read.

# As in `gate.frameworks`, which cannot be imported here: a package, its core and its adapter.
FRAMEWORKS = {
    "crewai": ("crewai.crew", "sealtrail.crewai"),
    "langgraph": ("langgraph.pregel", "sealtrail.langgraph"),
    "agents": ("agents.function_schema", "sealtrail.openai_agents"),
    "pydantic_ai": ("pydantic_ai.agent", "sealtrail.pydantic_ai"),
}
# Frameworks that have no adapter, by the module that holds their agents.
UNSUPPORTED = {
    "agno.agent": "agno",
    "autogen.agentchat": "autogen",
    "autogen_agentchat.agents": "autogen_agentchat",
    "claude_agent_sdk.client": "claude_agent_sdk",
    "google.adk.agents": "google.adk",
    "semantic_kernel.agents": "semantic_kernel",
    "smolagents.agents": "smolagents",
    "strands.agent": "strands",
}
_MARK = "_sealtrail_run"
_PROBE = f"import sys; sys.exit(not hasattr(sys, {_MARK!r}))"
_PYTHON = re.compile(r"(?i)(python|pypy)[\d.]*[tw]?(\.exe)?")
_RUNNERS = ("uv", "env", "poetry", "pdm", "hatch", "pipenv")
_ENV_POSITION = 10  # Among Popen's arguments.


def environment(base: Mapping[Any, Any], added: Mapping[str, str]) -> dict[str, str]:
    """`base`, with what has a Python that starts in it run this module."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in base.items()}
    theirs = variables.get("PYTHONPATH", "")
    paths = [each for each in theirs.split(os.pathsep) if each != FOLDER] if theirs else []
    return {**variables, **added, "PYTHONPATH": os.pathsep.join([FOLDER, *paths])}


def blinding_option(command: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """The option, if any, with which `command` starts a Python that skips this module."""
    names = [os.path.basename(word) for word in command]
    pythons = [n for n, name in enumerate(names) if _PYTHON.fullmatch(name)]
    if not pythons or (pythons[0] and names[0] not in _RUNNERS):
        return None
    letters, words = "", iter(command[pythons[0] + 1 :])
    for word in words:
        if not (found := re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", word, re.DOTALL)):
            break
        letters += found[1]
        if found[2] in ("c", "m") or word in ("-", "--"):
            break
        if found[2] and not found[3]:
            next(words, None)
    option = next((f"-{letter}" for letter in "SIE" if letter in letters), None)
    if option and pythons[0] == 0:
        probe = [command[0], option, "-c", _PROBE]
        with suppress(OSError):
            if command == probe or subprocess.call(probe, env=variables) == 0:
                return None
    return option


class Launch:
    """This process's part in one `sealtrail run`. It is a finder on `sys.meta_path`."""

    def __init__(self, path: str) -> None:
        self._path, self._data = path, b""
        with suppress(OSError), open(path, "rb") as file:  # Now, as this may outlive the launcher.
            self._data = file.read()
        self._lock = threading.RLock()
        self._began = False
        self._lacks: Exception | None = None  # Why sealtrail cannot be imported here.

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in UNSUPPORTED:
            self._refuse(UNSUPPORTED[name])
        for package, (core, adapter) in FRAMEWORKS.items():
            if name in (package, adapter) and self.begin():
                return importlib.util.find_spec(name)  # Again, now that sealtrail follows it.
            if name == core and self._lacks:
                self.cannot_govern(package, self._lacks)
        return None

    def begin(self) -> bool:
        """Have sealtrail follow the frameworks' imports. False if that is not new."""
        with self._lock:
            if self._began:
                return False
            self._began = True
            try:
                importlib.import_module("sealtrail.launcher.child").follow(self)
            except Exception as error:  # It matters only if a framework does load.
                self._lacks = error
            return True

    def settings(self) -> dict[str, Any]:
        from hashlib import sha256

        if sha256(self._data).hexdigest() != os.path.basename(self._path):
            self.stop(
                "The `sealtrail run` that started it has ended, or its settings were changed."
            )
        settings: dict[str, Any] = json.loads(self._data)
        return settings

    def report(self, file: str, text: str) -> None:
        path = os.path.join(os.path.dirname(self._path), file)
        with suppress(OSError), open(path, "a", encoding="utf-8", errors="replace") as opened:
            opened.write(text)

    def cannot_govern(self, package: str, error: Exception) -> NoReturn:
        why = f"It loads {package}, which cannot be governed there: {error}"
        if isinstance(error, ImportError) and type(error).__name__ != "MissingExtra":
            extra = FRAMEWORKS[package][1].rpartition(".")[2].replace("_", "-")
            requirement = f"sealtrail[{extra}] @ {self.settings()['source']}"
            why += f"\nInstall sealtrail in its environment:\n  {_installing(requirement)}"
        self.stop(why)

    def stop(self, why: str) -> NoReturn:
        """End the process. An exception could be caught, and the framework used all the same."""
        message = f"sealtrail stopped a Python process ({sys.executable}). {why}\n"
        heard = False
        with suppress(Exception):
            sys.stdout.flush()
        with suppress(Exception):
            os.write(2, message.encode(errors="replace"))
            heard = list(os.fstat(2)[1:3]) == json.loads(self._data)["stderr"]
        self.report(STOPPED, "" if heard else message)
        os._exit(2)

    def _refuse(self, package: str) -> None:
        if package not in self.settings()["ignored"]:
            self.stop(
                f"It loads the agents of {package}, for which sealtrail has no adapter. "
                f"To let them run ungoverned, add --ignore {package}."
            )


def _installing(requirement: str) -> str:
    """The command that installs it for this Python, and that the next `uv sync` does not undo."""
    words = [sys.executable, "-m", "pip", "install", requirement]
    project = os.path.dirname(sys.prefix)
    with suppress(OSError), open(os.path.join(sys.prefix, "pyvenv.cfg"), "rb") as file:
        if b"\nuv = " in file.read():
            words = ["uv", "pip", "install", "--python", sys.executable, requirement]
            if os.path.exists(os.path.join(project, "uv.lock")):
                words = ["uv", "add", "--project", project, requirement]
    return " ".join(map(shlex.quote, words))


def _pass_on(added: Mapping[str, str]) -> None:
    """A program may give its child an environment of its own, or change PYTHONPATH."""
    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def start(process: Any, *args: Any, **options: Any) -> None:
        if len(args) <= _ENV_POSITION:
            given = options.get("env")
            variables = environment(os.environ if given is None else given, added)
            if given is not None or variables != os.environ:
                options["env"] = variables
            command = args[0] if args else options.get("args")
            if isinstance(command, (list, tuple)):
                words = [os.fsdecode(word) for word in command]
                if option := blinding_option(words, variables):
                    notice = f"sealtrail cannot govern a Python that is started with {option}.\n"
                    os.write(2, notice.encode())
        original(process, *args, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign, assignment]


def _start() -> None:
    launch = Launch(os.environ[SETTINGS])
    setattr(sys, _MARK, launch)
    sys.meta_path.insert(0, launch)
    _pass_on(
        {name: os.environ[name] for name in (SETTINGS, "SEALTRAIL_HOME") if name in os.environ}
    )
    for core, _ in FRAMEWORKS.values():
        if core in sys.modules:  # A .pth file has imported it.
            launch.begin()
            launch.find_spec(core)


if SETTINGS in os.environ and not hasattr(sys, _MARK):
    _start()
