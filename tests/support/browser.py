"""The real `sealtrail serve` in a process of its own, and real browsers to look at it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Skips the test where there is no browser, unless SEALTRAIL_REQUIRE_BROWSER=1."""
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        absent("Playwright is not installed")
    program = shutil.which("chromium") or absent("there is no chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


def absent(why):
    (pytest.fail if os.environ.get("SEALTRAIL_REQUIRE_BROWSER") == "1" else pytest.skip)(why)


@contextmanager
def serving(location, *options, env=None):
    """Gives the printed `address`, its `origin` and `token`, and once it has ended, its `log`."""
    command = [sys.executable, "-m", "sealtrail", "serve", str(location), "--port", "0", *options]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | (env or {})
        ) as process,
    ):
        address = process.stdout.readline().strip()
        origin, _, token = address.partition("/?token=")
        server = SimpleNamespace(
            address=address, origin=origin.rstrip("/"), token=token, process=process
        )
        try:
            errors.seek(0)
            assert address, errors.read()
            yield server
        finally:
            process.terminate()
            rest = process.stdout.read()
            errors.seek(0)
            server.log = rest + errors.read()


class Firefox:
    """Driven over WebDriver BiDi, as Playwright needs a Firefox of its own making."""

    def __init__(self, socket):
        self._socket, self.errors = socket, []
        self._ask("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = self._ask("browsingContext.getTree")["contexts"][0]["context"]

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (said := json.loads(self._socket.recv(120)))["type"] == "event":
            if said["params"].get("type") == "javascript":
                self.errors.append(said["params"]["text"])
        return said.get("result", said)

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def run(self, script):
        target = {"context": self._tab}
        done = self._ask("script.evaluate", expression=script, target=target, awaitPromise=False)
        return done.get("result", {})

    def find(self, selector, text=""):
        """Waits for an element that holds this text."""
        wanted = f"""document.readyState == "complete" &&
            [...document.querySelectorAll({selector!r})]
            .find(each => each.innerText.includes({text!r}))"""
        deadline = time.monotonic() + 120
        while True:
            if shared := self.run(wanted).get("sharedId"):
                return {"sharedId": shared}
            assert time.monotonic() < deadline, (selector, text, self.errors)
            time.sleep(0.1)

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.find(selector, text)}
        steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        steps += [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        assert not self._ask("input.performActions", context=self._tab, actions=[mouse])


@contextmanager
def firefox(folder, zone):
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr") or absent("there is no firefox-esr on PATH")
    (folder / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [program, "--headless", "--remote-debugging-port=0", "--profile", folder]
    env = os.environ | {"TZ": zone, "HOME": str(folder)}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
            with connect(f"{address}/session", proxy=None, open_timeout=120) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
