"""Forks workers that log, pay, approve and publish on one trail, and kills them at random.

python kill_campaign.py LOCATION FOLDER KILLS SEED. What really happened is appended to files in
FOLDER, where no kill can undo it.
"""

import asyncio
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from sealtrail import Denied, Gate, Trail
from sealtrail.gate import AnswerRefused, NotPending, answer, pending, publish
from sealtrail.policy import Policy
from sealtrail.trail import witness_submitter

POLICY = """
permit (principal, action, resource);
@id("budget") @limit("{budget}") @of("amount") @per("day")
permit (principal, action, resource == Tool::"pay");
@id("each-customer") @limit("{per_customer}") @by("args.customer") @per("ever")
permit (principal, action, resource == Tool::"ship");
@id("two-people") @approve("finance") @quorum("2")
permit (principal, action, resource == Tool::"wire");
@id("edition") forbid (principal, action, resource == Tool::"edition-{edition}");
"""
AMOUNT = 1.07
SLOTS = 4
PER_CUSTOMER = 3
PROPOSED, EDITED = 900, 100


def note(name, line):
    with Path(FOLDER, name).open("a") as file:
        file.write(f"{line}\n")


def pay(order, amount):
    note("paid", order)


async def ship(order, customer):
    note("shipped", order)


def wire(order, amount):
    note("wired", f"{order} {amount}")


def publish_edition(trail, edition):
    text = POLICY.format(budget=KILLS, per_customer=PER_CUSTOMER, edition=edition)
    publish(trail, "campaign", Policy(text), by="campaign")


def work(slot):
    trail = Trail(LOCATION)
    trail.ready()
    gate = Gate(trail, Policy.published("campaign"))
    guarded_pay, guarded_ship, guarded_wire = map(gate.guard, (pay, ship, wire))

    def logging_step(unique):
        trail.log("queued", unique, wait=False)
        note("acknowledged", f"{trail.log('note', unique).index} {unique}")

    def paying_step(unique):
        with suppress(Denied):
            guarded_pay(unique, AMOUNT)

    async def ship_some(unique):
        # A new customer every 0.2 s, for whom all the workers compete.
        calls = (guarded_ship(f"{unique}/{n}", f"c{time.time() // 0.2:.0f}") for n in range(3))
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if outcome and not isinstance(outcome, Denied):
                raise outcome

    def shipping_step(unique):
        asyncio.run(ship_some(unique))
        time.sleep(0.03)

    def publishing_step(_):
        time.sleep(chance.random())
        publish_edition(trail, chance.randrange(10))

    def wiring_step(unique):
        # The same call as this slot's last worker, whose request can be adopted; or a new one.
        guarded_wire(f"slot {slot}" if chance.random() < 0.2 else unique, PROPOSED)

    def approving_step(_):
        for request in pending(trail):
            with suppress(NotPending, AnswerRefused):
                edit = {"amount": EDITED} if request.editable and chance.random() < 0.1 else None
                answer(trail, request.id, True, by=f"slot {slot}", roles="finance", args=edit)

    def repeat(step):
        try:
            for n in itertools.count():
                step(f"{os.getpid()}/{n}/{time.time_ns()}")
                time.sleep(0.002)
        except BaseException:
            note("errors", traceback.format_exc())

    chance = random.Random(os.getpid())
    for step in (logging_step, paying_step, shipping_step, publishing_step, wiring_step):
        threading.Thread(target=repeat, args=[step]).start()
    repeat(approving_step)


def spawn(slot):
    if pid := os.fork():
        return pid
    try:
        work(slot)
    finally:
        os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def edit_was_used():
    wired = Path(FOLDER, "wired")
    return wired.exists() and f" {EDITED}\n" in wired.read_text()


if __name__ == "__main__":
    LOCATION, FOLDER, KILLS, SEED = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
    logging.disable(logging.WARNING)
    witness_submitter.INTERVAL_SECONDS = 0.2  # So that short-lived workers submit too.
    with Trail(LOCATION) as trail:  # Also loads the store's driver, so that workers start at once.
        publish_edition(trail, 0)
    chance = random.Random(SEED)
    workers = [spawn(slot) for slot in range(SLOTS)]
    try:
        for _ in range(KILLS):
            time.sleep(chance.random() / 10)
            # Some live long enough to adopt a dead worker's request.
            [slot] = chance.choices(range(SLOTS), [20, 10, 3, 1])
            kill(workers[slot])
            workers[slot] = spawn(slot)
        # However slow the machine, go on until the budget is spent and an edit is used.
        deadline = time.monotonic() + 60
        with Trail(LOCATION) as trail:
            while time.monotonic() < deadline and not (
                edit_was_used() and any(trail.query(outcome="deny", name="pay", limit=1))
            ):
                time.sleep(0.1)
    finally:
        for pid in workers:
            kill(pid)
