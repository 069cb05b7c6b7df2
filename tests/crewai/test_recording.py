"""What a run leaves in the trail."""

import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai import BaseLLM, Crew
from crewai.flow import Flow, listen, start
from support.refund_desk import CAP, Desk, contents, kinds

from sealtrail import Gate, Trail, views
from sealtrail.crewai import governed, instrument, last_run
from sealtrail.crewai.scripted import Call, Raw, ScriptedLLM, call
from sealtrail.crewai.version import require_crewai
from sealtrail.errors import BadInput, KeyProblem, MissingExtra, RecordingFailed
from sealtrail.evidence import Manifest, findings
from sealtrail.policy import Policy

ONE_CALL = [Call("refund", {"amount": 20}, thought="It is owed."), "done"]


def test_a_whole_run(any_desk, trail):
    crew = instrument(any_desk.crew(ONE_CALL), trail, name="refunds", metadata={"env": "prod"})
    assert last_run(crew) is None
    crew.kickoff({"claim": 7})

    records = list(trail.query(run=last_run(crew).id))
    assert [record.kind for record in records] == [
        *("run.start", "task.start", "model.call", "tool.start", "tool.end", "step"),
        *("model.call", "step", "task.end", "run.end"),
    ]
    opening, task, model, began, ended, step, _, answer, _, _ = records
    assert (opening.name, opening.meta["metadata"]) == ("refunds", {"env": "prod"})
    assert opening.content == {
        "agents": [{"role": "Billing", "tools": ["refund"]}],
        "tasks": [{"name": "settle", "agent": "Billing"}],
        "inputs": {"claim": 7},
    }
    assert task.content == {"description": "Settle the claim", "expected_output": "A note"}
    assert {(each.actor, each.task) for each in records[1:-1]} == {("Billing", task.task)}
    assert (model.meta["input_tokens"], model.meta["output_tokens"], model.content) == (10, 5, None)
    assert model.meta.get("provider") == ("openai" if any_desk.mode == "openai" else None)
    assert (began.content, ended.content, ended.call) == ({"amount": 20}, "paid 20", began.call)
    assert "duration_us" in ended.meta.keys() & model.meta.keys()
    assert step.content == {
        "thought": "It is owed." if any_desk.mode == "react" else "",
        "action": "refund",
        "input": {"amount": 20},
        "observation": "paid 20",
    }
    assert answer.content["answer"] == "done"
    assert last_run(crew).stats["model_calls"] == 2


def test_without_a_policy_the_model_sees_the_same_conversation(each_desk, trail):
    script = [call("refund", amount="x"), call("nothing"), *[call("refund", amount=1)] * 2, "done"]
    heard = []

    def converse(prepare):
        steps = []
        crew = each_desk.crew(script, step_callback=lambda step: steps.append(type(step)))
        output = prepare(crew).kickoff()
        heard.append((crew.agents[0].llm.requests, steps, output.raw, list(each_desk.paid)))
        each_desk.paid.clear()

    converse(lambda crew: instrument(crew, trail))
    size = len(kinds(trail))
    converse(lambda crew: crew)
    assert heard[0] == heard[1]
    assert len(kinds(trail)) == size
    assert [step.get("action") for step in contents(trail, "step")][:2] == ["refund", "nothing"]


def test_names_hold_no_input_over_kickoffs_and_copies(desk, trail):
    agent = desk.agent(ONE_CALL, role="{customer} Helper\n")
    crew = Crew(agents=[agent], tasks=[desk.task(agent, "Refund\n  {customer}\n")])
    instrument(crew, trail)
    crew.kickoff({"customer": "Acme"})
    crew.kickoff({"customer": "Globex"})
    crew.copy().copy().kickoff({"customer": "Initech"})

    assert {(r.actor, r.name) for r in trail.query(kind="task.start")} == {
        ("{customer} Helper", "task 1")
    }
    assert contents(trail, "task.start")[1]["name"] == "Refund {customer}"
    assert "Globex" in contents(trail, "task.start")[1]["description"]
    assert not any("Globex" in f"{r.actor}{r.name}{r.meta}" for r in trail.query())


def test_instrumenting_again_replaces_the_settings(desk, trail, tmp_path):
    crew = instrument(desk.crew(), tmp_path / "old.db", Policy(CAP))
    instrument(crew, trail, name="again").kickoff()

    assert desk.paid == [20, 900]
    assert [record.name for record in trail.query(kind="run.start")] == ["again"]
    assert kinds(Trail(tmp_path / "old.db"), kind="run.start") == []


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("tasks", {"task.start", "task.end"}),
        ("steps", {"step", "model.call", "tool.start", "tool.end"}),
    ],
)
def test_recording_can_be_limited(desk, trail, record, expected):
    crew = instrument(desk.crew(), trail, record=record)
    crew.kickoff()
    assert set(kinds(trail, run=last_run(crew).id)) == {"run.start", "run.end", *expected}


def test_prompts_on_request(any_desk, trail):
    instrument(any_desk.crew(ONE_CALL), trail, prompts=True).kickoff()
    assert "Settle the claim" in str(contents(trail, "model.call")[0]["messages"])


def test_capture_applies_to_everything(desk, path):
    instrument(desk.crew(), path, Policy(CAP), capture="metadata").kickoff({"who": "Globex"})
    assert b"Globex" not in path.read_bytes()
    assert b"paid 20" not in path.read_bytes()


def test_a_crews_own_error_is_sealed_and_reaches_the_caller(desk, trail):
    error = KeyError("mine")

    def fail(_):
        raise error

    with pytest.raises(KeyError) as raised:
        instrument(desk.crew(task_callback=fail), trail).kickoff()
    assert raised.value is error
    assert kinds(trail)[-2:] == ["task.error", "run.error"]


def test_a_failed_model_call_is_recorded(any_desk, trail):
    agent = any_desk.agent([], max_retry_limit=0)
    with pytest.raises(Exception, match="script of 0"):
        instrument(any_desk.crew(agent=agent), trail).kickoff()
    assert [call.meta["failed"] for call in trail.query(kind="model.call")] == [True]


@pytest.mark.parametrize("provider", [None, "mistral"])
def test_a_model_call_names_its_provider_unless_that_is_a_guess(desk, trail, provider):
    agent = desk.agent(tools=[])
    agent.llm = ScriptedLLM(script=["done"], provider=provider)
    instrument(desk.crew(agent=agent), trail).kickoff()
    assert [call.meta.get("provider") for call in trail.query("model.call")] == [provider]


def test_a_model_that_announces_nothing(desk, trail):
    class Quiet(BaseLLM):
        def call(self, *args, **kwargs):
            return "Thought: Easy.\nFinal Answer: done"

    agent = desk.agent(tools=[])
    agent.llm = Quiet(model="quiet")
    instrument(desk.crew(agent=agent), trail).kickoff()
    assert [(r.name, *r.meta) for r in trail.query("model.call")] == [("quiet", "duration_us")]
    assert contents(trail, "step") == [{"thought": "Easy.", "answer": "done"}]


def claim(observation, action="refund"):
    text = f'Thought: Go.\nAction: {action}\nAction Input: {{"amount": 20}}\n'
    return Raw(f"{text}Observation: {observation}\nThought: Fine.\nFinal Answer: done")


@pytest.mark.parametrize(
    ("script", "claimed"),
    [
        ([claim("paid 20")], ["refund"]),
        ([call("refund", amount=20), claim("paid 20")], []),
        ([call("refund", amount=20), claim("paid 40")], ["refund"]),
        ([claim("sent", action="write to the customer at home")], ["unknown"]),
    ],
)
def test_a_result_that_the_model_made_up(trail, script, claimed):
    instrument(Desk("react").crew(script), trail).kickoff()
    steps = trail.query(kind="step")
    assert [step.meta["claimed_tool"] for step in steps if "claimed_tool" in step.meta] == claimed


def test_concurrent_crews_never_mix(desk, trail):
    def work(amount):
        crew = desk.crew([call("refund", amount=amount), "done"])
        if amount % 4:
            instrument(crew, trail, name=str(amount))
        crew.kickoff()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))

    runs = list(trail.query(kind="run.end"))
    assert (len(runs), len(desk.paid)) == (6, 8)
    for end in runs:
        assert contents(trail, "tool.start", run=end.run) == [{"amount": int(end.name)}]
        assert end.meta["stats"]["input_tokens"] == 20


def test_another_key_fails_at_instrument(desk, path, tmp_path, monkeypatch):
    with Trail(path) as first:
        first.log("note")
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(KeyProblem):
        instrument(desk.crew(), path)


def test_wrong_arguments_are_explained(desk, trail, tmp_path):
    for options, message in [
        ({"record": "tools"}, "'all', 'tasks' or 'steps'"),
        ({"capture": "metadata"}, "its own capture"),
        ({"metadata": "prod"}, "is a dict"),
        ({"policy": Gate(trail), "approver": print}, "its own approver"),
        ({"policy": Gate(tmp_path / "other.db")}, "same trail"),
    ]:
        with pytest.raises(BadInput, match=message):
            instrument(desk.crew(), trail, **options)
    with pytest.raises(BadInput, match="governed"):
        instrument(desk.agent(), trail)
    with pytest.raises(BadInput, match="not instrumented"):
        last_run(desk.crew())
    with pytest.raises(BadInput, match="not instrumented"):
        last_run("audit.db")


@pytest.mark.parametrize("version", ["0.203.1", "1.15.3", "1.16.0", "2.0.0a1"])
def test_an_unsupported_crewai(monkeypatch, version):
    monkeypatch.setattr("crewai.__version__", version)
    with pytest.raises(MissingExtra, match=f"CrewAI {version} is installed.*pip install"):
        require_crewai()


def test_a_secret_input_stays_out_of_the_text_that_it_fills_in(each_desk, trail):
    agent = each_desk.agent(["I used plum-tree-42"])
    crew = Crew(agents=[agent], tasks=[each_desk.task(agent, "Log in with {api_key} as {user}")])
    instrument(crew, trail, prompts=True).kickoff({"api_key": "plum-tree-42", "user": "support"})

    assert contents(trail, "task.start")[0]["description"] == "Log in with [REDACTED] as support"
    assert "plum-tree" not in json.dumps([record.to_dict() for record in trail.query()])


def test_no_crewai():
    code = "import sys; sys.modules['crewai'] = None; import sealtrail.crewai"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtra: CrewAI is not installed" in result.stderr


def test_a_manifest_lists_the_files_that_tasks_wrote(desk, trail):
    crew = desk.crew()
    crew.tasks[0].output_file = "note.txt"
    instrument(crew, trail, manifest="manifests").kickoff({"claim": 7})

    manifest = json.loads(last_run(crew).manifest_path.read_text())
    assert [artifact["path"] for artifact in manifest["artifacts"]] == ["note.txt"]
    assert (manifest["input_keys"], manifest["task_refs"]) == (["claim"], ["settle"])


def test_a_failed_manifest_carries_the_output(desk, trail):
    crew = instrument(desk.crew(), trail, manifest=Manifest(artifacts="absent.txt"))
    with pytest.raises(RecordingFailed, match=r"absent\.txt") as raised:
        crew.kickoff()
    assert raised.value.output.raw == "done"


def test_outputs_passed_through_a_flow_leak_no_prompt(desk, trail):
    class Claims(Flow):
        @start()
        def first(self):
            return desk.crew().kickoff()

        @listen(first)
        def second(self, output):
            return output.tasks_output[0]

    with governed(trail) as run:
        run.result = Claims().kickoff()
    assert "Careful" in str(Claims().kickoff().messages)
    assert not any("Careful" in str(record.content) for record in trail.query())


class Garbling(ScriptedLLM):
    def call(self, *args, **kwargs):
        reply = super().call(*args, **kwargs)
        if isinstance(reply, list) and "13" in str(reply):
            reply[0]["function"]["arguments"] = '{"amount": 13'
        return reply


@pytest.mark.parametrize("failures", ["warn", "ignore"])
def test_each_malformed_call_is_a_finding(each_desk, trail, failures):
    native = each_desk.mode == "native"
    broken = call("refund", amount=13) if native else Raw("Action: refund\nAction Input: [13]")
    script = [call("write_to_ann"), call("refund", amount="lots"), broken, *ONE_CALL]
    agent = each_desk.agent(tool_failure_policy=failures)
    agent.llm = Garbling(script=script, native=native)
    instrument(each_desk.crew(agent=agent), trail).kickoff()

    assert [(each.kind, each.name) for each in findings(trail)] == [
        ("malformed_call", name) for name in (None, "refund", "refund")
    ]
    for content, said in zip(contents(trail, "finding"), ["to_ann", "lots", "13"], strict=True):
        assert said in f"{content['action']}{content['input']}"
    assert not any("to_ann" in f"{record.name}{record.meta}" for record in trail.query())


def test_a_tools_own_error_is_no_malformed_call(each_desk, trail):
    each_desk.refund.func = lambda amount: int("x")
    instrument(each_desk.crew(ONE_CALL), trail).kickoff()
    assert (findings(trail), "tool.error" in kinds(trail)) == ([], True)


@pytest.mark.parametrize("on", ["task", "agent"])
def test_a_guardrails_rejection_is_a_step(desk, trail, on):
    verdicts = iter([(False, "It names no order"), (True, "done")])
    guardrail = {"guardrail": lambda output: next(verdicts)}
    agent = desk.agent(["done"] * 3, **guardrail if on == "agent" else {})
    with governed(trail):
        if on == "agent":
            agent.kickoff("Settle it")
        else:
            Crew(agents=[agent], tasks=[desk.task(agent, **guardrail)]).kickoff()
    [rejection] = [step for step in trail.query("step") if "guardrail" in step.meta]
    assert "It names no order" in rejection.content["observation"]


@pytest.mark.parametrize("store", ["artifacts", "../elsewhere"])
def test_an_artifact_is_recorded_and_listed_if_it_is_in_the_project(
    desk, trail, monkeypatch, store
):
    artifacts = pytest.importorskip("crewai.artifacts")
    monkeypatch.setattr(artifacts, "_store", artifacts.LocalArtifactStore(store))
    crew = desk.crew(["The May report"])
    crew.tasks[0].artifact = True
    instrument(crew, trail, manifest="manifests").kickoff()

    listed = json.loads(last_run(crew).manifest_path.read_text())["artifacts"]
    digests = [hashlib.sha256(b"The May report").hexdigest()] if store == "artifacts" else []
    assert [each["sha256"] for each in listed] == digests
    assert [each["identifier"] for each in contents(trail, "artifact")] == ["settle"]


@pytest.mark.parametrize("rules", [None, CAP])
def test_a_crews_task_is_shown_under_the_flow_method_that_started_it(desk, trail, rules):
    class Claims(Flow):
        @start()
        def first(self):
            desk.crew().kickoff()

    with governed(trail, rules and Policy(rules)) as run:
        Claims().kickoff()
    [top] = [node for node in views.run_tree(trail, run.id).nodes if node.type == "task"]
    assert top.name == "first"
    assert [node.name for node in top.children if node.type == "task"] == ["settle"]
