"""`serve --alert`, against a local receiver that checks signatures with the reference code."""

import json
import queue
import shutil
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook
from support.browser import serving
from support.command import sealtrail
from support.sample import POLICY, tamper

from sealtrail import Denied, Gate, Trail, gate
from sealtrail.policy import Policy
from sealtrail.proof.cosignature import WitnessKey
from sealtrail.web.alerts import Sender, events, message, sender, signing_secret
from sealtrail.web.watch import Watch

RULES = f"""{POLICY}
@id("two-mails") @limit("2") @per("day") permit (principal, action, resource == Tool::"mail");
@id("no-wipe") @halt forbid (principal, action, resource == Tool::"wipe");
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if "/witness/" in self.path:
            return self.send_error(503)
        status = self.server.status
        self.server.posts.put((status, dict(self.headers), body))
        self.send_response(status)
        return self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(home):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/private-part"
        server.posts, server.status = queue.Queue(), 200

        def take(status=200):
            while (found := server.posts.get(timeout=120))[0] != status:
                pass
            _, headers, body = found
            Webhook((home / "alerts" / "secret").read_text().strip()).verify(body, headers)
            return {**json.loads(body), "id": headers["Webhook-Id"]}

        server.take = take
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def alerting(receiver, monkeypatch):
    """Makes a sender, which knows where the trail ends. Entering what it gives starts it."""
    for name in ("LOOK_EVERY", "QUIET", "FIRST_PAUSE"):
        monkeypatch.setattr(sender, name, 0.02)

    def prepare(trail):
        trail.ready()
        secret = signing_secret(trail.keys.home)
        return running(Sender(trail, receiver.url, "https://audit.example.com/", secret), trail)

    @contextmanager
    def running(made, trail):
        watch = Watch(trail)
        watch.start()
        made.start(watch)
        yield watch
        made.stop()
        watch.stop()
        for thread in threading.enumerate():
            if thread.name in ("sealtrail-alert", "sealtrail-watch"):
                thread.join()

    return prepare


def attempt(trail, name, times=1, **options):
    guarded = Gate(trail, Policy(RULES), **options).guard(name=name)(lambda note: None)
    for _ in range(times):
        with suppress(Denied):
            guarded("confidential")


def groups(alert):
    return [(each["type"], each["rule"], each["count"]) for each in alert["data"]["events"]]


def test_a_burst_is_one_message_that_names_each_rule_and_holds_no_content(
    trail, receiver, alerting, ask
):
    attempt(trail, "export_customers")  # From before the receiver was named.
    started = alerting(trail)
    attempt(trail, "export_customers", 30)
    attempt(trail, "export_customers", 5, shadow=True)
    attempt(trail, "mail", 3)
    with trail.run():
        attempt(trail, "wipe")
    ask(trail, note="confidential")
    gate.answer(trail, ask(trail).id, True)
    gate.stop(trail, "Support", by="security", reason="confidential")
    with started:
        alert = receiver.take()
    assert groups(alert) == [
        ("stop", None, 1),
        ("halt", "no-wipe", 1),
        ("limit", "two-mails", 1),
        ("denial", "no-export", 30),
        ("waiting", "big-refund", 1),
    ]
    assert "30 calls denied under the rule `no-export`: `export_customers`" in alert["text"]
    assert alert["text"].endswith(" https://audit.example.com/stop")
    assert "confidential" not in json.dumps(alert)
    assert receiver.posts.empty()


def test_nothing_is_missed_or_renamed_across_failures_and_restarts(path, receiver, alerting):
    with Trail(path) as trail:
        receiver.status = 503
        with alerting(trail):
            attempt(trail, "export_customers")
            refused = receiver.take(503)
            assert receiver.take(503) == refused
        attempt(trail, "mail", 3)
        receiver.status = 200
        with alerting(trail):
            assert receiver.take() == refused
            assert groups(receiver.take()) == [("limit", "two-mails", 1)]
        with alerting(trail):
            gate.stop(trail)
            assert groups(receiver.take()) == [("stop", None, 1)]


def test_alerts_go_on_after_a_restore_to_fewer_records(path, receiver, alerting, tmp_path):
    with Trail(path) as trail:
        attempt(trail, "export_customers")
    shutil.copy(path, tmp_path / "backup.db")
    with Trail(path) as trail:
        attempt(trail, "export_customers", 20)
        alerting(trail)
    (tmp_path / "backup.db").replace(path)
    with Trail(path) as trail:
        trail.restore()
        attempt(trail, "mail", 30)
        with alerting(trail):
            assert groups(receiver.take()) == [("limit", "two-mails", 28)]


def test_tampering_is_told_once_and_so_is_its_end(path, receiver, alerting):
    with Trail(path) as trail:
        trail.log("note")
        with alerting(trail) as watch:
            tamper(path, "UPDATE records SET actor = 'x' WHERE idx = 0")
            watch.check_again()
            assert groups(receiver.take()) == [("tampered", None, 1)]
        with alerting(trail) as watch:
            tamper(path, "UPDATE records SET actor = '' WHERE idx = 0")
            watch.check_again()
            assert "Cleared: `tampered`" in receiver.take()["text"]


def test_a_witness_that_falls_behind_is_told_of(path, receiver, alerting, monkeypatch, tmp_path):
    monkeypatch.setattr(events, "SILENT_SECONDS", 0)
    key = sealtrail("witness", "init", tmp_path / "witness").stdout.strip()
    with Trail(path) as trail, alerting(trail):
        trail.witnesses.add(receiver.url.replace("hooks", "witness"), key)
        [event] = receiver.take()["data"]["events"]
    assert (event["type"], event["name"]) == ("witness_silent", WitnessKey.parse(key).name)


def test_names_that_a_model_made_up_neither_ping_nor_swell_a_message():
    burst = message.Burst()
    for number in range(5000):
        name = f"<!channel> @everyone `[x](y)\n{number}" * 20
        burst.add(events.Event("denial", f"rule-{number % 300}", "clerk", name), number)
    alert = json.loads(burst.body("audit.db", "https://audit.example.com"))
    assert sum(each["count"] for each in alert["data"]["events"]) == 5000
    assert len(alert["data"]["events"]) <= 2 * message.MAX_GROUPS + 1
    assert len(alert["text"]) < 2000
    assert not any(part in alert["text"] for part in ("<", "@", "\n", "`["))


def test_serve_posts_alerts_and_never_prints_their_address(path, receiver):
    with Trail(path) as trail:
        trail.ready()
        receiver.status = 500
        options = "--alert", receiver.url, "--public-url", "https://audit.example.com"
        with serving(path, *options) as server:
            attempt(trail, "export_customers")
            receiver.take(500)
            receiver.status = 200
            [event] = receiver.take()["data"]["events"]
    assert event["url"] == f"https://audit.example.com/records/{event['first']}"
    assert "did not take an alert" in server.log
    assert "private-part" not in server.log
