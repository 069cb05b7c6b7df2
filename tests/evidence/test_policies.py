"""A run's bundle holds the policies that judged it."""

from contextlib import suppress

import pytest
from support.edits import accepted_edits, verify_data

from sealtrail import Denied, Gate, Trail
from sealtrail.errors import BadInput, KeyProblem, Tampered
from sealtrail.evidence import attest, bundle, read_bundle
from sealtrail.evidence.proving import _assemble
from sealtrail.trail.keys import generate

RULES = "permit (principal, action, resource) when {{ context.args.amount <= {} }};\n"


def refund(trail, folder, limit, amount=50):
    (file := folder / f"{limit}.cedar").write_text(RULES.format(limit))
    with suppress(Denied):
        Gate(trail, file).guard(name="refund")(lambda amount: None)(amount)


@pytest.fixture
def run(trail, tmp_path):
    """It is judged by a policy that was sealed before it began, and by one sealed during it."""
    refund(trail, tmp_path, 100)
    refund(trail, tmp_path, 777)
    with trail.run() as run:
        refund(trail, tmp_path, 100)
        refund(trail, tmp_path, 10)
    refund(trail, tmp_path, 888)
    return run


def test_each_decision_finds_its_policy_and_no_other_is_shown(trail, run, tmp_path):
    path = bundle(trail, run=run).write(tmp_path / "run.json")
    proved = read_bundle(path)
    decisions = [record for record in proved.records if record.kind == "decision"]
    judged = [(proved.policies[d.meta["policy_digest"]].content, d.outcome) for d in decisions]
    assert judged == [(RULES.format(100), "allow"), (RULES.format(10), "deny")]
    assert len(proved.policies) == 2
    assert next(r for r in proved.records if r.kind == "tool.start").content == {"amount": 50}


def test_a_policy_cannot_be_edited_or_dropped(path, tmp_path):
    with Trail(path) as trail:
        with trail.run() as run:
            refund(trail, tmp_path, 10)
        made = bundle(trail, run=run).to_dict()
    assert "for `sealtrail policy replay`: 1" in verify_data(made, tmp_path).notes[-1]
    assert accepted_edits(made, tmp_path) == []


def test_a_policy_that_was_sealed_afterwards_cannot_stand_in(trail, run, tmp_path):
    made = bundle(trail, run=run)
    draft = trail.draft("policy", RULES.format(99), meta=made.policies[0].meta)
    index = trail.transact(lambda tx: tx.append(draft))
    assert bundle(trail, run=run).policies == made.policies
    with trail.snapshot() as snapshot:
        forged = _assemble(snapshot, made.subject, made.records, [], [snapshot.record(index)], [])
    assert "judged none of its calls" in verify_data(forged.to_dict(), tmp_path).problems[0]


def test_without_content_no_policy_is_shown(trail, run, tmp_path):
    made = bundle(trail, run=run, content=False)
    assert b"permit (" not in made.to_json()
    assert "that it does not hold: 2" in "\n".join(verify_data(made.to_dict(), tmp_path).notes)


def test_only_a_sound_and_trusted_bundle_is_read(trail, run, tmp_path):
    path = bundle(trail, run=run).write(tmp_path / "run.json")
    with pytest.raises(KeyProblem, match="not trusted"):
        read_bundle(path, key=generate().verifier)
    path.write_text(path.read_text().replace("<= 10 ", "<= 99 "))
    with pytest.raises(Tampered, match="edited"):
        read_bundle(path)
    with attest(trail.run(), tmp_path) as attested:
        pass
    with pytest.raises(BadInput, match="holds no records"):
        read_bundle(attested.manifest_path)
