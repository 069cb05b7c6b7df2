import json
import random
import sqlite3
import tracemalloc
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.command import sealtrail
from support.edits import accepted_edits, each_edit, resaved, verify_data

from sealtrail import Capture, Provenance, Trail
from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence import bundle, documents, is_document, matches, verify_file
from sealtrail.evidence.bundles import RunSubject
from sealtrail.evidence.entries import Entries, require_room
from sealtrail.evidence.proving import _assemble
from sealtrail.proof import merkle
from sealtrail.trail import Draft
from sealtrail.trail.keys import generate
from sealtrail.trail.record import DIGEST, LEAF, SALT, seal_entry


@pytest.fixture
def run(trail):
    """A finished run of five records, among those of another."""
    other = trail.run("other-run")
    other.start()
    with trail.run("refunds", {"env": "prod"}) as run:
        links = {"name": "refund", "actor": "Billing", "task": "t", "call": "c"}
        trail.log("tool.start", {"order": "A-1", "amount": 19.99}, **links)
        trail.log("note", "other-content", name="other-name", run=other)
        trail.log("tool.end", "paid ü", provenance=Provenance("https://example.com"), **links)
        trail.queue(trail.draft("decision", outcome="allow", about=2, meta={"policies": ["work"]}))
        run.result = "done"
    other.end()
    return run


def notes(verdict):
    assert verdict.intact, verdict.problems
    return "\n".join(verdict.notes)


def forged(trail, subject, records):
    """What someone who holds the trail, but not its key, can put together."""
    with trail.snapshot() as snapshot:
        return _assemble(snapshot, subject, Entries.of(records, content=True), [], [], []).to_dict()


def test_a_run_is_proved_complete_and_nothing_else_is_shown(trail, run, tmp_path):
    path = bundle(trail, run=run).write(tmp_path / "run.json")
    text = path.read_text(encoding="utf-8")
    assert '"order": "A-1"' in text
    assert "paid ü" in text
    assert "other-" not in text
    verdict = verify_file(path)
    assert verdict.records == 5
    assert "complete: none of its 5 records" in notes(verdict)


def test_every_record_of_every_small_trail_is_proved(trail, tmp_path):
    for size in range(1, 18):
        trail.log("note", size)
        for index in range(size):
            assert verify_data(bundle(trail, index).to_dict(), tmp_path)


def test_runs_scattered_through_a_long_trail_are_proved(trail, tmp_path):
    rng = random.Random(4)
    runs = [trail.run(f"run-{n}") for n in range(4)]
    for each in runs:
        each.start()
    for each in rng.choices(runs, [200, 20, 3, 1], k=1500):
        trail.log("note", "x", run=each, wait=False)
    for each in runs:
        each.end()
    for each in runs:
        verdict = verify_data(bundle(trail, run=each).to_dict(), tmp_path)
        assert "is complete" in notes(verdict)
        assert verdict.records == len(list(trail.query(run=each)))


def test_no_field_can_be_edited_added_or_removed(trail, run, tmp_path):
    first_key = str(trail.checkpoint().signer)
    trail.erase(2)
    trail.rotate_key()
    trail.annotate(4, "checked")
    made = bundle(trail, run=run).to_dict()
    assert verify_data(made, tmp_path, key=first_key)
    assert len(list(each_edit(made))) > 500
    assert accepted_edits(made, tmp_path, key=first_key) == []


def test_a_damaged_byte_never_verifies_as_something_else(trail, run, tmp_path):
    sound, rng, path = bundle(trail, run=run).to_json(), random.Random(7), tmp_path / "b.json"
    for _ in range(600):
        data = bytearray(sound)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data if rng.random() < 0.9 else data[: rng.randrange(len(data))])
        if verify_file(path):
            assert json.loads(path.read_bytes()) == json.loads(sound)


@pytest.mark.parametrize("dropped", range(5))
def test_a_record_cannot_be_left_out_even_with_a_fresh_proof(trail, run, dropped, tmp_path):
    records = [record for record in trail.query(run=run) if record.seq != dropped]
    verdict = verify_data(forged(trail, RunSubject(run.id, True), records), tmp_path)
    assert verdict.status == "tampered"
    assert ("left out" if dropped < 4 else "calls the run complete") in verdict.problems[0]


def test_a_record_of_another_run_cannot_stand_in(trail, run, tmp_path):
    records = [trail.get(index) for index in (1, 3, 4, 5, 6)]
    assert [record.seq for record in records] == [0, 1, 2, 3, 4]
    verdict = verify_data(forged(trail, RunSubject(run.id, True), records), tmp_path)
    assert "not those of the run" in verdict.problems[0]


def test_an_unfinished_run_is_said_to_be_unproved(trail, tmp_path):
    with trail.run("live") as run:
        trail.log("tool.start", {}, name="refund", call="c")
        made = bundle(trail, run=run).to_dict()
    said = notes(verify_data(made, tmp_path))
    assert "unproved" in said
    assert "refund started, and has no recorded outcome" in said


def test_late_records_are_shown_apart_from_the_count(trail, run, tmp_path):
    trail.annotate(2, "checked")
    verdict = verify_data(bundle(trail, run=run).to_dict(), tmp_path)
    assert verdict.records == 6
    assert "none of its 5 records" in notes(verdict)
    assert "start and end: 1." in notes(verdict)


def test_content_can_be_left_out(trail, run, tmp_path):
    made = bundle(trail, run=run, content=False)
    for secret in ("A-1", "paid", "example.com", trail.get(2).row[15].hex()):
        assert secret.encode() not in made.to_json()
    assert "Left out of this bundle: the content of 3" in notes(
        verify_data(made.to_dict(), tmp_path)
    )


@pytest.mark.parametrize("actual", ["shown", "withheld", "erased"])
@pytest.mark.parametrize("claimed", ["shown", "withheld", "erased", "none"])
def test_absent_content_is_not_passed_off_as_something_else(trail, actual, claimed, tmp_path):
    trail.log("note", "personal")
    if actual == "erased":
        trail.erase(0, reason="private reason")
    made = bundle(trail, 0, content=actual != "withheld").to_dict()
    assert made["records"][0]["disclosure"] == actual
    assert "private reason" not in json.dumps(made)
    made["records"][0]["disclosure"] = claimed
    assert verify_data(made, tmp_path).intact == (actual == claimed)


def test_a_bundle_outlives_erasure(trail, run, tmp_path):
    earlier = bundle(trail, run=run).to_dict()
    trail.erase(2)
    trail.erase(run=run)
    assert verify_data(earlier, tmp_path)
    later = bundle(trail, run=run).to_dict()
    assert len(later["erasures"]) == 2
    assert "Erased on record: the content of 3" in notes(verify_data(later, tmp_path))


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE records SET body = x'', salt = x'' WHERE idx = 2",
        "UPDATE records SET body = CAST('{\"content\":1}' AS BLOB) WHERE idx = 2",
        "UPDATE records SET actor = 'Sales' WHERE idx = 2",
        "DELETE FROM records WHERE idx = 2",
        "DELETE FROM records WHERE idx = 3",
    ],
)
def test_a_tampered_trail_gives_no_bundle(path, sql):
    with Trail(path) as trail, trail.run() as run:
        trail.log("note", "one")
        trail.log("note", "two")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)
    with Trail(path) as trail, pytest.raises(Tampered, match="sealtrail verify"):
        bundle(trail, run=run.id)


def test_the_first_key_verifies_after_rotations(trail, run, tmp_path):
    keys = [trail.checkpoint().signer]
    for _ in range(2):
        trail.rotate_key()
        keys.append(trail.checkpoint().signer)
    made = bundle(trail, run=run).to_dict()
    for key in keys:
        assert notes(verify_data(made, tmp_path, key=key)).count("was rotated") == 2
    assert verify_data(made, tmp_path, key=generate().verifier).status == "untrusted"


def test_one_trails_rotation_does_not_vouch_for_another(tmp_path, monkeypatch):
    successor = generate().export()
    with Trail(tmp_path / "a.db") as rotated:
        rotated.log("note")
        first_key = rotated.checkpoint().signer
        note = rotated.rotate_key(successor).meta["note"]
    monkeypatch.setenv("SEALTRAIL_KEY", successor)
    with Trail(tmp_path / "b.db") as other:
        other.log("note")
        other.log("note")
        made = bundle(other, 1).to_dict() | {"key_changes": [note]}
    assert "do not lead" in verify_data(made, tmp_path, key=first_key).problems[0]


def test_trust_does_not_pass_over_a_lost_key(path, tmp_path, monkeypatch):
    with Trail(path) as trail:
        trail.log("note")
        lost = trail.checkpoint().signer
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "new-home"))
    with Trail(path) as trail:
        trail.recover_key(lost)
        made = bundle(trail, 0).to_dict()
    assert verify_data(made, tmp_path, key=lost).status == "untrusted"
    assert "declared lost" in notes(verify_data(made, tmp_path))


def test_a_cosigned_checkpoint_is_accepted_and_mentioned(trail, run, tmp_path):
    made = bundle(trail, 1).to_dict()
    made["checkpoint"] += generate().signature_line("anything\n")
    assert "were not checked: 1" in notes(verify_data(made, tmp_path))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(VALUES, st.text(max_size=20))
def test_any_value_survives_being_saved_again(trail, tmp_path, value, name):
    record = trail.log("note", value, name=name, meta={"value": value})
    made = json.loads(bundle(trail, record.index).to_json())
    assert verify_data(made, tmp_path)
    assert verify_data(resaved(made), tmp_path)
    assert value is None or matches(record, value)


def test_sorted_keys_and_whole_numbers_are_no_edit(trail, tmp_path):
    value = {"z": 100.0, "a": [{"2": 1, "1": -0.0}], "m": 19.99}
    trail.log("note", value, meta=value)
    made = resaved(bundle(trail, 0).to_dict())
    assert json.dumps(made["records"][0]["meta"]).endswith('"z": 100}')
    assert verify_data(made, tmp_path)


@pytest.mark.parametrize("edit", [{"actor": "Sales"}, {"meta": {"a": 1}}, {"outcome": "deny"}])
def test_an_edited_field_is_traced_to_its_record(trail, run, tmp_path, edit):
    made = bundle(trail, run=run, content=False).to_dict()
    made["records"][3] |= edit
    assert verify_data(made, tmp_path).problems == ["record 5: its content or a field was edited"]


def test_an_edit_with_a_fresh_leaf_is_caught(trail, run, tmp_path):
    made = bundle(trail, 2).to_dict()
    row = (*trail.get(2).row[:8], "Sales", *trail.get(2).row[9:LEAF])
    made["records"][0] |= {"actor": "Sales", "leaf": seal_entry(row).hex()}
    assert "do not lead to what was signed" in verify_data(made, tmp_path).problems[0]


def test_a_bundle_that_verify_would_refuse_is_not_written(trail, run, tmp_path, monkeypatch):
    made = bundle(trail, run=run)
    monkeypatch.setattr(documents, "MAX_BYTES", len(made.to_json()) - 1)
    with pytest.raises(BadInput, match="Leave the content out"):
        made.write(tmp_path / "large.json")
    assert not (tmp_path / "large.json").exists()
    monkeypatch.setattr(documents, "MAX_BYTES", 50)
    with pytest.raises(BadInput, match="Leave the content out"):
        bundle(trail, run=run)


def test_a_run_that_is_too_large_is_refused_before_any_of_it_is_written(trail, monkeypatch):
    with trail.run() as run:
        for n in range(50):
            trail.log("note", {"rows": [[n]] * 20}, wait=False)
    size = len(bundle(trail, run=run).to_json())
    monkeypatch.setattr(documents, "MAX_BYTES", size)
    assert len(bundle(trail, run=run).to_json()) == size
    monkeypatch.setattr(documents, "MAX_BYTES", size - 1)
    with pytest.raises(BadInput, match="Leave the content out"):
        next(bundle(trail, run=run)._pieces())
    monkeypatch.setattr(documents, "MAX_BYTES", size // 2)  # Its text is too large, not its rows.
    with pytest.raises(BadInput, match="Leave the content out"):
        bundle(trail, run=run)


@pytest.mark.parametrize("content", [None, 0, "text"])
@pytest.mark.parametrize("shown", [True, False])
def test_the_quick_measure_never_refuses_what_fits(path, content, shown, monkeypatch):
    with Trail(path) as trail:
        links = dict.fromkeys(["run", "task", "call", "actor", "name", "outcome"], "x")
        record = trail.log("x", content, about=0, meta={"a": 0}, **links)
    text_bytes = Entries.of([record], content=shown).text_bytes
    monkeypatch.setattr(documents, "MAX_BYTES", text_bytes)
    require_room([record], content=shown)
    monkeypatch.setattr(documents, "MAX_BYTES", int(text_bytes * 0.85))
    with pytest.raises(BadInput):
        require_room([record], content=shown)


def test_the_deepest_content_fits_the_nesting_limit(location, tmp_path):
    value = "core"
    for _ in range(300):
        value = [value]
    with Trail(location, Capture(max_depth=128)) as trail:
        trail.log("note", value, meta={"value": value})
        assert verify_file(bundle(trail, 0).write(tmp_path / "deep.json"))


def test_hidden_characters_are_spelled_out(trail):
    trail.log("note", "pay \u202e001\x9b")
    assert rb"pay \u202e001\u009b" in bundle(trail, 0).to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 4, "\t"])
def test_a_file_saved_another_way_verifies(trail, run, tmp_path, encoding, indent):
    text = json.dumps(bundle(trail, run=run).to_dict(), indent=indent, ensure_ascii=bool(indent))
    path = tmp_path / "saved.txt"
    path.write_text(f"\n{text}\n\n", encoding=encoding, newline="\r\n")
    assert is_document(path)
    assert verify_file(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"amount": 19.99', '"amount": 1, "amount": 19.99', "'amount' is there twice"),
        ('"actor": null', '"actor": NaN', "not sound JSON"),
        ('"amount": 19.99', '"amount": 1e999', "not a finite number"),
        ("19.99", "[" * 300 + "]" * 300, "nested more than 200"),
        ("19.99", "[" * 100_000, "nested more than 200"),
        ("{", "", "not sound JSON"),
        ("19.99", "9" * 5000, "not sound JSON"),
        ("A-1", "\\ud800", "not sound JSON"),
        ('"index": 1,', f'"index": {-(2**70)},', "record"),
        ('"seq": 0,', f'"seq": {2**70},', "record 1"),
    ],
    ids=range(10),
)
def test_doubtful_json_is_refused(trail, run, tmp_path, old, new, cause):
    path = tmp_path / "b.json"
    path.write_text(bundle(trail, run=run).to_json().decode().replace(old, new, 1), "utf-8")
    verdict = verify_file(path)
    assert verdict.status == "tampered"
    assert cause in verdict.problems[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot be read"),
        (b"", "is not a bundle"),
        (b'{"name": "sealtrail"}', "is not a bundle"),
        (b'["sealtrail-bundle/1"]', "is not a bundle"),
        (b'{"format": "sealtrail-bundle/3"}', "Upgrade"),
        (documents.MAX_BYTES + 1, "larger than 512 MiB"),
    ],
)
def test_what_is_not_evidence_is_missing(tmp_path, data, cause):
    path = tmp_path / "b.json"
    if data is not None:
        with path.open("wb") as file:
            file.truncate(data) if isinstance(data, int) else file.write(data)
    assert is_document(path) or data.startswith(b"[")
    verdict = verify_file(path)
    assert verdict.status == "missing"
    assert cause in verdict.problems[0]


def test_work_grows_in_step_with_the_run(trail, tmp_path, monkeypatch):
    with trail.run() as run:
        for n in range(2000):
            trail.log("note", n, wait=False)
    hashed, node_hash = [], merkle.node_hash
    monkeypatch.setattr(merkle, "node_hash", lambda *pair: hashed.append(1) or node_hash(*pair))
    made = bundle(trail, run=run)
    assert made.proof == []
    assert 2000 <= len(hashed) < 2100


@pytest.mark.parametrize("asked", [{}, {"index": 1, "run": "x"}, {"index": 99}, {"run": ""}])
def test_a_request_for_nothing_is_refused(trail, run, asked):
    with pytest.raises(BadInput):
        bundle(trail, **asked)


def test_the_command_does_not_promise_content_that_is_erased(trail, location, run, tmp_path):
    trail.erase(2)
    for index, said in (2, "without content"), (4, "with content"):
        made = sealtrail("prove", location, "--index", index, "-o", tmp_path / f"{index}.json")
        assert said in made.stdout


def test_the_commands_work_on_another_machine(trail, location, run, tmp_path):
    out, away = tmp_path / "run.json", {"SEALTRAIL_HOME": tmp_path / "auditor"}
    key = trail.checkpoint().signer
    made = sealtrail("prove", location, "--run", run.id[:8], "-o", out, "--json")
    assert json.loads(made.stdout)["subject"] == {"type": "run", "id": run.id, "complete": True}
    assert sealtrail("verify", out, env=away).returncode == 3
    checked = sealtrail("verify", out, "--key", key, env=away)
    assert (checked.returncode, "is complete" in checked.stdout) == (0, True)
    assert not away["SEALTRAIL_HOME"].exists()

    before = out.read_bytes()
    again = sealtrail("prove", location, "--index", 1, "-o", out)
    assert (again.returncode, out.read_bytes()) == (2, before)
    out.write_bytes(before.replace(b"19.99", b"1.99"))
    edited = sealtrail("verify", out, "--key", key)
    assert (edited.returncode, "record 2" in edited.stdout) == (1, True)

    printed = sealtrail("prove", location, "--run", "last", "--no-content")
    assert "A-1" not in printed.stdout
    assert verify_data(json.loads(printed.stdout), tmp_path).records == 5


def peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("count", "content", "most"),
    [
        (2000, {"order": "A-1"}, 2.5),
        (40, "顧客 word " * 10_000, 1.5),
        (30, [{"a": []}] * 2000, 1.7),
    ],
    ids=["small", "text", "nested"],
)
def test_memory_stays_near_the_size_of_the_file(path, tmp_path, count, content, most):
    with Trail(path) as trail:
        with trail.run() as run:
            for _ in range(count):
                trail.log("note", content, wait=False)
        file, writing = peak(lambda: bundle(trail, run=run).write(tmp_path / "run.json"))
    verdict, checking = peak(lambda: verify_file(file))
    assert verdict.intact
    assert max(writing, checking) < most * file.stat().st_size


@pytest.mark.parametrize("item", ["[]", "{}", '{"leaf":""}'])
@pytest.mark.parametrize("field", ["records", "erasures", "proof", "subject", "extra"])
def test_a_flood_of_tiny_items_is_refused_unparsed(tmp_path, field, item):
    fields = json.loads((Path(__file__).with_name("version-1") / "run.json").read_bytes())
    path, flood = tmp_path / "flood.json", f"[{','.join([item] * 500_000)}]"
    path.write_text(json.dumps(fields | {field: "FLOOD"}).replace('"FLOOD"', flood))
    verdict, used = peak(lambda: verify_file(path))
    assert verdict.status == "tampered"
    assert used < 2.5 * path.stat().st_size


def test_the_records_cannot_be_given_twice(trail, run, tmp_path):
    made, path = bundle(trail, run=run).to_dict(), tmp_path / "b.json"
    sound, records = json.dumps(made), json.dumps(made["records"])
    for first in ("[]", records, records.replace("A-1", "A-2")):
        path.write_text(f'{{"records": {first}, {sound[1:]}')
        assert "'records' is there twice" in verify_file(path).problems[0]
    path.write_text(json.dumps({"erasures": None} | made | {"erasures": made["records"]}))
    assert verify_file(path).status == "tampered"


@pytest.mark.parametrize("number", [10**400, -(10**4000), 10**5000], ids=range(3))
def test_a_number_past_the_largest_float_is_proved(trail, tmp_path, number):
    record = trail.log("note", {"factorial": number}, meta={"factorial": number})
    assert verify_file(bundle(trail, record.index).write(tmp_path / "b.json")).intact


def test_the_current_folder_is_no_place_for_a_bundle(trail, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="exists already"):
        bundle(trail, run=run).write(".")


def test_a_bundle_is_written_as_it_would_be_in_one_piece(trail, run):
    made = bundle(trail, run=run)
    assert (
        made.to_json().decode() == json.dumps(made.to_dict(), indent=2, ensure_ascii=False) + "\n"
    )
    assert made.records[-2:] == list(made.records)[3:]
    assert made == bundle(trail, run=run)


@pytest.mark.parametrize("body", [b"not JSON", b"[" * 100_000], ids=["words", "deep"])
def test_content_edited_along_with_its_hashes_gives_no_bundle(path, body):
    with Trail(path) as trail, trail.run() as run:
        row = trail.log("note", "one").row
    digest = sha256(row[SALT] + body).digest()
    edit = "UPDATE records SET body = ?, digest = ?, leaf = ? WHERE idx = 1"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(edit, (body, digest, seal_entry((*row[:DIGEST], digest))))
    with Trail(path) as trail, pytest.raises(Tampered, match="sealtrail verify"):
        bundle(trail, run=run.id)


def test_overlapping_ranges_in_an_erasure_are_not_spelled_out(path, tmp_path):
    with Trail(path) as trail:
        with trail.run() as run:
            for _ in range(1000):
                trail.log("note", "personal", wait=False)
        trail.transact(lambda tx: tx.append(Draft.own("erasure", {"ranges": [[1, 1000]] * 3000})))
        trail.erase(run=run)
        file = bundle(trail, run=run).write(tmp_path / "run.json")
    verdict, used = peak(lambda: verify_file(file))
    assert verdict.intact
    assert used < 5 * file.stat().st_size
