import gc
import operator
import random
import threading
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import FunctionType, ModuleType
from typing import NamedTuple

import attrs
import pytest

from sealtrail.errors import BadInput, PolicyError
from sealtrail.policy import Policy, quote

ALL = "permit (principal, action, resource);\n"


def forbidding(condition):
    condition = condition.replace("$", "context.args.")
    return Policy(f'{ALL}@id("rule") forbid (principal, action, resource) when {{ {condition} }};')


def truth(policy, **args):
    """True or False, or None if the rule could not be evaluated."""
    found = policy.evaluate("tool", "agent", "tool", {"args": args})
    if found.error:
        assert found.outcome == "deny"
        assert "rule" in found.reason
        assert "SECRET" not in found.reason + found.error
        return None
    return found.outcome == "deny"


@dataclass
class Order:
    total: float


class TupleOrder(NamedTuple):
    total: float


@attrs.define
class AttrsOrder:
    total: float


LOOP = []
LOOP.append(LOOP)
ENTITY = {"__entity": {"type": "Agent", "id": "agent"}}
EXTENSION = {"__extn": {"fn": "ip", "arg": "SECRET"}}


@pytest.mark.parametrize(
    ("condition", "a", "expected"),
    [
        *[("$a > 100", a, False) for a in (19.99, 100, 100.0, Decimal("100.00"), -(10**40))],
        *[("$a > 100", a, True) for a in (100.01, 100.00000000000001, 10**40, 1e300)],
        *[("$a > 100", a, None) for a in ("SECRET", None, True, [1], float("nan"), float("inf"))],
        ("$a > 100", Decimal("1E+999999999"), True),
        ("$a + 1 > 100", Decimal("1E+999999999"), None),
        ("$missing > 100", 1, None),
        *[("$a == true", a, None) for a in ("true", 1)],
        ('$a != "x"', 5, None),
        ("[1, 2].contains($a)", 2.0, True),
        ("[1, 2].contains($a)", 1.5, False),
        ("[1, 2].contains($a)", "1", None),
        ('$a.contains("x")', ["y", ["x"]], None),
        ('$a.contains("x")', ["y", None], None),
        ('$a.contains("x")', "x", None),
        ('$a.contains("x")', {"x"}, True),
        ("$a == {n: 1}", {"n": "1"}, None),
        ("$a == {n: 1}", {"n": 1.0, "other": None}, True),
        ('$a like "/etc/*"', ["/etc/x"], None),
        ('$a like "/etc/*"', PurePosixPath("/etc/x"), True),
        ('$a like "*"', "SECRET\ud800", None),
        ("$a has b", "SECRET", None),
        ("context.args has a && $a > 1", None, False),
        ("false && $a > 1", "SECRET", False),
        *[("$a.total > 1", order(1.5), True) for order in (Order, TupleOrder, AttrsOrder)],
        ("$a == {total: 2}", TupleOrder(2), True),
        ('$a == decimal("19.99")', 19.99, True),
        ('decimal($a).greaterThan(decimal("1.5"))', "1.51", True),
        ('$a * 3 == decimal("0.3")', 0.1, True),
        ("$a * $a > 1", 2**62, True),
        pytest.param("$a * $a > 1", 10**3000, None, id="huge"),
        ("$a + 50 <= 100", 0.07 * 0.1, True),
        ("50 + (if context.args has a then $a else 0) <= 100", 0.07 * 0.1, True),
        ("$a + 1 > 1", "SECRET", None),
        ('duration("2h").toHours() * $a > 2', 1.5, True),
        ('duration("2h").toHours() * $a > 2', Decimal("1E+999999999"), None),
        ("$a == principal", ENTITY, None),
        ('$a in [Agent::"agent"]', ENTITY, None),
        ("$a == $a", ENTITY, True),
        ("$a == $a", EXTENSION, True),
        ("$a == $a", LOOP, None),
        ("$a.isEmpty()", LOOP, False),
        ("ip($a).isLoopback()", "SECRET", None),
        ("ip($a).isLoopback()", "127.0.0.1", True),
        ('$a > datetime("2027-01-01")', datetime(2027, 1, 2, tzinfo=timezone.utc), True),
        ('duration($a).toHours() > decimal("1.5")', "2h", True),
        ("(if true then $a else context.args).b == 1", {"b": 1.0}, True),
        ('principal is Agent in [Agent::"agent"]', 0, True),
    ],
)
def test_values(condition, a, expected):
    unread = {"loop": LOOP, "odd": object(), "nan": float("nan"), "big": 10**99, "x": EXTENSION}
    assert truth(forbidding(condition), a=a, **unread) is expected


ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ORDERS |= {"==": operator.eq, "!=": operator.ne}
SUMS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
NUMBERS = [0, 1, -1, 3, 100, 100.0, 100.01, 0.1, 0.2, 0.3, 0.1 + 0.2, -2.5, 1e-9, 2**63, 10**30]
NUMBERS += [Decimal("0.3"), Decimal("99.999999999999999999999"), Fraction(1, 3)]


def term(rng, depth):
    if depth:
        sign = rng.choice(list(SUMS))
        (left, f), (right, g) = term(rng, depth - 1), term(rng, rng.randrange(depth))
        return f"({left} {sign} {right})", lambda args: SUMS[sign](f(args), g(args))
    text = rng.choice(["a", "b", "a", "b", "0", "3", "100", "0.3", "-2.5"])
    if text.isalpha():
        return f"${text}", lambda args: Fraction(str(args[text]))
    return f'decimal("{text}")' if "." in text else text, lambda args: Fraction(text)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_numbers_agree_with_exact_fractions(depth):
    rng, judged = random.Random(depth), 0
    for _ in range(150):
        (left, f), (right, g) = term(rng, depth), term(rng, rng.randint(0, depth))
        sign = rng.choice([*ORDERS, "in"])
        text = f"[{right}].contains({left})" if sign == "in" else f"{left} {sign} {right}"
        policy = forbidding(text)
        for _ in range(20):
            args = {"a": rng.choice(NUMBERS), "b": rng.choice(NUMBERS)}
            if (found := truth(policy, **args)) is not None:
                judged += 1
                assert found == ORDERS.get(sign, operator.eq)(f(args), g(args)), (text, args)
    assert judged == 3000


def test_a_remembered_answer_fits_each_call():
    policy = forbidding('$a > 100 && $b like "x*" && $b like "*y"')
    calls = [(101, "xy", True), (102.5, "x-y", True), (100, "xy", False), (101, "x", False)]
    for a, b, expected in calls * 2:
        assert truth(policy, a=a, b=b) is expected
    for a, cause in ("1", "is text"), (None, "is missing"), (float("nan"), "finite"):
        assert cause in policy.evaluate("tool", "agent", "tool", {"args": {"a": a}}).reason


def test_remembered_answers_are_few_and_hold_no_argument():
    def held():
        found, ahead = {}, [policy]
        while ahead:
            item = ahead.pop()
            if id(item) not in found and not isinstance(item, type | ModuleType | FunctionType):
                found[id(item)] = item
                ahead += gc.get_referents(item)
        return [item for item in found.values() if isinstance(item, str | bytes | tuple)]

    policy = forbidding('$a == "x" || ip($b).isLoopback()')
    for n in range(6000):
        truth(policy, a=f"hunter2-{n}", b="10.0.0.1" if n % 100 else "hunter2")
    assert not [text for text in held() if "hunter2" in repr(text)]
    assert len(held()) < 5000


def test_a_path_is_not_taken_for_a_policys_text():
    with pytest.raises(BadInput, match=r"Policy\.load"):
        Policy(PurePosixPath("policy.cedar"))


def test_the_strictest_outcome_wins_and_only_a_plain_permit_grants():
    rules = [ALL, "@flag " + ALL, "@approve " + ALL, "@halt forbid (principal, action, resource);"]
    for count, outcome in enumerate(["deny", "allow", "flag", "approve", "deny"]):
        found = Policy("".join(rules[:count])).evaluate("tool", "a", "t", {})
        assert (found.outcome, found.halt, len(found.rules)) == (outcome, count == 4, count)
    for annotation in ("@flag", "@approve", "@once", '@limit("0")'):
        assert Policy(f"{annotation} {ALL}").evaluate("tool", "a", "t", {}).outcome == "deny"


def test_names_stay_text():
    name = 'a"); //\n\\ é\0'
    policy = Policy(
        f"permit (principal, action, resource) when {{ resource == Tool::{quote(name)} }};"
    )
    assert policy.evaluate("tool", name, name, {}).outcome == "allow"
    assert policy.evaluate("tool", name, "other\ud800", {}).outcome == "deny"


def when(condition):
    return f"forbid (principal, action, resource)\nwhen {{ {condition} }};"


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (when("context.args.a > 1.5"), 4, "decimal("),
        (when("context.args.a == 'x'"), 4, "double quotes"),
        (ALL[:-2] + "\n" + ALL, 4, "; missing"),
        (when("context.args.a == True"), 4, "True"),
        (ALL[:-2], 3, "unfinished"),
        ("@aprove " + ALL, 3, "@approve?"),
        ("@halt " + ALL, 3, "belongs on a forbid"),
        ('@flag("false") ' + ALL, 3, "no value"),
        ('@limit("5,000") ' + ALL, 3, "plain number"),
        ('@limit("5")\n@per("fortnight") ' + ALL, 4, "period"),
        ('@of("a") ' + ALL, 3, "without @limit"),
        (f'@id("a") {ALL}@id("a") {ALL}', 4, "line 3"),
        ("permit (principal == ?principal, action, resource);", 3, "templates"),
        ('permit (principal == User::"a", action, resource);', 3, "entity type"),
        ('permit (principal, action == Action::"pay", resource);', 3, "unknown action"),
        ('permit (principal, action == Action::"task", resource is Tool);', 3, "never apply"),
        (when("context.amount > 1"), 4, "context.args.amount"),
        (when("context.usage.token > 1"), 4, "context.usage.tokens?"),
        (when('context.time.hour like "1*"'), 4, "needs text"),
        (when('principal == "Support"'), 4, "needs an Agent"),
        (when('context.args.to in ["a"]'), 4, "contains"),
        (when('context.time.now > datetime("soon")'), 4, "not a valid datetime"),
        pytest.param(when("(" * 9999 + "true" + ")" * 9999), 4, "nested", id="brackets"),
        pytest.param(when("if true then true else " * 9999 + "true"), 4, "nested", id="ifs"),
        pytest.param(when("1 + " * 9999 + "1 > 0"), 4, "nested", id="sums"),
        pytest.param(when("true || " * 9999 + "true"), 4, "conditions", id="terms"),
    ],
)
def test_mistakes_are_refused_with_file_and_line(text, line, says):
    with pytest.raises(PolicyError, match=f"^p.cedar:{line}: ") as refused:
        Policy('// a comment; with "\n\n' + text, source="p.cedar")
    assert says in str(refused.value)


def test_rules_at_the_limits_work_on_a_thread():
    found = []
    conditions = [" || ".join(f"$a == {n}" for n in range(250)), "(" * 30 + "$a > 1" + ")" * 30]
    thread = threading.Thread(
        target=lambda: found.extend(truth(forbidding(text), a=249) for text in conditions)
    )
    thread.start()
    thread.join()
    assert found == [True, True]


def test_a_file_as_windows_saves_it(tmp_path):
    file = tmp_path / "p.cedar"
    file.write_text(ALL, "utf-8-sig", newline="\r\n")
    assert Policy.load(file).digest == Policy(ALL).digest
    file.write_text(ALL, "utf-16")
    with pytest.raises(PolicyError, match="UTF-8"):
        Policy.load(file)


def protecting(name, annotation=""):
    return Policy(f"{ALL}{annotation} forbid (principal, action, resource == Tool::{quote(name)});")


@pytest.mark.parametrize(
    "written",
    [
        "pay_bill",
        "PayBill",
        "Pay Bill\n",
        "Pay Blil",
        "Pay Bil",
        "pay_bills",
        "PayBillTool",
        "pay_*",
        "*",
    ],
)
def test_a_near_miss_is_reported_and_denies(written):
    (message,) = protecting(written).near_misses(tools=["Pay Bill"])
    assert message.startswith("<policy>:2: ")
    assert protecting(written).evaluate("tool", "a", "Pay Bill", {}).outcome == "deny"
    assert protecting(written, "@exact").evaluate("tool", "a", "Pay Bill", {}).outcome == "allow"
    both = protecting(written)
    assert both.near_misses(tools=["Pay Bill", written]) == []
    real = both.real_names(tools=["Pay Bill", written])
    assert both.evaluate("tool", "a", "Pay Bill", {}, real).outcome == "allow"
    assert both.evaluate("tool", "a", "Pay Bill", {}).outcome == "deny"


@pytest.mark.parametrize(
    ("written", "real"),
    [
        ("set_user", "get_user"),
        ("tool_1", "tool_2"),
        ("encrypt", "decrypt"),
        ("读取", "删除"),
        ("get_*", "set_a"),
        ("pay", "pay_bill"),
    ],
)
def test_different_tools_raise_no_alarm(written, real):
    assert protecting(written).misses(tools=[real]) == []


@pytest.mark.parametrize(
    "pair",
    [
        ("export_customer", "export_customers"),
        ("get_id", "get_ids"),
        ("run_query", "RunQueries"),
        ("get_address", "get_addresses"),
        ("get_status", "get_statuses"),
        ("read_file", "read_files"),
        ("close_case", "close_cases"),
        ("save_movie", "save_movies"),
    ],
)
def test_a_plural_denies_unless_the_policy_restricts_both(pair):
    for written, real in (pair, pair[::-1]):
        policy = protecting(written)
        assert policy.evaluate("tool", "a", real, {}).outcome == "deny"
        assert len(policy.near_misses(tools=[real])) == 1
        permit = f"permit (principal, action, resource == Tool::{quote(real)});"
        assert Policy(policy.text + permit).evaluate("tool", "a", real, {}).outcome == "deny"
        assert (
            Policy(f"{policy.text} @flag {permit}").evaluate("tool", "a", real, {}).outcome
            == "flag"
        )
        assert Policy(permit).near_misses(tools=[written]) == []


def test_a_typo_denies_even_beside_the_right_spelling():
    permit = 'permit (principal, action, resource == Tool::"delete_user");'
    policy = Policy(protecting("delet_user").text + permit)
    assert policy.evaluate("tool", "a", "delete_user", {}).outcome == "deny"


def test_every_rule_with_a_mistake_is_reported_up_to_a_bound():
    with pytest.raises(PolicyError) as refused:
        Policy(f"{when('1 == true')}\n{ALL}@aprove {ALL}permit (principal);", source="p")
    assert [line[:3] for line in str(refused.value).split("\n")] == ["p:1", "p:4", "p:5"]
    with pytest.raises(PolicyError) as refused:
        Policy("x;" * 100_000)
    assert len(str(refused.value).split("\n")) == 20


def test_a_role_with_its_inputs_filled_in_is_a_near_miss():
    policy = Policy(ALL + when('principal == Agent::"AI Researcher"'))
    assert len(policy.near_misses(agents=["{topic} Researcher", "Writer"])) == 1
