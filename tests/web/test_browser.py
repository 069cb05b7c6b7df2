import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from support.browser import chromium, serving
from support.command import sealtrail, start_python
from support.sample import HOSTILE, tamper, write_sample

from sealtrail import Trail, gate
from sealtrail.memory import Memory
from sealtrail.web.tokens import Tokens

CREW = """
    import sys
    sys.path.insert(0, sys.argv[2])
    from support.refund_desk import ASK, Desk
    from sealtrail.crewai import instrument
    from sealtrail.crewai.scripted import call
    from sealtrail.policy import Policy

    with Desk() as desk:
        crew = desk.crew([call("refund", amount=900), "done"])
        instrument(crew, sys.argv[1], policy=Policy(ASK), name="claims").kickoff()
        print("paid", desk.paid)
"""
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a breach of the CSP, or a dialog."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        yield page
    assert not faults


@pytest.fixture
def trail(path):
    with Trail(path) as opened:
        opened.ready()
        yield opened


@pytest.fixture
def server(trail, path):
    with serving(path) as running:
        yield running


def go(page, server, section):
    page.goto(f"{server.origin}{section}?token={server.token}")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_a_waiting_crew_is_approved_by_a_click_and_finishes(page, expect, server, trail, path):
    page.goto(server.origin)
    page.get_by_label("Your token").fill(Tokens(trail).add("finance lead"))
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Approvals").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    with start_python(CREW, path, Path(__file__).parents[1]) as crew:
        try:
            expect(page.locator(".arguments")).to_contain_text("900", timeout=200_000)
            assert not list(trail.query("tool.start"))
            button(page, "Approve").click()
            expect(page.locator("output")).to_have_text(
                "Approved by finance lead. The call ran and finished."
            )
            assert "paid [900.0]" in crew.communicate(timeout=200)[0]
        finally:
            crew.kill()
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="claims").click()
    page.locator("details.tool summary").click()
    expect(page.locator("details.tool")).to_contain_text("Approved by finance lead")
    expect(page.locator("details.tool")).to_contain_text("paid 900")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download bundle").click()
    assert sealtrail("verify", download.value.path()).returncode == 0


def test_the_inbox_never_moves_what_is_in_use(page, expect, server, trail, ask):
    first, second = ask(trail, order="A"), ask(trail, order="B")
    page.set_viewport_size({"width": 1280, "height": 1400})  # So that no click scrolls.
    go(page, server, "/approvals")
    card = page.locator(f"#request-{second.id}")
    card.get_by_label("Note").fill("half a thou")
    place = button(card, "Approve").bounding_box()
    gate.answer(trail, first.id, True)
    third = ask(trail, order="C")
    expect(page.locator(f"#request-{first.id}")).to_contain_text("Approved by")
    expect(page.locator(f"#request-{third.id}")).to_be_visible()
    assert button(card, "Approve").bounding_box() == place
    page.keyboard.type("ght")
    expect(card.get_by_label("Note")).to_have_value("half a thought")

    button(card, "Approve").dblclick()
    expect(card.locator("output")).to_contain_text("Approved")
    assert button(card, "Approve").bounding_box() == place
    assert [each.id for each in gate.pending(trail)] == [third.id]


def test_by_keyboard_at_phone_width(page, expect, server, trail, ask):
    ask(trail)
    page.set_viewport_size(PHONE)
    go(page, server, "/approvals")
    for key in ("Tab", "Enter", *["Tab"] * 6):  # By the skip link, past the tabs, to the note.
        page.keyboard.press(key)
    expect(page.get_by_label("Note")).to_be_focused()
    page.keyboard.type("No\n")  # Enter in the note answers nothing.
    page.keyboard.type("t now")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_contain_text("Rejected")
    assert [each.content for each in trail.query("approval.answer")] == [{"reason": "Not now"}]


def test_runs_appear_live_but_not_under_the_pointer(page, expect, server, trail, path):
    go(page, server, "/runs")
    page.get_by_label("Name").fill("typing")
    with trail.run("first"):
        pass
    page.get_by_role("link", name="first").hover()
    with trail.run("second"):
        pass
    expect(page.locator("#toast")).to_contain_text("new activity")
    assert page.locator("tbody tr").count() == 1
    page.mouse.move(0, 0)
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Name")).to_have_value("typing")

    tamper(path, "UPDATE records SET actor = 'x' WHERE idx = 1")
    expect(page.locator("#badge")).to_contain_text("Tampered")
    server.process.terminate()
    expect(page.locator("#badge")).to_have_text("Offline")


def test_a_long_figure_stays_on_one_line(page, server, trail):
    meta = {"input_tokens": 999_000, "output_tokens": 1, "cost_micro_usd": 960}
    with trail.run():
        trail.log("model.call", name="priced", meta=meta)
        trail.log("model.call", name="unpriced", meta={"input_tokens": 1, "output_tokens": 1})
    go(page, server, "/runs/last")
    for width in (1200, 1000, PHONE["width"]):
        page.set_viewport_size({**PHONE, "width": width})
        heights = {each.bounding_box()["height"] for each in page.locator(".figure b").all()}
        assert len(heights) == 1
    assert "$0.00096+" in page.locator(".figures").inner_text()


def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(page, path, ask, tmp_path):
    sample = write_sample(path, pace=0)
    with Trail(path) as trail:
        ask(trail, long="x" * 500, **HOSTILE)
        Memory(trail).save(HOSTILE["html"], HOSTILE["html"], id="m")
        gate.stop(trail, HOSTILE["html"])
    sealtrail("report", path, "-o", report := tmp_path / "report.html")
    sections = f"/ /runs /runs/{sample.hostile} /records/60 /approvals /decisions /search /limits"
    sections += " /memory /memory/m /integrity /stop /policies"
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size(PHONE)
    with serving(path) as server:
        page.goto(server.address)
        base = page.url.rstrip("/")
        for address in [*(base + section for section in sections.split()), report.as_uri()]:
            page.goto(address)
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], address
            assert page.title().endswith("sealtrail")
    assert [url for url in fetched if not url.startswith(server.origin)] == [report.as_uri()]

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).color"))
    assert len(colours) == 2


def test_a_long_search_goes_on_by_itself(page, expect, server, trail):
    for index in range(30_000):
        trail.log("note", "needle" if index % 10_000 == 5 else "hay " * 200, wait=False)
    trail.flush()
    go(page, server, "/search")
    page.get_by_label("Text").fill("NEEDLE")
    page.keyboard.press("Enter")
    expect(page.locator("#reach")).to_contain_text("to the first of 30,000 records")
    expect(page.locator("tbody td:first-child")).to_have_text(["#20005", "#10005", "#5"])


@contextmanager
def neighbour(body):
    """Another server on this host, which keeps the headers that it is sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{other.server_port}/", heard
        other.shutdown()


def test_another_port_gets_no_cookie_and_can_only_link(page, expect, server, trail):
    page.goto(server.address)
    base = page.url
    assert server.token not in base
    body = f"""<a href="{server.origin}/limits">plain</a> <a href="{server.address}">printed</a>
        <form method="post" action="{base}stop"><button>post</button></form>"""
    with neighbour(body) as (address, heard):
        page.evaluate("address => location.assign(address)", address)
        button(page, "post").click()
        expect(page.locator("body")).to_contain_text("other sites are refused")
        for start in (address, address.replace("127.0.0.1", "localhost")):
            for text, heading in (("plain", "Limits"), ("printed", "Overview")):
                page.goto(start)
                page.get_by_text(text).click()
                expect(page.locator("h1")).to_have_text(heading)
    assert not gate.stops(trail)
    assert not any(word in "".join(heard) for word in ("Cookie", "/s/", server.token))


def test_the_stop_switch_and_signing_out(page, expect, server, trail):
    page.goto(server.address)
    page.get_by_role("link", name="Stop…").click()
    button(page, "Stop now").click()
    expect(page.get_by_role("link", name="Stopped")).to_be_visible()
    assert [each.agent for each in gate.stops(trail)] == [None]
    button(page, "Resume all").click()
    expect(page.get_by_text("Nothing is stopped")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("Your token")).to_be_visible()


def test_banners_follow_on_a_page_that_is_not_redrawn(page, expect, server, trail):
    go(page, server, "/approvals")
    gate.stop(trail)
    expect(page.get_by_text("The stop switch is on")).to_be_visible()
    gate.resume(trail)
    expect(page.get_by_text("The stop switch is on")).to_be_hidden()


def test_a_click_does_not_end_live_updates(page, expect, server, trail):
    with trail.run():
        trail.log("step", {"thought": "first"})
        go(page, server, "/runs/last")
        page.locator("summary").click()
        trail.log("step", {"thought": "second"})
        expect(page.locator("summary")).to_have_count(2)
    expect(page.locator("details[open] summary")).to_be_focused()


def test_a_slow_write_shows_progress_and_a_failed_one_its_error(page, expect, server, trail, path):
    go(page, server, "/stop")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        button(page, "Stop now").click()
        expect(page.locator("output")).to_contain_text("Still waiting for the trail")
        other.execute("UPDATE head SET note = 'forged'")
        other.execute("COMMIT")
    expect(page.locator("output.bad")).to_contain_text("sealtrail verify")


def test_times_are_shown_and_searched_in_the_readers_zone(browser, expect, server, trail):
    record = trail.log("note", "the parcel left")
    local = f"{record.time.astimezone(ZoneInfo('Asia/Kathmandu')):%F %T}"
    with browser.new_context(timezone_id="Asia/Kathmandu") as context:
        go(page := context.new_page(), server, "/search")
        expect(page.locator("td time")).to_have_text(f"{local} UTC+5:45")
        for typed in (local, f"{local} UTC+5:45"):
            page.get_by_label("Since").fill(typed)
            page.get_by_label("Until").fill(typed)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator("#count")).to_have_text("1 matching record")


def test_a_printed_report_keeps_its_details(page, expect, path, tmp_path):
    write_sample(path, pace=0)
    sealtrail("report", path, "-o", report := tmp_path / "report.html")
    page.goto(report.as_uri())
    result = page.locator(".waterfall .facts").get_by_text("Refunded 249.0", exact=True).first
    expect(result).to_be_hidden()
    page.emulate_media(media="print")
    expect(result).to_be_visible()
