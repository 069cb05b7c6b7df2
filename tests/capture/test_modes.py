import hashlib
import json
import re

import pytest

from sealtrail.capture import Capture, plain
from sealtrail.errors import BadInput

SALT = b"0123456789abcdef"


def body(capture, content):
    return json.loads(capture.body(content, SALT))


def fail(content):
    raise ValueError(f"cannot handle {content}")


def test_metadata_is_a_digest_of_the_sorted_redacted_content():
    canonical = b'{"a":[1],"password":"[REDACTED]"}'
    assert body(Capture("metadata"), {"password": "x", "a": (1,)}) == {
        "mode": "metadata",
        "size": len(canonical),
        "sha256": hashlib.sha256(SALT + canonical).hexdigest(),
        "keys": ["password", "a"],
    }


def test_key_names_are_redacted_and_bounded():
    keys = body(Capture("metadata"), dict.fromkeys(["token=abc", *map(str, range(9000))]))["keys"]
    assert (keys[0], keys[-1]) == ("token=[REDACTED]", "[cut: 9001 items in all]")


@pytest.mark.parametrize("length", [1, 300_000, 9_000_000])
def test_matches_sees_the_whole_text(length):
    capture, text = Capture("metadata"), "x" * length
    digest = body(capture, {"a": 1, "b": text + "1"})["sha256"]
    assert capture.matches({"a": 1, "b": text + "1"}, SALT, digest)
    assert not capture.matches({"a": 1, "b": text + "2"}, SALT, digest)
    assert not capture.matches({"a": 1, "b": text + "1"}, b"other", digest)


def test_matches_does_not_vouch_for_items_that_the_digest_left_out():
    capture, rows = Capture("metadata"), [0] * 300_000
    stored = body(capture, rows)
    assert stored["cut"]
    with pytest.raises(BadInput, match="too large"):
        capture.matches(rows, SALT, stored["sha256"])


def test_a_summary_is_redacted_and_made_from_the_unconverted_content():
    capture = Capture("summary", summarizer=lambda rows: f"{type(rows).__name__}: {rows[0]}")
    stored = body(capture, ("token=abc", 2))
    assert stored["content"] == "tuple: token=[REDACTED]"
    assert stored["mode"] == "summary"
    assert capture.matches(("token=abc", 2), SALT, stored["sha256"])


def test_callers_objects_are_safe_from_their_functions():
    content = {"rows": [1, 2]}
    assert body(Capture("summary", summarizer=lambda c: c["rows"].pop()), content)["content"] == 2
    body(Capture(redactor=lambda c: c["rows"].clear(), redactor_id="r"), content)
    assert content == {"rows": [1, 2]}
    shared = Capture("summary", summarizer=lambda c: c is content, isolate=False)
    assert body(shared, content)["content"] is True


def test_built_in_redaction_runs_on_both_sides_of_a_redactor():
    seen = []

    def redactor(data):
        seen.append(data)
        return {"was": data, "token": "added"}

    stored = body(Capture(redactor=redactor, redactor_id="r"), "password=abc")
    assert seen == ["password=[REDACTED]"]
    assert stored == {"content": {"was": seen[0], "token": "[REDACTED]"}, "redacted": True}


def test_a_cut_does_not_hide_a_match_from_the_redactor():
    for size in range(120, 160):
        capture = Capture(
            redactor=lambda text: re.sub(r"\d{3}-\d\d-\d{4}", "#", text),
            redactor_id="ssn",
            max_bytes=size,
        )
        stored = body(capture, "x" * 100 + "123-45-6789" + "x" * 200_000)
        assert "123" not in stored["content"]
        assert stored["content"].endswith("[cut: 200111 characters in all]")
        assert stored["redacted"]


@pytest.mark.parametrize("mode", ["full", "summary", "metadata"])
def test_a_failing_redactor_stores_nothing(mode):
    capture = Capture(mode, summarizer=str, redactor=fail, redactor_id="r")
    stored = body(capture, {"private": 1})
    assert stored.pop("mode", "full") == mode
    assert stored == capture.clean({"private": 1}) == {"withheld": "the redactor raised ValueError"}


def test_a_failing_summarizer_keeps_the_digest():
    stored = body(Capture("summary", summarizer=fail), "private")
    assert stored["withheld"] == "the summarizer raised ValueError"
    assert set(stored) == {"mode", "size", "sha256", "withheld"}


def test_full_keeps_the_redactor():
    capture = Capture("metadata", redactor=str.upper, redactor_id="r")
    assert body(capture.full(), "a") == {"content": "A", "redacted": True}
    assert (capture.mode, capture.full().redactor_id) == ("metadata", "r")


@pytest.mark.parametrize("copier", [plain, Capture().clean])
def test_copies_share_nothing(copier):
    value = {"rows": [1]}
    copy = copier(value)
    value["rows"].append(2)
    assert copy == {"rows": [1]}


def test_plain_does_not_redact_or_cut():
    assert plain({"password": ("x" * 10**6,)}) == {"password": ["x" * 10**6]}


def test_labels(monkeypatch):
    capture = Capture()
    assert capture.label("a\0b\ud800 token=abc") == "a\ufffdb\\ud800 token=[REDACTED]"
    assert len(capture.label("é" * 10**6).encode()) <= 1024
    assert capture.label("plum-tree-42") == "plum-tree-42"
    monkeypatch.setenv("SHOP_TOKEN", "plum-tree-42")
    capture.body(None, SALT)
    assert capture.label("plum-tree-42") == "[REDACTED]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "all"}, "'full', 'summary' or 'metadata'"),
        ({"mode": "summary"}, "summarizer="),
        ({"redactor": str}, "redactor_id="),
        ({"redactor_id": "r"}, "redactor="),
        ({"redactor": "r", "redactor_id": "r"}, "must be a function"),
        ({"max_bytes": 0}, "max_bytes"),
        ({"max_depth": 10_000}, "max_depth"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(BadInput, match=message):
        Capture(**options)


def test_a_subclass_of_str_is_not_kept_as_it_is():
    class Name(str):
        pass

    assert Capture().keeps({"task": "refund"})
    assert not Capture().keeps({"task": Name("refund")})
