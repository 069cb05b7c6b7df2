"""A call that waits for a person holds up nothing else."""

import asyncio
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import pytest
from crewai import Crew
from crewai.tools import tool
from support.refund_desk import ASK, kinds

from sealtrail.crewai import instrument
from sealtrail.crewai.scripted import call
from sealtrail.crewai.workers import in_own_thread
from sealtrail.errors import Denied
from sealtrail.gate import Gate, answer, pending
from sealtrail.policy import Policy

ONE_CALL = [call("refund", amount=20), "done"]
ASK_TASK = ASK.replace('Tool::"refund"', 'Task::"settle"')
HALT_ON = '@id("halt") @halt forbid (principal, action, resource == {});'


async def streamed(crew):
    crew.stream = True
    async for _ in await crew.kickoff_async():
        pass


async def requests(trail, count):
    while len(waiting := pending(trail)) < count:
        await asyncio.sleep(0.02)
    return waiting


@pytest.mark.parametrize("policy", [ASK, ASK_TASK], ids=["tool", "task"])
@pytest.mark.parametrize(
    "start", [methodcaller("akickoff"), methodcaller("kickoff_async"), streamed]
)
def test_more_waiting_crews_than_the_loop_has_threads(each_desk, trail, start, policy):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        crews = [instrument(each_desk.crew(ONE_CALL), trail, Policy(policy)) for _ in range(3)]
        work = asyncio.gather(*map(start, crews))
        waiting = await requests(trail, 3)

        assert (await each_desk.crew(["unhindered"]).akickoff()).raw == "unhindered"
        assert each_desk.paid == []
        for request in waiting:
            answer(trail, request.id, True, by="reviewer")
        await work

    asyncio.run(asyncio.wait_for(main(), 120))
    assert each_desk.paid == [20] * 3


@pytest.mark.parametrize("policy", [ASK, ASK_TASK], ids=["tool", "task"])
def test_a_cancelled_kickoff_withdraws_its_request(desk, trail, policy):
    async def main():
        work = asyncio.create_task(
            instrument(desk.crew(ONE_CALL), trail, Policy(policy)).akickoff()
        )
        await requests(trail, 1)
        work.cancel()
        with pytest.raises(asyncio.CancelledError):
            await work
        while pending(trail):
            await asyncio.sleep(0.02)

    asyncio.run(asyncio.wait_for(main(), 30))
    assert desk.paid == []
    assert kinds(trail, kind="run.error") == ["run.error"]


def test_an_async_approver_beside_human_input(each_desk, trail, monkeypatch):
    prompts = []
    monkeypatch.setattr("builtins.input", lambda *_: prompts.append("feedback") or "")

    async def approver(request):
        prompts.append("approval")
        return True

    agent = each_desk.agent(ONE_CALL)
    crew = Crew(agents=[agent], tasks=[each_desk.task(agent, human_input=True)])
    assert instrument(crew, trail, Policy(ASK), approver=approver).kickoff().raw == "done"
    assert prompts == ["approval", "feedback"]


def test_a_halt_ends_the_wait_of_a_parallel_call(desk, trail):
    @tool("wipe")
    def wipe() -> str:
        """Runs a guarded function that halts, once the refund is waiting."""
        while not pending(trail):
            time.sleep(0.02)
        return gate.guard(name="purge")(lambda: "purged")()

    gate = Gate(trail, Policy(ASK + HALT_ON.format('Tool::"purge"')), approval_timeout=20)
    agent = desk.agent([[call("refund", amount=20), call("wipe")]], tools=[desk.refund, wipe])
    with pytest.raises(Denied) as denial:
        instrument(desk.crew(agent=agent), trail, gate).kickoff()

    assert denial.value.halt
    [decision] = trail.query(kind="decision", name="refund")
    assert "stopped waiting" in decision.meta["reason"]
    assert desk.paid == pending(trail) == []


@pytest.mark.parametrize("start", [methodcaller("kickoff"), lambda c: asyncio.run(c.akickoff())])
def test_a_halt_ends_the_wait_of_a_parallel_task(desk, trail, start):
    first, second = desk.agent(ONE_CALL), desk.agent(ONE_CALL, role="Audit")
    tasks = [
        desk.task(first, name="settle", async_execution=True),
        desk.task(second, name="check", async_execution=True),
        desk.task(first, name="report"),
    ]
    gate = Gate(trail, Policy(ASK_TASK + HALT_ON.format('Tool::"refund"')), approval_timeout=20)
    crew = instrument(Crew(agents=[first, second], tasks=tasks), trail, gate)
    with pytest.raises(Denied) as denial:
        start(crew)

    assert denial.value.halt
    assert not any("in time" in record.meta["reason"] for record in trail.query(kind="decision"))
    assert desk.paid == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    def use_a_thread():
        assert asyncio.run(asyncio.wait_for(in_own_thread(len, "abc"), 20)) == 3

    use_a_thread()
    child = multiprocessing.get_context("fork").Process(target=use_a_thread)
    child.start()
    child.join()
    assert child.exitcode == 0
