"""The terminal prompt, on a real pseudo-terminal, and the webhook, on loopback."""

import json
import os
import pty
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.command import python, start_python
from support.gating import APPROVE, aside, gate_with, payer, requests, until

from sealtrail import Capture, Trail
from sealtrail.gate import answer

PROMPTED = r"""
    import sys
    from sealtrail import Denied, Gate
    from sealtrail.gate import ask_in_terminal

    gate = Gate(sys.argv[1], approver=ask_in_terminal)
    marks = {"consequential": True, "irreversible": True}
    pay = gate.guard(lambda **args: print("paid"), name="pay\x1b[1A", **marks)
    for _ in range(int(sys.argv[2])):
        try:
            pay(to="a\u202eb\x1b[2K\u3164", password="hunter2")
        except Denied as denied:
            print(denied.reason)
"""


@pytest.fixture
def terminal(trail, location):
    trail.ready()
    screen, line = pty.openpty()
    workers = []

    def start(calls=1, program=PROMPTED):
        workers.append(start_python(program, location, calls, stdin=line, stderr=line))
        return workers[-1]

    def prompt(end=b"[y/N] "):
        shown = b""
        while not shown.endswith(end):
            shown += os.read(screen, 4096)
        return shown.decode()

    yield start, prompt, lambda keys: os.write(screen, keys)
    for worker in workers:
        worker.kill()
    os.close(screen)
    os.close(line)


def test_only_yes_typed_after_the_prompt_approves(terminal):
    start, prompt, press = terminal
    press(b"y\n")
    worker = start(5)
    for keys in (b"\n", b"yeah\n", b"\x04", b" Y\n", b"yes\n"):
        shown = prompt()
        press(keys)
    outcomes = worker.communicate()[0].splitlines()
    assert [line == "paid" for line in outcomes] == [False, False, False, True, True]
    assert not {"\x1b", "\u202e", "\u3164"} & set(shown)
    assert "hunter2" not in shown
    assert "NOT SHOWN WHOLE (redacted): password" in shown


def test_a_prompt_is_taken_down_when_answered_elsewhere(trail, terminal):
    start, prompt, press = terminal
    worker = start(2)
    prompt()
    answer(trail, requests(trail)[0].id, False, by="lead")
    assert "no longer open" in prompt()
    press(b"y\n")
    assert worker.communicate()[0] == "lead rejected the request\npaid\n"


WITH_ROLES = """
    import functools, sys
    from sealtrail import Gate
    from sealtrail.gate import ask_in_terminal
    from sealtrail.policy import Policy

    rule = "permit (principal, action, resource);"
    policy = Policy(f'{rule} @approve("finance") @quorum("3") {rule}')
    approver = functools.partial(ask_in_terminal, by="ann", roles=["finance"])
    Gate(sys.argv[1], policy, approver=approver).guard(lambda: print("paid"), name="pay")()
"""


def test_the_terminal_answers_once_for_its_role(trail, terminal):
    start, prompt, press = terminal
    worker = start(program=WITH_ROLES)
    assert "needs: 3 approvals from finance" in prompt()
    press(b"y\n")
    assert "[y/N]" not in prompt(b"goes on waiting.\r\n")
    for name in ("bob", "cy"):
        answer(trail, requests(trail)[0].id, True, by=name, roles=["finance"])
    assert worker.communicate()[0] == "paid\n"


def test_with_no_terminal_it_denies(location):
    for options in ({"input": "y\n"}, {"stdin": subprocess.DEVNULL}):
        assert "no terminal" in python(PROMPTED, location, 1, **options).stdout


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    posts, done = queue.Queue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if self.path == "/hang":
                done.wait()
                return
            self.send_response(int(self.path[1:]))
            self.send_header("Location", "/200")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        done.set()
        server.shutdown()


@pytest.mark.parametrize("reply", ["200", "500", "302", "hang"])
def test_the_webhook_announces_without_content_and_never_holds_the_call(trail, hook, reply, caplog):
    url, posts = hook
    gate = gate_with(trail, APPROVE, webhook=f"{url}/{reply}")
    call = aside(payer(gate, "<!channel> @here [a](b)"), 5, "private note")
    post = posts.get(timeout=60)
    assert "private note" not in json.dumps(post)
    assert post["text"].startswith("`_!channel_ _here [a](b)` asks to run `pay`: ")
    answer(trail, post["id"], True)
    assert call.result(60) == "paid 5"
    if reply in ("500", "302"):
        until(lambda: f"did not take request {post['id']}: " in caplog.text)
        assert f"HTTP status {reply}" in caplog.text
        assert url not in caplog.text


def test_the_webhook_is_not_told_the_name_behind_an_approvers_pseudonym(path, hook):
    url, posts = hook
    with Trail(path, Capture(personal=True)) as trail:
        gate = gate_with(trail, f'@quorum("2") {APPROVE}', webhook=f"{url}/200")
        call = aside(payer(gate), 5)
        answer(trail, posts.get(timeout=60)["id"], True, by="ann@example.com", args={"amount": 4})
        post = posts.get(timeout=60)
        answer(trail, post["id"], True, by="bob@example.com")
        assert call.result(60) == "paid 4"
    assert post["approvals"][0]["by"].startswith("[EMAIL:")


def test_the_webhook_is_told_by_a_process_that_pauses_and_exits(path, hook):
    url, posts = hook
    program = """
        import contextlib, sys
        from sealtrail import Gate
        from sealtrail.gate import ApprovalPending, Call, Marks

        call = Call("tool", "billing", "pay", marks=Marks(True, True), key="1")
        with contextlib.suppress(ApprovalPending):
            Gate(sys.argv[1], webhook=sys.argv[2]).admit(call, wait=False)
    """
    start_python(program, path, f"{url}/200").communicate(timeout=120)
    assert posts.get_nowait()["name"] == "pay"
