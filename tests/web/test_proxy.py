"""The dashboard on PostgreSQL, behind nginx with TLS and single sign-on."""

import ssl
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest
from support import proxy
from support.browser import chromium, firefox, serving
from support.command import sealtrail

from sealtrail import Gate, Trail, gate
from sealtrail.gate import ApprovalPending, Call
from sealtrail.policy import Policy
from sealtrail.web.tokens import Tokens

TWO_OF_FINANCE = """
permit (principal, action, resource);
@id("big") @approve("finance") @quorum("2") permit (principal, action, resource);
"""


@pytest.fixture
def site(url, tmp_path):
    with ExitStack() as stack:
        trail = stack.enter_context(Trail(url))
        trail.log("note", "confidential")
        environment = {"SEALTRAIL_PROXY_SECRET": proxy.SECRET}
        server = stack.enter_context(serving(url, "--named-only", *proxy.OPTIONS, env=environment))
        origin = stack.enter_context(proxy.nginx(tmp_path, server.origin))
        trusting = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        client = stack.enter_context(httpx.Client(verify=trusting, trust_env=False, timeout=120))
        yield SimpleNamespace(trail=trail, origin=origin, direct=server.origin, client=client)


def refund(trail):
    call = Call("tool", "Billing", "refund", {"amount": 500}, key="one")
    with suppress(ApprovalPending):
        return Gate(trail, Policy(TWO_OF_FINANCE)).admit(call, wait=False)


def test_only_the_proxy_can_say_who_someone_is(site):
    get, post = site.client.get, site.client.post
    claims = {"X-Email": "ops@example.com", "X-Groups": "operator"}
    assert get(f"{site.origin}/records/0", headers=claims).status_code == 403
    for secret in ({}, {"X-Sealtrail-Proxy-Secret": ""}, {"X-Sealtrail-Proxy-Secret": "0" * 64}):
        assert get(f"{site.direct}/records/0", headers=claims | secret).status_code == 401
    assert get(f"{site.origin}/metrics", headers=claims).status_code == 401
    assert get(f"{site.origin}/healthz").text == "ok\n"
    token = Tokens(site.trail).add("prometheus", read_only=True)
    assert get(f"{site.origin}/metrics", headers={"Authorization": f"Bearer {token}"}).is_success

    eve = {**claims, "Cookie": "who=eve"}
    assert "confidential" in get(f"{site.origin}/records/0", headers=eve).text
    assert post(f"{site.origin}/stop", headers=eve | {"Origin": "https://example.com"}).is_error
    assert post(f"{site.origin}/stop", headers=eve).status_code == 303
    assert post(f"{site.origin}/resume", headers=eve).status_code == 403
    assert [each.by for each in gate.stops(site.trail)] == ["eve@example.com"]
    post(f"{site.origin}/resume", headers={"Cookie": "who=ops"})
    assert not gate.stops(site.trail)


def test_two_people_approve_in_two_browsers(site, tmp_path_factory):
    refund(site.trail)
    with chromium() as browser:
        from playwright.sync_api import expect

        page = browser.new_page(ignore_https_errors=True)
        page.context.add_cookies([{"name": "who", "value": "ada", "url": site.origin}])
        page.goto(f"{site.origin}/approvals")
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator("output")).to_contain_text("still waits")
        assert refund(site.trail) is None

        with firefox(tmp_path_factory.mktemp("firefox"), "Asia/Kolkata") as other:
            other.goto(f"{site.origin}/healthz")
            other.run("document.cookie = 'who=ben'")
            other.goto(f"{site.origin}/approvals")
            other.find(".request", "ada@example.com")
            other.find(".request time", "UTC+5:30")
            other.click("button:enabled", "Approve")
            other.find("output", "has not started")
            refund(site.trail).finish("paid")
            other.find("output", "ran and finished")
            gate.stop(site.trail)
            other.find("#banners", "The stop switch is on")
            for section in ("Overview", "Runs", "Decisions", "Policy", "Search", "Integrity"):
                other.click("nav a", section)
                other.find("h1", section)
            assert not other.errors
    answers = [(each.meta["by"], each.meta["via"]) for each in site.trail.query("approval.answer")]
    assert answers == [("ada@example.com", "proxy"), ("ben@example.com", "proxy")]


def test_a_token_signs_in_and_out_through_tls_in_firefox(url, tmp_path, tmp_path_factory):
    with Trail(url) as trail:
        trail.log("note", "confidential")
        with (
            serving(url) as server,
            proxy.nginx(tmp_path, server.origin, tokens_only=True) as origin,
            firefox(tmp_path_factory.mktemp("firefox"), "UTC") as browser,
        ):
            sessions = []
            for token in (server.token, Tokens(trail).add("on call", roles=["operator"])):
                browser.goto(f"{origin}/search?q=confid&token={token}")
                browser.find("mark", "confid")
                sessions.append(browser.run("location.href")["value"])
            browser.click("#switch")
            browser.click("button", "Stop now")
            browser.find(".stop", "on call")
            browser.click("button", "Sign out")
            browser.find("h1", "Sign in")
            browser.goto(sessions[0])
            browser.find("h1", "Sign in")
            assert not browser.errors


def test_serve_refuses_headers_without_a_secret(path):
    for secret in ("", "short"):
        done = sealtrail("serve", path, *proxy.OPTIONS, env={"SEALTRAIL_PROXY_SECRET": secret})
        assert (done.returncode, "SEALTRAIL_PROXY_SECRET" in done.stderr) == (2, True)
