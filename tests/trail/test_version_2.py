"""A trail of format 2, which every release must open whole. Its files are never made again."""

import gzip
import json
from pathlib import Path

import pytest

from sealtrail import Denied, Gate, Memory, Trail
from sealtrail.policy import Policy
from sealtrail.proof.note import Signer
from sealtrail.trail.copy import copy

KEPT = Path(__file__).with_name("version-2")


@pytest.fixture
def kept(location, tmp_path, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_KEY", Signer("sealtrail", b"2" * 32).export())
    file = tmp_path / "kept.db"
    file.write_bytes(gzip.decompress((KEPT / "audit.db.gz").read_bytes()))
    if "://" in location:
        copy(file, location)
    with Trail(location if "://" in location else file) as trail:
        yield trail


def test_it_verifies_and_shows_all_that_it_showed(kept):
    shown = json.loads(gzip.decompress((KEPT / "shown.json.gz").read_bytes()))
    assert kept.verify(since=shown["checkpoint"]).problems == []
    assert shown["summary"].items() <= kept.summary().items()
    for line in shown["records"]:
        found = kept.query(line["kind"], since=line["time"], start=line["index"], limit=1)
        assert line.items() <= next(found).to_dict().items()
    assert [item.content for item in Memory(kept).search("answers")] == ["Prefers short answers"]


def test_it_goes_on_with_its_policy_totals_results_and_stops(kept):
    """Its policy lets each order be refunded up to 100, and each refund run once."""
    gate = Gate(kept, Policy.published("policy"))
    assert gate.check("exporter", "export").outcome == "deny"

    @gate.guard(actor="billing")
    def refund(order, amount):
        return "paid now"

    assert (refund("B-1", 90), refund("B-1", 10)) == ("refunded B-1", "paid now")
    with pytest.raises(Denied):
        refund("B-1", 1)
    assert kept.verify()
