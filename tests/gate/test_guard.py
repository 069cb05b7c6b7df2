import asyncio
import functools
import gc
import inspect
import weakref

import pytest
from support.gating import APPROVE, allowed, gate_with, kinds, limit, payer

from sealtrail import Capture, Denied, Gate, Trail
from sealtrail.errors import BadInput, RecordingFailed
from sealtrail.gate import Call, usage


def started(trail):
    return [record.content for record in trail.query(kind="tool.start")]


def ended(trail):
    return [record.content for record in trail.query(kind=["tool.end", "tool.error"])]


def test_arguments_are_bound_as_the_body_gets_them(trail):
    @Gate(trail).guard(actor="a")
    def send(to, /, amount=500, *more, fast=False, **extra):
        """Send."""

    send("x")
    send("x", 1, 2, 3, memo="hi")
    send("x", to="y")
    assert started(trail) == [
        {"to": "x", "amount": 500, "more": [], "fast": False},
        {"to": "x", "amount": 1, "more": [2, 3], "fast": False, "memo": "hi"},
        {"to": "x", "amount": 500, "more": [], "fast": False, "extra": {"to": "y"}},
    ]
    assert (send.__doc__, next(iter(inspect.signature(send).parameters))) == ("Send.", "to")
    with pytest.raises(TypeError):
        send()
    assert len(started(trail)) == 3


def test_methods_partials_and_callable_objects(trail):
    gate = Gate(trail)

    class Account:
        @gate.guard
        def pay(self, amount):
            return amount

        @gate.guard
        @classmethod
        def open(cls, amount):
            return amount

        @gate.guard
        @staticmethod
        def fee(amount):
            return amount

        async def __call__(self, amount):
            return amount

    assert [Account().pay(1), Account.open(2), Account().fee(3)] == [1, 2, 3]
    assert asyncio.run(gate.guard(Account(), name="call")(4)) == 4
    assert gate.guard(functools.partial(lambda amount: amount, amount=5), name="five")() == 5
    assert started(trail) == [{"amount": amount} for amount in range(1, 6)]
    for wrong in ("billing", Account(), Account):
        with pytest.raises(BadInput):
            gate.guard(wrong)


def test_an_error_is_recorded_and_reaches_the_caller(trail):
    error = KeyError("gone")

    @Gate(trail).guard
    def look():
        raise error

    with pytest.raises(KeyError) as caught:
        look()
    assert caught.value is error
    assert ended(trail) == [{"type": "KeyError", "message": "'gone'"}]


def test_a_result_that_cannot_be_recorded_is_carried_by_the_error(trail):
    @Gate(trail).guard
    def pay():
        trail.readonly = True
        return "paid"

    with pytest.raises(RecordingFailed) as caught:
        pay()
    assert caught.value.output == "paid"


def test_async_functions_and_those_behind_a_plain_decorator(trail):
    gate = gate_with(trail, limit(10))

    async def pay(amount):
        await asyncio.sleep(0)
        return amount

    async def main():
        with trail.run() as run:
            assert await gate.guard(pay)(4) == 4
            assert await gate.guard(lambda amount: pay(amount), name="pay")(5) == 5
            with pytest.raises(Denied):
                await gate.guard(pay)(2)
        return run

    assert kinds(trail, run=asyncio.run(main()).id).count("tool.end") == 2
    assert ended(trail) == [4, 5]
    assert inspect.iscoroutinefunction(gate.guard(pay))


def test_a_generator_is_judged_when_its_body_starts(trail):
    closed = []

    @gate_with(trail, limit(10, of="order.total")).guard
    def lines(order):
        try:
            yield (yield order["total"])
            return "done"
        finally:
            closed.append(True)

    order = {"total": 1}
    late = lines(order)
    order["total"] = 50
    with pytest.raises(Denied):
        next(late)
    whole = lines({"total": 2})
    assert (next(whole), whole.send("echo")) == (2, "echo")
    with pytest.raises(StopIteration, match="done"):
        next(whole)
    partly = lines({"total": 3})
    next(partly)
    partly.close()
    assert closed == [True, True]
    assert ended(trail) == [{"yielded": 2, "items": [2, "echo"]}, {"yielded": 1, "items": [3]}]


def test_an_async_generator(trail):
    @gate_with(trail, limit(1, of=None)).guard
    async def count():
        yield 1
        yield 2

    async def collect():
        return [item async for item in count()]

    assert asyncio.run(collect()) == [1, 2]
    assert not allowed(asyncio.run, collect())
    assert ended(trail) == [{"yielded": 2, "items": [1, 2]}]


def test_the_body_of_an_admitted_call_passes_once(trail):
    asked = []
    gate = gate_with(trail, limit(100), APPROVE, approver=lambda r: asked.append(r.args) or True)
    pay = payer(gate)
    permit = gate.admit(Call("tool", "crew member", "pay", {"amount": 10}))
    with permit.running():
        pay(11)
        pay(10, "a note that nobody judged")
        assert len(asked) == 3
        pay(10)
        assert len(asked) == 3
        pay(10)
    permit.finish("done")
    assert len(asked) == 4
    assert usage(trail)[0].used == 41


def test_two_guards_charge_once_and_recursion_charges_each_time(trail):
    gate = gate_with(trail, limit(3, of=None))
    gate.guard(payer(gate))(1)
    assert usage(trail)[0].used == 1

    @gate.guard
    def again():
        again()

    assert not allowed(again)
    assert len(started(trail)) == 3


def test_a_guarded_function_inside_a_delegated_tool_is_bound_by_the_delegator(trail):
    gate = gate_with(
        trail, 'forbid (principal == Agent::"intern", action, resource == Tool::"pay");'
    )
    pay = payer(gate)
    with gate.admit(Call("tool", "billing", "script", delegators=("intern",))).running():
        assert not allowed(pay, 1)
    assert allowed(pay, 1)


def test_a_name_may_be_any_kind_of_text(trail):
    class Name(str):
        pass

    gate = gate_with(trail)
    assert gate.guard(payer(gate), actor=Name("lead"), name="delegate")(5) == "paid 5"
    assert [each.meta.get("delegators") for each in trail.query("decision")] == [None, ["lead"]]
    gate.admit(Call("tool", "billing", "pay", parent_task=Name("plan"))).finish()
    assert [*trail.query("tool.start")][-1].meta["parent_task"] == "plan"


def test_an_object_that_holds_its_redactor_and_a_permit_is_collected(path):
    class Session:
        def redact(self, data):
            return data

    session = Session()
    with Trail(path, Capture(redactor=session.redact, redactor_id="own")) as trail:
        session.permit = gate_with(trail).admit(Call("tool", "billing", "pay"))
        session.permit.finish()
    alive = weakref.ref(session)
    del session, trail
    gc.collect()
    assert alive() is None


def test_provenance_is_inferred_from_the_call(trail):
    Gate(trail).guard(lambda url: "page", name="fetch")("https://example.com/a")
    source = next(trail.query(kind="tool.end")).provenance
    assert (source.source_url, source.inferred) == ("https://example.com/a", True)


def test_a_repeat_behind_a_plain_decorator_can_be_awaited(trail):
    async def pay(amount):
        return "receipt"

    plain = functools.wraps(pay)(lambda amount: pay(amount))
    guarded = gate_with(trail, "@once permit (principal, action, resource);").guard(plain)

    async def twice():
        return [await guarded(5), await guarded(5)]

    assert asyncio.run(twice()) == ["receipt", "receipt"]


def test_a_returned_generator_ends_the_call_when_it_ends(trail):
    def rows():
        yield "first"
        raise ConnectionError("lost")

    async def arows():
        for row in rows():
            yield row

    async def read(rows):
        return [row async for row in rows]

    with pytest.raises(ConnectionError):
        list(Gate(trail).guard(lambda: rows())())
    with pytest.raises(ConnectionError):
        asyncio.run(read(Gate(trail).guard(lambda: arows())()))
    assert kinds(trail) == ["tool.start", "tool.error"] * 2
