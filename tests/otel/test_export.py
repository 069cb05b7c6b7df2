"""Against a receiver on loopback that decodes the real protobuf."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.command import sealtrail
from support.gating import until
from support.sample import log_oddities, write_sample
from support.stores import sql

from sealtrail import Gate, Trail
from sealtrail.errors import BadInput, Denied, Tampered
from sealtrail.gate import Answer, Call
from sealtrail.gate import stop as stop_agents
from sealtrail.otel import ExportFailed, export


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        server.requests.append((self.path, self.headers, body))
        server.awake.wait()
        status, reply = server.replies.pop(0) if server.replies else (server.status, b"")
        if status == 200 and not reply:
            [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
            server.spans += resource.scope_spans[0].spans
        self.send_response(status)
        self.send_header("content-length", str(len(reply)))
        self.send_header("retry-after", server.retry_after)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.spans, server.requests, server.replies, server.status = [], [], [], 200
        server.awake, server.retry_after = threading.Event(), ""
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.awake.set()
        server.shutdown()


@contextmanager
def following(trail, collector, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(export, trail, collector.url, follow=True, stop=stop, **options)
        finally:
            stop.set()


def facts(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def named(collector, name):
    return [span for span in collector.spans if span.name == name]


def work(trail, calls=1):
    tool = Gate(trail).guard(lambda n: n, name="count")
    with trail.run("job") as run:
        for n in range(calls):
            tool(n)
    return run


def test_a_run_is_a_tree_of_spans_with_true_times(location, trail, collector):
    assert os.environ["OTEL_SDK_DISABLED"] == "true"
    sample = write_sample(location)
    done = export(location, collector.url, run=sample.refunds[:8])
    assert (done.spans, done.unfinished) == (len(collector.spans), 0)
    assert collector.requests[0][0] == "/v1/traces"
    by_id = {span.span_id: span for span in collector.spans}
    assert len(by_id) == done.spans
    paid, rejected = named(collector, "execute_tool refund")
    line = [paid]
    while line[-1].parent_span_id:
        line.append(by_id[line[-1].parent_span_id])
    assert [span.name for span in line[1:]] == [
        "invoke_agent Billing",
        "execute_tool Delegate work to coworker",
        "invoke_agent Support",
        "invoke_workflow refunds",
    ]
    for span in collector.spans:
        parent, known = by_id.get(span.parent_span_id, span), facts(span)
        assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= parent.end_time_unix_nano
        record = trail.get(known["sealtrail.index"])
        last = trail.get(known.get("sealtrail.end_index", record.index))
        assert (record.kind, last.row[1] * 1000) == (
            known["sealtrail.kind"],
            span.end_time_unix_nano,
        )
        for key in (key for key in known if key.startswith("gen_ai.")):
            assert key in vars(gen_ai_attributes).values()
    assert (facts(paid)["sealtrail.decision.outcome"], paid.status.code) == ("approve", 0)
    assert (facts(rejected)["error.type"], rejected.status.code) == ("Denied", 2)
    verdicts = [facts(s)["sealtrail.approval.verdict"] for s in named(collector, "approval refund")]
    assert verdicts == ["approved", "rejected"]
    chats = named(collector, "chat gpt-4o-mini")
    models = list(trail.query("model.call", run=sample.refunds))
    for span, record in zip(chats, models, strict=True):
        assert facts(span)["gen_ai.usage.input_tokens"] == record.meta["input_tokens"]
        assert (
            span.end_time_unix_nano - span.start_time_unix_nano == record.meta["duration_us"] * 1000
        )


@pytest.mark.parametrize("content", [False, True])
def test_who_refused_a_call_and_their_note_are_content(trail, collector, content):
    gate = Gate(trail, approver=lambda _: Answer(False, by="cfo@example.com", reason="A fraud"))
    with trail.run("job"):
        with pytest.raises(Denied):
            gate.guard(lambda: 1, name="pay", consequential=True, irreversible=True)()
        stop_agents(trail, by="oncall@example.com", reason="An outage")
        with pytest.raises(Denied):
            gate.guard(lambda: 1, name="mail")()
    export(trail, collector.url, content=content)
    sent = "".join(map(str, collector.spans))
    for personal in ("cfo@example.com", "A fraud", "oncall@example.com"):
        assert (personal in sent) == content
    assert "An outage" not in sent or content
    for tool, cause in (("pay", "approval"), ("mail", "stop")):
        [span] = named(collector, f"execute_tool {tool}")
        assert facts(span)["sealtrail.decision.cause"] == cause
        assert facts(span)["sealtrail.decision.reason"] == span.status.message != ""


def test_a_paused_call_is_not_shown_as_finished(trail, collector):
    gate = Gate(trail)
    with trail.run("job") as run:
        gate.admit(Call("tool", "clerk", "ask", run=run)).pause()
        gate.admit(Call("tool", "clerk", "ask", run=run)).finish("done")
    export(trail, collector.url, content=True)
    ends = map(facts, named(collector, "execute_tool ask"))
    shown = [(end.get("sealtrail.paused"), end.get("gen_ai.tool.call.result")) for end in ends]
    assert shown == [(True, None), (None, "done")]


def test_content_is_sent_only_when_asked_for(path, collector):
    write_sample(path)
    private = [
        b"A-1001",
        b"did not answer",
        b"customer@",
        b"came damaged",
        b"return form",
        b"ticket",
    ]
    done = export(path, collector.url)
    export(path, collector.url, content=True)
    (_, _, without), (_, _, whole) = collector.requests
    assert [word for word in private if word in without] == []
    assert [word for word in private if word not in whole] == []
    ids = [(span.trace_id, span.span_id) for span in collector.spans]
    assert ids[: done.spans] == ids[done.spans :]
    assert len({trace for trace, _ in ids}) == 4
    failed = named(collector, "execute_tool fetch_statement")[0]
    assert (facts(failed)["error.type"], failed.status.code) == ("TimeoutError", 2)
    unfinished = [
        s.name for s in collector.spans[: done.spans] if "sealtrail.unfinished" in facts(s)
    ]
    assert unfinished == [
        "invoke_workflow refunds",
        "invoke_agent Support",
        "execute_tool lookup_order",
    ]
    assert done.unfinished == 3


@pytest.mark.parametrize("seed", range(3))
def test_odd_records_give_a_sound_tree(path, collector, seed):
    with Trail(path) as trail:
        runs = log_oddities(trail, random.Random(seed))
    export(path, collector.url, content=True)
    ids = {(span.trace_id, span.span_id) for span in collector.spans}
    assert len(ids) == len(collector.spans)
    assert all((s.trace_id, s.parent_span_id) in ids for s in collector.spans if s.parent_span_id)
    assert {facts(span).get("sealtrail.run.id") for span in collector.spans} == {*runs, None}


def test_work_that_never_ends_is_not_held_without_bound(path, collector, monkeypatch):
    monkeypatch.setattr("sealtrail.otel.spans.MAX_HELD", 100_000)
    with Trail(path) as trail:
        for n in range(700):
            trail.log("tool.start", name="lost", call=f"c{n}", wait=False)
        with following(trail, collector) as result:
            until(lambda: len(collector.spans) > 600)
    assert result.result().unfinished == len(collector.spans) == 700


def test_a_run_goes_on_while_the_collector_hangs_or_is_down(trail, collector, caplog):
    collector.awake.clear()
    collector.status = 503
    with following(trail, collector) as result:
        work(trail)
        until(lambda: collector.requests)
        work(trail, 150)
        collector.awake.set()
        until(lambda: "Trying again" in caplog.text)
        trail.rotate_key()
        work(trail)
        collector.status = 200
    assert result.result().spans == len({span.span_id for span in collector.spans}) == 155


def test_following_one_run_ends_with_it(trail, collector):
    run = trail.run("job")
    run.start()
    trail.log("step", run=run)
    with following(trail, collector, run=run) as result:
        until(lambda: collector.spans)
        work(trail)
        run.end()
        assert result.result().spans == 2


REJECTED = ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()


@pytest.mark.parametrize(
    "reply", [(401, b""), (302, b""), (200, REJECTED), (200, b"<html>Sign in</html>"), (503, b"")]
)
def test_spans_that_are_not_taken_are_an_error_and_can_be_sent_again(
    path, collector, reply, monkeypatch
):
    monkeypatch.setattr("sealtrail.otel.collector.MAX_SPANS", 4)
    with Trail(path) as trail:
        work(trail, 10)
    collector.replies = [(200, b""), *[reply] * 100]
    with pytest.raises(ExportFailed) as raised:
        export(path, collector.url, timeout=2)
    collector.replies = []
    assert raised.value.start > 0
    done = export(path, collector.url, start=raised.value.start)
    assert len({span.span_id for span in collector.spans}) == 11
    assert export(path, collector.url, start=done.next_start).spans == 0


def test_a_damaged_trail_sends_nothing(location, trail, collector):
    work(trail)
    sql(location, "UPDATE records SET name = 'other' WHERE idx = 1")
    with pytest.raises(Tampered):
        export(location, collector.url)
    assert sealtrail("otel", location, "--endpoint", collector.url).returncode == 1
    assert not collector.requests


def test_damage_stops_a_follower(location, trail, collector):
    work(trail)
    collector.awake.clear()
    with following(location, collector) as result:
        until(lambda: collector.requests)
        run = work(trail)
        sql(location, "DELETE FROM records WHERE run = ? AND kind = 'tool.end'", [run.id])
        collector.awake.set()
        with pytest.raises(Tampered):
            result.result()
    assert len(collector.spans) == 2


@pytest.mark.parametrize(
    "endpoint",
    ["", None, "collector:4318", "ftp://example.com", "http://", "http://127.0.0.1:port"],
)
def test_there_is_no_default_address(path, collector, endpoint, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    with pytest.raises(BadInput, match="endpoint"):
        export(path, endpoint)


def test_the_command_needs_a_trusted_key(path, collector, tmp_path):
    with Trail(path) as trail:
        work(trail)
        key = trail.checkpoint().signer
    command = "otel", path, "--endpoint", collector.url, "--header", "X-Key: ${TOKEN}", "--json"
    elsewhere = {"SEALTRAIL_HOME": tmp_path / "elsewhere", "TOKEN": "abc"}
    assert (sealtrail(*command, env=elsewhere).returncode, collector.spans) == (3, [])
    done = sealtrail(*command, "--key", key, env=elsewhere)
    assert json.loads(done.stdout) == {"spans": 2, "unfinished": 0, "next_start": 4}
    assert collector.requests[0][1]["x-key"] == "abc"


def test_the_command_follows_until_it_is_told_to_stop(path, collector):
    with Trail(path) as trail:
        work(trail)
        command = ["-m", "sealtrail", "otel", path, "--endpoint", collector.url, "--follow"]
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as follower:
            try:
                until(lambda: collector.spans)
                work(trail)
                trail.run("open").start()
            finally:
                follower.send_signal(signal.SIGTERM)
            assert b"Sent 5 spans, 1 unfinished" in follower.stdout.read()
    assert follower.returncode == 0


def test_providers_have_the_names_of_the_conventions(path, collector):
    spellings = ["bedrock", "amazon_bedrock", "Gemini", "google-vertex", "azure", "mistral", "xai"]
    with Trail(path) as trail, trail.run():
        for provider in [*spellings, "ollama"]:
            trail.log("model.call", name="m", meta={"provider": provider})
        trail.log("model.call", name="watsonx/granite")
    export(path, collector.url)
    names = {facts(span).get("gen_ai.provider.name") for span in collector.spans} - {None}
    standard = {each.value for each in gen_ai_attributes.GenAiProviderNameValues}
    assert (len(names), names - standard) == (8, {"ollama"})


@pytest.mark.parametrize(
    ("header", "waits"),
    [
        ("600", True),
        ("Fri, 31 Dec 2100 23:59:59 GMT", True),
        ("Fri Dec 31 23:59:59 2100", True),
        ("Sun, 06 Nov 1994 08:49:37 GMT", False),
        ("soon", False),
    ],
)
def test_retry_after_is_obeyed_as_seconds_or_as_a_date(path, collector, header, waits):
    with Trail(path) as trail, trail.run():
        pass
    collector.replies, collector.retry_after = [(503, b"")], header
    with pytest.raises(ExportFailed) if waits else nullcontext():  # The wait passes the timeout.
        export(path, collector.url, timeout=300)
    assert len(collector.requests) == (1 if waits else 2)
