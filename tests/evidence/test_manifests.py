import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib.resources import files

import msgspec
import pytest
from jsonschema import Draft202012Validator
from support.command import sealtrail
from support.edits import accepted_edits, resaved, verify_data
from support.stores import sql

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.errors import BadInput, RecordingFailed, Tampered
from sealtrail.evidence import EvidenceFailed, Handoff, Manifest, attest, verify_file
from sealtrail.evidence.statements import ManifestFile
from sealtrail.trail.keys import generate

SCHEMA = json.loads(files("sealtrail.evidence").joinpath("manifest-1.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
POLICY = """
permit (principal, action, resource);
@id("cap") forbid (principal, action, resource) when { context.args.amount > 100 };
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    (root / "report.md").write_text("# Report\n")
    monkeypatch.chdir(root)
    return root


def read(path):
    """A manifest, which must verify and fit the published schema."""
    assert verify_file(path).problems == []
    VALIDATOR.validate(manifest := json.loads(path.read_bytes()))
    return manifest


def work(trail, options, result="PERSONAL result", **more):
    with open("policy.cedar", "w") as file:
        file.write(POLICY)

    @Gate(trail, "policy.cedar").guard(actor="Billing")
    def refund(amount, customer="PERSONAL"):
        return f"{customer} {1 / amount}"

    run = trail.run("refunds", {"env": "prod"}, content="PERSONAL", meta={"input_keys": ["name"]})
    with attest(run, options, **more):
        trail.log("task.start", "PERSONAL", name="settle", actor="Billing", task="t")
        trail.log("model.call", meta={"input_tokens": 10, "output_tokens": 5})
        refund(1)
        with pytest.raises(ZeroDivisionError):
            refund(0)
        with pytest.raises(Denied):
            refund(900)
        trail.log("task.end", "PERSONAL", name="settle", task="t")
        run.result = result
    return run


def test_the_published_schema_is_current_and_strict(trail):
    Draft202012Validator.check_schema(SCHEMA)
    published = {name: SCHEMA[name] for name in SCHEMA.keys() - {"$schema", "$id"}}
    assert msgspec.json.schema(ManifestFile) == published
    manifest = read(work(trail, "manifests").manifest_path)
    assert not VALIDATOR.is_valid({**manifest, "extra": 1})
    assert not VALIDATOR.is_valid({**manifest, "counts": {}})


def test_a_manifest_describes_the_run_and_holds_no_content(trail, project):
    run = work(trail, Manifest(artifacts=[project / "report.md", "report.md"], task_refs="OPS-7"))
    assert run.manifest_path == project / "manifests" / f"{run.id}.manifest.json"
    assert os.listdir("manifests") == [run.manifest_path.name]
    manifest = read(run.manifest_path)
    assert (manifest["run"]["id"], manifest["run"]["status"]) == (run.id, "succeeded")
    assert (manifest["task_refs"], manifest["input_keys"]) == (["OPS-7"], ["name"])
    assert manifest["counts"] == {
        "tasks": 1,
        "task_failures": 0,
        "tool_calls": 2,
        "tool_failures": 1,
    }
    assert manifest["tasks"] == [
        {"id": "t", "name": "settle", "actor": "Billing", "status": "succeeded"}
    ]
    assert manifest["usage"] == {"model_calls": 1, "input_tokens": 10, "output_tokens": 5}
    assert [(d["outcome"], d["count"]) for d in manifest["decisions"]] == [
        ("allow", 2),
        ("deny", 1),
    ]
    assert manifest["decisions"][1]["policy"] == "cap"
    digest = sha256(b"# Report\n").hexdigest()
    assert manifest["artifacts"] == [
        {"path": "report.md", "sha256": digest, "size": 9, "media_type": "text/markdown"}
    ]
    text = run.manifest_path.read_text("utf-8")
    assert "PERSONAL" not in text
    assert str(project.parent) not in text
    assert manifest["output"] is None
    assert trail.verify()


def test_no_field_of_a_manifest_or_handoff_can_be_edited(trail, tmp_path):
    options = Manifest(artifacts="report.md", capture="full", handoff=Handoff("Billing", "Audit"))
    run = work(trail, options, {"paid": 1.0, "fee": 0.25})
    for path in run.manifest_path, run.handoff_path:
        data = json.loads(path.read_bytes())
        assert verify_data(resaved(data), tmp_path)
        assert accepted_edits(data, tmp_path) == []


def test_a_seal_fits_only_its_own_manifest_and_key(trail, tmp_path):
    first, second = (read(work(trail, "manifests").manifest_path) for _ in range(2))
    assert verify_data(first | {"seal": second["seal"]}, tmp_path).status == "tampered"
    assert verify_data(first, tmp_path, key=generate().verifier).status == "untrusted"


@pytest.mark.parametrize("error", [ValueError("PERSONAL"), KeyboardInterrupt()])
def test_a_failed_run_has_a_manifest_and_keeps_its_exception(trail, error):
    options = Manifest(artifacts="absent.csv", capture="full", handoff=Handoff("a", "b"))
    with pytest.raises(type(error)) as raised, attest(trail.run(), options) as run:  # noqa: PT012
        trail.log("task.start", name="settle", task="t")
        raise error
    assert raised.value is error
    assert "absent.csv is missing" in error.__notes__[0]
    manifest = read(run.manifest_path)
    assert (manifest["run"]["status"], manifest["run"]["error_type"]) == (
        "failed",
        type(error).__name__,
    )
    assert (manifest["task_refs"], manifest["findings"][0]["kind"]) == (
        ["settle"],
        "unknown_outcome",
    )
    assert "PERSONAL" not in json.dumps(manifest)
    assert (run.handoff_path, len(os.listdir("manifests"))) == (None, 1)


@pytest.mark.parametrize(
    ("artifact", "problem"),
    [
        ("absent.md", "is missing"),
        ("../outside.txt", "outside the project root"),
        ("{outside}", "outside the project root"),
        ("link.md", "symbolic link"),
        ("linked/outside.txt", "symbolic link"),
        ("folder/up/../report.md", "symbolic link"),
        ("folder", "cannot be read"),
        ("pipe", "not a regular file"),
        ("line\nbreak", "not printable"),
    ],
)
def test_a_refused_artifact_keeps_the_output_and_the_manifest(path, project, artifact, problem):
    (outside := project.parent / "outside.txt").write_text("x")
    (project / "link.md").symlink_to("report.md")
    (project / "linked").symlink_to(project.parent)
    (project / "folder").mkdir()
    (project / "folder/up").symlink_to(project)
    os.mkfifo("pipe")
    artifacts = ["report.md", artifact.format(outside=outside)]
    with Trail(path) as trail, pytest.raises(EvidenceFailed, match=problem) as raised:
        work(trail, Manifest(artifacts=artifacts, handoff=Handoff("a", "b")), "the output")
    error = pickle.loads(pickle.dumps(raised.value))
    manifest = read(error.manifest)
    assert (error.output, manifest["run"]["status"]) == ("the output", "succeeded")
    assert [each["path"] for each in manifest["artifacts"]] == ["report.md"]
    assert problem in manifest["refused_artifacts"][0]["problem"]
    assert str(project.parent) not in json.dumps(manifest)
    assert len(os.listdir("manifests")) == 1


def test_the_root_may_be_a_link_and_files_may_be_named_during_the_run(trail, project):
    (link := project.parent / "link").symlink_to(project)
    made = []
    with attest(trail.run(), Manifest(root=link), files=made) as run:
        os.mkdir("out")
        os.chdir("out")
        (project / "out/Data.CSV").write_text("a,b")
        made += [project / "out/Data.CSV", link / "report.md"]
    assert run.manifest_path.parent == project / "manifests"
    listed = [(a["path"], a["media_type"]) for a in read(run.manifest_path)["artifacts"]]
    assert listed == [("out/Data.CSV", "text/csv"), ("report.md", "text/markdown")]


def test_artifacts_are_rechecked_on_request(trail, project):
    path = work(trail, Manifest(artifacts="report.md")).manifest_path
    moved = project.rename(project.with_name("moved"))
    path = moved / path.relative_to(project)
    assert "Artifacts that match: 1." in verify_file(path, root=moved).notes
    (moved / "report.md").write_text("# Retort\n")
    assert "not rechecked" in verify_file(path).notes[-1]
    assert verify_file(path, root=moved).problems == ["the artifact report.md was changed"]
    (moved / "report.md").unlink()
    assert verify_file(path, root=moved).problems == ["the artifact report.md is missing"]


def test_a_file_is_never_overwritten(trail, project):
    with pytest.raises(EvidenceFailed, match="exists already") as raised:  # noqa: SIM117
        with attest(trail.run(), "run.json", output=lambda: "the output"):
            (project / "run.json").write_text("mine")
    assert (raised.value.output, raised.value.manifest) == ("the output", None)
    with pytest.raises(BadInput, match="exists already"), attest(trail.run(), "run.json"):
        pytest.fail("it ran")
    assert (project / "run.json").read_text() == "mine"
    assert sorted(os.listdir()) == ["report.md", "run.json"]


def test_a_handoff_that_fails_leaves_the_manifest(trail, project):
    options = Manifest("run.json", handoff=Handoff("a", "b"))
    with pytest.raises(EvidenceFailed) as raised, attest(trail.run(), options):
        (project / "run.handoff.json").write_text("mine")
    assert read(raised.value.manifest)["run"]["status"] == "succeeded"


def test_a_manifest_that_cannot_be_written_is_a_note_on_the_runs_own_error(trail):
    with pytest.raises(KeyError) as raised, attest(trail.run(), "report.md/manifests"):
        raise KeyError
    assert "manifest was not written" in raised.value.__notes__[0]


def test_edited_records_are_not_vouched_for(trail, location):
    with pytest.raises(RecordingFailed) as raised, attest(trail.run(), "manifests"):  # noqa: PT012
        trail.queue(trail.draft("decision", outcome="deny"))
        trail.log("note")
        sql(location, "UPDATE records SET outcome = 'allow' WHERE idx = 1")
    assert isinstance(raised.value.__cause__, Tampered)
    assert not os.path.exists("manifests")


def test_one_options_object_serves_concurrent_runs(trail):
    options = Manifest("out/{run}.json")

    def one(n):
        with attest(trail.run(f"run-{n}"), options) as run:
            trail.log("note", n)
        return read(run.manifest_path)["run"]["name"]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(one, range(12))) == [f"run-{n}" for n in range(12)]


def test_full_content_is_redacted_and_bounded(trail):
    result = "password=hunter2hunter2 " + "word " * 100_000
    output = read(work(trail, Manifest(capture="full"), result).manifest_path)["output"]
    assert (output["cut"], output["redacted"], output["max_bytes"]) == (True, True, 256 * 1024)
    assert "hunter2" not in output["content"]
    assert 250_000 < len(output["content"]) <= 256 * 1024


def test_the_trails_redactor_also_guards_the_manifest(location):
    def redactor(value):
        return json.loads(json.dumps(value).replace("PERSONAL", "[name]"))

    with Trail(location, Capture(redactor=redactor, redactor_id="names")) as trail:
        handoff = Handoff("a", "b", produced="PERSONAL file")
        run = work(trail, Manifest(capture="full", task_refs="PERSONAL", handoff=handoff))
    assert read(run.manifest_path)["output"]["content"] == "[name] result"
    assert b"PERSONAL" not in run.manifest_path.read_bytes() + run.handoff_path.read_bytes()


def test_the_summarizer_gets_the_output_object(trail):
    output, seen = object(), []
    options = Manifest(capture="summary", summarizer=lambda given: seen.append(given) or "short")
    summary = read(work(trail, options, output=lambda: output).manifest_path)["output"]
    assert seen == [output]
    assert (summary["mode"], summary["content"], summary["cut"]) == ("summary", "short", False)


def test_a_failing_summarizer_lets_nothing_out(trail):
    output = read(work(trail, Manifest(capture="summary", summarizer=int)).manifest_path)["output"]
    assert (output["content"], output["withheld"]) == (None, "the summarizer raised ValueError")


def test_a_handoff_cites_the_manifest_and_discloses_failures(trail):
    asked = Handoff("Billing", "Audit", limitations="EU only", how_to_verify=["Open the report."])
    run = work(trail, Manifest(artifacts="report.md", handoff=asked))
    handoff = json.loads(run.handoff_path.read_bytes())
    assert (handoff["from"], handoff["to"], handoff["produced"]) == (
        "Billing",
        "Audit",
        "report.md",
    )
    assert handoff["limitations"] == ["EU only"]
    assert handoff["tool_failures"] == [
        {"tool": "refund", "error_type": "ZeroDivisionError", "count": 1}
    ]
    assert handoff["manifest"]["sha256"] == sha256(run.manifest_path.read_bytes()).hexdigest()
    assert handoff["artifacts"] == read(run.manifest_path)["artifacts"]
    assert "is the one that it cites" in verify_file(run.handoff_path).notes[-1]
    work(trail, "manifests").manifest_path.replace(run.manifest_path)
    assert "not the manifest that it cites" in verify_file(run.handoff_path).problems[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Handoff("Billing", " "),
        lambda: Handoff(None, "Audit"),
        lambda: Manifest(True),
        lambda: Manifest(artifacts=[3]),
        lambda: Manifest(capture="summary"),
        lambda: Manifest(capture="everything"),
        lambda: Manifest(summarizer=str),
        lambda: Manifest(handoff=("a", "b")),
    ],
)
def test_bad_options_are_refused_at_once(make):
    with pytest.raises(BadInput):
        make()


def test_the_command_checks_a_manifest_elsewhere(trail, project, tmp_path):
    key = trail.ready() or trail.checkpoint().signer
    trail.rotate_key()
    run = work(trail, Manifest(artifacts="report.md"))
    trail.erase(run=run)
    arguments = "verify", run.manifest_path, "--key", key, "--root", project
    away = {"SEALTRAIL_HOME": tmp_path / "auditor"}
    assert sealtrail(*arguments, env=away).returncode == 0
    (project / "report.md").write_text("changed")
    assert sealtrail(*arguments, env=away).returncode == 1
