"""A Flow that `@human_feedback` pauses goes on under its policy, with its totals."""

from contextlib import nullcontext

import pytest
from crewai.flow import Flow, listen, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.human_feedback import human_feedback
from support.refund_desk import ALLOW, kinds

from sealtrail.adapter import Options, govern_process
from sealtrail.crewai import governed
from sealtrail.crewai.scripted import call
from sealtrail.errors import BadInput
from sealtrail.gate.accounts import ACCOUNTS
from sealtrail.policy import Policy

REFUND = 'permit (principal, action, resource == Tool::"refund");'
LIMIT = Policy(f'{ALLOW}@limit("100") @of("amount") @per("run") {REFUND}')


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


@pytest.fixture
def claims(desk):
    def pay(*amounts):
        desk.crew([*(call("refund", amount=amount) for amount in amounts), "done"]).kickoff()

    class Claims(Flow):
        @start()
        @human_feedback(message="Go on?", provider=Later(), metadata={"team": "billing"})
        def first(self):
            pay(60)

        @listen(first)
        @human_feedback(message="And now?", provider=Later())
        def second(self, feedback):
            assert feedback.metadata["team"] == "billing"
            pay(50, 30)

        @listen(second)
        def third(self):
            pay(20, 10)
            return "settled"

    return Claims


def resume(claims, paused):
    return claims.from_pending(paused.context.flow_id).resume("yes")


def accounts(trail):
    with trail.signed_state() as view:
        return list(view.state.items(ACCOUNTS))


@pytest.mark.parametrize("around", ["nothing", "no policy"])
def test_it_does_not_resume_without_a_policy(desk, trail, claims, around):
    with governed(trail, LIMIT):
        paused = claims().kickoff()

    block = governed(trail) if around == "no policy" else nullcontext()
    with block, pytest.raises(BadInput, match="paused under a policy"):
        resume(claims, paused)
    assert desk.paid == [60]
    with governed(trail, LIMIT):  # The refusal has lost nothing.
        resume(claims, paused)
    assert desk.paid == [60, 30]


def test_one_that_had_no_policy_resumes_anywhere(desk, trail, claims):
    with governed(trail):
        paused = claims().kickoff()
    assert resume(claims, resume(claims, paused)) == "settled"


def test_pauses_refill_no_limit(desk, trail, claims):
    with governed(trail, LIMIT) as first:
        output = claims().kickoff()
    for _ in range(2):
        with governed(trail, LIMIT):
            output = resume(claims, output)

    assert (output, desk.paid) == ("settled", [60, 30, 10])
    assert kinds(trail, kind=["run.start", "run.pause", "run.resume"]) == [
        *("run.start", "run.pause", "run.start", "run.resume", "run.pause"),
        *("run.start", "run.resume"),
    ]
    assert {record.meta["first_run"] for record in trail.query("run.resume")} == {first.id}
    assert accounts(trail) == []


def test_it_may_resume_in_the_same_block(desk, trail, claims):
    with governed(trail, LIMIT):
        resume(claims, resume(claims, claims().kickoff()))
    assert (desk.paid, len(kinds(trail, kind="run.start")), accounts(trail)) == (
        [60, 30, 10],
        1,
        [],
    )


def test_flows_that_resume_in_one_block_are_bound_by_its_totals_and_their_own(desk, trail, claims):
    paused = []
    for _ in range(2):
        with governed(trail, LIMIT):
            paused.append(claims().kickoff())
    desk.paid.clear()
    with governed(trail, LIMIT):
        paused = [resume(claims, each) for each in paused]
    assert desk.paid == [30]
    with governed(trail, LIMIT):
        resume(claims, paused[1])
    assert desk.paid == [30, 20, 10]


def test_flows_that_pause_in_one_block_are_finished_apart(desk, trail, claims):
    rules = Policy(f'{ALLOW}@limit("130") @of("amount") @per("run") {REFUND}')
    with governed(trail, rules):
        paused = [claims().kickoff(), claims().kickoff()]
    for each in paused:
        desk.paid.clear()
        for _ in range(2):
            with governed(trail, rules):
                each = resume(claims, each)
    assert desk.paid == [50, 20]


@pytest.mark.parametrize("own_trail", [False, True])
def test_pauses_refill_no_limit_of_the_whole_process(desk, trail, claims, own_trail):
    govern_process(Options(trail, LIMIT))
    try:
        output = None
        for _ in range(3):
            with governed("own.db") if own_trail else nullcontext():
                output = resume(claims, output) if output else claims().kickoff()
    finally:
        govern_process(None)
    assert (output, desk.paid, accounts(trail)) == ("settled", [60, 30, 10], [])
