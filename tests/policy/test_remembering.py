"""Remembered answers, compared with those that Cedar gives when it is asked every time."""

import random
from datetime import date
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePosixPath
from types import SimpleNamespace

import cedarpy
import pytest

from sealtrail.policy import Policy, Unknown

TEXTS = ["", "a", "ab", "ba", "aba", "é", "a*b", "b\n"]
ORDERS = ["<", "<=", ">", ">=", "==", "!="]
Colour = Enum("Colour", {"A": "a", "ONE": 1})
ODD = [None, True, 1, 1.0, 0.1, 2.5, float("nan"), Decimal("2.50"), Fraction(5, 2), 10**30, "1"]
ODD += ["a", "a\ud800", [], ["a", 1], [None], [1.0], ("a",), {"a"}, {}, {"n": "a"}, [["a"]], [True]]
ODD += [*Colour, PurePosixPath("a"), date(2027, 1, 1), SimpleNamespace(n=2), Unknown("is lost")]


def number(rng, depth):
    forms = ["$n", "$m", "$r.n", str(rng.randint(-1, 3))]
    if depth and rng.random() < 0.4:
        one, other = number(rng, depth - 1), number(rng, depth - 1)
        choice = f"(if {condition(rng, depth - 1)} then {one} else {other})"
        forms = [f"({one} {rng.choice('+-*')} {other})", f"(-({one}))", choice]
    return rng.choice(forms)


def text(rng):
    return rng.choice(["$s", "$t", '"a"', '"ab"', '"é"', "(if $b then $s else $t)"])


def texts(rng):
    return rng.choice(["$l", "$k", '["a", "ab"]', f'[{text(rng)}, "ba"]'])


def condition(rng, depth):
    if depth and rng.random() < 0.7:
        one, other, third = (condition(rng, depth - 1) for _ in range(3))
        joined = [f"({one} && {other})", f"({one} || {other})", f"(!({one}))"]
        return rng.choice([*joined, f"(if {one} then {other} else {third})"])
    pattern = "".join(rng.choices(["a", "b", "é", "*", "*", r"\*", r"\n"], k=rng.randrange(5)))
    return rng.choice(
        [
            f"{number(rng, depth)} {rng.choice(ORDERS)} {number(rng, depth)}",
            f"{text(rng)} {rng.choice(['==', '!='])} {text(rng)}",
            f'{text(rng)} like "{pattern}"',
            f"{texts(rng)}.contains({text(rng)})",
            f"{texts(rng)}.contains{rng.choice(['All', 'Any'])}({texts(rng)})",
            f"[0, 2].contains({number(rng, 0)})",
            rng.choice(["$b", "$b == true", "$l.isEmpty()", "$l == $k", "$r has n", "$r has x"]),
            rng.choice(["(context.args has o && $o > 1)", "context.args has o", "$o == 1"]),
            rng.choice(['principal == Agent::"a"', 'resource in [Tool::"t"]', "resource is Task"]),
        ]
    )


def arguments(rng):
    args = {name: rng.randint(-1, 3) for name in "nmo"} | {"r": {"n": rng.randint(0, 2)}}
    args |= {name: rng.choice(TEXTS) for name in "st"} | {"b": rng.random() < 0.5}
    args |= {name: rng.choices(TEXTS[:4], k=rng.randrange(3)) for name in "lk"}
    return {name: value for name, value in args.items() if name != "o" or rng.random() < 0.7}


def random_policy(rng):
    rule = "permit (principal, action, resource) when {{ {} }};"
    rules = "\n".join(rule.format(condition(rng, rng.randrange(4))) for _ in range(4))
    return rules.replace("$", "context.args.")


@pytest.mark.parametrize("seed", range(3))
def test_answers_are_those_of_cedar_on_the_policy_as_written(seed, monkeypatch):
    rng, ask, asked = random.Random(seed), cedarpy.is_authorized, []
    monkeypatch.setattr(cedarpy, "is_authorized", lambda *args: asked.append(1) or ask(*args))
    for _ in range(25):
        written = random_policy(rng)
        policy, parsed = Policy(written), cedarpy.PolicySet.from_str(written)
        for _ in range(60):
            actor, name, context = rng.choice("ab"), rng.choice("tu"), {"args": arguments(rng)}
            request = {"principal": f'Agent::"{actor}"', "resource": f'Tool::"{name}"'}
            request |= {"action": 'Action::"tool"', "context": context}
            cedar = ask(request, parsed, []).diagnostics
            ours = policy.evaluate("tool", actor, name, context)
            assert {rule.id for rule in ours.rules} == set(cedar.reasons), (written, context)
            assert bool(ours.error) == bool(cedar.errors), (written, context)
    assert len(asked) < 25 * 60 * 4 / 3  # Most of those answers were remembered ones.


@pytest.mark.parametrize("seed", range(3))
def test_what_is_remembered_changes_no_answer_on_odd_values(seed):
    rng = random.Random(seed)
    for _ in range(25):
        written = random_policy(rng)
        warm, cold = Policy(written), Policy(written)
        plan = cold._prepare("tool", "a", "t", frozenset())[0]
        plan.trace = lambda *_: (None,) * 4
        for turn in range(80):
            args = arguments(rng)
            args |= {name: rng.choice(ODD) for name in rng.sample(list(args), turn // 20)}
            call = "tool", "a", "t", {"args": args}
            assert warm.evaluate(*call) == cold.evaluate(*call), (written, args)


def test_a_value_that_changes_while_it_is_judged_spoils_no_later_answer():
    class Changing:
        def __init__(self):
            self.values = [500, 5]

        def get(self, name):
            return {"amount": self.values.pop(0)}

    policy = Policy("permit (principal, action, resource) when { context.args.amount < 100 };")
    policy.evaluate("tool", "a", "t", Changing())
    assert policy.evaluate("tool", "a", "t", {"args": {"amount": 500}}).outcome == "deny"
