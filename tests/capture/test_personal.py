"""Pseudonyms, and labels under a redactor."""

import json
import re

import pytest

from sealtrail import Capture, Trail
from sealtrail.capture import PSEUDONYM, mask
from sealtrail.errors import BadInput
from sealtrail.evidence import matches

SAME = [
    ["ann@example.com", "Ann@Example.COM", "ann%40example.com"],
    ["müller@bäckerei.example", "m\\u00fcller@b\\u00e4ckerei.example"],
    ["o'neil+shop@mail.example.co.uk"],
    ["+1 415 555 2671", "+14155552671", "(415) 555-2671", "1-415-555-2671", "415.555.2671"],
    ["+44 20 7946 0958", "+44 (0)20 7946 0958", "0044 20 7946 0958", "020 7946 0958"],
    ["DE89 3704 0044 0532 0130 00", "DE89370400440532013000", "de89370400440532013000"],
    ["203.0.113.7"],
    ["2001:db8::1", "2001:0DB8:0:0:0:0:0:1"],
]
ORDINARY = [
    *("git@example.com:a/b.git", "pkg@1.2.3", "icon@2x.png", "2027-01-04 10:30", "01.02.2027"),
    *("127.0.0.1", "version 1.2.3.4", "1.2.3.4.5", "a[1::2]", "order 1234567890", "+12.345678"),
    "DE00 3704 0044 0532 0130 00",
]


@pytest.fixture
def trail(path):
    with Trail(path, Capture(personal=True)) as opened:
        yield opened


def test_each_value_has_one_pseudonym_however_it_is_written(trail):
    pseudonyms = []
    for spellings in SAME:
        [stored] = {trail.log("note", f"Use <{text}> now").content for text in spellings}
        pseudonyms.append(pseudonym := stored[5:-5])
        assert PSEUDONYM.fullmatch(pseudonym), spellings
        assert trail.log("note", {"a": [f"\n{spellings[0]}."]}).content["a"] == [f"\n{pseudonym}."]
        in_json = trail.log("note", json.dumps(f"\n{spellings[0]}")).content
        assert in_json == json.dumps(f"\n{pseudonym}")
    assert len(set(pseudonyms)) == len(SAME)


def test_what_only_looks_personal_is_kept(trail):
    assert trail.log("note", ORDINARY).content == ORDINARY


def test_a_number_under_a_phones_name_is_one(trail):
    stored = trail.log("note", {"phone": 4155552671, "text": "+14155552671", "id": 4155552671})
    assert stored.content["phone"] == stored.content["text"] != stored.content["id"] == 4155552671


def test_no_field_keeps_the_value_and_no_other_trail_links_to_it(trail, path):
    email = SAME[0][0]
    fields = dict.fromkeys(("name", "actor", "run", "task", "call", "outcome"), email)
    record = trail.log("note", {email: email}, meta={"to": email}, **fields)
    assert email not in repr(record.row)
    with Trail(path.with_name("other.db"), trail.capture) as other:
        assert other.log("note", email).content != record.name


def test_a_secret_is_not_taken_for_an_address_and_a_cut_splits_none(trail):
    assert trail.capture.clean("db://a:b@example.com") == "db://a:[REDACTED]@example.com"
    for size in range(100, 180):
        assert "ann" not in trail.capture.clean("x " * 50 + "ann@example.com " * 30, max_bytes=size)


def test_content_matches_its_digest_under_the_trails_capture(path):
    with Trail(path, Capture("metadata", personal=True)) as trail:
        record = trail.log("note", "ann@example.com")
        assert matches(record, "ann@example.com", trail.capture)
        assert not matches(record, "bob@example.com", trail.capture)


def test_a_mask_leaves_only_the_kind():
    masked = mask([spellings[0] for spellings in SAME], personal=True)
    assert masked == ["[EMAIL]"] * 3 + ["[PHONE]"] * 2 + ["[IBAN]", "[IP]", "[IP]"]


def test_personal_is_a_yes_or_a_no():
    with pytest.raises(BadInput, match="True or False"):
        Capture(personal="no")


def test_a_redactor_sees_labels_but_cannot_break_kinds_and_ids(path):
    def hide(data):
        return json.loads(re.sub(r"ann|\d", "_", json.dumps(data))) if type(data) is str else data

    with Trail(path) as trail:
        trail.log("note", actor="ann")
    with Trail(path, Capture(redactor=hide, redactor_id="names")) as trail, trail.run() as run:
        record = trail.log("annex.note", actor="ann", name="for ann", task="ann 1", run=run.id)
        assert (record.actor, record.name, record.task) == ("_", "for _", "_ _")
        assert (record.kind, record.run) == ("annex.note", run.id)
        assert len(list(trail.query(actor="ann"))) == 2


def test_a_label_is_withheld_if_the_redactor_fails():
    capture = Capture(redactor=lambda data: data["text"], redactor_id="r")
    assert capture.label("ann") == "[the redactor raised TypeError]"
