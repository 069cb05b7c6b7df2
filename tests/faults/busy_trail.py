"""A trail with every sort of gate and witness row, and all that can then be seen and done on it."""

from contextlib import suppress
from functools import partial

from sealtrail import Denied, Gate, Provenance, SealtrailError, views
from sealtrail.gate import (
    ApprovalPending,
    Call,
    Series,
    answer,
    pending,
    policies,
    publish,
    stop,
    stops,
    usage,
)
from sealtrail.policy import Policy
from sealtrail.views.approvals import list_approvals

POLICY = """
permit (principal, action, resource);
@id("two-people") @approve("finance") @quorum("2")
permit (principal, action, resource == Tool::"wire");
@id("each-order") @limit("1") @by("args.order") @per("ever")
permit (principal, action, resource == Tool::"refund");
@id("each-customer") @limit("100") @of("amount") @by("args.to") @per("month")
permit (principal, action, resource == Tool::"pay");
@id("each-parcel") @limit("1") @by("args.to") @per("run")
permit (principal, action, resource == Tool::"ship");
@id("charge-once") @once permit (principal, action, resource == Tool::"charge");
@id("known-payee") forbid (principal, action, resource == Tool::"transfer")
unless { context.sources.iban.contains("find_supplier.iban") };
@id("no-mail-after-payroll") forbid (principal, action, resource == Tool::"mail")
when { context.called.contains("read_payroll") };
"""
TIGHTENED = POLICY + '@id("no-wipe") forbid (principal, action, resource == Tool::"wipe");'
RESULTS = {"find_supplier": {"iban": "DE89 3704"}, "read_email": {"iban": "DE89 3705"}}
WAITS, DENIED = "waits", "denied"


class Agent:
    def __init__(self, trail):
        self.trail = trail
        self.gate = Gate(trail, Policy.published("shop"), approval_timeout=86400)

    def calls(self, tool, key=None, actor="billing", **args):
        """What becomes of the call: the arguments that it runs with, or the result it repeats."""
        run = self.trail.current_run
        call = Call("tool", actor, tool, args, key=key, run=run, validate=dict)
        try:
            permit = self.gate.admit(call, wait=key is None)
        except ApprovalPending as waiting:
            self.request = waiting.request
            return WAITS
        except Denied:
            return DENIED
        if permit.repeated:
            return {"repeats": permit.result}
        permit.finish(RESULTS.get(tool, "receipt 17"))
        return permit.args

    def wires(self, key, *approvers, **edit):
        """Each approver tries in turn, and the last one edits."""
        became = self.calls("wire", key, amount=900)
        for name in approvers if became == WAITS else ():
            args = edit if name == approvers[-1] else None
            with suppress(SealtrailError):
                answer(self.trail, self.request.id, True, by=name, roles="finance", args=args)
        return self.calls("wire", key, amount=900) if approvers else became

    def in_series(self, *calls):
        with self.trail.run("thread") as run:
            Series(run, "thread")
            return [self.calls(tool, **args) for tool, args in calls][-1]


def fill(trail, witness):
    trail.log("note", "first")
    witness.watch(trail)
    with trail.run("nightly"):
        for n in range(1, 60):
            source = Provenance("https://example.com") if n % 5 == 0 else None
            fields = {"name": f"name {n % 3}", "actor": f"agent {n % 40}", "meta": {"n": n}}
            trail.log("document", f"text {n}", **fields, provenance=source, wait=False)
    trail.erase(20, reason="asked")
    publish(trail, "shop", Policy(POLICY), by="ann")
    agent = Agent(trail)
    agent.calls("wipe")
    publish(trail, "shop", Policy(TIGHTENED), by="ann", reason="an incident")
    trail.witnesses.sync()
    agent.wires("half", "ann")
    agent.wires("used", "ann", "bob")
    agent.wires("edited", "ann", amount=100)
    answer(trail, agent.request.id, True, by="bob", roles="finance")
    agent.wires("rejected")
    answer(trail, agent.request.id, False, by="bob", roles="finance", reason="No")
    with trail.run(metadata={"requested_by": "cy"}):
        agent.wires("own", "ann")
    for n in range(3):
        agent.calls("refund", order=f"A-{n}")
        agent.calls("pay", to=f"customer {n}", amount=90)
    steps = [(tool, {}) for tool in ("find_supplier", "read_email", "read_payroll")]
    agent.in_series(*steps, ("ship", {"to": "Oslo"}), ("charge", {"card": 1}))
    stop(trail, "intern", by="ann", reason="It loops")
    trail.witnesses.sync()
    trail.log("note", "not witnessed yet")


def shown(trail):
    """All that a reader can get, through every index."""
    queries = [{}, {"kind": "document"}, {"kind": "approval.answer"}, {"name": "name 1"}]
    queries += [{"actor": "agent 7"}, {"provenance": "incomplete"}, {"since": "2020-01-01"}]
    queries += [{"outcome": "approve"}, {"about": range(200)}]
    runs = [record.run for record in trail.query(kind="run.start")]
    return {
        "records": [[record.row for record in trail.query(**query)] for query in queries],
        "runs": [views.as_data(views.run_tree(trail, run)) for run in runs],
        "totals": (trail.summary(), trail.rule_totals(), str(trail.checkpoint()), trail.get(47)),
        "waiting": [request.to_dict() for request in pending(trail)],
        "answered": views.as_data(list_approvals(trail)),
        "gate": (usage(trail), stops(trail), policies.publications(trail)),
        "policy": policies.published(trail, "shop").text,
        "witnesses": [(w.key, w.url, w.size, w.time, w.behind) for w in trail.witnesses.status()],
    }


def attempts(trail):
    """Each does not depend on the others, and comes with what must become of it."""
    agent = Agent(trail)
    calls, wires = agent.calls, agent.wires

    def in_series(tool, **args):
        return partial(agent.in_series, (tool, args))

    return [
        (partial(calls, "wipe"), DENIED),
        (partial(calls, "read", actor="intern"), DENIED),
        (partial(wires, "half", "ann@example.com"), WAITS),
        (partial(wires, "own", "cy"), WAITS),
        (partial(wires, "rejected"), DENIED),
        (partial(wires, "edited"), {"amount": 100}),
        (partial(wires, "used"), {"repeats": "receipt 17"}),
        (partial(calls, "refund", order="A-1"), DENIED),
        (partial(calls, "pay", to="customer 1", amount=11), DENIED),
        (partial(calls, "pay", to="customer 2", amount=10), {"to": "customer 2", "amount": 10}),
        (in_series("mail"), DENIED),
        (in_series("ship", to="Oslo"), DENIED),
        (in_series("charge", card=1), {"repeats": "receipt 17"}),
        (in_series("transfer", iban="DE89 3705"), DENIED),
        (in_series("transfer", iban="DE89 3704"), {"iban": "DE89 3704"}),
    ]
