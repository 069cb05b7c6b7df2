"""JSON data takes a quicker way than other values do, to the same result."""

import copy
import json

import pytest

from sealtrail.capture import Capture

MARK = "[REDACTED]"
KEY = "ghp_" + "Zq8x3Lm9Tb2Vw7Rk4Yp6Hn1Cd5Gf0Js8Ue3A"


def body(content, **options):
    return json.loads(Capture(**options).body(content, b""))


@pytest.mark.parametrize("at", [0, 30, 31, 32, 63, 64, 98])
def test_a_secret_is_found_anywhere_among_clean_items(at):
    def documents(secret):
        rows, words = [{"id": n} for n in range(100)], ["word"] * 100
        rows[at]["password"] = secret
        words[at : at + 2] = "--token", secret
        return [rows, words, {"password" if n == at else f"k{n}": [secret] for n in range(100)}]

    rows, words, mapping = original = documents("abc123")
    untouched = copy.deepcopy(original)
    expected = [*documents(MARK)[:2], mapping | {"password": MARK}]
    assert body([rows, words, mapping]) == {"content": expected, "redacted": True}
    assert original == untouched


def test_a_secret_is_found_below_more_levels_than_are_scanned():
    content, expected = "password=abc123", f"password={MARK}"
    for _ in range(20):
        content, expected = {"a": [content]}, {"a": [expected]}
    assert body(content)["content"] == expected


def test_a_key_is_redacted_in_each_row_and_keeps_its_place():
    stored = body([{"a": 1, KEY: 2, KEY + "x": 3, "b": 4}] * 40)["content"]
    expected = [("a", 1), (MARK, 2), (f"{MARK} (3)", 3), ("b", 4)]
    assert [[*row.items()] for row in stored] == [expected] * 40


def test_a_suspect_that_holds_no_secret_is_not_marked():
    assert body({"token": "USDC"}) == {"content": {"token": "USDC"}}


def test_what_the_marks_make_too_long_is_cut():
    stored = body("pwd=x " * 30, max_bytes=200)
    assert (stored["cut"], stored["redacted"]) == (True, True)
    assert len(json.dumps(stored["content"], ensure_ascii=False).encode()) <= 200
    assert "pwd=x" not in stored["content"]
