from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.fastmcp.utilities.func_metadata import func_metadata
from pydantic import BaseModel, ValidationError

from sealtrail.adapter.schemas import Unclear, conform


class Line(BaseModel):
    kind: Literal["line"]
    price: float = 900
    inner: "Line | None" = None


class Fee(BaseModel):
    kind: Literal["fee"]
    price: float = 1


def tool(
    amount: float = 900,
    count: int = 1,
    force: bool = False,
    note: str = "",
    to: str | list[str] | None = None,
    lines: list[Line | Fee] = (),
): ...


SDK = func_metadata(tool)
SCHEMA = SDK.arg_model.model_json_schema()
numbers = st.sampled_from(
    [0, 1, 1.0, 2.5, True, "900", " 900 ", "9_00", "9e2", "900.0", "+1", None]
)
texts = st.sampled_from(["null", '["a"]', "[", "900", "YES", "off", "t", "", ["a"]])
lines = st.sampled_from(
    ['[{"kind":"line"}]', [{"kind": "fee"}], [{"kind": "line", "inner": {"kind": "line"}}]]
) | st.builds(lambda price: [{"kind": "fee", "price": price}], numbers)


def as_the_body_gets(arguments):
    return SDK.arg_model.model_validate(SDK.pre_parse_json(arguments)).model_dump(mode="json")


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@given(
    st.dictionaries(
        st.sampled_from(list(SCHEMA["properties"])), numbers | texts | lines, max_size=2
    )
)
def test_what_is_judged_is_what_the_official_server_runs(arguments):
    try:
        sent, judged = conform(arguments, SCHEMA)
    except Unclear:
        assert arguments["to"] in ("null", '["a"]', '[{"kind":"line"}]')
        return
    for each in (arguments, sent):
        try:
            body = as_the_body_gets(each)
        except ValidationError:
            continue
        assert body == judged


def test_text_becomes_the_declared_type():
    sent, judged = conform({"force": "yes", "lines": '[{"kind":"fee","price":"3"}]'}, SCHEMA)
    assert sent == {"force": True, "lines": [{"kind": "fee", "price": 3}]}
    assert judged == {**sent, "amount": 900, "count": 1, "note": "", "to": None}


@pytest.mark.parametrize(
    ("types", "text"),
    [
        (["string", "null"], "null"),
        (["integer", "null"], " null"),
        (["string", "object"], '{"id": 7}'),
        (["string", "array"], "[]"),
    ],
)
def test_text_that_servers_read_differently_is_refused(types, text):
    with pytest.raises(Unclear, match="without quotes"):
        conform({"filter": text}, {"properties": {"filter": {"type": types}}})


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "string"}, "null"),
        ({"type": ["string", "null"]}, '{"id": 7}'),
        ({"type": ["string", "integer", "boolean"]}, "1"),
        ({"anyOf": [{}, {"type": "integer"}]}, "007"),
        ({"type": "number"}, "0.12345678901234567890123"),
    ],
)
def test_text_stays_text_unless_it_can_only_mean_one_other_value(schema, text):
    given = {"filter": text}
    assert conform(given, {"properties": {"filter": schema}}) == (given, given)


def test_a_null_that_the_schema_rules_out_is_judged_as_the_default():
    assert conform({"amount": None}, SCHEMA)[1]["amount"] == 900


def test_an_argument_that_the_schema_rules_out_is_refused():
    with pytest.raises(Unclear, match="rules out"):
        conform({"dry_run": True}, {"properties": {}, "additionalProperties": False})


keywords = st.sampled_from(
    ["type", "properties", "items", "anyOf", "allOf", "$ref", "default", "enum", "required", "a"]
)
leaves = st.sampled_from([None, True, 1, "#", "#/properties/a", "number", "object", "a"])
shapes = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keywords, inner))


@given(shapes, shapes)
def test_no_schema_drops_an_argument_or_breaks_the_reader(value, schema):
    sent, judged = conform({"a": value}, schema)
    assert sent.keys() == {"a"} <= judged.keys()
