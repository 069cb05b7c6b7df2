"""The index gives what a plain search of every text would."""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from sealtrail.gate.history.earlier import EarlierCall, EarlierCalls
from sealtrail.gate.history.sources import RecordRef, Sources
from sealtrail.gate.history.values import keep


def sources_of(value, result):
    sources = Sources()
    sources.read("tool", keep(result).value, RecordRef({}))
    return set(sources.of(keep(value).value))


@pytest.mark.parametrize(
    ("value", "text", "is_there"),
    [
        ("a@example.com", "Write to <A@Example.com>.", True),
        ("a@example.com", "a@example.com.evil.net", False),
        ("a@example.com", "x.a@example.com", False),
        ("example.com", "a@example.com", False),
        ("https://example.com/a", "https://example.com/a/b", False),
        ("Zoë Müller", "for “ZOË MÜLLER”", True),
        ("strasse.example", "straße.example", False),
        (13, "2013", False),
        (13, "13.5", False),
        (13, "2027-01-13", False),
        (100.0, "Pay 100.", True),
        (98.7, "Total: 98.70", True),
        (Decimal("5.50"), "5.5", True),
        (0.004, "0.00", False),
        (date(2027, 1, 4), "on 2027-01-04", True),
        (SecretStr("open-sesame"), "open-sesame", True),
        (10**5000, "1", False),
        ("", "a  b", False),
        ([], "a", False),
        (True, "true", False),
        ("a\0b", ["a", "b"], False),
        ("b\0a", ["a", "b"], False),
    ],
    ids=lambda _: "",
)
def test_a_value_stands_as_whole_tokens(value, text, is_there):
    assert sources_of(value, text) == ({"tool"} if is_there else set())


def test_a_source_is_named_by_fields_alone():
    @dataclass
    class Line:
        sku: str

    class Order(BaseModel):
        lines: list[Line]
        notes: dict

    notes = {"Hotel Nord": {"city": "Oslo"}, "DE8937040044": 7, "raw": '{"id": "X9"}'}
    order = Order(lines=[Line("A1"), Line("B2")], notes=notes)
    assert sources_of(["A1", "B2"], order) == {"tool.lines.sku"}
    assert sources_of(["A1", "Oslo"], order) == set()
    assert sources_of("Oslo", order) == {"tool.notes.city"}
    assert sources_of("Hotel Nord", order) == sources_of("DE8937040044", order) == {"tool.notes"}
    assert sources_of("X9", order) == {"tool.notes.raw.id"}
    assert sources_of({"FR7630006000": 7}, order) == set()


texts = st.lists(st.sampled_from([*"abÉ1_ .-+/@,\n", "ab", " a "]), max_size=8).map("".join)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from([None, "x", "y"]), texts), max_size=6), st.data())
def test_the_index_agrees_with_a_plain_search(events, data):
    sources = Sources()
    for source, text in events:
        if source:
            sources.read(source, text, RecordRef({}))
        else:
            sources.passed({"given": text})
    whole = data.draw(st.sampled_from([text for _, text in events] or [""]))
    for value in {whole[i:j] for j in range(len(whole) + 1) for i in range(j)}:
        stands = re.compile(rf"(?i)(?<![\w@])(?<!\w[.+-]){re.escape(value)}(?![\w@]|[./-]\w)")
        holders = [source for source, text in events if stands.search(text)]
        expected = holders[: [*holders, None].index(None)] if re.search(r"[\w@]", value) else []
        assert set(sources.of(value)) == set(expected)


arguments = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, "1", None, [1]]))


@given(st.lists(arguments, max_size=12), arguments)
def test_earlier_agrees_with_a_plain_search(made, asked):
    calls = EarlierCalls()
    for number, args in enumerate(made):
        calls.add("tool", EarlierCall(args, number, None, 0))
    agreeing = [
        n for n, args in enumerate(made) if all(asked.get(k, v) == v for k, v in args.items())
    ]
    found = calls.agreeing("tool", asked)
    assert (found and found.result) == max(agreeing, default=None)
