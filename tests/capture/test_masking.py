"""What a tool's result looks like once it is masked."""

import dataclasses
import datetime
import decimal
import json
from typing import NamedTuple

import msgspec
import pydantic
import pytest

from sealtrail.capture import mask, without_secrets

SECRET = "hunter2-Example9"
MARK = "[REDACTED]"


class Model(pydantic.BaseModel, frozen=True, extra="allow"):
    note: str
    total: int


@dataclasses.dataclass(frozen=True, slots=True)
class Data:
    note: str
    total: int


class Row(NamedTuple):
    note: str
    total: int


class Struct(msgspec.Struct, frozen=True):
    note: str
    total: int


class Opaque:
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


BOTH = pytest.mark.parametrize(
    "hide",
    [lambda value: mask(value, personal=False), lambda value: without_secrets(value, [SECRET])],
    ids=["mask", "without_secrets"],
)


@BOTH
@pytest.mark.parametrize("kind", [Model, Data, Row, Struct, dict])
def test_an_object_keeps_its_type_and_the_original_is_untouched(hide, kind):
    result = [kind(note=f"password={SECRET}", total=3)]
    assert hide(result) == [kind(note=f"password={MARK}", total=3)]
    assert type(hide(result)[0]) is kind
    assert SECRET in repr(result)


@BOTH
def test_a_clean_result_is_the_same_object(hide):
    when, price = datetime.date(2026, 1, 2), decimal.Decimal("1.5")
    result = {"rows": [Model(note="a", total=1), (when, price, b"\xff", {1})], 2: "\ud800"}
    result["itself"] = result
    assert hide(result) is result


@BOTH
def test_nothing_is_cut(hide):
    padding = "word " * 200_000
    assert hide(f"{padding}password={SECRET} end") == f"{padding}password={MARK} end"


@BOTH
@pytest.mark.parametrize(
    "holding",
    [
        str.encode,
        Opaque,
        ValueError,
        lambda text: {text: 1},
        lambda text: frozenset([text]),
        lambda text: Model(note="", total=0, extra=text),
        lambda text: json.dumps({"a": json.dumps([text])}),
    ],
)
def test_a_secret_goes_from_whatever_holds_it(hide, holding):
    masked = hide(holding(f"password={SECRET}"))
    assert SECRET not in f"{masked} {masked!r}"
    assert MARK in str(masked)


@BOTH
def test_a_cycle_or_great_depth_does_not_lead_back_to_the_secret(hide):
    cycle = {"note": f"password={SECRET}"}
    cycle["itself"] = [cycle]
    assert hide(cycle) == {"note": f"password={MARK}", "itself": ["[cut: cycle]"]}
    deep = f"password={SECRET}"
    for _ in range(300):
        deep = [deep]
    assert SECRET not in repr(hide(deep))


def test_only_mask_stops_what_it_cannot_look_into():
    lines = (line for line in [f"password={SECRET}"])
    assert mask(lines, personal=False) == "<generator>"
    assert without_secrets(lines, [SECRET]) is lines


def test_personal_data_goes_only_if_asked():
    result = {"to": "Write to billing@example.com", "api_key": SECRET}
    assert mask(result, personal=False) == {**result, "api_key": MARK}
    assert mask(result, personal=True) == {"to": "Write to [EMAIL]", "api_key": MARK}


def test_an_ordinary_object_stays_one_unless_part_of_it_is_closed():
    clean = Opaque("fine")
    assert mask(clean, personal=False) is clean
    assert mask(Opaque(f"password={SECRET}"), personal=False).text == f"password={MARK}"
    clean.lines = iter([f"password={SECRET}"])
    assert mask(clean, personal=False) == "fine"
