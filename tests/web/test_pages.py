import html
import random
import re
import shutil
import threading
import time
from hashlib import sha256

import pytest
from support.sample import HOSTILE, tamper, write_sample
from support.stores import sql

from sealtrail import Trail, evidence, gate
from sealtrail.memory import Memory
from sealtrail.store import COLUMNS, ConnectionLost
from sealtrail.trail.record import BODY, DIGEST, LEAF, SALT, seal_entry
from sealtrail.web import pages, search, watch

SECTIONS = ["/", "/runs", "/approvals", "/decisions", "/search", "/limits", "/memory", "/stop"]
SECTIONS += ["/integrity"]
GREEN = 'data-status="intact"'


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def link(response, pattern):
    found = re.search(rf'{pattern} href="([^"]+)"', response.text)
    return found and str(response.url.join(html.unescape(found[1])))


@pytest.mark.parametrize("capture", ["full", "metadata"])
def test_every_link_leads_to_a_page_where_text_stays_text(location, dashboard, ask, capture):
    write_sample(location, capture, pace=0)
    with Trail(location) as trail:
        ask(trail, **HOSTILE)
        Memory(trail).save(HOSTILE["html"], HOSTILE["bidi"], [HOSTILE["html"]], id="a/b?c")
    client, seen, left = dashboard(location), {"/"}, ["/"]
    client.headers["X-Live"] = "1"
    while left:
        response = client.get(left.pop())
        assert response.status_code == 200, response.url
        if "html" in response.headers["content-type"]:
            assert not re.search('<img|<script>|[\x1b\u202e\u200b]| style="', response.text)
            for found in re.findall('<a [^>]*href="([/?][^"]*)"', response.text):
                address = response.url.join(html.unescape(found)).raw_path.decode()
                # Every seventh record is enough.
                skipped = (index := re.fullmatch(r"/records/(\d+)", address)) and int(index[1]) % 7
                if address not in seen and not skipped:
                    seen.add(address)
                    left.append(address)
    assert {"runs", "policies", "bundles", "memory"} <= {each.split("/")[1] for each in seen}


def test_an_empty_trail_has_every_page(trail, location, dashboard):
    trail.ready()
    client = dashboard(location)
    assert {client.get(section).status_code for section in SECTIONS} == {200}
    assert "No run yet" in client.get("/").text


def test_what_a_run_did_is_shown(path, dashboard, tmp_path):
    sample = write_sample(path, pace=0)
    client = dashboard(path)
    run = words(client.get(f"/runs/{sample.refunds[:6]}"))
    for said in ("Customer data stays here no-export", '"amount": 1800', "Refunded 249.0"):
        assert said in run
    assert "749 of 5,000 in amount per day" in words(client.get("/limits"))
    listed = client.get("/runs", params={"name": "refunds", "meta": "env=prod, ticket=4812"}).text
    assert sample.refunds in listed
    assert sample.unfinished not in listed
    review = words(client.get("/decisions"))
    assert "send_email" in review
    assert "lookup_order" not in review
    (saved := tmp_path / "run.json").write_bytes(client.get(f"/bundles/{sample.refunds}").content)
    assert evidence.verify_file(saved)


def test_no_spelling_of_no_puts_content_in_a_bundle(trail, location, dashboard):
    with trail.run():
        trail.log("note", "private")
    client = dashboard(location)
    assert "private" in client.get("/bundles/last").text
    for word, status in {"no": 200, "No": 200, "false": 400, "0": 400}.items():
        response = client.get("/bundles/last", params={"content": word})
        assert (response.status_code, "private" in response.text) == (status, False)


def test_mistakes_get_a_page_that_names_them(trail, location, dashboard):
    trail.log("note", "x")
    client = dashboard(location)
    for address, status, said in [
        ("/runs/nothing", 404, "no run 'nothing'"),
        ("/records/5", 404, "no record 5"),
        ("/records/-1", 400, "number of a record"),
        (f"/search?before={'9' * 30}", 400, "number of a record"),
        ("/search?since=whenever", 400, "whenever"),
        ("/runs?meta=prod", 400, "KEY=VALUE"),
        ("/runs?status=odd", 400, "one of finished"),
        ("/memory/none", 404, "no memory"),
        ("/policies/none", 404, "not in this trail"),
        ("/search?q=%00%ff&kind=%00", 200, "Nothing was found"),
        ("/memory?q=%22%00&tag=%00", 200, "No memory"),
    ]:
        response = client.get(address)
        assert (response.status_code, said in words(response)) == (status, True), address


def test_search_goes_on_from_where_it_stopped(trail, location, dashboard, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "_STRIDE", 100)
    monkeypatch.setattr(pages, "ROWS", 4)
    chosen = sorted(random.Random(5).sample(range(300), 15), reverse=True)
    for index in range(500):
        trail.log("note", "a Needle" if index in chosen else "hay", wait=False)
    trail.flush()
    client, address, found = dashboard(location), "/search?q=needle", []
    assert "through 100 of 500 records, as far as #400" in words(client.get(address))
    while address:
        response = client.get(address)
        found += map(int, re.findall(r'"/records/(\d+)"', response.text))
        address = link(response, 'rel="next"')
    assert found == chosen
    assert "to the first of 500 records" in words(response)


@pytest.mark.parametrize("limit", [("RUN_RECORDS", 4), ("RUN_BYTES", 100), ("RUN_BYTES", 1)])
def test_a_long_run_is_paged_both_ways(trail, location, dashboard, monkeypatch, limit):
    monkeypatch.setattr(pages, *limit)
    with trail.run("long"):
        for number in range(10):
            trail.log("step", {"thought": f"thought-{number}"}, wait=False)
    client = dashboard(location)
    for address, way in (("/runs/last", "next"), ("/runs/last?before=end", "prev")):
        seen = []
        while address:
            response = client.get(address)
            seen += set(re.findall(r"thought-(\d)", response.text))
            address = link(response, f'rel="{way}"')
        assert sorted(seen) == list("0123456789")


def test_memories_are_found_with_their_history(trail, location, dashboard):
    memory = Memory(trail)
    item = memory.save("Prefers short answers", agent="writer", tags=["style"])
    memory.save("Lives in Lisbon", agent="planner")
    with trail.run("reply"):
        memory.acting_as("editor").search("short")
    client = dashboard(location)
    for query in ("q=preferences", "agent=writer", "tag=style&order=important"):
        found = words(client.get(f"/memory?{query}"))
        assert ("short answers" in found, "Lisbon" in found) == (True, False)
    assert re.search("memory.read.*editor.*memory.save", words(client.get(f"/memory/{item.id}")))
    memory.erase(item.id)
    assert "short answers" not in client.get(f"/memory/{item.id}").text


def test_the_inbox_shows_what_will_run_and_takes_one_answer(trail, location, dashboard, ask):
    request = ask(trail, to="acc\u202eount", fake="\\u202e", count="7", password="hunter2hunter2")
    client = dashboard(location)
    inbox = client.get("/approvals")
    assert inbox.text.count('<mark class="unseen">\\u202e</mark>') == 1
    assert 'count "7"' in words(inbox)
    assert "real values of password" in words(inbox)
    assert "hunter2" not in inbox.text
    assert client.get(f"/approvals/{request.id}/approve").status_code == 404
    assert gate.pending(trail)
    client.post(f"/approvals/{request.id}/reject", data={"reason": "Tröp cher"})
    again = client.post(f"/approvals/{request.id}/approve")
    assert (again.status_code, "already rejected by finance lead" in again.text) == (409, True)
    [answer] = trail.query("approval.answer")
    assert (answer.meta["by"], answer.content) == ("finance lead", {"reason": "Tröp cher"})


def test_an_edited_request_is_neither_shown_nor_approved(path, dashboard, ask):
    with Trail(path) as trail:
        request = ask(trail, order="A-1")
    client = dashboard(path)
    tamper(path, "UPDATE records SET body = ? WHERE idx = ?", b'{"content":"B-2"}', request.index)
    for response in (client.get("/approvals"), client.post(f"/approvals/{request.id}/approve")):
        assert response.status_code == 409
        assert "B-2" not in response.text
        assert GREEN not in response.text


def test_the_stop_switch(trail, location, dashboard):
    trail.ready()
    client = dashboard(location)
    assert "Check the spelling" in client.post("/stop", data={"agent": "Biling"}).text
    assert [(each.agent, each.by) for each in gate.stops(trail)] == [("Biling", "finance lead")]
    assert "The stop switch is on" in client.get("/runs").text
    assert "Nothing is stopped" in client.post("/resume", data={"agent": "Biling"}).text


def test_a_misplaced_agent_does_not_resume_them_all(trail, location, dashboard):
    trail.ready()
    client = dashboard(location)
    client.post("/stop")
    assert client.post("/resume", data={"agnet": "Billing"}).status_code == 400
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # As `curl -d` sends anything.
    for body in ('{"agent": "Billing"}', "Billing", "agent=Billing&agent="):
        assert client.post("/resume", content=body, headers=form).status_code == 400
    assert client.post("/resume?agent=Billing").status_code == 400
    assert len(gate.stops(trail)) == 1


def test_without_the_key_it_reads_and_says_why_it_cannot_answer(
    trail, location, dashboard, ask, reaches, monkeypatch, tmp_path
):
    request, signer = ask(trail), trail.checkpoint().signer
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "elsewhere"))
    reaches(dashboard(location), "untrusted")
    reaches(client := dashboard(location, key=[signer]), "intact")
    assert re.search(
        "does not hold the trail.s signing key.*refund", words(client.get("/approvals"))
    )
    assert client.post(f"/approvals/{request.id}/approve").status_code == 403
    assert not (tmp_path / "elsewhere").exists()


def test_later_tampering_is_noticed_unasked(trail, location, dashboard, reaches, monkeypatch):
    monkeypatch.setattr(watch, "SMALL", 0)
    monkeypatch.setattr(watch, "_LEAST_REST", 0.05)
    monkeypatch.setattr(watch, "_REST_PER_SECOND_OF_WORK", 0)
    for number in range(5):
        trail.log("note", number)
    reaches(client := dashboard(location), "intact")
    sql(location, "UPDATE records SET actor = 'x' WHERE idx = 2")
    reaches(client, "tampered")
    sql(location, "UPDATE records SET actor = '' WHERE idx = 2")
    reaches(client, "intact")
    assert "This server saw damage" in client.get("/integrity").text


def test_between_checks_the_status_claims_no_more_than_it_knows(
    path, dashboard, reaches, monkeypatch, tmp_path
):
    monkeypatch.setattr(watch, "SMALL", 0)
    monkeypatch.setattr(watch, "_LEAST_REST", 3600)
    with Trail(path) as trail:
        trail.log("note", 1)
        reaches(client := dashboard(path), "intact")
        trail.log("note", 2)
    assert re.search(r"1 record at [\d:]+ UTC, 1 newer unchecked", words(client.get("/")))
    tamper(path, "UPDATE records SET name = 'x' WHERE idx = 1")
    assert 'data-status="tampered"' in client.get("/search").text


@pytest.fixture
def rare_checks(monkeypatch):
    """As on a large trail. Gives a list that grows with each whole check."""
    monkeypatch.setattr(watch, "SMALL", 0)
    monkeypatch.setattr(watch, "_LEAST_REST", 0.05)
    monkeypatch.setattr(watch, "_REST_PER_SECOND_OF_WORK", 10**15)
    checks, verify = [], Trail.verify
    monkeypatch.setattr(Trail, "verify", lambda *given: checks.append(1) or verify(*given))
    return checks


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_new_records_are_proved_without_a_whole_check(
    trail, location, dashboard, reaches, rare_checks
):
    trail.log("note")
    reaches(client := dashboard(location), "intact")
    for _ in range(300):
        trail.log("note", "new", wait=False)
    trail.flush()
    eventually(lambda: "UTC, 300 proved since<" in client.get("/status").json()["badge"])
    assert len(rare_checks) == 1


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE records SET actor = 'x' WHERE idx = 2",
        "UPDATE records SET salt = x'', body = x'' WHERE idx = 2",
        "DELETE FROM records WHERE idx = 2",
    ],
)
def test_damage_to_a_new_record_is_noticed_unasked(
    path, dashboard, reaches, rare_checks, monkeypatch, edit
):
    turn, follow = threading.Lock(), watch.Watch._follow

    def in_turn(self):
        with turn:
            return follow(self)

    monkeypatch.setattr(watch.Watch, "_follow", in_turn)
    with Trail(path) as trail:
        trail.log("note")
        reaches(client := dashboard(path), "intact")
        with turn:
            for number in range(40):
                trail.log("note", number)
            tamper(path, edit)
    reaches(client, "tampered")


def test_a_page_proves_what_it_shows(path, dashboard, reaches, rare_checks):
    with Trail(path) as trail:
        row = list(trail.log("note", actor="Billing").row)
        for _ in range(3):
            trail.log("other")
    reaches(client := dashboard(path), "intact")
    row[8] = "Nobody"
    tamper(
        path, "UPDATE records SET actor = ?, leaf = ? WHERE idx = 0", row[8], seal_entry(row[:LEAF])
    )
    assert 'data-status="tampered"' in client.get("/search?kind=note").text


def test_the_arguments_beside_a_decision_are_proved(path, dashboard, reaches, rare_checks):
    with Trail(path) as trail:
        for index in range(128):  # A stored node hides record 64 from the proof of record 63.
            kind = {63: "decision", 64: "tool.start"}.get(index, "other")
            trail.queue(trail.draft(kind, {"amount": 900}, outcome="flag", meta={"action": "tool"}))
        row = list(trail.get(64).row)
    reaches(client := dashboard(path), "intact")
    row[BODY] = row[BODY].replace(b"900", b"9")
    row[DIGEST] = sha256(row[SALT] + row[BODY]).digest()
    forged = row[BODY], row[DIGEST], seal_entry(row[:LEAF])
    tamper(path, "UPDATE records SET body = ?, digest = ?, leaf = ? WHERE idx = 64", *forged)
    assert GREEN not in client.get("/decisions").text


def test_the_list_of_runs_does_not_look_through_a_long_one(trail, location, dashboard, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "_STRIDE", 5)
    with trail.run("long"):
        for _ in range(20):
            trail.log("note", wait=False)
    assert "long" in words(dashboard(location).get("/runs"))


def test_pages_do_not_wait_for_a_database_that_is_known_to_be_down(
    path, dashboard, reaches, rare_checks, monkeypatch
):
    with Trail(path) as trail:
        trail.log("note")
    reaches(client := dashboard(path), "intact")
    readers = []

    def down():
        readers.append(threading.current_thread().name)
        raise ConnectionLost("The database does not answer.")

    with monkeypatch.context() as outage:
        outage.setattr(client.app.state.trail.store, "reading", down)
        for address in ("/", "/runs", "/approvals"):
            response = client.get(address)
            assert (response.status_code, GREEN in response.text) == (503, False)
        assert client.get("/status").json()["integrity"] == "missing"
        assert len([name for name in readers if name != "sealtrail-watch"]) <= 1
    reaches(client, "intact")
    assert client.get("/").status_code == 200


def test_the_overview_of_a_trail_without_runs_shows_its_records(trail, location, dashboard):
    trail.log("tool.end", "Refunded 19.99", name="refund")
    assert "Refunded 19.99" in dashboard(location).get("/").text


def test_a_trail_that_goes_back_or_away_is_not_intact(path, dashboard, reaches, tmp_path):
    with Trail(path) as trail:
        trail.log("note", 1)
    shutil.copy(path, tmp_path / "older.db")
    with Trail(path) as trail:
        trail.log("note", 2)
    reaches(client := dashboard(path), "intact")
    (tmp_path / "older.db").replace(path)
    assert 'data-status="tampered"' in client.get("/").text
    (tmp_path / "junk").write_text("not a database" * 100)
    (tmp_path / "junk").replace(path)
    assert 'data-status="tampered"' in client.get("/").text
    path.unlink()
    gone = client.get("/")
    assert (gone.status_code, GREEN in gone.text) == (409, False)


def test_no_damage_gives_a_crash_or_a_green_badge(path, dashboard, ask, reaches, tmp_path):
    sample = write_sample(path, pace=0)
    with Trail(path) as trail:
        ask(trail)
        Memory(trail).save("A fact")
        size = trail.size
    chance = random.Random(7)
    values = ["'x'", "-7", "9e99", "x'ff'", "NULL", "'[]'", "4611686018427387904", "'{\"by\":[]}'"]
    edits = ["DELETE FROM head", "DELETE FROM state", "DELETE FROM tree", "DROP INDEX by_run"]
    edits += ["DELETE FROM records", "DELETE FROM records WHERE kind = 'run.start'"]
    edits += [
        f"UPDATE records SET {column} = {chance.choice(values)} WHERE idx % 5 = {place % 5}"
        for place, column in enumerate(list(COLUMNS)[1:])
    ]
    for number, edit in enumerate(edits):
        sql(copy := shutil.copy(path, tmp_path / f"{number}.db"), edit)
        reaches(client := dashboard(copy), "tampered")
        client.headers["X-Live"] = "1"
        more = [f"/runs/{sample.refunds}", f"/bundles/{sample.failed}", f"/records/{size - 1}"]
        for address in [*SECTIONS, *more]:
            response = client.get(address)
            assert response.status_code < 500, (edit, address)
            assert GREEN not in response.text


def test_a_very_long_task_says_that_it_is_counted_in_part(path, dashboard, monkeypatch):
    monkeypatch.setattr("sealtrail.views.tree.LONG_RUN", 1000)
    with Trail(path) as trail, trail.run():
        trail.log("task.start", task="t")
        for _ in range(1500):
            trail.log("model.call", task="t", meta={"input_tokens": 10}, wait=False)
    client = dashboard(path)
    quick, exact = (client.get(f"/runs/last{query}").text for query in ("", "?count=all"))
    assert ("≥12,480<" in quick, 'href="?count=all"' in quick) == (True, True)
    assert ('tokens">15,000<' in exact, "≥" in exact) == (True, False)
