"""How threads share commits."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from queue import SimpleQueue
from time import sleep

from sealtrail.trail.commits import CommitQueue, Job


def test_a_thread_that_loses_its_turn_to_lead_does_not_wait_on_the_lock():
    """There it could starve, though its record was sealed, and commits would be half as full."""
    dozes = SimpleQueue()

    class Follower(Job):
        def doze(self):
            dozes.put(None)
            self._bell.get(timeout=30)
            return True

    def commit(items):
        follower = Follower(None)
        call = pool.submit(queue.run, follower)
        dozes.get(timeout=30)
        follower.wake()  # To lead, but another thread was quicker.
        dozes.get(timeout=30)
        queue.take_waiting()
        for item in items:
            item.result, item.done = "sealed", True
        follower.wake()
        assert call.result(30) == "sealed"

    queue = CommitQueue(commit)
    with ThreadPoolExecutor(1) as pool:
        assert queue.run(Job(None)) == "sealed"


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
