"""Narrowing the dashboard's lists, and what its numbers say."""

import html
import re
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.command import sealtrail
from support.sample import POLICY, tamper, write_sample

from sealtrail import Denied, Gate, Trail, gate
from sealtrail.memory import Memory
from sealtrail.policy import Policy
from sealtrail.web import metrics, pages
from sealtrail.web.app import _PAGES
from sealtrail.web.report import make_report


@pytest.fixture
def trail(path):
    with Trail(path) as opened:
        opened.ready()
        yield opened


def words(source):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", source)).split())


def every_page(client, address):
    while address:
        yield (response := client.get(address)).text
        onward = re.search('rel="next" href="([^"]+)"', response.text)
        address = onward and response.url.join(html.unescape(onward[1]))


def export_customers(trail, times, **options):
    guarded = Gate(trail, Policy(POLICY), **options).guard(name="export_customers")(lambda: None)
    for _ in range(times):
        with suppress(Denied):
            guarded()


def test_every_page_refuses_a_parameter_that_it_does_not_know(trail, path, dashboard):
    client = dashboard(path)
    for route in _PAGES:
        response = client.get(f"{route}?agnet=x")
        assert (response.status_code, "<code>agnet</code>" in response.text) == (400, True), route
    for address in ("/runs?status=failed&status=paused", "/decisions?outcome=denyed"):
        assert client.get(address).status_code == 400


def test_runs_and_decisions_are_narrowed(location, dashboard):
    sample = write_sample(location, pace=0)
    client = dashboard(location)
    with Trail(location) as trail:
        day = f"{next(trail.query(run=sample.failed)).time:%F}"
    for query, run, name in [
        ("rule=no-export", sample.refunds, "export_customers"),
        ("tool=refund&outcome=deny", sample.refunds, "refund"),
        (f"agent=Billing&rule=no-purge&day={day}", sample.failed, "purge_accounts"),
    ]:
        assert re.findall(
            'class="strong" href="/runs/(.*?)"', client.get(f"/runs?{query}").text
        ) == [run]
        decided = client.get(f"/decisions?{query}").text
        assert re.findall('class="strong" href="/records/.*?>(.*?)<', decided) == [name]
    assert "No run was found" in client.get("/runs?day=2001-02-03").text
    assert "No such decision" in client.get("/decisions?until=2001-02-03").text


def test_a_time_that_a_page_shows_finds_its_record(trail, path, dashboard):
    trail.log("note", "the parcel left")
    client = dashboard(path)
    shown = re.search("<time [^>]*>(.*?)<", client.get("/search").text)[1]
    for time in (shown, shown[:19], shown[:16]):
        assert "parcel" in client.get("/search", params={"since": time, "until": time}).text
    assert (
        "parcel"
        not in client.get("/search", params={"until": shown[:19], "zone": "Asia/Tokyo"}).text
    )
    assert client.get("/search?since=today&zone=../etc").status_code == 400


def test_search_counts_all_matches_and_shows_where_each_is(trail, path, dashboard, monkeypatch):
    monkeypatch.setattr("sealtrail.web.search.SECONDS", 3600)
    for number in range(60):
        trail.log("note", {"before": "x" * 500, "order": 481200 + number}, wait=False)
    trail.flush()
    client = dashboard(path)
    found = list(every_page(client, "/search?q=4812"))
    assert [">60 matching records<" in page for page in found] == [True] * 3
    assert "<mark>4812</mark>59" in found[0]
    monkeypatch.setattr(pages, "COUNTED", 10)
    assert "At least 35 matching records" in client.get("/search?q=4812").text


@pytest.mark.parametrize("query", ["q=parcel", "order=important", ""])
def test_every_memory_can_be_reached(trail, path, dashboard, query):
    Memory(trail).save_many([f"parcel number{n}" for n in range(60)])
    found = re.findall(r"number(\d+)", "".join(every_page(dashboard(path), f"/memory?{query}")))
    assert sorted(map(int, found)) == list(range(60))


def test_shadow_denials_are_counted_and_listed_apart(trail, path, dashboard):
    with trail.run():
        export_customers(trail, 2)
        export_customers(trail, 7, shadow=True)
    client = dashboard(path)
    for page in (client.get("/").text, client.get("/runs/last").text, make_report(trail).html):
        assert "Denied 2 by the gate" in words(page)
        assert "Would deny 7" in words(page)
    for outcome, rows in (("deny", 2), ("would_deny", 7)):
        assert client.get(f"/decisions?outcome={outcome}").text.count("export_customers") == rows


def test_a_decision_leads_to_its_rules_line_and_how_often_it_matched(trail, path, dashboard):
    export_customers(trail, 3)
    client = dashboard(path)
    address, anchor = re.search(
        'href="(/policies/.*?)#(.*?)"', client.get("/decisions").text
    ).groups()
    rule = client.get(address).text.partition(f'id="{anchor}"')[2].partition("</section>")[0]
    line = POLICY.split("\n").index('@id("no-export") @reason("Customer data stays here")') + 1
    assert f'<ol start="{line}">' in rule
    assert 'no-export 3 denied @id("no-export")' in words(rule)


def test_a_runs_report_has_the_policies_that_judged_it(trail):
    runs = []
    for edition in range(7):
        with trail.run() as run:
            Gate(trail, Policy(f"// edition {edition}{POLICY}")).guard(name="pay")(lambda: None)()
        runs.append(run.id)
    assert re.findall(r"// edition (\d)", make_report(trail, runs[1]).html) == ["1"]


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name.removeprefix("sealtrail_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_tell_decisions_requests_limits_cost_and_integrity(
    trail, path, dashboard, ask, reaches
):
    export_customers(trail, 3)
    Gate(trail, Policy(POLICY)).guard(name="refund")(lambda amount: None)(50)
    ask(trail)
    gate.stop(trail, "Support")
    trail.log("model.call", name='m"\n', meta={"input_tokens": 7, "cost_micro_usd": 250_000})
    reaches(client := dashboard(path), "intact")
    expected = {
        ("decisions_total", "deny"): 3,
        ("decisions_total", "flag"): 0,
        ("rule_matches_total", "deny", "no-export"): 3,
        ("tokens_total", 'm"\n', "input"): 7,
        ("cost_dollars_total", 'm"\n'): 0.25,
        ("limit_used_ratio", "daily-refunds"): 0.01,
        ("waiting_requests",): 1,
        ("stops",): 1,
        ("integrity", "intact"): 1,
    }
    found = scrape(client)
    assert {key: found[key] for key in expected} == expected
    assert found["oldest_request_age_seconds",] > 0
    tamper(path, "DELETE FROM head")
    assert scrape(client)["integrity", "tampered"] == 1


def test_made_up_names_add_no_series_past_the_bound(trail, path, dashboard, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_VALUES", 6)
    client = dashboard(path)
    for prefix, rest in (("z", 14), ("a", 34)):
        for number in range(20):
            trail.log("model.call", name=f"{prefix}{number}", meta={"input_tokens": 1}, wait=False)
        trail.flush()
        read = {key[1]: value for key, value in scrape(client).items() if key[-1] == "input"}
        assert (len(read), read["(other)"]) == (7, rest)


def test_the_policy_page_says_which_text_is_in_force(trail, path, dashboard):
    first, second = Policy(POLICY), Policy(f"// tightened{POLICY}")
    for policy, by in ((first, "ada"), (second, "ben")):
        gate.publish(trail, "billing", policy, by=by)
    client = dashboard(path)
    in_force = words(client.get("/policies").text).partition("History")[0]
    assert ("published by ben" in in_force, "published by ada" in in_force) == (True, False)
    said = [words(client.get(f"/policies/{each.digest}").text) for each in (first, second)]
    assert ["In force as billing" in each for each in said] == [False, True]


def test_a_denied_model_call_is_shown_with_its_reasons(trail, path, dashboard):
    meta = {"action": "model", "policy": "budget", "why": ["`iban` was read only in <mail>"]}
    with trail.run() as run:
        trail.queue(trail.draft("decision", name="gpt-4o", outcome="deny", meta=meta))
    page = dashboard(path).get(f"/runs/{run.id}").text
    for source in (page, make_report(trail).html):
        assert "model gpt-4o denied" in words(source)
        assert "<code>iban</code> was read only in &lt;mail&gt;" in source
    shown = sealtrail("show", path).stdout
    assert re.search(r"model gpt-4o\s+denied \[budget\]\s+because `iban`", shown)
    assert "TOOL" not in sealtrail("inspect", path).stdout
