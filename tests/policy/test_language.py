from decimal import Decimal

import pytest

from sealtrail.errors import PolicyError
from sealtrail.policy import Limit, Policy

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
