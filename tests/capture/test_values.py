import collections
import dataclasses
import datetime as dt
import decimal
import enum
import pathlib
import threading
import tracemalloc
import types
import uuid

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sealtrail.capture import Capture, mask, plain


def body(value, **options):
    return msgspec.json.decode(Capture(**options).body(value, b"salt"))


class Colour(str, enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    id: int
    day: dt.date


class Broken:
    def __repr__(self):
        raise ValueError


class BrokenMapping(collections.UserDict):
    def items(self):
        raise OSError


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (dt.datetime(2026, 1, 2, tzinfo=dt.timezone.utc), "2026-01-02T00:00:00+00:00"),
        (dt.timedelta(seconds=90), "0:01:30"),
        (decimal.Decimal("19.90"), "19.90"),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (pathlib.PurePosixPath("/a/b"), "/a/b"),
        ("é".encode(), "é"),
        (b"", ""),
        (bytearray(b"\xff\x00"), "base64:/wA="),
        ([float("nan"), float("inf"), -float("inf")], ["NaN", "Infinity", "-Infinity"]),
        pytest.param(1 << 20_000, "0x1" + "0" * 5000, id="huge"),
        ({10, 9, 1}, [1, 9, 10]),
        ({"a", 1}, [1, "a"]),
        ((1, collections.deque([2]), range(2)), [1, [2], [0, 1]]),
        ({Colour.RED: Colour.RED}, {"red": "red"}),
        (Order(1, dt.date(2026, 1, 2)), {"id": 1, "day": "2026-01-02"}),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (types.SimpleNamespace(a=1), {"a": 1}),
        (ValueError("bad"), {"type": "ValueError", "message": "bad"}),
        (
            {1: "a", "1": "b", None: "c", (1, 2): "d"},
            {"1": "a", "1 (2)": "b", "null": "c", "[1,2]": "d"},
        ),
        ({"a\ud800": "b\udfff"}, {"a\\ud800": "b\\udfff"}),
        pytest.param([Broken(), 1], ["<unreadable Broken>", 1], id="repr"),
        ([BrokenMapping(a=1), 1], ["<unreadable BrokenMapping>", 1]),
        (object(), "<object>"),
    ],
)
def test_conversions(value, expected):
    assert body(value) == {"content": expected, "lossy": True}
    assert plain(value) == expected


def test_pydantic():
    pydantic = pytest.importorskip("pydantic")

    class Account(pydantic.BaseModel, extra="allow"):
        login: pydantic.SecretStr
        rows: pydantic.RootModel[list[int]]
        internal: str = pydantic.Field("x", exclude=True)

    stored = body(Account(login="hunter2", rows=[1], note="n"))
    assert stored["content"] == {"login": "[REDACTED]", "rows": [1], "note": "n"}
    assert stored["redacted"]


def test_numpy():
    np = pytest.importorskip("numpy")
    values = [np.eye(2), np.int8(3), np.bool_(True), np.float32("nan"), np.array(1.5)]
    assert plain(values) == [[[1, 0], [0, 1]], 3, True, "NaN", 1.5]
    assert plain(np.array(["2026-01-02"], "datetime64[D]")) == ["2026-01-02"]
    huge = np.broadcast_to(np.int8(1), (10**6, 10**6))
    assert body(huge, max_bytes=1000)["content"][0][:2] == [1, 1]


def test_iterators_are_not_consumed():
    numbers = (n for n in range(3))
    assert body(numbers)["content"] == "<generator>"
    assert body(numbers, mode="summary", summarizer=list)["mode"] == "summary"
    assert list(numbers) == [0, 1, 2]


def test_cycles_are_marked_and_sharing_is_not():
    shared = [1]
    value = {"a": shared, "b": shared}
    value["self"] = value
    assert body(value) == {"content": {"a": [1], "b": [1], "self": "[cut: cycle]"}, "cut": True}


def test_depth():
    assert body([[1]], max_depth=2) == {"content": [[1]]}
    assert body([[[1]], 2], max_depth=2) == {"content": [["[cut: too deep]"], 2], "cut": True}
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert body(deep)["cut"]
    assert "too deep" in str(plain(deep))


@pytest.mark.parametrize("mode", ["full", "metadata"])
def test_exponential_sharing_is_cut(mode):
    value = ["leaf"]
    for _ in range(60):
        value = [value, value]
    assert body(value, mode=mode)["cut"]


def test_a_long_value_leaves_room_for_its_neighbours():
    rows = [{"id": n} for n in range(50_000)]
    content = body({"page": "word " * 10**6, "rows": rows, "status": "ok"})["content"]
    assert content["page"].endswith("word …[cut: 5000000 characters in all]")
    assert content["rows"][:100] == rows[:100]
    assert content["rows"][-1] == "[cut: 50000 items in all]"
    assert content["status"] == "ok"


@pytest.mark.parametrize(("mode", "most"), [("full", 5e6), ("metadata", 60e6)])
@pytest.mark.parametrize("unit", ["x", b"x"])
def test_a_huge_value_is_not_copied(unit, mode, most):
    value = {"data": unit * 100_000_000}
    tracemalloc.start()
    try:
        assert body(value, mode=mode)["cut"]
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def test_a_dict_that_another_thread_changes():
    value = {"fixed": dt.date.min, **{str(n): n for n in range(500)}}
    done = threading.Event()

    def churn():
        while not done.is_set():
            value.update(extra=1)
            del value["extra"]

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(3):
            assert body(value)["content"]["499"] == 499
    finally:
        done.set()
        thread.join()


leaves = st.none() | st.booleans() | st.integers() | st.text(max_size=200)
json_data = st.recursive(
    leaves | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abé\n"), inner),
)
odd = (
    leaves | st.binary() | st.floats() | st.dates() | st.integers(0, 10**700) | st.just("é\0" * 300)
)
anything = st.recursive(
    odd, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(odd, inner)
)


@given(json_data)
def test_what_just_fits_is_kept_exactly(value):
    assume(mask(held := (value,), personal=False) is held)  # A text can be a secret by chance.
    size = max(len(msgspec.json.encode([value])), 64)
    assert body([value], max_bytes=size) == {"content": [value]}
    assert body((value,), max_bytes=size) == {"content": [value], "lossy": True}


@settings(max_examples=300)
@given(anything, st.integers(64, 1500))
def test_content_never_passes_the_limit(value, size):
    assert len(msgspec.json.encode(body(value, max_bytes=size)["content"])) <= size
