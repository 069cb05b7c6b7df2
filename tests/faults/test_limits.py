"""Input past a limit of docs/reference.md is refused, or cut, without filling the memory."""

import http.client
import json
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.command import python, sealtrail

from sealtrail import Manifest, Trail, attest
from sealtrail.evidence import bundle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

CAP = 2**30
HUGE = 4 * CAP
SERVER = Path(__file__).parents[1] / "mcp" / "plain_server.py"
PERMIT = "permit (principal, action, resource);\n"
cap = partial(resource.setrlimit, resource.RLIMIT_AS, (CAP, CAP))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A trail, a bundle, a manifest and a policy to give beside the bad input."""
    monkeypatch.chdir(tmp_path)
    # Each thread's arena and buffers count against the cap, though they hold nothing.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with Trail("audit.db") as trail:
        with attest(trail.run("job"), Manifest("manifest.json")) as run:
            trail.log("note", "marker")
        bundle(trail, run=run).write("bundle.json")
    Path("policy.cedar").write_text(PERMIT)


def assert_refused(command, limit, code=2, **options):
    done = sealtrail(*command.split(), preexec_fn=cap, **options)
    said = done.stdout + done.stderr
    assert (done.returncode, limit in said, "Traceback" in said) == (code, True, False), said
    assert len(said) < 2000


def capped(program):
    """What a program prints. It has a trail, values past every limit, and `refusal`."""
    prelude = """
        from functools import reduce
        from itertools import count
        from sealtrail import *
        from sealtrail.policy import Policy

        trail = Trail("audit.db")
        long = "word " * 20_000_000
        deep = reduce(lambda inner, _: [inner], range(20_000), [])
        endless = map(str, count())

        def refusal(attempt):
            try:
                attempt()
            except SealtrailError as error:
                print(type(error).__name__, error)
    """
    done = python(f"{prelude}\n        {program.strip()}", preexec_fn=cap)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


FILES = [
    ("policy check FILE", "2,000,000 characters"),
    ("policy replay audit.db FILE", "2,000,000 characters"),
    ("policy test policy.cedar FILE", "1,000,000 characters"),
    ("verify audit.db --key FILE", "1 MiB"),
    ("verify audit.db --since FILE", "1 MiB"),
    ("keys trust FILE", "1 MiB"),
    ("keys rotate audit.db --to FILE", "1 MiB"),
    ("verify bundle.json --content FILE", "512 MiB"),
    ("verify bundle.json --tsa-cert FILE", "512 MiB"),
    ("verify FILE", "512 MiB"),
]


@pytest.mark.parametrize(("command", "limit"), FILES)
def test_a_huge_file_is_refused(command, limit):
    with open("input.json", "wb") as sparse:
        sparse.truncate(HUGE)
    assert_refused(command.replace("FILE", "input.json"), limit)


@pytest.mark.parametrize(("command", "limit"), FILES)
def test_an_endless_pipe_is_refused(command, limit):
    Path("input.json").symlink_to("/dev/stdin")
    with subprocess.Popen(["cat", "/dev/zero"], stdout=subprocess.PIPE) as zeros:
        assert_refused(command.replace("FILE", "input.json"), limit, stdin=zeros.stdout)


@pytest.mark.parametrize(
    ("name", "command"), [("signing.key", "keys show"), ("trusted", "verify audit.db")]
)
def test_an_endless_file_in_the_home_is_refused(home, name, command):
    (home / name).unlink(missing_ok=True)
    (home / name).symlink_to("/dev/zero")
    assert_refused(command, "1 MiB")


@pytest.mark.parametrize(
    ("tail", "limit"),
    [("— other AAAAAAAA\n" * 200, "100 signatures"), ("— other " + "A" * 300_000, "262144 char")],
    ids=["signatures", "length"],
)
def test_an_overgrown_checkpoint_is_refused(tail, limit):
    with Trail("audit.db") as trail:
        Path("saved").write_text(f"{trail.checkpoint()}{tail}", "utf-8")
    assert_refused("verify audit.db --since saved", limit)


@pytest.mark.parametrize("depth", [201, 5_000_000])
@pytest.mark.parametrize("file", ["bundle.json", "manifest.json"])
def test_deep_evidence_is_refused(file, depth):
    nested = "[" * depth + "]" * depth
    Path(file).write_text(Path(file).read_text().replace("{", f'{{"extra": {nested},', 1))
    assert_refused(f"verify {file}", "more than 200 levels", 1)


@pytest.mark.parametrize(
    ("condition", "limit"),
    [
        ("(" * 400_000 + "true" + ")" * 400_000, "more than 40 deep"),
        ("true && " * 100_000 + "true", "more than 250 conditions"),
    ],
    ids=["deep", "long"],
)
def test_an_overgrown_rule_is_refused(condition, limit):
    Path("rule.cedar").write_text(f"permit (principal, action, resource) when {{ {condition} }};")
    assert_refused("policy check rule.cedar", limit, 1)


@pytest.mark.parametrize(
    "line",
    ["args" + ".x" * 100_000 + " = 1", "args.x = " + "[" * 100_000],
    ids=["dotted", "brackets"],
)
def test_a_deep_case_is_refused(line):
    Path("cases.toml").write_text(f"[[case]]\n{line}")
    assert_refused("policy test policy.cedar cases.toml", "more than 40 deep")


def test_a_case_cannot_repeat_without_end():
    case = '[[case]]\nagent = "a"\ntool = "t"\nexpect = "allow"\ntimes = 1_000_000_000_000'
    Path("cases.toml").write_text(case)
    assert_refused("policy test policy.cedar cases.toml", "100000")


@pytest.mark.parametrize(
    ("value", "mark"),
    [
        ("long", "[cut: 100000000 characters in all]"),
        ("range(10**12)", "[cut: 1000000000000 items in all]"),
        ("deep", "[cut: too deep]"),
    ],
)
def test_content_and_meta_are_cut(value, mark):
    capped(f"trail.log('big', {value}, meta={{'value': {value}}})")
    with Trail("audit.db") as trail:
        [record] = trail.query("big")
        assert trail.verify()
    for stored in record.content, record.meta:
        text = json.dumps(stored, separators=(",", ":"), ensure_ascii=False)
        assert mark in text
        assert len(text.encode()) <= 256 * 1024
        assert "[" * 65 not in text


def test_labels_and_provenance_are_cut_and_an_iterator_is_not_read():
    labels = ("name", "actor", "run", "task", "call", "outcome")
    source = "provenance=Provenance(long, author=long)"
    index = capped(
        f"print(trail.log(long, endless, {source}, **dict.fromkeys({labels}, long)).index)"
    )
    with Trail("audit.db") as trail:
        record = trail.get(int(index))
    for label in "kind", *labels:
        assert len(getattr(record, label).encode()) <= 1024
        assert getattr(record, label).endswith("characters in all]")
    assert len(record.provenance.source_url + record.provenance.author) <= 16 * 1024
    assert record.content == "<map>"


@pytest.mark.parametrize(
    ("rule", "value", "limit"),
    [
        ("when { context.args.value != context.args.value }", "deep", "more than 32 deep"),
        ("when { context.args.value.contains(1) }", "[0] * 10**7", "more than 100,000 items"),
        ("when { context.args.value > 1 }", "1 << 10**8", "more than 4,000 digits"),
        ("@once ", "deep", "more than 128 deep"),
        ("@approve ", "deep", "more than 128 deep"),
    ],
)
def test_an_overgrown_argument_denies_the_call(rule, value, limit):
    rule = (
        rule + PERMIT if rule.startswith("@") else f"forbid (principal, action, resource) {rule};"
    )
    guard = f"Gate(trail, Policy({PERMIT + rule!r})).guard(lambda value: print('ran'), name='t')"
    said = capped(f"refusal(lambda: {guard}({value}))")
    assert said.startswith("Denied")
    assert limit in said


@pytest.mark.parametrize(
    ("attempt", "limit"),
    [
        ("Memory(trail).save(long)", "262,144 bytes"),
        ("Memory(trail).save('a', metadata={'value': deep})", "64 levels"),
        ("Memory(trail).save('a', tags=endless)", "at most 100"),
        ("Memory(trail).save('a', scope='/a' * 10**6)", "32 levels"),
        ("Memory(trail).save('a', vector=[1.0] * 10**6)", "16,384"),
        ("Memory(trail).save(' '.join(map(str, range(40_000))))", "too many different words"),
        ("Memory(trail).search(' '.join(map(str, range(20_000))))", "2,000 different words"),
        ("Memory(trail).search(long)", "1,000,000 characters"),
        ("list(trail.query(kind=endless))", "500 values"),
    ],
)
def test_an_overgrown_memory_or_query_is_refused(attempt, limit):
    said = capped(f"refusal(lambda: {attempt})")
    assert said.startswith("BadInput")
    assert limit in said


def test_a_long_name_for_a_token_is_refused():
    assert_refused("tokens add audit.db " + "n" * 100_000, "1 to 100")


def test_the_dashboard_refuses_large_requests_and_goes_on():
    command = [sys.executable, "-m", "sealtrail", "serve", "audit.db", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=cap, **pipes) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())
            token = {"Authorization": f"Bearer {address.query.removeprefix('token=')}"}

            def ask(method, path, body=None, headers=()):
                connection = http.client.HTTPConnection(address.netloc, timeout=60)
                connection.request(method, path, body, {**token, **dict(headers)})
                with connection.getresponse() as response:
                    answer = response.status, response.read().decode()
                connection.close()
                return answer

            # The answer comes though nearly all of the promised body is still to be sent.
            form = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": HUGE}
            status, text = ask("POST", "/stop", b"x" * (64 * 1024 + 1), form)
            assert (status, "64 KiB" in text) == (413, True)
            status, text = ask("GET", "/search?q=" + "x" * 9000)
            assert (status, "8 KiB" in text) == (414, True)
            assert ask("GET", "/status")[0] == 200
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


@pytest.mark.parametrize(
    ("depth", "gap", "limit"), [(100, 0, "more than 64 deep"), (1, CAP + 1, "64 MiB")]
)
def test_the_mcp_proxy_refuses_an_overgrown_message_and_goes_on(depth, gap, limit):
    schema = {"$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}
    schema |= {"type": "object", "properties": {"value": {"$ref": "#/$defs/tree"}}}
    Path("tools.json").write_text(json.dumps([{"name": "t", "inputSchema": schema}]))
    call = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"t","arguments":'
    with open("session", "wb") as session:
        session.write((call % 1 + '{"value":' + "[" * depth).encode())
        session.seek(gap, 1)
        session.write(("]" * depth + "}}}\n" + call % 2 + "{}}}\n").encode())
    Path("all.cedar").write_text("permit (principal, action, resource);")
    words = "mcp", "audit.db", "--policy", "all.cedar", "--", sys.executable, SERVER
    with open("session", "rb") as session:
        done = sealtrail(*words, stdin=session, preexec_fn=cap)
    answers = {answer["id"]: answer for answer in map(json.loads, done.stdout.splitlines())}
    assert limit in json.dumps(answers[1])
    assert answers[2]["result"]["got"] == {}
    assert Path("received").read_text().count("tools/call") == 1
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_running_out_of_memory_is_not_taken_for_tampering():
    sound = json.loads(Path("bundle.json").read_text())
    sound["records"][1]["body"] = {"content": "HERE"}
    Path("wide.json").write_text(json.dumps(sound).replace('"HERE"', f"[{'[],' * 20_000_000}[]]"))
    assert_refused("verify wide.json", "not enough memory")
