import random
import re
import smtplib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import EmailMessage
from pathlib import Path

import httpx
import pytest
from pydantic import AnyUrl

from sealtrail.errors import PolicyError
from sealtrail.policy import Each, Policy, Unfit, Unknown, find_items, resolve_path

ALL = "permit (principal, action, resource);\n"
FORBID = "forbid (principal, action, resource)"


@dataclass
class Person:
    name: str
    email: str


def hosts(kind, value, named):
    try:
        return [item.host for item in find_items(Each(kind, ("a",) * named), {"a": value})]
    except Unfit:
        return None


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Bob@Example.COM", ["example.com"]),
        ("o'neil+tag@example.com.", ["example.com"]),
        ('"Smith, Bob" <bob@example.com>, Zoë <z@example.org>', ["example.com", "example.org"]),
        ("a@example.com; b@example.org;", ["example.com", "example.org"]),
        ("a@example.com b@example.org", ["example.com", "example.org"]),
        ('"a@example.com" <b@example.org>', ["example.com", "example.org"]),
        ("a@example.com\r\nBcc: b@example.org", ["example.com", "example.org"]),
        ("a@bücher.example", ["xn--bcher-kva.example"]),
        ("root@localhost", ["localhost"]),
        ("Please write to a@example.com today, or call.", ["example.com"]),
        ("No address in here, sorry", []),
        ([["a@example.com"], deque([b"b@example.org"])], ["example.com", "example.org"]),
        ([Person("Bob", "bob@example.com")], ["example.com"]),
        ({"a@example.com": "Bob"}, ["example.com"]),
        ("", []),
        ([], []),
        (None, []),
        ("a@example.com@example.org", None),
        ('"a@example.com"@example.org', None),
        ("a@example.com(x).example.org", None),
        ("a@example.com .example.org", None),
        ("a@example.com example.org", None),
        ("a@example.com\xa0example.org", None),
        pytest.param("a: " * 2000 + "a@example.com", ["example.com"], id="colons"),
        pytest.param("a@example.com " * 10_001, None, id="many"),
        ("x.(y)a@example.com", None),
        ("a @example.org", None),
        ("b%example.org@example.com", None),
        ("example.org!b@example.com", None),
        ("a@example.com/.example.org", None),
        ("a@faß.example", None),
        ("a\uff20example.org, a@example.com", None),
        ("=?utf-8?q?b=40example.org=2C?= <a@example.com>", None),
        (iter(["a@example.org"]), None),
        (Unknown("was not stored"), None),
    ],
)
def test_addresses(value, expected, named):
    assert hosts("address", value, named) == expected


def test_mentions_and_versions_in_prose_are_no_addresses():
    assert hosts("address", "Ask @bob about pkg@1.2.3, at 5@3.50.", False) == []


@pytest.mark.parametrize(
    "value",
    [
        *("root", ["a@example.com", "root"], "a@example.com, root", "Root <root>", 5, "@bob"),
        *('"a@example.com" <root>', "a@example.com <root>", "a@example.com, Bob Smith, root"),
        '"Ann Lee, Sales" <a@example.com>, root',
    ],
)
def test_a_word_in_a_named_argument_must_be_an_address(value):
    assert hosts("address", value, True) is None
    assert hosts("address", value, False) in ([], ["example.com"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("HTTPS://user:pw@Example.com.:8443/x?to=a@b", ["example.com"]),
        ("example.com:8080/x", ["example.com"]),
        ("localhost:8080", ["localhost"]),
        ("intranet", ["intranet"]),
        ("intranet/a b", ["intranet"]),
        ("//intranet/a b", ["intranet"]),
        ("http://intranet/a b", ["intranet"]),
        ("localhost:8080/a b", ["localhost"]),
        ("localhost/admin?x= example.com", ["localhost", "example.com"]),
        ("//example.org/x", ["example.org"]),
        ("http://example.com@example.org/", ["example.org"]),
        ("http://[2001:db8::1]/", ["2001:db8::1"]),
        ("https://bücher.example/", ["xn--bcher-kva.example"]),
        ([AnyUrl("https://example.com/x")], ["example.com"]),
        ("http://example.com\\@example.org/", None),
        ("http://example.org\\@example.com/", None),
        ("http://example.com @example.org/", None),
        ("http://example.com\n.example.org/", None),
        ("http://\n/example.org/", None),
        ("http://ex%61mple.org/", None),
        ("http://3221225985/", None),
        ("https:example.org", None),
        ("https:///example.org", None),
        ("javascript:x@example.com", None),
        ("file:///srv/x", None),
        ("/srv/x", None),
    ],
)
def test_a_named_link(value, expected):
    assert hosts("link", value, True) == expected


@pytest.mark.parametrize(
    "link",
    [
        *("example.org", "www.example.org/a_(b)", "(http://example.org).", "**example.org**"),
        *(
            "`example.org`",
            "_example.org_",
            "see:example.org",
            "...example.org",
            "example\u3002org",
        ),
        "请访问example.org了解",
        *("<img src=//example&#x2e;org>", "![x](&#47;&#47;example&period;org/a)"),
        *("[x](https://example.org)", '<a href="//example.org">', "x_http://example.org/y"),
        *(
            "http://a_b.example.org",
            "s3://example.org/key",
            "http://example.org./x",
            "@example.org",
        ),
    ],
)
def test_a_link_in_prose(link):
    found = hosts("link", f"Go to https://example.com/a and {link} now.", False)
    assert [host.removeprefix("www.").removeprefix("a_b.") for host in found] == [
        "example.com",
        "example.org",
    ]


@pytest.mark.parametrize(
    "prose",
    [
        "Mail 'a@example.com' or **b@example.com** now",
        "Mail a.b@example.com, e.g. about notes.txt v1.2.3.",
        "10:30 suits R&D, and/or 50% of us",
        "24/7 help &amp; advice",
        "It costs 3.50. Use https: or http://",
    ],
)
def test_prose_without_links(prose):
    assert hosts("link", prose, True) == []


@pytest.mark.parametrize(
    "link",
    [
        *("http://example.com)@example.org", "https:example.org"),
        *("![x](//example%2eorg/a)", "![x](//example%2eorg)y", "![x](https&#58;//example\\.org)"),
    ],
)
def test_an_unclear_link_in_prose_denies(link):
    assert hosts("link", f"Go to {link} now", False) is None


def test_no_text_that_passes_takes_a_real_client_to_another_host():
    def mail(text):
        message = EmailMessage()
        message["To"] = text
        found = [address.addr_spec for address in message["To"].addresses]
        return [each.partition("@")[2] for each in (*found, smtplib.quoteaddr(text).strip("<>"))]

    rng, passed = random.Random(0), 0
    parts = ["example.com", "example.org", "b", "%2e", *" \t\n\xa0\u3002@.,;:()<>[]\"'\\/#?_"]
    for kind, start, clients in (
        ("address", "a@example.com", mail),
        ("link", "http://example.com", lambda text: [httpx.URL(text).host]),
    ):
        for _ in range(4000):
            text = start + "".join(rng.choices(parts, [5, 5, *[1] * (len(parts) - 2)], k=3))
            if found := hosts(kind, text, rng.random() < 0.5):
                passed += 1
                with suppress(ValueError, IndexError, AttributeError, httpx.InvalidURL):
                    for host in (host.rstrip(".") for host in clients(text)):
                        is_public = re.fullmatch(r"([a-z]+\.)+(com|org)", host)
                        assert host in found or not is_public, text
    assert passed > 2000


def judge(policy, **args):
    return policy.evaluate("tool", "a", "t", {"args": args, "resolve_path": resolve_path})


def test_paths_are_resolved(tmp_path, monkeypatch):
    docs = tmp_path.resolve() / "docs"
    (docs / "inner").mkdir(parents=True)
    (docs / "out").symlink_to(tmp_path)
    (docs / "loop").symlink_to("loop")
    (tmp_path / "in").symlink_to(docs / "inner")
    monkeypatch.chdir(docs)
    monkeypatch.setenv("HOME", str(tmp_path))
    rule = f'@each("path") @in("p") {FORBID} unless {{ context.each.value like "{docs}/*" }};'
    policy = Policy(ALL + rule)
    inside = ["a b.txt", "./a", f"/{docs}//inner/../a", "~/docs/a", Path("a"), [b"a", {"x": "b"}]]
    outside = ["../a", "out/a", "~/a", ["a", "/a"], "a\0", f"file://{docs}/a", "loop/../out/a"]
    outside += ["~/in/../a", "a/" * 5000]
    assert {judge(policy, p=path).outcome for path in inside} == {"allow"}
    assert {judge(policy, p=path).outcome for path in outside} == {"deny"}
    assert policy.reads == {"args", "resolve_path"}
    assert policy.evaluate("tool", "a", "t", {"args": {"p": "a"}}).outcome == "deny"


def test_the_evaluation_says_which_items_matched_or_failed():
    rule = f'@id("r") @each("item") @in("order.lines, extra") {FORBID}'
    policy = Policy(ALL + rule + " when { context.each.value.count > 5 };")
    assert judge(policy).outcome == "allow"
    found = judge(policy, order={"lines": [{"count": 1}, {"count": 6}]}, extra={"count": 7})
    assert found.outcome == "deny"
    assert [str(match.item) for match in found.items] == [
        "item 2 of `order.lines`",
        "item 1 of `extra`",
    ]
    found = judge(policy, extra=[{"count": 1}, {"count": "SECRET"}])
    assert found.reason == (
        "Policy r cannot judge item 2 of `extra`: "
        "context.each.value.count is text where the rule needs a number"
    )
    assert found.items[0].failed
    assert "SECRET" not in repr(found)
    assert judge(policy, extra=Unknown("was not stored")).unknown
    assert "more than 10,000 items" in judge(policy, extra=[{"count": 1}] * 10_001).reason


def test_an_items_sources_are_looked_up_by_its_value():
    policy = Policy(
        f'{ALL}@each("address") @in("to, cc") @approve permit (principal, action, resource) unless'
        '{ context.each.host == "example.com" || context.each.sources.contains("input.request") };'
    )
    assert policy.reads == {"args", "sources_of"}

    def outcome(**args):
        known = {"bob@example.org": {"input.request"}}
        context = {"args": args, "sources_of": lambda value: known.get(value, set())}
        return policy.evaluate("tool", "a", "t", context).outcome

    assert (
        outcome(to="a@example.com", cc=["Bob <Bob@example.org>"], body="x@example.net") == "allow"
    )
    assert outcome(to="a@example.com", cc=["eve@example.org"]) == "approve"
    assert outcome(to="a@example.com", cc=["eve"]) == "deny"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f'@each("adress") {FORBID};', "Did you mean address?"),
        (f'@each("path") {FORBID};', "needs the arguments"),
        (f'@in("to") {FORBID};', "without @each"),
        *[
            (f'@each("item") @in("{names}") {FORBID};', "bare names")
            for names in ("to cc", "to; cc", "context.args.to", ",", "*")
        ],
        (f'@each("item") {ALL}', "one good item"),
        (f"{FORBID} when {{ context.each.value == 1 }};", "needs an annotation"),
        (f'@each("item") {FORBID} when {{ context.each.host == "a" }};', "have a host"),
        (f'@each("item") {FORBID} when {{ context.each.price > 1 }};', "context.each.value"),
        ('@each("item") forbid (principal, action == Action::"model", resource);', "model calls"),
    ],
)
def test_mistakes(text, says):
    with pytest.raises(PolicyError) as refused:
        Policy(text)
    assert says in str(refused.value)
