import pytest
from support.command import start_python

from sealtrail import Gate, Trail
from sealtrail.errors import BadInput
from sealtrail.evidence import findings


def test_calls_with_outcomes_are_no_findings(trail):
    @Gate(trail).guard(actor="Billing")
    def refund(amount):
        return 1 / amount

    with trail.run() as run:
        refund(1)
        with pytest.raises(ZeroDivisionError):
            refund(0)
    assert findings(trail, run) == []


def test_a_killed_process_leaves_its_call_unknown(location):
    program = """
        import sys, time
        from sealtrail import Gate, Trail
        trail = Trail(sys.argv[1])

        @Gate(trail).guard(actor="Billing")
        def refund(amount):
            print(run.id, flush=True)
            time.sleep(120)

        with trail.run() as run:
            refund(5)
    """
    with start_python(program, location) as worker:
        run = worker.stdout.readline().strip()
        worker.kill()
    with Trail(location) as trail:
        [found] = findings(trail, run)
        assert trail.get(found.index).kind == "tool.start"
    assert (found.kind, found.actor, found.name) == ("unknown_outcome", "Billing", "refund")
    assert "process died" in found.message


def test_outcomes_pair_with_their_own_starts(trail):
    with trail.run() as run:
        left = trail.log("tool.start", name="pay", call="a")
        trail.log("tool.start", name="pay", call="b")
        trail.log("task.start", name="delegated", task="t", call="a")
        trail.log("task.end", name="delegated", task="t", call="a")
        trail.log("tool.end", name="pay", call="b")
        first = trail.log("tool.start", name="mail")
        trail.log("tool.start", name="mail")
        trail.log("tool.error", name="mail")
        trail.log("tool.end", name="pay", call="a", run="another")
    assert [found.index for found in findings(trail, run)] == [left.index, first.index]
    assert "run ended without it" in findings(trail, run)[0].message
    trail.log("tool.end", name="pay", call="a", run=run)
    assert [found.index for found in findings(trail, run)] == [first.index]


def test_claims_and_logged_findings_outlive_erasure(trail):
    with trail.run() as run:
        trail.log("step", {"thought": "fine"})
        trail.log("step", {"observation": "paid"}, meta={"claimed_tool": "refund"})
    trail.log("finding", "before and after", name="search", meta={"finding": "changed_tool"})
    trail.erase(run=run)
    assert [(f.kind, f.name) for f in findings(trail, run)] == [("claimed_result", "refund")]
    assert findings(trail)[-1].to_dict()["message"] == "Changed tool: search."


def test_a_mistyped_run_is_not_reported_clean(trail):
    trail.log("note")
    with pytest.raises(BadInput, match="no run"):
        findings(trail, "nope")
