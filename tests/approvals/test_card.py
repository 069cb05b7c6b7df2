"""What an approver is shown, and what an approval is for."""

import datetime
import json
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, HttpUrl, SecretStr
from support.command import sealtrail
from support.gating import APPROVE, aside, gate_with, requests

from sealtrail import Capture, Trail
from sealtrail.gate import AnswerRefused, ApprovalPending, Call, Task, answer, pending


def ask(trail, args, **fields):
    call = Call(**{"action": "tool", "actor": "a", "name": "pay", **fields}, args=args, key="k")
    with pytest.raises(ApprovalPending) as caught:
        gate_with(trail, APPROVE).admit(call, wait=False)
    return caught.value.request


class Order(BaseModel):
    total: int = 5
    fee: int = Field(900, exclude=True)


class Routed(BaseModel):
    _account: str = "elsewhere"


@dataclass
class Line:
    total: int = 5

    def __post_init__(self):
        self.surcharge = 900


class Friendly:
    def __str__(self):
        return "nothing to see"


@pytest.mark.parametrize(
    ("value", "left_out"),
    [
        (Order(), "x.fee"),
        ({"orders": deque([1, Order()])}, "x.orders[1].fee"),
        (Routed(), "x._account"),
        ([Line()], "x[0].surcharge"),
        (Friendly(), "x"),
        ((SecretStr("s"),), "x[0]"),
    ],
)
def test_each_part_that_is_left_out_is_named(path, value, left_out):
    with Trail(path) as trail:
        request = ask(trail, {"amount": 5, "x": value})
        assert (request.hidden, request.left_out) == (("x",), (left_out,))
        assert pending(trail) == [request]


def test_ordinary_values_raise_no_flag():
    values = [Decimal("1.5"), UUID(int=1), Path("a"), datetime.date.today(), b"\xff", {1, 2}]
    request = ask(None, {"x": values, "link": HttpUrl("https://example.com"), "y": float("nan")})
    assert (request.hidden, request.left_out) == ((), ())


def test_too_many_hidden_arguments_are_counted():
    request = ask(None, {f"x{n}": Friendly() for n in range(130)}, validate=dict)
    assert (request.hidden[-1], request.editable) == ("and 30 more", False)


def drop_payee(data):
    return (
        {k: v for k, v in data.items() if k not in ("to", "hidden")} if type(data) is dict else data
    )


def test_a_redactor_hides_nothing_without_a_flag(location):
    with Trail(location, Capture(redactor=drop_payee, redactor_id="drop", personal=True)) as trail:
        request = ask(trail, {"amount": 5, "to": "ann@example.com"})
        assert (request.args, request.hidden) == ({"amount": 5}, ("to",))


def test_what_a_broken_redactor_withheld_cannot_be_approved(location):
    def broken(data):
        return data + ""

    with Trail(location, Capture(redactor=broken, redactor_id="broken")) as trail:
        request = ask(trail, {"amount": 5})
        assert [(each.args, each.hidden) for each in pending(trail)] == [(None, ("amount",))]
        with pytest.raises(AnswerRefused, match="withheld"):
            answer(trail, request.id, True)


def test_only_a_holder_of_the_key_sees_behind_a_pseudonym(location, tmp_path):
    args = {"to": "DE89370400440532013000", "note": "ann@example.com password=hunter2"}
    with Trail(location, Capture(personal=True)) as trail:
        request = ask(trail, args)
        assert (request.args["to"], request.hidden) == (args["to"], ("note",))
        assert request.args["note"] == "ann@example.com password=[REDACTED]"
        assert trail.get(request.index).content["to"].startswith("[IBAN:")
        assert args["to"] in sealtrail("approvals", "list", location).stdout
        keyless = {"SEALTRAIL_HOME": tmp_path / "no keys"}
        [shown] = json.loads(sealtrail("approvals", "list", location, "--json", env=keyless).stdout)
        assert (shown["args"]["to"][:6], shown["hidden"]) == ("[IBAN:", ["to", "note"])
        trail.erase(text="ann@example.com")
        assert pending(trail)[0].args is None


def test_the_object_and_the_metadata_are_shown(trail):
    class Account:
        def __init__(self, owner):
            self.owner, self.api_key, self._pool = owner, "hunter2", object()

        @gate_with(trail, APPROVE).guard
        def pay(self, amount):
            return self.owner

    with trail.run(metadata={"tenant": "t1"}):
        calls = {owner: aside(Account(owner).pay, 5) for owner in ("acme", "globex")}
        for request in requests(trail, 2):
            shown = request.context["object"]["Account"]
            assert shown == {"owner": shown["owner"], "api_key": "[REDACTED]"}
            assert request.context["metadata"] == {"tenant": "t1"}
            answer(trail, request.id, shown["owner"] == "acme")
        assert calls["acme"].result(60) == "acme"
        assert calls["globex"].exception(60)


def test_an_approval_releases_no_call_in_another_context(trail):
    with trail.run(metadata={"tenant": "t1"}) as own, trail.run(metadata={"tenant": "t2"}) as other:
        fields = {"run": own, "receiver": Line(), "task": Task("t", "refunds")}
        answer(trail, ask(trail, {}, **fields).id, True)
        changes = {"run": other, "receiver": Line(6), "task": Task("t", "payroll")}
        for name, value in (
            changes | {"actor": "b", "delegators": ("c",), "changed": True}
        ).items():
            ask(trail, {}, **fields | {name: value})
        assert gate_with(trail, APPROVE).admit(
            Call("tool", "a", "pay", key="k", **fields), wait=False
        )
