"""The scenarios that every adapter must pass, alone and inside each other adapter.

Write a `Driver` for the framework, and run each of `scenarios(driver)` in an empty folder.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sealtrail.adapter.options import opened_trails
from sealtrail.errors import Denied, SealtrailError
from sealtrail.gate import Request, answer, pending, stop, usage
from sealtrail.trail import Trail

T = TypeVar("T")
_ALLOW = "permit (principal, action, resource);\n"
_PAY = '(principal, action, resource == Tool::"pay")'
_OVER_100 = f"{_PAY} when {{ context.args.amount > 100 }};"
_PATIENCE = 60.0


@dataclass(frozen=True)
class Job:
    """One run of one agent, whose scripted model asks for `turns` and then ends.

    Each tool takes one whole number, named `amount`. The calls of one turn are made in parallel.
    With no `trail`, the agent is not instrumented.
    """

    agent: str
    tools: Mapping[str, Callable[[int], str]]
    turns: Sequence[Sequence[tuple[str, int]]]
    trail: Path | None
    policy: Path | None


class Driver:
    """Runs jobs on the real framework."""

    name: str
    lacks: frozenset[str] = frozenset()
    """The scenarios that make no sense for it."""
    in_process = True
    """False if its gate or its tools run in another process, which no context reaches."""

    def run(self, job: Job) -> str:
        """Return all that the agent was told. A denial or a tool's error must not end the run."""
        raise NotImplementedError

    async def arun(self, job: Job) -> str:
        """The same, in a way that can be cancelled."""
        raise NotImplementedError


class Scenario(NamedTuple):
    name: str
    run: Callable[[Path], None]
    """Takes an empty folder. Raises AssertionError if the adapter fails it."""


def scenarios(driver: Driver, inside: Driver | None = None) -> list[Scenario]:
    """For `driver` alone, or for `driver` started by a tool of `inside`."""
    nested = inside is not None and inside.in_process and driver.in_process
    lacks = driver.lacks | (inside.lacks if inside else frozenset())
    prefix = f"{driver.name} in {inside.name}" if inside else driver.name

    def run(scenario: Callable[[_Stage], None], folder: Path) -> None:
        with Trail(folder / "audit.db") as trail:
            trail.ready()
            scenario(_Stage(driver, inside, trail, folder, outer_rules=nested))

    chosen = [*_ALONE, *(_NESTED if nested else ())]
    named = ((each.__name__.strip("_"), each) for each in chosen)
    return [Scenario(f"{prefix}: {n}", partial(run, each)) for n, each in named if n not in lacks]


class _Stage:
    """Plays jobs. With `outer_rules`, a scenario's rules belong to the adapter on the outside."""

    def __init__(
        self, driver: Driver, around: Driver | None, trail: Trail, folder: Path, outer_rules: bool
    ) -> None:
        self.driver, self.trail, self._folder = driver, trail, folder
        self._around, self._outer_rules = around, outer_rules
        self.paid: list[int] = []
        self.on_pay: Callable[[int], object] = lambda amount: None

    def play(
        self,
        rules: str,
        *turns: int | Sequence[int],
        inner_rules: str | None = "",
        how: Callable[[Job], str] | None = None,
    ) -> str:
        """Have the agent pay these amounts. With no `inner_rules`, it is not instrumented."""
        calls = [
            [("pay", n) for n in ([turn] if isinstance(turn, int) else turn)] for turn in turns
        ]
        own, outer = (inner_rules or "", rules) if self._outer_rules else (rules, "")
        job = Job("Billing", {"pay": self._pay}, calls, self._folder / "audit.db", None)
        job = replace(job, policy=self._file("inner", own))
        if inner_rules is None:
            job = replace(job, trail=None, policy=None)
        inner: Future[str] = Future()

        def hand_over(amount: int) -> str:
            return _aside(partial(how or self.driver.run, job), inner).result(_PATIENCE)

        if self._around is None:
            return hand_over(0)
        trail, policy = self._folder / "audit.db", self._file("outer", outer)
        self._around.run(
            Job("Front", {"hand_over": hand_over}, [[("hand_over", 0)]], trail, policy)
        )
        return inner.result(0)

    def answering(self, *answers: Mapping[str, Any]) -> Future[None]:
        """Give each answer in turn, as a person would from elsewhere."""

        def give() -> None:
            for each in answers:
                answer(self.trail, self.request().id, by="lead", **each)

        return _aside(give, Future())

    def request(self) -> Request:
        return _until(lambda: pending(self.trail), "a request")[0]

    def expect(self, paid: Sequence[int], *, failed: int = 0) -> None:
        """These bodies ran, and the trail has each once, with its end."""
        _same("amounts paid", sorted(self.paid), sorted(paid))
        starts = self.trail.query(kind="tool.start", name="pay")
        _same("starts", sorted(each.content["amount"] for each in starts), sorted(paid))
        for kind, count in (("tool.end", len(paid) - failed), ("tool.error", failed)):
            _same(f"{kind} records", len(list(self.trail.query(kind=kind, name="pay"))), count)
        _same("the trail verifies", bool(self.trail.verify()), True)

    def _pay(self, amount: int) -> str:
        self.paid.append(amount)
        self.on_pay(amount)
        return f"receipt-{amount} for pat@example.com"

    def _file(self, name: str, rules: str) -> Path:
        path = self._folder / f"{name}.cedar"
        path.write_text(f"// {name}\n{_ALLOW}{rules}")
        return path


def _allow(stage: _Stage) -> None:
    stage.on_pay = lambda amount: _same("starts before the body", _sealed_starts(stage), 1)
    _told(stage.play("", 5), "receipt-5")
    stage.expect([5])


def _deny(stage: _Stage) -> None:
    _told(stage.play(f'@reason("Far too much") forbid {_OVER_100}', 500, 5), "Far too much")
    stage.expect([5])
    _same("denials", len(list(stage.trail.query(kind="decision", outcome="deny"))), 1)


def _approve(stage: _Stage) -> None:
    person = stage.answering({"approved": True})
    stage.play(f"@approve permit {_OVER_100}", 500)
    person.result(_PATIENCE)
    stage.expect([500])


def _reject(stage: _Stage) -> None:
    stage.answering({"approved": False, "reason": "a duplicate"})
    _told(stage.play(f"@approve permit {_OVER_100}", 500, 5), "a duplicate")
    stage.expect([5])


def _edit(stage: _Stage) -> None:
    stage.answering({"approved": True, "args": {"amount": 200}})
    _told(stage.play(f"@approve permit {_OVER_100}", 500), "receipt-200")
    stage.expect([200])


def _limit(stage: _Stage) -> None:
    stage.play(f'@limit("10") @of("amount") @per("day") permit {_PAY};', 6, 5, 4)
    stage.expect([6, 4])
    _same("the total", usage(stage.trail)[0].used, 10)


def _once(stage: _Stage) -> None:
    stage.play(f"@once permit {_PAY};", 5, 6, 5)
    stage.expect([5, 6])


def _mask(stage: _Stage) -> None:
    told = stage.play(f'@mask("personal") permit {_PAY};', 5)
    _same("the receipt and the address", ("receipt-5" in told, "pat@" in told), (True, False))


def _halt(stage: _Stage) -> None:
    with suppress(Denied):
        stage.play(f"@halt forbid {_OVER_100}", 5, 500, 6)
        _same("a halt is raised", not stage.driver.in_process, True)
    stage.expect([5])


def _stop(stage: _Stage) -> None:
    stage.on_pay = lambda amount: stop(stage.trail, "billing")
    with suppress(Denied):
        stage.play("", 5, 6)
    stage.expect([5])


def _error(stage: _Stage) -> None:
    stage.on_pay = lambda amount: 1 / (amount - 5)
    stage.play(f"@once permit {_PAY};", 5, 6)  # A framework may retry.
    stage.expect([5, 6], failed=1)


def _cancel(stage: _Stage) -> None:
    async def cancelled(job: Job) -> str:
        task = asyncio.ensure_future(stage.driver.arun(job))
        await asyncio.to_thread(stage.request)
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(_until, lambda: not pending(stage.trail), "a withdrawal")
        return ""

    stage.play(f"@approve permit {_OVER_100}", 500, how=lambda job: asyncio.run(cancelled(job)))
    stage.expect([])


def _parallel(stage: _Stage) -> None:
    # The call that hands the work over counts, too.
    cap = 3 + stage._outer_rules
    stage.play(f"forbid {_PAY} when {{ context.usage.tool_calls >= {cap} }};", range(1, 9))
    _same("calls under a cap of 3", len(stage.paid), 3)
    stage.expect(stage.paid)


def _failing_trail(stage: _Stage) -> None:
    folder = Path(stage.trail.location).parent
    (aside := folder / "aside").mkdir()

    def lose_trail(amount: int) -> None:
        for file in folder.glob("audit.db*"):
            file.rename(aside / file.name)

    stage.on_pay = lose_trail
    with suppress(Exception):
        stage.play("", 5, 6)
    _same("amounts paid", stage.paid, [5])
    # Put it back for the records that are still queued, or they would fail again at exit.
    for file in folder.glob("audit.db*"):
        file.unlink()
    for file in aside.iterdir():
        file.rename(folder / file.name)
    for trail in opened_trails():
        if trail.store.identity == stage.trail.store.identity:
            with suppress(SealtrailError):  # It was moved in the middle of a commit.
                trail.flush()


def _not_instrumented(stage: _Stage) -> None:
    stage.play(f"forbid {_OVER_100}", 500, 5, inner_rules=None)
    stage.expect([5])


def _all_or_nothing(stage: _Stage) -> None:
    limit = f'@limit("600") @of("amount") @per("day") permit {_PAY};'
    stage.play(limit, 590, 40, inner_rules=f"forbid {_OVER_100}")
    stage.expect([40])
    _same("the total", usage(stage.trail)[0].used, 40)


def _stop_the_caller(stage: _Stage) -> None:
    stage.on_pay = lambda amount: stop(stage.trail, "Front")
    with suppress(Denied):
        stage.play("", 5, 6)
    stage.expect([5])


_ALONE = (
    *(_allow, _deny, _approve, _reject, _edit, _limit, _once, _mask, _halt, _stop, _error),
    *(_cancel, _parallel, _failing_trail),
)
_NESTED = (_not_instrumented, _all_or_nothing, _stop_the_caller)


def _sealed_starts(stage: _Stage) -> int:
    return len(list(stage.trail.query(kind="tool.start", name="pay")))


def _same(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r}, got {found!r}")


def _told(told: str, words: str) -> None:
    if words not in told:
        raise AssertionError(f"the agent was not told {words!r}, but: {told!r}")


def _until(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + _PATIENCE
    while not (found := condition()):
        _same(f"{what} in time", time.monotonic() < deadline, True)
        time.sleep(0.02)
    return found


def _aside(work: Callable[[], T], future: Future[T]) -> Future[T]:
    """On a thread with this context and no event loop."""

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future
