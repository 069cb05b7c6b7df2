"""Roles and quorums, on every way to answer but the dashboard."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import sealtrail
from support.gating import aside, gate_with, payer, requests, until, verdicts

from sealtrail import Capture, Denied, Trail
from sealtrail.gate import Answer, AnswerRefused, ApprovalPending, Call, NotPending, answer, pending

PERMIT = "permit (principal, action, resource);"


def rule(role=None, quorum=1):
    approve = f'@approve("{role}")' if role else "@approve"
    return f'@id("{role}-{quorum}") {approve} @quorum("{quorum}") {PERMIT}'


def asks(gate, key="a", run=None):
    """The call's request, or None once the call is let through."""
    try:
        gate.admit(Call("tool", "billing", "pay", {"amount": 5}, key=key, run=run), wait=False)
    except ApprovalPending as waiting:
        return waiting.request
    return None


def test_only_the_role_may_answer_and_a_refused_answer_seals_nothing(trail):
    call = aside(payer(gate_with(trail, rule("finance", 2))), 5)
    [request] = requests(trail)
    size = trail.size
    for approved, roles in itertools.product((True, False), ((), ["sales"], "fin", None)):
        with pytest.raises(AnswerRefused, match=r"role finance.*goes on waiting"):
            answer(trail, request.id, approved, by="eve", roles=roles)
    for nobody in (" ", "\u200b", "\u3164", 7, "x" * 2000):
        with pytest.raises(AnswerRefused, match="name of the person"):
            answer(trail, request.id, True, by=nobody, roles="finance")
    assert trail.size == size
    assert answer(trail, request.id, True, by="ann", roles=" Finance").missing == [("finance", 1)]
    assert [each.by for each in pending(trail)[0].approvals] == ["ann"]
    assert not call.done()
    answer(trail, request.id, True, by="bob", roles=["sales", "finance"])
    assert call.result(60) == "paid 5"
    assert verdicts(trail) == ["partial", "approved"]
    assert {record.meta["via"] for record in trail.query("approval.answer")} == {"key"}


def test_one_rejection_ends_it_even_from_one_who_approved(trail):
    call = aside(payer(gate_with(trail, rule(quorum=3))), 5)
    [request] = requests(trail)
    for name in ("ann", "bob"):
        answer(trail, request.id, True, by=name)
    answer(trail, request.id, False, by="ann", reason="on second thought")
    assert call.exception(60).reason == "ann rejected the request: on second thought"


SAME = [
    ("Ann Lee", " ann\tLEE "),
    ("Ann Lee", "AnnLee"),
    ("ann", "a\u200bn\u3164n\ufe0f"),
    ("ann", "\uff21\uff2e\uff2e"),
    ("Jos\u00e9", "JOSE\u034f\u0301"),
    ("Stra\u00dfe", "STRASSE"),
    ("ismail", "\u0130SMA\u0130L"),
    ("ann@example.com", "Ann Lee <ANN@example.com>"),
    ('"Lee, Ann" <ann@example.com>', "A. Lee <ann@example.com>"),
    ("Ann Lee <ann@example.com>", "ann lee"),
    ("<ann@example.com>", "ann@example.com"),
    ("ann@example.com", "Ann Lee (ann@example.com)"),
    ("ann@example.com", "mailto:ann+finance@example.com"),
    ("ann", "ANN@example.com"),
    ("Ann <ann@example.com>", "CORP\\ann"),
    ("CORP\\ann", "ann"),
    ("ann.lee@example.com", "Ann Lee"),
    ("ann_lee", "ann-lee"),
]
DIFFERENT = [
    ("ann@a.example", "ann@b.example"),
    ("Ann <ann@a.example>", "ann@b.example"),
    ("ann.lee@example.com", "annlee@example.com"),
    ("EAST\\ann", "WEST\\ann"),
    ("ann", "joann@example.com"),
    ("Ann Lee", "ann@example.com"),
    ("Lee, Ann", "Lee, Bob"),
    ('"Lee, Ann" <ann@example.com>', "lee@example.com"),
    ("Ann (Finance)", "Bob (Finance)"),
    ("Sandy Anderson", "S"),
]


@pytest.mark.parametrize("personal", [False, True])
def test_another_spelling_is_the_same_person(path, personal):
    with Trail(path, Capture(personal=personal)) as trail:
        gate = gate_with(trail, rule(quorum=2))
        for number, (one, other) in enumerate([*SAME, *(pair[::-1] for pair in SAME)]):
            request = asks(gate, f"twice {number}")
            answer(trail, request.id, True, by=one)
            with pytest.raises(AnswerRefused, match="already"):
                answer(trail, request.id, True, by=other)
            assert answer(trail, request.id, True, by="Anna <anna@example.org>").missing == []
            with trail.run(metadata={"requested_by": one}) as run:
                assert "made this request" in asks(gate, f"own {number}", run).refusal(other)


def test_people_who_only_look_alike_both_count(path):
    with Trail(path) as trail:
        gate = gate_with(trail, rule(quorum=2))
        for number, (one, other) in enumerate([*DIFFERENT, *(pair[::-1] for pair in DIFFERENT)]):
            request = asks(gate, f"both {number}")
            answer(trail, request.id, True, by=one)
            assert answer(trail, request.id, True, by=other).missing == []
            with trail.run(metadata={"requested_by": one}) as run:
                assert asks(gate, f"other's {number}", run).refusal(other) is None


@pytest.mark.parametrize(
    "named",
    [
        *(
            f"ann{between}bob"
            for between in (",", ", ", "; ", "\r\n", " AND ", " & ", "/", "\uff0c")
        ),
        "ann@example.com bob@example.com",
        '"Lee, Ann" <ann@example.com>, Bob Ray <bob@example.com>',
        '["ann", "bob"]',
        "['ann', 'bob']",
        '"ann, bob"',
        ["eve", "ann, bob"],
    ],
)
def test_one_text_may_name_several_requesters(path, named):
    with Trail(path) as trail, trail.run(metadata={"requested_by": named}) as run:
        request = asks(gate_with(trail, rule()), run=run)
    for name in ("ann", "bob", "ann@example.com", "Bob <bob@example.com>"):
        assert "made this request" in request.refusal(name)
    assert request.refusal("cy") is None


@pytest.mark.parametrize("named", [1042, ["bob", "1042"], {"id": 1042, "name": "Ann"}])
def test_a_requester_may_reject_but_not_approve(trail, named):
    with trail.run(metadata={"requested_by": named}):
        call = aside(payer(gate_with(trail, rule())), 5)
        [request] = requests(trail)
        for edit in (None, {"amount": 4}):
            with pytest.raises(AnswerRefused, match="made this request"):
                answer(trail, request.id, True, by="1042", args=edit)
        answer(trail, request.id, False, by="1042")
        assert isinstance(call.exception(60), Denied)


def test_one_person_answering_from_many_threads_counts_once(trail):
    request = asks(gate_with(trail, rule(quorum=2)))
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(answer, trail, request.id, True, by="ann") for _ in range(8)]
    assert [each.exception() for each in tries].count(None) == 1
    assert verdicts(trail) == ["partial"]


def seats_filled(needs, people):
    """By trying every way to give each person one of their roles."""
    wanted = {role: max(n for r, n in needs if r == role) for role, _ in needs}
    anyone = wanted.pop(None, 0)
    ways = itertools.product(*(roles or [None] for roles in people.values()))
    best = max(sum(min(way.count(role), n) for role, n in wanted.items()) for way in ways)
    return best + min(len(people), anyone), sum(wanted.values()) + anyone


def test_a_call_runs_exactly_when_different_people_fill_every_role(path):
    dice, roles, released = random.Random(15), ["finance", "legal", "risk"], 0
    with Trail(path) as trail:
        for case in range(80):
            needs = {(dice.choice([None, *roles]), dice.randint(1, 2)) for _ in range(3)}
            gate = gate_with(trail, *sorted(rule(*need) for need in needs))
            staff = {f"p{n}": dice.sample(roles, dice.randint(0, 3)) for n in range(6)}
            request, counted = asks(gate, str(case)), {}
            for name in dice.choices(list(staff), k=12):
                before, seats = seats_filled(needs, counted)
                after, _ = seats_filled(needs, {**counted, name: staff[name]})
                spelled = dice.choice(
                    [name, name.upper(), f" {name}", f"{name} <{name}@x.example>"]
                )
                if after == before:
                    with pytest.raises(AnswerRefused):
                        answer(trail, request.id, True, by=spelled, roles=staff[name])
                    continue
                answer(trail, request.id, True, by=spelled, roles=staff[name])
                counted[name] = staff[name]
                assert (asks(gate, str(case)) is None) == (after == seats)
                if after == seats:
                    released += 1
                    break
    assert 20 < released < 80


def test_a_callback_is_asked_until_the_quorum_is_met(trail):
    people, seen = iter([("ann", "finance"), ("bob", "legal")]), []

    def approver(request):
        seen.append(request.missing)
        name, role = next(people)
        return Answer(True, by=name, roles=[role])

    assert payer(gate_with(trail, rule("finance"), rule("legal"), approver=approver))(5)
    assert seen == [[("finance", 1), ("legal", 1)], [("legal", 1)]]
    assert {record.meta["via"] for record in trail.query("approval.answer")} == {"callback"}


@pytest.mark.parametrize("needs", [rule("finance"), rule(quorum=2)])
def test_a_callback_that_does_not_count_leaves_the_request_to_others(trail, needs, caplog):
    call = aside(payer(gate_with(trail, needs, approver=lambda request: True)), 5)
    until(lambda: "does not count" in caplog.text)
    answer(trail, requests(trail)[0].id, True, by="ann", roles=["finance"])
    assert call.result(60) == "paid 5"


def test_with_no_trail_nobody_else_can_answer_so_it_is_denied():
    with pytest.raises(Denied, match="needs the role finance") as denied:
        payer(gate_with(None, rule("finance"), approver=lambda request: True))(5)
    assert "goes on waiting" not in str(denied.value)


def test_the_command_answers_for_a_role_and_edits(path, caplog):
    with Trail(path) as trail:
        call = aside(payer(gate_with(trail, rule("finance", 2))), 500)
        [first] = requests(trail)
        until(lambda: f"{first.id} --role finance" in caplog.text)

        def approve(request, *options):
            return sealtrail("approvals", "approve", path, request.id, *options)

        refused = approve(first, "--by", "ann")
        assert (refused.returncode, "role finance" in refused.stderr) == (2, True)
        ann = "--by", "ann", "--role", "sales", "--role", "finance"
        assert "write it as JSON" in approve(first, *ann, "--set", "amount=1,000").stderr
        assert approve(first, *ann, "--set", "amount=100", "--set", "note=7=7").returncode == 0
        [second] = until(lambda: pending(trail))
        assert second.args == {"amount": 100, "note": "7=7"}
        shown = sealtrail("approvals", "show", path, second.id).stdout
        for part in ("needs: 1 approval from finance", "so far: ann", "an approver edited"):
            assert part in shown
        with pytest.raises(NotPending, match="ann edited it"):
            answer(trail, first.id, True, by="bob", roles="finance")
        done = approve(second, "--by", "bob", "--role", "finance", "--json")
        assert json.loads(done.stdout)["missing"] == []
        assert call.result(60) == "paid 100"


def test_a_long_list_comes_in_pages(path):
    with Trail(path) as trail:
        gate = gate_with(trail, rule())
        made = [asks(gate, str(number)) for number in range(52)]
    first = sealtrail("approvals", "list", path).stdout
    assert first.count("asks to run") == 50
    rest = sealtrail("approvals", "list", path, *first.rstrip(".\n").split()[-2:]).stdout
    assert [each.id in rest for each in made] == [False] * 50 + [True] * 2


@pytest.mark.parametrize("inner", [{}, {"requested_by": "bob"}])
def test_a_requester_cannot_approve_in_a_run_inside_their_own(trail, inner):
    pay = payer(gate_with(trail, rule()))
    with trail.run(metadata={"requested_by": "ann"}), trail.run(), trail.run(metadata=inner):
        call = aside(pay, 5)
        [request] = requests(trail)
        for name in ("ann", *inner.values()):
            with pytest.raises(AnswerRefused, match="made this request"):
                answer(trail, request.id, True, by=name)
        answer(trail, request.id, True, by="cy")
        assert call.result(60) == "paid 5"


def test_a_paused_call_keeps_its_requester_when_it_resumes_elsewhere_and_asks_anew(trail):
    def resumed():
        with trail.run() as run:
            call = Call("tool", "billing", "pay", {"amount": 5}, key="a", run=run, validate=dict)
            with pytest.raises(ApprovalPending) as waiting:
                gate.admit(call, wait=False)
        return waiting.value.request

    gate = gate_with(trail, rule(quorum=2))
    with trail.run(metadata={"requested_by": "ann"}):
        first = resumed()
    answer(trail, first.id, True, by="bob", args={"amount": 4})
    second = resumed()
    assert (second.args, "made this request" in second.refusal("ann")) == ({"amount": 4}, True)
