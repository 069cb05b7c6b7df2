"""SEALTRAIL_TEST_KILLS=1000 runs the whole campaign."""

import os
import subprocess
import sys
from collections import Counter, defaultdict
from decimal import Decimal

from support import kill_campaign
from support.witnesses import witness_in

from sealtrail.evidence import with_witnesses
from sealtrail.gate import usage

KILLS = int(os.environ.get("SEALTRAIL_TEST_KILLS", 40))


def test_random_kills_break_no_promise(location, trail, tmp_path):
    campaign = [sys.executable, kill_campaign.__file__, location, tmp_path, str(KILLS), "1"]
    with witness_in(tmp_path / "witness") as witness:
        witness.watch(trail)
        trail.close()
        subprocess.run(campaign, check=True)
        assert [(each.failure, each.behind) for each in trail.witnesses.sync()] == [(None, 0)]
        assert witness.folder.conflicts(trail.checkpoint().origin) == []
        assert with_witnesses(trail.verify(), trail, witness.key, witness.url).problems == []

    def happened(name):
        return (tmp_path / name).read_text().splitlines()

    def started(tool):
        return Counter(r.content["order"] for r in trail.query(kind="tool.start", name=tool))

    assert not (tmp_path / "errors").exists(), (tmp_path / "errors").read_text()

    notes = {f"{record.index} {record.content}" for record in trail.query(kind="note")}
    assert set(happened("acknowledged")) <= notes

    assert Counter(happened("paid")) <= started("pay")
    assert Counter(happened("shipped")) <= started("ship")
    wires = [record.content for record in trail.query(kind="tool.start", name="wire")]
    assert Counter(happened("wired")) <= Counter(f"{w['order']} {w['amount']}" for w in wires)
    assert kill_campaign.EDITED in {wire["amount"] for wire in wires}

    customers = Counter(r.content["customer"] for r in trail.query(kind="tool.start", name="ship"))
    assert max(customers.values()) == kill_campaign.PER_CUSTOMER

    in_force = None
    for record in trail.query(kind=["policy.publish", "decision"]):
        if record.kind == "policy.publish":
            in_force = record.meta["policy_digest"]
        elif record.outcome != "deny":
            assert record.meta["policy_digest"] == in_force

    amount = Decimal(str(kill_campaign.AMOUNT))
    [budget] = [each for each in usage(trail) if each.policy == "budget"]
    assert budget.used == started("pay").total() * amount
    assert KILLS - amount < budget.used <= KILLS

    releases = list(trail.query(kind="decision", name="wire", outcome="approve"))
    assert len({r.meta["request"] for r in releases}) == len(releases) == started("wire").total()
    requests = list(trail.query(kind="approval.request"))
    orders = {request.index: request.content["order"] for request in requests}
    approvers, editors, order_of = defaultdict(set), {}, {}
    for record in trail.query(kind=["approval.answer", "decision"], name="wire"):
        request = record.meta.get("request")
        if record.kind == "approval.answer" and record.outcome == "allow":
            order_of[request] = orders[record.about]
            approvers[request].add(record.meta["by"])
            if record.meta.get("edited"):  # That approval passes on to the new request.
                editors.setdefault(order_of[request], set()).add(record.meta["by"])
        elif record.outcome == "approve":
            carried = editors[order_of[request]] if record.meta.get("edited") else set()
            assert len(approvers[request] | carried) >= 2
