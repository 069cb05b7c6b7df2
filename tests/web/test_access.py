import html
import json
import re
import signal
import socket
import stat

import httpx
import pytest
from support.browser import serving
from support.command import python, sealtrail
from support.stores import is_postgres

from sealtrail import Trail, gate
from sealtrail.errors import BadInput
from sealtrail.web.app import _ACTIONS, _PAGES
from sealtrail.web.guard import MAX_BODY
from sealtrail.web.sso import Proxy
from sealtrail.web.tokens import Tokens


@pytest.fixture
def trail(path):
    with Trail(path) as opened:
        opened.log("note", "confidential")
        yield opened


@pytest.fixture
def client(trail, path, dashboard):
    return dashboard(path, hosts=["audit.example.com"])


@pytest.fixture
def anonymous(client):
    del client.headers["Authorization"]
    return client


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("headers", [{}, bearer("wrong"), bearer(""), bearer("../x")])
def test_nothing_is_shown_or_done_without_a_token(anonymous, trail, headers):
    for method, routes in (("GET", _PAGES), ("POST", _ACTIONS)):
        for route in routes:
            response = anonymous.request(method, route.replace("{index}", "0"), headers=headers)
            assert response.status_code == 401
            assert "confidential" not in response.text
            assert "audit.db" not in response.text
    assert trail.size == 1


def test_a_session_needs_both_its_path_and_its_cookie(anonymous):
    response = anonymous.get(f"/runs?token={anonymous.token}", follow_redirects=False)
    base = response.headers["location"].removesuffix("/runs")
    cookie = response.headers["set-cookie"]
    assert anonymous.token not in base + cookie
    assert {f"Path={base}", "HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    anonymous.cookies.clear()
    pair = {"Cookie": cookie.partition(";")[0]}
    assert anonymous.get(f"{base}/runs", headers=pair).status_code == 200
    assert anonymous.get(f"{base}/runs").status_code == 401
    assert anonymous.get("/runs", headers=pair).status_code == 401
    beside = {"Cookie": f"{pair['Cookie']}; sealtrail=other"}
    assert anonymous.get(f"{base}/runs", headers=beside).status_code == 200

    anonymous.post(f"{base}/sign-out", headers=pair)
    assert anonymous.get(f"{base}/runs", headers=pair).status_code == 401


def test_signing_in_stays_on_this_server_and_drops_the_token_from_the_address(anonymous):
    form = {"token": f" {anonymous.token}\n", "next": "//example.com/"}
    response = anonymous.post("/sign-in", data=form, follow_redirects=False)
    assert response.headers["location"].startswith("/s/")
    refused = anonymous.get("/?token=mistyped")
    assert refused.status_code == 401
    assert "mistyped" not in str(refused.url) + refused.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_requests_from_other_sites_are_refused(client, trail, headers):
    assert client.post("/stop", headers=headers).status_code == 403
    assert client.get("/records/0", headers=headers).status_code == 403
    assert not gate.stops(trail)


def test_only_its_own_host_names_are_served(client):
    for host in ("example.com", "127.0.0.1.example.com:8765", "localhost@example.com", ""):
        assert client.get("/", headers={"Host": host}).status_code == 400
    for host in ("localhost:9000", "[::1]:8765", "[::1]", "Audit.Example.com"):
        assert client.get("/", headers={"Host": host}).status_code == 200


def test_every_response_forbids_framing_and_foreign_content(client):
    refusal = client.get("/", headers=bearer("x"))
    for response in (client.get("/"), client.get("/nowhere"), refusal):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


def test_requests_too_large_or_of_another_type_are_refused(client, trail):
    assert client.post("/stop", data={"reason": "x" * MAX_BODY}).status_code == 413
    assert client.post("/stop", json={"agent": "Billing"}).status_code == 415
    assert client.get("/search", params={"q": "x" * 9000}).status_code == 414
    assert not gate.stops(trail)


def test_a_read_only_token_changes_nothing(client, trail, ask):
    request, headers = ask(trail), bearer(Tokens(trail).add("auditor", read_only=True))
    size = trail.size
    assert "Your token is read-only" in client.get("/approvals", headers=headers).text
    for route in _ACTIONS:
        assert client.post(route.replace("{id}", request.id), headers=headers).status_code == 403
    assert trail.size == size


def test_a_token_is_for_one_trail_and_one_name(client, trail, tmp_path):
    elsewhere = Tokens(Trail(tmp_path / "other.db")).add("auditor")
    assert client.get("/", headers=bearer(elsewhere)).status_code == 401
    Tokens(trail).add("Finance  Lead")
    for name in ("finance lead", " ", "a\u202eb", "x" * 101):
        with pytest.raises(BadInput):
            Tokens(trail).add(name)


def test_a_named_token_answers_until_it_is_revoked(trail, path, home, ask):
    first, second = ask(trail), ask(trail)
    with serving(path, "--named-only") as server, httpx.Client(trust_env=False) as browser:
        assert not server.token
        token = sealtrail("tokens", "add", path, "finance lead").stdout.strip()
        base = browser.get(f"{server.origin}/?token={token}", follow_redirects=True).url
        assert browser.post(f"{base}approvals/{first.id}/approve").status_code == 303
        listed = json.loads(sealtrail("tokens", "list", path, "--json").stdout)
        assert [(each["name"], each["read_only"]) for each in listed] == [("finance lead", False)]
        for file in filter(lambda each: each.is_file(), (home / "tokens").rglob("*")):
            assert token not in file.name + file.read_text()
            assert stat.S_IMODE(file.stat().st_mode) == 0o600

        assert sealtrail("tokens", "revoke", path, "Finance Lead").returncode == 0
        assert browser.post(f"{base}approvals/{second.id}/approve").status_code == 401
        assert browser.get(server.origin, headers=bearer(token)).status_code == 401
    assert token not in server.log
    assert [record.meta["by"] for record in trail.query("approval.answer")] == ["finance lead"]


def test_serve_listens_on_loopback_and_ends_quietly(trail, path, ask):
    request = ask(trail)
    with serving(path, "--read-only") as server:
        assert server.origin.startswith("http://127.0.0.1:")
        address = f"{server.origin}/approvals/{request.id}/approve"
        assert httpx.post(address, headers=bearer(server.token), trust_env=False).status_code == 403
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 0
    assert "Traceback" not in server.log


def test_serve_explains_what_keeps_it_from_starting(trail, path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = sealtrail("serve", path, "--port", taken.getsockname()[1])
    absent = sealtrail("serve", tmp_path / "typo.db", "--port", 0)
    program = "import sys; sys.modules['uvicorn'] = None; from sealtrail.cli import main; main()"
    bare = python(program, "serve", path, "--port", 0)
    for result, words in ((busy, "--port"), (absent, "no trail"), (bare, "`dashboard` extra")):
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr
    assert not (tmp_path / "typo.db").exists()


def test_a_database_password_is_on_no_page(url, dashboard, tmp_path):
    assert is_postgres(url)
    secret = "correct-horse-battery"
    location = f"{url}{'&' if '?' in url else '?'}password={secret}"
    with Trail(location) as trail:
        trail.log("note", "x")
    client = dashboard(location)
    for route in _PAGES:
        assert secret not in client.get(route).text
    report = sealtrail("report", location, "-o", "-")
    assert report.returncode == 0
    assert secret not in report.stdout + report.stderr


def test_signing_out_ends_every_session_of_that_browser_and_no_other(anonymous, trail):
    def sign_in(token):
        return anonymous.get(f"/?token={token}").url

    elsewhere = sign_in(anonymous.token)
    others_cookies = type(anonymous.cookies)(anonymous.cookies)
    anonymous.cookies.clear()
    first, second = sign_in(anonymous.token), sign_in(Tokens(trail).add("auditor"))
    assert [anonymous.get(each).status_code for each in (first, second)] == [200, 200]
    kept = type(anonymous.cookies)(anonymous.cookies)
    anonymous.post(f"{second}sign-out")
    anonymous.cookies = kept
    assert [anonymous.get(each).status_code for each in (first, second)] == [401, 401]
    anonymous.cookies = others_cookies
    assert anonymous.get(elsewhere).status_code == 200


def test_the_address_outlasts_signing_in_even_after_a_wrong_token(anonymous):
    address = "/search?q=a%26b&kind=note"
    page = anonymous.get(address)
    for token in ("mistyped", anonymous.token):
        onward = html.unescape(re.search('name="next" value="(.*?)"', page.text)[1])
        page = anonymous.post("/sign-in", data={"token": token, "next": onward})
    assert str(page.url).endswith(address)
    assert str(anonymous.get(f"{address}&token={anonymous.token}").url).endswith(address)


def test_a_token_with_roles_resumes_only_as_an_operator(client, trail, path):
    for name, roles, status in [("a", "finance", 403), ("b", "finance, Operator", 200)]:
        headers = bearer(sealtrail("tokens", "add", path, name, "--role", roles).stdout.strip())
        assert client.post("/stop", headers=headers).is_success
        assert client.post("/resume", headers=headers).status_code == status
        assert bool(gate.stops(trail)) == (status == 403)
    assert "b  (finance, Operator)" in sealtrail("tokens", "list", path).stdout


def test_a_proxys_headers_are_taken_only_once_and_as_text(trail, path, dashboard):
    client = dashboard(path, proxy=Proxy("X-Email", "X-Groups", "s" * 32))
    del client.headers["Authorization"]
    secret, name = ("X-Sealtrail-Proxy-Secret", "s" * 32), ("X-Email", "zoë@example.com".encode())
    assert "zoë@example.com" in client.get("/", headers=[secret, name]).text
    assert client.get("/", headers=[secret]).status_code == 401
    for extra in ([("X-Email", "other")], [("X-Groups", "operator"), ("X-Groups", "staff")]):
        assert client.get("/", headers=[secret, name, *extra]).status_code == 400


def test_health_needs_no_token_and_gives_no_detail(anonymous, path):
    assert anonymous.get("/healthz", headers={"Host": "10.0.0.7"}).text == "ok\n"
    path.unlink()
    gone = anonymous.get("/healthz")
    assert (gone.status_code, gone.text) == (503, "unavailable\n")
