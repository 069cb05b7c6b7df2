"""Print the time to draw the dashboard's costliest pages, and to deliver an alert.

Run it as `python -m benchmarks.dashboard`. The pages of an ordinary trail are in `interfaces`.
"""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from benchmarks.workload import duration, median_seconds
from sealtrail import Denied, Gate, Trail
from sealtrail.gate import ApprovalPending, Call
from sealtrail.policy import Policy

POLICY = """
permit (principal, action, resource);
@id("ask") @approve permit (principal, action, resource == Tool::"pay");
@id("never") forbid (principal, action, resource == Tool::"wipe");
"""
RUN_RECORDS = 1_000, 100_000
WAITING = 2_000


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.put(self.rfile.read(int(self.headers["content-length"])))
        self.send_response_only(200)
        self.end_headers()


def write_run(trail, records):
    """One task, which every page of the run shows with its tokens."""
    with trail.run("long") as run:
        trail.log("task.start", task="t")
        for number in range(records // 3):
            trail.log("model.call", task="t", meta={"input_tokens": 10}, wait=False)
            for kind in ("tool.start", "tool.end"):
                trail.log(kind, {"order": number}, task="t", call=str(number), wait=False)
        trail.log("task.end", task="t")
    return run.id


def measure(trail, receiver):
    gate = Gate(trail, Policy(POLICY))
    pages = {
        f"a run of {size:,} records": f"/runs/{write_run(trail, size)}" for size in RUN_RECORDS
    }
    longest = list(pages)[-1]
    pages[f"{longest}, with every model call counted"] = f"{pages[longest]}?count=all"
    for number in range(WAITING):
        with suppress(ApprovalPending):
            gate.admit(Call("tool", "Billing", "pay", {"n": number}, key=str(number)), wait=False)
    pages |= {f"{p}, with {WAITING:,} waiting": p for p in ("/approvals", "/status", "/metrics")}
    command = [sys.executable, "-m", "sealtrail", "serve", trail.location, "--port", "0"]
    command += "--alert", f"http://127.0.0.1:{receiver.server_port}"

    def alert():
        with suppress(Denied):
            gate.admit(Call("tool", "Billing", "wipe", {}))
        receiver.posts.get(timeout=60)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            origin, token = server.stdout.readline().strip().split("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=origin, headers=headers, trust_env=False) as client:
                while client.get("/status").json()["integrity"] == "checking":
                    client.post("/integrity")
                took = {
                    name: median_seconds(lambda page=page: client.get(page).raise_for_status(), 9)
                    for name, page in pages.items()
                }
            return took | {"from a denial to its alert": median_seconds(alert, 3)}
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, HTTPServer(("127.0.0.1", 0), Receiver) as hook:
        os.environ["SEALTRAIL_HOME"], hook.posts = folder, queue.Queue()
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        with Trail(f"{folder}/audit.db") as opened:
            figures = measure(opened, hook)
    print(json.dumps({name: duration(each) for name, each in figures.items()}, indent=2))
