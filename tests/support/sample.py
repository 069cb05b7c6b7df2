"""A realistic trail, made through the real Gate and Trail, and ways to damage it."""

import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

from sealtrail import Denied, Gate, Provenance, Trail
from sealtrail.gate import Answer, Call, Task
from sealtrail.policy import Policy
from sealtrail.trail import new_id

POLICY = """
@id("work")
permit (principal, action, resource);

@id("big-refund") @approve @reason("Refunds over 100 need a person")
permit (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };

@id("daily-refunds") @limit("5000") @of("amount") @per("day")
permit (principal, action, resource == Tool::"refund");

@id("outgoing-mail") @flag @reason("Mail to customers is reviewed")
permit (principal, action, resource == Tool::"send_email");

@id("no-export") @reason("Customer data stays here")
forbid (principal, action, resource == Tool::"export_customers");

@id("no-purge") @reason("Accounts are never purged by an agent")
forbid (principal, action, resource == Task::"purge_accounts");
"""

HOSTILE = {
    "escape": "\x1b[2J\x1b]0;owned\x07\x1b[31mred\x9b0m\rover",
    "markup": "[bold red]rich[/] [/oops] [link=https://example.com/x]here[/link] :smile:",
    "html": '</td><script>document.title="owned"</script><img src=x onerror=alert(1)>',
    "markdown": "| a | b |\n# Heading\n```\n![x](https://example.com/x.png) www.example.com",
    "formula": '=HYPERLINK("https://example.com/?"&A1,"open")',
    "bidi": "pay \u202e001\u202c to acc\u200bount \U000e0041",
    "wide": "返金を承認しました 🙂 Ünïcödé",
}


def write_sample(location, capture=None, pace=0.002):
    """Write four runs and some loose records. Returns the runs' ids and notable indexes.

    `refunds` has delegation, an approval, a rejection, a flag and a denial; `failed` ends in an
    error; `hostile` has HOSTILE in every field; `unfinished` is the last, and never ends.
    Each model call and tool takes a few times `pace` seconds.
    """
    with Trail(location, capture) as trail:
        crew = _Crew(trail, pace)
        handbook = Provenance("https://example.com/handbook", "Support team", "2026-11-30")
        document = trail.log(
            "document", "Refund within 30 days.", name="handbook", provenance=handbook
        )
        runs = {make.__name__[1:]: make(crew) for make in (_refunds, _failed, _hostile)}
        trail.annotate(document.index, "Checked against the 2026 edition", actor="auditor")
        erased = trail.log("document", "customer@example.com lives at 1 High St", name="address")
        trail.erase(erased.index, reason="request 17")
        return SimpleNamespace(
            **runs, unfinished=_unfinished(crew), document=document.index, erased=erased.index
        )


def log_oddities(trail, random):
    """Log sealtrail's own kinds with every wrong shape of field. Returns the runs' ids."""
    kinds = [f"{what}.{phase}" for what in ("task", "tool") for phase in ("start", "end", "error")]
    kinds += ["step", "model.call", "decision", "approval.request", "approval.answer", "annotation"]
    kinds += ["finding", "tool", "task.other"]
    keys = ["action", "policy", "policies", "reason", "by", "verdict", "duration_us", "shadow"]
    keys += ["input_tokens", "parent_task", "args", "type", "message", "thought", "description"]
    keys += ["claimed_tool", "metadata", "stats"]
    values = [None, "", "tool", "task", "a", -1, 2**52, 2**70, 1.5, True, [], [[1]], {"a": {}}]
    values += ["long " * 400, "\udcff\0", float("nan"), *HOSTILE.values()]

    def fields():
        return {key: random.choice(values) for key in random.sample(keys, 8)}

    def log(run):
        for _ in range(150):
            links = {key: random.choice([None, "a", "b", "c"]) for key in ("task", "call", "name")}
            draft = trail.draft(
                random.choice(kinds if run else [*kinds, "run.start", "run.end"]),
                random.choice([fields(), *random.sample(values, 2)]),
                meta=fields(),
                run=run,
                outcome=random.choice([None, "allow", "deny", "odd"]),
                about=random.choice([None, None, random.randrange(400)]),
                **links,
            )
            trail.queue(draft)

    runs = []
    for _ in range(2):
        with trail.run(metadata=fields()) as run:
            log(run)
            run.result = random.choice(values)
        runs.append(run.id)
    log(None)
    log("made-up")
    return [*runs, "made-up"]


def tamper(path, sql, *parameters):
    """Edit a SQLite trail behind sealtrail's back."""
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute(sql, parameters).rowcount


def _approver(request):
    if request.args["amount"] > 1000:
        return Answer(False, "finance lead", "Needs the signed return form")
    return Answer(True, "finance lead")


class _Crew:
    """Does what a framework's adapter does."""

    def __init__(self, trail, pace):
        self.trail, self.pace = trail, pace
        self.gate = Gate(trail, Policy(POLICY), approver=_approver)

    @contextmanager
    def task(self, actor, name, description, result, under=None):
        task = Task(new_id(), name, description, "A short answer")
        delegators = (under.actor,) if under else ()
        links = {"via": under.id, "parent_task": under.task.id} if under else {}
        args = {"description": description, "expected_output": task.expected_output}
        run = self.trail.current_run
        call = Call("task", actor, name, args, run=run, task=task, delegators=delegators, **links)
        with self._admitted(call, result):
            yield call
            self.think(call, 640, 48)
            self.log(call, "step", {"thought": "I have what I need.", "answer": result})

    @contextmanager
    def calling(self, within, name, args, result):
        links = {"run": within.run, "task": within.task, "delegators": within.delegators}
        call = Call("tool", within.actor, name, args, **links)
        with self._admitted(call, result):
            time.sleep(self.pace * (1 + len(name) % 3))
            yield call

    def use(self, within, thought, name, args, result):
        self.think(within, 400 + 9 * len(thought), 20 + len(thought))
        try:
            with self.calling(within, name, args, result):
                if isinstance(result, Exception):
                    raise result
        except (Denied, TimeoutError) as error:
            result = str(error)
        step = {"thought": thought, "action": name, "input": args, "observation": result}
        self.log(within, "step", step)

    def think(self, within, read, written):
        began = time.perf_counter_ns()
        time.sleep(self.pace * (2 + written % 5))
        took = (time.perf_counter_ns() - began) // 1000
        meta = {"input_tokens": read, "output_tokens": written, "duration_us": took}
        self.log(within, "model.call", None, name="gpt-4o-mini", meta=meta)

    def log(self, within, kind, content, **fields):
        self.trail.log(kind, content, actor=within.actor, task=within.task.id, **fields)

    @contextmanager
    def _admitted(self, call, result):
        permit = self.gate.admit(call)
        try:
            yield
        except Exception as error:
            permit.fail(error)
            raise
        permit.finish(result)


def _refunds(crew):
    with crew.trail.run("refunds", {"env": "prod", "ticket": 4812}) as run:
        with crew.task("Support", "triage", "Read ticket 4812", "Two refunds are due") as task:
            order = {"order": "A-1001", "total": 249.0, "url": "https://example.com/orders/1001"}
            crew.use(task, "I need the order first.", "lookup_order", {"order": "A-1001"}, order)
            crew.use(task, "A full list would help.", "export_customers", {"format": "csv"}, None)
        run.result = "Refunded 249.00 on A-1001; A-1002 awaits its return form"
        with crew.task("Support", "resolve", "Settle ticket 4812", run.result) as task:
            wish = {"coworker": "Billing", "task": "Refund A-1001 and A-1002"}
            with (
                crew.calling(task, "Delegate work to coworker", wish, "One refund made") as call,
                crew.task("Billing", "resolve", wish["task"], "One refund made", call) as inner,
            ):
                for order, amount in (("A-1001", 249.0), ("A-1002", 1800)):
                    args = {"order": order, "amount": amount}
                    crew.use(inner, f"{order} came damaged.", "refund", args, f"Refunded {amount}")
            mail = {"to": "customer@example.com", "body": "Your refund is on its way."}
            crew.use(task, "The customer should hear of it.", "send_email", mail, "Sent")
    return run.id


def _failed(crew):
    run = crew.trail.run("nightly", {"env": "staging"})
    with suppress(Denied), run:
        with crew.task("Billing", "reconcile", "Match the ledger", "The bank is down") as task:
            down = TimeoutError("The bank did not answer in 30 s")
            crew.use(task, "Fetch the statement.", "fetch_statement", {"day": "2027-01-01"}, down)
        with crew.task("Billing", "purge_accounts", "Delete idle accounts", None):
            pass
    return run.id


def _hostile(crew):
    with crew.trail.run(HOSTILE["html"], dict(HOSTILE)) as run:
        for text in HOSTILE.values():
            with crew.task(text, text, text, text) as task:
                crew.use(task, text, text, {text: text}, text)
                crew.log(task, text, text, outcome=text, provenance=Provenance(text, text))
        with crew.task("Billing", "resolve", "Refund", "Done") as task:
            crew.use(task, "Pay it.", "refund", {"amount": 500, **HOSTILE}, "Refunded")
        run.result = "\n".join(HOSTILE.values())
    return run.id


def _unfinished(crew):
    run = crew.trail.run("refunds", {"env": "prod", "ticket": 4813})
    run.start()
    task = Task(new_id(), "triage", "Read ticket 4813")
    call = Call("task", "Support", "triage", {"description": task.description}, run=run, task=task)
    with run.current():
        crew.gate.admit(call)
        crew.think(call, 512, 31)
        crew.gate.admit(
            Call("tool", "Support", "lookup_order", {"order": "B-7"}, run=run, task=task)
        )
    return run.id
