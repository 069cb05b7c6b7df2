"""How threads share commits."""

import asyncio
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import Context
from queue import SimpleQueue
from time import sleep

import pytest
from support.command import python

from sealtrail import Trail
from sealtrail.errors import StorageError
from sealtrail.trail.commits import CommitQueue
from sealtrail.trail.jobs import ThreadJob


def test_a_thread_that_loses_its_turn_to_lead_does_not_wait_on_the_lock():
    """There it could starve, though its record was sealed, and commits would be half as full."""
    dozes = SimpleQueue()

    class Follower(ThreadJob):
        def doze(self):
            dozes.put(None)
            self.bell.get(timeout=30)
            return True

    def commit(items):
        follower = Follower(None)
        call = pool.submit(queue.run, follower)
        dozes.get(timeout=30)
        follower.bell.put(None)  # To lead, but another thread was quicker.
        dozes.get(timeout=30)
        queue.take_waiting()
        for item in items:
            item.result, item.done = "sealed", True
        follower.bell.put(None)
        call.result(30)

    queue = CommitQueue(commit)
    with ThreadPoolExecutor(1) as pool:
        queue.run(leader := ThreadJob(None))
    assert leader.result == "sealed"


def test_once_a_thread_is_slow_to_wake_the_rest_do_not_wait_for_one_another():
    """Beside a thread that computes, each would wait its own switch interval."""
    dozes, rest = SimpleQueue(), threading.Barrier(3, timeout=10)

    class Follower(ThreadJob):
        def doze(self):
            dozes.put(None)
            self.bell.get(timeout=30)
            self.work()
            return True

    def commit(items):
        for wake in (lambda: sleep(2 * sys.getswitchinterval()), *[rest.wait] * 3):
            calls.append(pool.submit(queue.run, Follower(wake)))
            dozes.get(timeout=30)
        queue.take_waiting()
        for item in items:
            item.done = True

    queue, calls = CommitQueue(commit), []
    with ThreadPoolExecutor(4) as pool:
        queue.run(ThreadJob(None))
    assert [call.exception() for call in calls] == [None] * 4


def test_work_that_another_thread_commits_keeps_its_callers_context(trail):
    def append_in_run():
        with run.current():
            trail.transact(lambda tx: tx.append(trail.draft("note")))

    with trail.run("r") as run, ThreadPoolExecutor(2) as pool, ExitStack() as pause:
        pause.enter_context(trail.paused())
        call = pool.submit(append_in_run)
        while not trail._writer.queue:
            sleep(0.001)
        Context().run(trail.flush)
        pause.close()
        call.result(30)
    assert [record.run for record in trail.query("note")] == [run.id]


def test_tasks_share_a_commit_and_fail_alone(trail):
    def work(n, tx):
        index = tx.append(trail.draft("n", n))
        if n == 7:
            raise KeyError(n)
        return index, tx.session

    async def main():
        calls = (trail.atransact(lambda tx, n=n: work(n, tx)) for n in range(200))
        return await asyncio.gather(*calls, return_exceptions=True)

    results = asyncio.run(main())
    assert isinstance(results.pop(7), KeyError)
    assert [index for index, _ in results] == list(range(199))
    assert len({id(session) for _, session in results}) == 1
    assert [record.content for record in trail.query()] == [n for n in range(200) if n != 7]


@pytest.mark.parametrize("started", [False, True])
def test_a_cancelled_task_knows_whether_its_work_was_sealed(trail, started):
    working, go_on, told = threading.Event(), threading.Event(), []

    def work(tx):
        working.set()
        assert go_on.wait(30)
        return tx.append(trail.draft("n"))

    async def main():
        task = asyncio.create_task(trail.atransact(work, told.append))
        with ExitStack() as pause:
            if started:
                await asyncio.to_thread(working.wait, 30)
            else:
                pause.enter_context(trail.paused())
                await asyncio.sleep(0)
            for _ in range(3):
                task.cancel()
                await asyncio.sleep(0)
            assert task.done() != started
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    trail.ready()
    asyncio.run(main())
    assert told == [record.index for record in trail.query()] == [0] * started


@pytest.mark.parametrize(
    "workers",
    [
        "for n in range(4):\n    if not os.fork(): end(n); os._exit(0)\n    os.wait()",
        "for n in range(4):\n"
        "    if not os.fork(): asyncio.run(end_in_loop(n)); os._exit(0)\n"
        "    os.wait()",
        "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(end, range(4))",
    ],
    ids=["exit", "loop", "pool"],
)
def test_a_worker_that_ends_abruptly_leaves_nothing_queued(location, workers):
    program = (
        "import asyncio, multiprocessing, os, sys, sealtrail\n"
        "trail = sealtrail.Trail(sys.argv[1])\n"
        "def end(n): trail.queue(trail.draft('tool.end', n))\n"
        "async def end_in_loop(n): end(n)\n"
    )
    assert python(program + workers, location).returncode == 0
    with Trail(location) as trail:
        assert sorted(record.content for record in trail.query()) == [0, 1, 2, 3]


def test_threads_fork_while_others_write_and_open_trails(path):
    program = """
        import os, sys, threading
        from sealtrail import Trail
        sys.setswitchinterval(1e-5)
        trail = Trail(sys.argv[1])
        def serve():
            for n in range(15):
                if not (child := os.fork()):
                    os._exit(0)
                os.waitpid(child, 0)
                (trail if n % 2 else Trail(sys.argv[1])).log("n")
        threads = [threading.Thread(target=serve) for _ in range(6)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    assert python(program, path).returncode == 0
    assert Trail(path).verify().records == 90


def test_a_task_hears_of_any_failure_and_the_next_one_goes_on(path):
    class Abort(BaseException):
        pass

    def abort(tx):
        raise Abort

    async def main():
        with pytest.raises(Abort):
            await trail.atransact(abort)
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="locked"):
            await trail.atransact(lambda tx: tx.append(trail.draft("refused")))
        other.execute("ROLLBACK")
        return await trail.atransact(lambda tx: tx.append(trail.draft("n")))

    with Trail(path) as trail:
        trail.store.patience = 0.1
        trail.ready()
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            assert asyncio.run(main()) == 0


def test_threads_and_several_loops_share_commits_and_lose_nothing(trail):
    def append(label):
        return lambda tx: (tx.append(trail.draft("n", label)), label)

    async def tasks(loop):
        async def task(number):
            return [await trail.atransact(append(f"{loop}/{number}/{n}")) for n in range(10)]

        return [pair for pairs in await asyncio.gather(*map(task, range(10))) for pair in pairs]

    def work(number):
        if number % 2:
            return asyncio.run(tasks(number))
        return [trail.transact(append(f"{number}/{n}")) for n in range(100)]

    with ThreadPoolExecutor(6) as pool:
        sealed = sorted(pair for pairs in pool.map(work, range(6)) for pair in pairs)
    assert sealed == [(record.index, record.content) for record in trail.query()]
    assert len(sealed) == 600


def test_a_busy_loop_in_a_daemon_thread_lets_the_process_end(path):
    program = """
        import asyncio, sys, threading
        from sealtrail import Trail
        trail = Trail(sys.argv[1])
        async def forever():
            while True:
                await trail.atransact(lambda tx: tx.append(trail.draft("n")))
        threading.Thread(target=asyncio.run, args=[forever()], daemon=True).start()
        trail.wait_for_change(20, 30)
    """
    assert python(program, path).returncode == 0
    assert Trail(path).verify()


def test_the_state_can_be_read_without_a_commit(path):
    with Trail(path) as trail:
        trail.ready()
        with trail.paused():  # Keeps the background thread from sealing it.
            trail.log("n", wait=False)
            with trail.signed_state(flush=False) as view:
                assert view.size == 0
        with trail.signed_state() as view:
            assert view.size == 1


def test_threads_that_come_while_the_lock_changes_hands_do_not_wait_on_it():
    """A leader may lose the processor between its commit and its release of the lock."""
    arrivals = SimpleQueue()

    class Follower(ThreadJob):
        def doze(self):
            arrivals.put("dozes")
            return super().doze()

    class SlowToRelease:
        def __enter__(self):
            if threading.current_thread() is not threading.main_thread():
                arrivals.put("waits on the lock")

        def __exit__(self, *error):
            if not calls:
                calls.append(None)
                calls.append(pool.submit(queue.run, Follower(None)))
                assert arrivals.get(timeout=30) == "dozes"

    def commit(items):
        while items:
            items.pop().done = True

    queue, calls = CommitQueue(commit), []
    queue.alone = SlowToRelease()
    with ThreadPoolExecutor(1) as pool:
        queue.run(ThreadJob(None))
        calls[1].result(30)


def test_the_work_of_a_task_whose_loop_has_closed_does_not_run(path):
    with Trail(path) as trail:
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        with trail.paused():
            task = loop.create_task(trail.atransact(lambda tx: tx.append(trail.draft("orphan"))))
            loop.run_until_complete(asyncio.sleep(0))
            loop.close()
        trail.log("n")
        assert not task.done()
        assert [record.kind for record in trail.query()] == ["n"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_tasks_go_on_after_an_error_that_ends_the_background_thread(path):
    def exit_once():
        monkeypatch.undo()
        raise SystemExit

    async def main():
        monkeypatch.setattr(trail.store, "writing", exit_once)
        return await asyncio.wait_for(trail.atransact(lambda tx: tx.append(trail.draft("n"))), 30)

    with Trail(path) as trail, pytest.MonkeyPatch.context() as monkeypatch:
        trail.ready()
        assert asyncio.run(main()) == 0
