import json
import random
import threading
import time
from itertools import islice

import pytest
from support.gating import APPROVE, gate_with
from support.sample import POLICY, log_oddities, tamper, write_sample

from sealtrail import Denied, Gate, Trail
from sealtrail.errors import BadInput
from sealtrail.gate import ApprovalPending, Call, answer
from sealtrail.policy import Policy
from sealtrail.store import Session
from sealtrail.store.sqlite_session import SqliteSession
from sealtrail.views import (
    NoSuchRun,
    Selection,
    as_data,
    find_run,
    follow,
    get_run,
    list_decisions,
    list_records,
    list_runs,
    list_tasks,
    overview,
    parse_time,
    run_tree,
    usage,
)
from sealtrail.views.words import duration, gist


@pytest.fixture
def sample(location):
    return write_sample(location, pace=0)


def ids(page):
    return [item.id for item in page.items]


def test_a_run_is_found_by_id_prefix_or_last(trail, sample):
    assert find_run(trail, sample.failed) == sample.failed
    assert find_run(trail, f" {sample.failed[:9].upper()} ") == sample.failed
    assert find_run(trail, "last") == sample.unfinished
    for run in ("job-1", "job-10", "job-2", "Job%"):
        trail.log("note", run=run)
    assert [find_run(trail, typed) for typed in ("job-1", "Job")] == ["job-1", "Job%"]
    with pytest.raises(NoSuchRun, match="job-1, job-10, job-2"):
        find_run(trail, "job")
    for typed in ("", "%", "zz", "\0", "\udcff"):
        with pytest.raises(NoSuchRun, match="There is no run"):
            find_run(trail, typed)


def test_runs_are_listed_filtered_and_paged(trail, sample):
    newest_first = [sample.unfinished, sample.hostile, sample.failed, sample.refunds]
    first = list_runs(trail, limit=3)
    rest = list_runs(trail, limit=3, before=first.before)
    assert (ids(first) + ids(rest), rest.before) == (newest_first, None)
    assert [run.status for run in first.items] == ["unfinished", "finished", "failed"]
    assert ids(list_runs(trail, start=first.before)) == newest_first[:3]
    assert ids(list_runs(trail, name="refunds")) == [sample.unfinished, sample.refunds]
    assert ids(list_runs(trail, name="refunds", status="finished")) == [sample.refunds]
    assert ids(list_runs(trail, status="failed")) == [sample.failed]
    assert ids(list_runs(trail, status="unfinished")) == [sample.unfinished]
    assert ids(list_runs(trail, metadata={"env": "prod", "ticket": "4812"})) == [sample.refunds]
    assert ids(list_runs(trail, since=first.items[1].started)) == newest_first[:2]
    assert not list_runs(trail, status="unfinished", until=parse_time("1h")).items
    with trail.run(metadata={"team": {"paid": True}}) as nested:
        pass
    assert ids(list_runs(trail, metadata={"team.paid": "true"})) == [nested.id]
    with pytest.raises(BadInput, match="finished, failed"):
        list_runs(trail, status="ok")


def test_a_runs_figures_agree_with_its_records(trail, sample):
    trail.annotate(get_run(trail, sample.refunds).start.index, "A note after its end")
    for run in list_runs(trail).items:
        summary = trail.summary(run.id)
        assert run.stats == {name: summary[name] for name in run.stats}
        assert run.records == sum(record.seq is not None for record in trail.query(run=run.id))
        tree = run_tree(trail, run.id)
        assert sum(node.tokens for node in tree.nodes) == run.stats["tokens"] > 0
        assert not tree.altered
    assert get_run(trail, sample.refunds).status == "finished"


def test_the_tree_nests_delegation_calls_and_approvals(trail, sample):
    tree = run_tree(trail, sample.refunds)
    shape = [(d, n.name, n.status) for d, n in tree.walk() if n.type not in ("step", "model")]
    assert shape == [
        (0, "triage", "finished"),
        (1, "lookup_order", "finished"),
        (1, "export_customers", "denied"),
        (0, "resolve", "finished"),
        (1, "Delegate work to coworker", "finished"),
        (2, "resolve", "finished"),
        (3, "refund", "finished"),
        (4, "refund", "approved"),
        (3, "refund", "denied"),
        (4, "refund", "rejected"),
        (1, "send_email", "finished"),
    ]
    paid = next(node for _, node in tree.walk() if node.name == "refund")
    assert (paid.decision.policy, paid.decision.by) == ("big-refund", "finance lead")
    assert (paid.decision.args["amount"], paid.end.content) == (249.0, "Refunded 249.0")
    assert [node.status for node in run_tree(trail, sample.failed).nodes] == ["finished", "denied"]
    assert [f.kind for f in run_tree(trail, sample.unfinished).findings] == ["unknown_outcome"] * 2


def test_an_answer_from_another_process_shows_in_the_tree(trail, location):
    with trail.run() as run:
        call = Call("tool", "Billing", "refund", {"amount": 500}, run=run, key="first")
        with pytest.raises(ApprovalPending) as waiting:
            Gate(trail, Policy(POLICY)).admit(call, wait=False)
    assert [node.status for _, node in run_tree(trail, run.id).walk()] == ["waiting", "waiting"]
    with Trail(location) as other:
        answer(other, waiting.value.request.id, False, by="operator")
    assert run_tree(trail, run.id).nodes[0].children[0].status == "rejected"


def test_a_long_run_is_read_in_parts_that_say_so(trail, sample):
    parts = [run_tree(trail, sample.refunds, limit=5)]
    assert (parts[0].earlier, parts[0].nodes[0].status) == (False, "finished")
    while parts[-1].next_start is not None:
        parts.append(run_tree(trail, sample.refunds, limit=5, start=parts[-1].next_start))
    assert sum(part.shown for part in parts) == parts[0].run.records
    assert all(part.earlier for part in parts[1:])
    assert not any(part.altered or part.findings for part in parts)


def outline(tree):
    """What is said of each node, by the index of its last record."""
    said, above = {}, []
    for depth, node in tree.walk():
        above[depth:] = [node.name]
        outcome = node.decision and node.decision.outcome
        facts = tuple(above), node.status, node.tokens, node.duration_us, outcome
        said[node.start.index if node.start else node.decision.record.index] = facts
    return said


@pytest.mark.parametrize("limit", [1, 2, 3, 7])
@pytest.mark.parametrize("reach", [1, 512])
def test_each_part_of_a_run_says_what_the_whole_says(path, limit, reach, monkeypatch):
    monkeypatch.setattr("sealtrail.views.surroundings._FIRST_REACH", reach)
    sample = write_sample(path, pace=0)
    with Trail(path) as trail:
        for run in (sample.refunds, sample.failed, sample.unfinished):
            whole, seen, start = outline(run_tree(trail, run)), {}, 0
            while start is not None:
                part = run_tree(trail, run, limit=limit, start=start)
                assert outline(part).items() <= whole.items(), start
                seen, start = seen | outline(part), part.next_start
            assert seen == whole


def test_a_call_that_starts_where_the_search_ends_keeps_its_approval(path, monkeypatch):
    with Trail(path) as trail:
        gate = gate_with(trail, APPROVE, approver=lambda request: True)
        with trail.run() as run:
            gate.guard(lambda: [trail.log("note") for _ in range(4)], name="work")()
        start, end = trail.query(("tool.start", "tool.end"))
        monkeypatch.setattr("sealtrail.views.surroundings._FIRST_REACH", end.index - start.index)
        part = run_tree(trail, run.id, start=end.index)
    assert [node.type for _, node in part.walk()] == ["tool", "approval"]


def write_nested_work(trail, chance, task=None, depth=0):
    for _ in range(chance.randint(2, 6)):
        trail.log("model.call", task=task, meta={"input_tokens": chance.randint(1, 9)}, wait=False)
        trail.log("model.call", task=task, run="other", meta={"input_tokens": 1000}, wait=False)
        if depth < 3 and chance.random() < 0.6:
            inner = {"task": (name := f"t{chance.random()}"), "name": name, "wait": False}
            trail.log("task.start", meta={"parent_task": task}, **inner)
            write_nested_work(trail, chance, name, depth + 1)
            if chance.random() < 0.9:
                trail.log("task.end", **inner)


def test_a_quick_count_is_exact_or_says_that_it_is_not(path, monkeypatch):
    monkeypatch.setattr("sealtrail.views.surroundings._FIRST_REACH", 2)
    monkeypatch.setattr("sealtrail.views.tree.LONG_RUN", 0)
    monkeypatch.setattr("sealtrail.views.tree.NEARBY", 12)
    with Trail(path) as trail:
        with trail.run() as run:
            write_nested_work(trail, random.Random(20))
        whole = {node.index: node for _, node in run_tree(trail, run.id).walk()}
        start, seen = 0, set()
        while start is not None:
            part = run_tree(trail, run.id, start=start, limit=5, quick=True)
            for _, node in part.walk():
                true = whole[node.index]
                assert node.status == true.status
                assert node.tokens == true.tokens or (
                    node.undercounted and node.tokens < true.tokens
                )
                seen.add((node.continued, node.undercounted))
            start = part.next_start
    assert len(seen) == 4


def test_a_task_with_a_decision_stays_under_the_task_that_started_it(trail):
    with trail.run() as run:
        trail.log("task.start", name="outer", task="a")
        trail.queue(trail.draft("decision", name="inner", task="b", meta={"action": "task"}))
        trail.log("task.start", name="inner", task="b", meta={"parent_task": "a"})
        trail.log("model.call", task="b", meta={"input_tokens": 5, "cost_micro_usd": 70})
    drawn = [(depth, n.name, n.cost_micro_usd) for depth, n in run_tree(trail, run.id).walk()]
    assert drawn == [(0, "outer", 70), (1, "inner", 70), (2, None, 70)]


def test_an_unnamed_task_goes_by_its_description_until_that_is_erased(trail):
    with trail.run() as run:
        trail.log("task.start", {"name": "Call Ada"}, name="task 1", meta={"unnamed": True})
    for name in ("Call Ada", "task 1"):
        assert run_tree(trail, run.id).nodes[0].name == list_tasks(trail).items[0].name == name
        trail.erase(run=run.id)


def test_runs_and_decisions_are_found_by_agent_tool_outcome_and_rule(trail, sample):
    with trail.run("trial") as trial:
        Gate(trail, Policy(POLICY), shadow=True).guard(name="export_customers")(lambda: None)()

    def runs(**filters):
        return {run.id for run in list_runs(trail, **filters).items}

    assert runs(rule="no-export") == {sample.refunds, trial.id}
    assert runs(rule="no-export", outcome="deny") == {sample.refunds}
    assert runs(outcome="would_deny") == {trial.id}
    assert runs(tool="fetch_statement") == {sample.failed}
    assert runs(actor="Support") == {sample.refunds, sample.unfinished}
    assert runs(actor="Support", tool="refund") == runs(rule="export") == set()
    limited = list_decisions(trail, rule="daily-refunds", run=sample.refunds).items
    assert [each.outcome for each in limited] == ["deny", "approve"]


def test_endless_delegation_has_a_bounded_depth(trail):
    with trail.run() as run:
        for n in range(1500):
            trail.log("task.start", task=f"t{n}", meta={"parent_task": f"t{n - 1}"}, wait=False)
    tree = run_tree(trail, run.id)
    depths = [depth for depth, _ in tree.walk()]
    assert (len(depths), max(depths)) == (1500, 23)
    assert json.dumps(as_data(tree))


@pytest.mark.parametrize("long_run", [1, 1000])
def test_tasks_come_with_how_they_ended(trail, sample, monkeypatch, long_run):
    monkeypatch.setattr("sealtrail.views.tasks._LONG_RUN", long_run)
    trail.log("note", "So that the run's records lie around those of others", run=sample.refunds)
    page = list_tasks(trail, run=sample.refunds)
    assert [(task.actor, task.end.content[:8]) for task in page.items] == [
        ("Billing", "One refu"),
        ("Support", "Refunded"),
        ("Support", "Two refu"),
    ]
    assert page.items[0].parent_task == page.items[1].id
    newest = list_tasks(trail, name="triage", limit=1)
    older = list_tasks(trail, name="triage", before=newest.before)
    assert [task.status for task in newest.items + older.items] == ["unfinished", "finished"]


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_pages_of_tasks_hold_each_started_or_denied_one_once(trail, limit):
    chance, wanted = random.Random(limit), []
    for number in range(40):
        meta = chance.choice([None, {"action": "task"}, {"action": "tool"}])
        shadow = meta is not None and chance.random() < 0.3
        if meta:
            meta = {**meta, "shadow": shadow}
            trail.queue(trail.draft("decision", name=str(number), outcome="deny", meta=meta))
        else:
            trail.log("task.start", name=str(number))
        if not meta or (meta["action"] == "task" and not shadow):
            wanted.append(str(number))
    pages = [list_tasks(trail, limit=limit)]
    while pages[-1].before is not None:
        pages.append(list_tasks(trail, limit=limit, before=pages[-1].before))
    assert [task.name for page in pages for task in page.items] == wanted[::-1]


def test_decisions_that_want_a_look_have_their_arguments(trail, sample):
    found = list_decisions(trail, outcome=("flag", "deny"), run=sample.refunds).items
    assert [(each.outcome, each.policy, next(iter(each.args))) for each in found] == [
        ("flag", "outgoing-mail", "to"),
        ("deny", "big-refund", "order"),
        ("deny", "no-export", "format"),
    ]


def test_a_denial_in_shadow_is_not_shown_as_enforced(trail):
    with trail.run() as run:
        for shadow in (True, False):
            gate = Gate(trail, Policy(POLICY), shadow=shadow)
            try:
                gate.guard(name="export_customers")(lambda: "ran")()
            except Denied:
                assert not shadow
    nodes = run_tree(trail, run.id).nodes
    assert [(n.status, n.decision.shadow) for n in nodes] == [("finished", True), ("denied", False)]


def test_usage_by_agent_tool_and_model(trail, sample):
    used = usage(trail, sample.refunds)
    assert [(row.name, row.stats["tool_calls"]) for row in used.agents] == [
        ("Support", 3),
        ("Billing", 1),
    ]
    assert {row.name: row.stats["denied"] for row in used.tools}["export_customers"] == 1
    whole = overview(trail)
    assert (whole.summary["records"], whole.unfinished_runs) == (trail.size, 1)
    assert sum(row.stats["tokens"] for row in whole.usage.agents) == whole.summary["tokens"]


def test_following_gives_each_record_once(trail):
    trail.log("note", 0)
    writer = threading.Thread(target=lambda: [trail.log("note", n) for n in range(1, 30)])
    writer.start()
    seen = [record.content for record in islice(follow(trail, Selection("note"), 1), 29)]
    writer.join()
    assert seen == list(range(1, 30))


@pytest.mark.parametrize("capture", ["full", "metadata"])
def test_no_view_fails_on_whatever_users_log(path, capture):
    with Trail(path, capture) as trail:
        runs = log_oddities(trail, random.Random(7))
        trail.erase(run=runs[0])
        views = [overview(trail), list_runs(trail), list_tasks(trail), list_decisions(trail)]
        trees = [run_tree(trail, run) for run in runs]
        assert json.dumps(as_data(views + trees))
        assert not any(tree.altered for tree in trees)
        assert all(len(gist(record)) <= 241 for record in trail.query())


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE records SET actor = 'Nobody' WHERE kind = 'step'",
        "UPDATE records SET body = CAST('{\"content\":1}' AS BLOB) WHERE kind = 'tool.end'",
        "DELETE FROM records WHERE name = 'export_customers'",
        "DELETE FROM records WHERE kind = 'run.end'",
        "DELETE FROM records WHERE kind = 'run.start'",
    ],
)
def test_the_tree_tells_when_its_run_was_altered(path, edit):
    sample = write_sample(path, pace=0)
    tamper(path, edit)
    with Trail(path, readonly=True) as trail:
        assert run_tree(trail, sample.refunds).altered


def test_views_read_no_more_rows_from_a_longer_trail(path, monkeypatch):
    read = []
    select = SqliteSession.select
    monkeypatch.setattr(SqliteSession, "select", lambda *a: read.extend(rows := select(*a)) or rows)

    def rows_read_after(runs):
        for _ in range(runs):
            with trail.run("batch"):
                for kind in ("task.start", "decision", "step", "task.end"):
                    trail.queue(trail.draft(kind, task="t", outcome="flag"))
        read.clear()
        overview(trail)
        run_tree(trail, find_run(trail, "last"))
        for view in (list_runs, list_tasks, list_decisions, list_records):
            view(trail, limit=5)
        return len(read)

    with Trail(path) as trail:
        assert rows_read_after(130) == rows_read_after(130) > 0


def test_a_run_that_was_silent_for_weeks_is_still_unfinished(path, monkeypatch):
    with Trail(path) as trail:
        (run := trail.run("lost")).start()
        step = trail.log("step", run=run)
        monkeypatch.setattr(Session, "now", lambda _: time.time_ns() // 1000 + 40 * 86_400 * 10**6)
        with trail.run("later"):
            pass
        assert any(trail.query("run.abandon"))
        [found] = list_runs(trail, status="unfinished").items
        assert (found.id, found.stats["steps"], found.last_active) == (run.id, 1, step.time)
        assert not run_tree(trail, run.id).altered
        assert overview(trail).unfinished_runs == 1


def test_durations():
    spans = [None, 40, 1500, 999_999, 59_990_000, 3_725_000_000, 10**11]
    assert list(map(duration, spans)) == ["", "<1ms", "2ms", "1.0s", "1m 00s", "1h 02m", "1d 3h"]
