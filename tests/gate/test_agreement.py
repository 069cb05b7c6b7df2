"""Live calls, `check`, shadow mode, `policy test` and `policy replay` agree, and limits hold."""

import itertools
import tempfile
import time
from contextlib import ExitStack, nullcontext
from datetime import timezone
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sealtrail import Denied, Gate, Trail
from sealtrail.gate import ApprovalPending, Call, NotPending, answer, resume, stop
from sealtrail.gate.authoring import replay, run_cases
from sealtrail.policy import Policy

HOUR = 3600
PAY = '(principal, action, resource == Tool::"pay")'
RULES = {
    "hourly": f'@id("hourly") @limit("20") @of("amount") @per("hour") permit {PAY};',
    "per-run": f'@id("per-run") @limit("4") permit {PAY};',
    "keyed": f'@id("keyed") @limit("15") @of("amount") @by("args.to") @per("ever") permit {PAY};',
    "once": f"@once permit {PAY} when {{ context.args.amount <= 2 }};",
    "approve": f"@approve permit {PAY} when {{ context.args.amount >= 6 }};",
    "forbid": f"forbid {PAY} when {{ context.args.amount == 5 }};",
    "halt": f"@halt forbid {PAY} when {{ context.args.amount == 9 }};",
    "intern": 'forbid (principal == Agent::"intern", action, resource == Tool::"pay");',
}
INNER = Policy(
    f'permit (principal, action, resource); @limit("25") @of("amount") @per("day") permit {PAY};'
    f"forbid {PAY} when {{ context.args.amount == 3 }};"
)
agents = st.sampled_from(["billing", "billing", "support", "intern"])


class Desk(RuleBasedStateMachine):
    @initialize(rules=st.sets(st.sampled_from(sorted(RULES)), min_size=3))
    def open(self, rules):
        self.stack, self.now, self.rules = ExitStack(), int(time.time()), rules
        self.stack.enter_context(mock.patch("time.time_ns", self.clock))
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        text = "\n".join(["permit (principal, action, resource);", *map(RULES.get, sorted(rules))])
        self.policy = Policy(text)
        self.trail, others, shadows = (
            self.stack.enter_context(Trail(self.folder / name)) for name in ("a.db", "b.db", "s.db")
        )
        self.gate, self.inner = Gate(self.trail, self.policy), Gate(others, INNER)
        self.shadow = Gate(shadows, self.policy, shadow=True)
        self.keys, self.waiting, self.stopped, self.paid, self.runs = (
            itertools.count(),
            [],
            set(),
            [],
            [],
        )
        self.new_run()

    def clock(self):
        return self.now * 10**9

    @rule()
    def new_run(self):
        for run in self.runs:
            run.end()
        self.runs = [gate.trail.run() for gate in (self.gate, self.shadow)]
        for run in self.runs:
            run.start()
        self.halted, self.waiting = False, []

    @rule(agent=agents, amount=st.integers(1, 9), to=st.sampled_from("xy"), nested=st.booleans())
    def call(self, agent, amount, to, nested):
        self.attempt(agent, {"amount": amount, "to": to}, nested, str(next(self.keys)), None)

    @precondition(lambda self: self.waiting)
    @rule(approved=st.booleans())
    def give_answer(self, approved):
        request, call = self.waiting.pop(0)
        try:
            answer(self.trail, request.id, approved)
        except NotPending:  # It has expired, or its agent was stopped.
            approved = False
        self.attempt(*call, approved)

    @rule(agent=agents, stops=st.sampled_from([True, False, False]))
    def switch(self, agent, stops):
        with mock.patch("sealtrail.gate.stop_switch.LEASE", 0):
            (stop if stops else resume)(self.trail, agent)
        time.sleep(0.011)
        (self.stopped.add if stops else self.stopped.discard)(agent)

    @rule(seconds=st.sampled_from([1, 1000, HOUR, 24 * HOUR]))
    def pass_time(self, seconds):
        self.now += seconds

    def attempt(self, agent, args, nested, key, approved):
        gate = self.inner if nested else self.gate
        with self.runs[0].current():
            try:
                outer = self.gate.admit(Call("tool", agent, "hand_over", run=self.runs[0]))
            except Denied:
                assert self.halted or agent in self.stopped
                return
            with outer.running() if nested else nullcontext():
                checked = gate.check(agent, "pay", args)
                call = Call("tool", agent, "pay", args, key=key, replay=False)
                call.run = None if nested else self.runs[0]
                outcome = self.admit(gate, call, nested)
            outer.finish()
        if approved is False:
            assert outcome == "deny"
            return
        assert checked.outcome == ("approve" if approved and outcome == "allow" else outcome)
        if not (self.paid[:-1] or nested or approved) and outcome != "deny":
            self.agrees_with_a_case(agent, args, outcome)
        if outcome == "allow" or (outcome == "deny" and not nested):
            self.agrees_with_shadow(agent, args, checked.outcome)

    def admit(self, gate, call, nested):
        try:
            permit = gate.admit(call, wait=False)
        except ApprovalPending as pending:
            self.waiting.append((pending.request, (call.actor, call.args, nested, call.key)))
            return "approve"
        except Denied as denied:
            self.halted |= denied.halt
            return "deny"
        assert not self.halted
        assert call.actor not in self.stopped
        if not permit.repeated:
            self.paid.append({**call.args, "time": self.now, "run": self.runs[0], "nested": nested})
            permit.finish("paid")
        return "allow"

    def agrees_with_shadow(self, agent, args, outcome):
        self.shadow.admit(Call("tool", agent, "pay", args, run=self.runs[1])).finish("paid")
        [last] = self.shadow.trail.query(kind="decision", newest_first=True, limit=1)
        assert ("allow" if last.meta["cause"] == "once" else last.outcome) == outcome

    def agrees_with_a_case(self, agent, args, outcome):
        case = f'[[case]]\nagent="{agent}"\ntool="pay"\nexpect="{outcome}"\n'
        (self.folder / "c.toml").write_text(f'{case}args={{amount={args["amount"]},to="x"}}')
        assert run_cases(self.policy, self.folder / "c.toml")[0].passed

    @invariant()
    def no_limit_is_passed(self):
        def total(counts):
            return sum(each["amount"] for each in self.paid if counts(each))

        rules = self.rules
        assert "hourly" not in rules or total(lambda p: p["time"] > self.now - HOUR) <= 20
        assert "keyed" not in rules or all(
            total(lambda p, to=to: p["to"] == to) <= 15 for to in "xy"
        )
        assert "per-run" not in rules or sum(p["run"] is self.runs[0] for p in self.paid) <= 4
        assert total(lambda p: p["nested"] and p["time"] > self.now - 24 * HOUR) <= 25

    def teardown(self):
        if not hasattr(self, "stack"):
            return
        with self.stack:
            starts = self.trail.query(kind="tool.start", name="pay")
            assert [r.content["amount"] for r in starts] == [p["amount"] for p in self.paid]
            unanswered = {
                r.index for r in self.trail.query(kind="decision") if r.meta["cause"] == "approval"
            }
            for call in replay(self.trail, self.policy, timezone.utc):
                assert call.now in (None, call.was) or call.index in unanswered, call
            assert self.trail.verify()


Desk.TestCase.settings = settings(max_examples=40, stateful_step_count=40)
TestEveryWayToDecideAgrees = Desk.TestCase
