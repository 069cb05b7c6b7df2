from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from sealtrail.errors import PolicyError
from sealtrail.policy import Limit, Policy, Unavailable, clock

ALL = "permit (principal, action, resource);\n"
MODELS = '(principal, action == Action::"model", resource)'


def test_annotations_become_fields():
    policy = Policy(
        f'@approve(" finance ") @quorum("2") {ALL}@approve {ALL}@mask("Personal") {ALL}'
        f'@limit("1") @by("metadata.tenant.id") @per("Ever") {ALL}'
    )
    role, anyone, mask, limit = policy.rules
    assert (role.approve, role.role, role.quorum) == (True, "finance", 2)
    assert (anyone.approve, anyone.role, anyone.quorum) == (True, None, 1)
    assert (mask.mask, mask.grants) == ("personal", False)
    assert limit.limit == Limit(Decimal(1), None, "ever", "metadata.tenant.id")
    assert policy.reads == {"metadata"}


def test_limits_that_differ_only_by_key_have_their_own_ids():
    rules = [f'@limit("1") {by} {ALL}' for by in ("", '@by("principal")', '@by("args.a")')]
    assert len({rule.id for rule in Policy("".join(rules)).rules}) == 3


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f'@quorum("2") {ALL}', "without @approve"),
        *[(f'@approve @quorum("{n}") {ALL}', "number of people") for n in ("0", "two", "1.5")],
        (f'@approve("finance, legal") {ALL}', "one role"),
        (f'@mask("secret") {ALL}', "Did you mean secrets?"),
        (f"@mask {ALL}", "needs a value"),
        (f'@by("principal") {ALL}', "without @limit"),
        *[
            (f'@limit("1") @by("{by}") {ALL}', '@by("args.customer")')
            for by in ("customer", "context.args.a", "args.", "args.a, args.b", "args")
        ],
        (f'@limit("1") @of("amount") permit {MODELS};', '@of("cost")'),
        (f'@limit("1") @by("args.a") permit {MODELS};', "no arguments"),
        (f"@once permit {MODELS};", "model calls"),
        (f'@mask("secrets") permit {MODELS};', "model calls"),
        ('forbid (principal, action, resource == Model::"m");', 'action == Action::"model"'),
        ("forbid (principal, action, resource) when { resource is Model };", "model calls only"),
        ('forbid (principal, action == Action::"model", resource is Tool);', "never apply"),
    ],
)
def test_annotations_that_cannot_work_are_refused(text, says):
    with pytest.raises(PolicyError) as refused:
        Policy(text)
    assert says in str(refused.value)


def test_only_rules_that_name_model_calls_judge_them():
    silent = Policy("forbid (principal, action, resource);")
    assert not silent.judges_models
    assert silent.evaluate("model", "a", "m", {}).outcome == "allow"
    policy = Policy(
        f'@id("budget") @limit("50") @of("cost") permit {MODELS};'
        f'forbid {MODELS} when {{ context.usage.cost > decimal("0.5") }};'
        'forbid (principal, action == Action::"model", resource == Model::"large");'
    )
    assert policy.judges_models

    def judge(name, cost):
        return policy.evaluate("model", "a", name, {"usage": {"cost": Decimal(cost)}})

    assert [rule.id for rule in judge("small", "0.5").rules] == ["budget"]
    outcomes = [
        judge(*call).outcome for call in [("small", "0.5"), ("small", "0.51"), ("large", 0)]
    ]
    assert outcomes == ["allow", "deny", "deny"]
    assert policy.evaluate("tool", "a", "t", {}).rules == ()


def when(condition, tool="t"):
    return f'permit (principal, action, resource == Tool::"{tool}") when {{ {condition} }};'


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles", "Asia/Kolkata", "UTC"])
@pytest.mark.parametrize("hour", [0, 23])
def test_now_agrees_with_its_siblings_and_stays_an_instant(zone, hour):
    now = datetime(2027, 1, 31, hour, 10, tzinfo=ZoneInfo(zone))
    for condition in (
        "now.toTime().toHours() == context.time.hour",
        'now.toDate() == datetime("2027-01-31")',
        'now.offset(duration("1d")).toDate() == datetime("2027-02-01")',
        "now == context.args.at",
    ):
        policy = Policy(when(condition.replace("now", "context.time.now")))
        context = {"time": clock(now), "args": {"at": now.astimezone(ZoneInfo("UTC"))}}
        assert policy.evaluate("tool", "a", "t", context).outcome == "allow", condition


class Lazy(Mapping):
    def __init__(self, **known):
        self.known, self.asked = known, set()

    def __getitem__(self, name):
        self.asked.add(name)
        if isinstance(self.known[name], Exception):
            raise self.known[name]
        return self.known[name]

    __iter__ = __len__ = None


def test_only_what_the_applicable_rules_read_is_looked_up():
    policy = Policy(
        when(
            'context.sources.iban.containsAny(["input.request"]) && !context.called.contains("x")'
            "&& context.earlier has look_up && context.earlier.look_up.result.total >= 5"
        )
        + when("context.sources has to && context.earlier.find == context.args.a", "other")
    )
    assert policy.reads == {"sources", "called", "earlier", "args"}
    assert [rule.sources for rule in policy.rules] == [("iban",), ("to",)]

    def judge(iban=frozenset({"input.request"}), called=frozenset(), **calls):
        sources, earlier = Lazy(iban=iban), Lazy(**calls)
        context = {"sources": sources, "earlier": earlier, "called": called}
        found = policy.evaluate("tool", "a", "t", context)
        assert (sources.asked, earlier.asked) == ({"iban"}, {"look_up"})
        return found

    paid = {"args": {}, "result": {"total": 5}}
    assert judge(look_up=paid).outcome == "allow"
    for found in judge(), judge({"read_email"}, look_up=paid), judge(called={"x"}, look_up=paid):
        assert (found.outcome, found.error) == ("deny", None)
    forgotten = judge(look_up=Unavailable("was forgotten"))
    assert (forgotten.outcome, forgotten.unknown) == ("deny", True)
    assert forgotten.reason.endswith("context.earlier.look_up was forgotten")


@pytest.mark.parametrize(
    ("condition", "says"),
    [
        ("context.sources == context.args.a", "name a part of context.sources"),
        ("context.earlier.isEmpty()", "name a part of context.earlier"),
        ('context.sources.a == "input.a"', "needs a list"),
        ("context.called.contains(1)", "needs text"),
        ('context.called.contains(Tool::"a")', "needs text"),
        ("context.earlier.look_up.total > 1", "context.earlier.look_up.result"),
        ("context.sources.payee.iban.isEmpty()", '@in("argument.field")'),
        ("context.time.date + 1 > 1", "needs a number"),
    ],
)
def test_reads_that_cannot_work_are_refused(condition, says):
    with pytest.raises(PolicyError) as refused:
        Policy(when(condition))
    assert says in str(refused.value)
