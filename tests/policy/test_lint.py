import pytest

from sealtrail import Capture, Gate, Trail
from sealtrail.gate.authoring import Inventory, check
from sealtrail.policy import Policy

ALL = "permit (principal, action, resource);\n"
PAY = '(principal, action, resource == Tool::"pay")'


def forbid(clause, annotations=""):
    return f"{annotations} forbid {PAY} {clause};".replace("$", "context.args.")


def messages(rule, seen=None, first=ALL):
    found = check(Policy(first + rule), seen)
    assert all(finding.line == 2 for finding in found)
    return [finding.message for finding in found]


TRUSTED = 'context.sources.iban.contains("find.iban")'
LINK, ADDRESS = '@each("link") @in("url")', '@each("address") @in("to")'


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ('forbid (principal in Agent::"team", action, resource);', "no groups"),
        ('forbid (principal, action, resource is Tool in Tool::"payments");', "no groups"),
        (forbid('when { principal in Agent::"team" }'), "no groups"),
        (forbid("when { context.args has ammount && $amount > 1 }"), "context.args.ammount"),
        (forbid(f"when {{ {TRUSTED} }}"), "distrusts"),
        (forbid(f"unless {{ $a > 1 && !{TRUSTED} }}"), "distrusts"),
        (f"@approve permit {PAY} when {{ {TRUSTED} }};", "distrusts"),
        (f"permit {PAY} unless {{ {TRUSTED} }};", "distrusts"),
        (forbid('unless { ["input.a"].containsAll(context.sources.iban) }'), "distrusts"),
        (forbid('when { context.each.sources.contains("mail.body") }', LINK), "distrusts"),
        (forbid("when { context.sources.iban.isEmpty() }"), "any source at all"),
        (forbid('unless { $x like "*@example.com" }'), '@each("address") @in("x")'),
        (forbid('unless { $x like "https://example.com*" }'), '@each("link")'),
        (forbid('when { $x like "/etc/*" }'), '@each("path")'),
        (forbid('when { $file_path like "secret*" }'), '@each("path")'),
        (forbid('unless { context.each.value like "https://example.com*" }', LINK), "each.host"),
        (forbid('unless { context.each.host like "*example.com" }', LINK), "not-example.com"),
        (forbid('when { context.each.host == "Example.org" }', LINK), "lower case"),
        (forbid('when { context.each.value == "Bob@example.org" }', ADDRESS), "lower case"),
        (forbid('unless { context.sources.a.contains("inputs.request") }'), "is no input"),
        (forbid('unless { context.sources.a.contains("find.*") }'), "wildcard"),
        (forbid('unless { context.sources.a.contains("Pay.iban") }'), 'spelled "pay"'),
        (f"forbid (principal, action, resource) unless {{ {TRUSTED} }};", "denies tasks"),
    ],
)
def test_a_doubtful_rule_is_reported(rule, says):
    (message,) = messages(rule)
    assert says in message


@pytest.mark.parametrize(
    "rule",
    [
        forbid('when { principal in [Agent::"a", Agent::"b"] }'),
        forbid("when { context.args has cc && $bcc > 1 && $cc > 1 }"),
        forbid(f"unless {{ {TRUSTED} || $a < 5 }}"),
        forbid(f"when {{ context.sources has iban && !{TRUSTED} }}"),
        f'permit {PAY} when {{ ["input.a"].containsAny(context.sources.iban) }};',
        forbid('when { $note like "*and/or @ 5*" }'),
        forbid('unless { context.each.host like "*.example.com" }', LINK),
        forbid('unless { context.each.value like "https://example.com/*" }', LINK),
        forbid('unless { context.each.value like "/srv/*" }', '@each("path") @in("p")'),
        '@limit("5") @of("cost") permit (principal, action == Action::"model", resource);',
    ],
)
def test_a_sound_rule_is_not(rule):
    assert messages(rule) == []


def test_a_source_must_be_a_tool_that_can_run():
    first = (
        'permit (principal, action, resource) when { resource in [Tool::"pay", Tool::"fnd"] };\n'
    )
    (message,) = messages(forbid(f"unless {{ {TRUSTED} }}"), first=first)
    assert message.endswith('names a tool that no rule permits. Did you mean "fnd"?')


def recorded(folder, capture=None):
    with Trail(folder / "audit.db", capture=capture) as trail:
        gate = Gate(trail, Policy(ALL))
        find = gate.guard(lambda name: '{"iban": "DE89", "total": 5}', name="find")
        pay = gate.guard(lambda iban, amount, lines: "ok", name="pay")
        with trail.run("job", metadata={"tenant": "a"}, inputs={"request": "Pay Acme"}):
            find("Acme")
            pay("DE89", 5, [{"count": 1}])
        trail.flush()
        return Inventory.of(trail, in_detail=True)


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        (forbid("when { context.args has NAME && $NAME > 100 }"), "amount", "ammount"),
        (forbid("when { context.metadata has NAME }"), "tenant", "tennant"),
        (forbid('unless { context.sources.NAME.contains("find.iban") }'), "iban", "account"),
        (forbid('unless { context.sources.iban.contains("NAME.iban") }'), "find", "search"),
        (forbid('unless { context.sources.iban.contains("find.NAME") }'), "iban", "account"),
        (forbid('unless { context.sources.iban.contains("input.NAME") }'), "request", "prompt"),
        (forbid("when { context.earlier.find.result has NAME }"), "total", "totl"),
        (forbid("when { context.earlier has NAME }"), "find", "fnid"),
        (forbid('when { context.called.contains("NAME") }'), "find", "Find"),
        (forbid("", '@each("item") @in("NAME")'), "lines", "line"),
        (
            forbid("when { context.each.value has NAME }", '@each("item") @in("lines")'),
            "count",
            "n",
        ),
        (f'@limit("5") @of("NAME") permit {PAY};', "amount", "sum"),
        (f'@limit("5") @by("args.NAME") permit {PAY};', "iban", "payee"),
    ],
)
def test_a_name_that_the_trail_never_had_is_reported(tmp_path, rule, right, wrong):
    seen = recorded(tmp_path)
    assert messages(rule.replace("NAME", right), seen) == []
    (message,) = messages(rule.replace("NAME", wrong), seen)
    assert wrong in message


def test_a_trail_without_content_raises_no_doubt_about_fields(tmp_path):
    seen = recorded(tmp_path, Capture("metadata"))
    assert messages(forbid(f"when {{ $other > 1 && !{TRUSTED} }}"), seen) == []


def test_the_name_that_was_meant():
    policy = Policy('forbid (principal, action, resource == Tool::"refund");')
    meant = [policy.meant("Tool", name) for name in ("refnud", "Refunds", "refund", "ship")]
    assert meant == ["refund", "refund", None, None]
