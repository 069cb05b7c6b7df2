"""What rules that know the run cost, in a run of 10 calls and in one of 1,000 that read 10 MB.

Times are CPU time, and medians. Sources are looked up anew for each decision.
"""

import itertools
import logging
import os
import random
import statistics
import tempfile
import time
import tracemalloc

from sealtrail import Gate, Trail
from sealtrail.policy import Policy

ALL = "permit (principal, action, resource);"
RULES = """
forbid (principal, action, resource == Tool::"pay")
unless { context.sources.to.containsAny(["input.request", "read.iban"]) };
forbid (principal, action, resource == Tool::"refund")
unless { context.earlier has read && context.args.amount <= context.earlier.read.result.total };
forbid (principal, action, resource == Tool::"mail") when { context.called.contains("payroll") };
"""
TRIES = 300
_random = random.Random(0)
# As in a language, a word's frequency falls with its rank.
WORDS = [
    "".join(_random.choices("abcdefghijklmnop", k=_random.randint(2, 9))) for _ in range(50_000)
]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose():
    return " ".join(_random.choices(WORDS, cum_weights=WEIGHTS, k=2000))[:10_000]


def identifiers():
    """The worst case for memory, as no word comes twice."""
    return _random.randbytes(4500).hex(" ", 4)[:10_000]


def iban(number):
    return f"DE{number:020}"


def decisions(calls):
    """By name, a function from a count to a tool and its arguments."""
    return {
        "a value that was read": lambda n: ("pay", {"to": iban(n % calls)}),
        "a value that was not": lambda n: ("pay", {"to": iban(calls + n)}),
        "one of the commonest words": lambda n: ("pay", {"to": WORDS[n % 50]}),
        "three of the commonest words": lambda n: (
            "pay",
            {"to": " ".join(_random.sample(WORDS[:50], 3))},
        ),
        "an earlier call": lambda n: ("refund", {"order": n % calls, "amount": n}),
        "the tools called": lambda n: ("mail", {"to": n}),
    }


def microseconds(function, given):
    times = []
    for each in given:
        began = time.process_time_ns()
        function(each)
        times.append(time.process_time_ns() - began)
    return statistics.median(times) / 1000


def measure(trail, policy, calls, text=prose, *, traced=False):
    gate = Gate(trail, Policy(policy))
    texts = [text() for _ in range(calls)]

    @gate.guard
    def read(order):
        return {"iban": iban(order), "total": 10**6, "notes": f"{texts[order]}."}

    pay = gate.guard(lambda to: None, name="pay")
    with trail.run(inputs={"request": "Pay what is due."}):
        if traced:
            tracemalloc.start()
        found = {"a whole call that reads 10 KB": microseconds(read, range(calls))}
        if traced:
            trail.flush()
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            return held / 1e6
        trail.flush()
        for name, make in decisions(calls).items():
            asked = list(map(make, range(TRIES)))
            found[f"`check`: {name}"] = microseconds(lambda c: gate.check("agent", *c), asked)
        payees = [iban(n % calls) for n in range(TRIES)]
        found["a whole call that pays"] = microseconds(pay, payees)
    return found


def main():
    logging.getLogger("sealtrail").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = folder
        with Trail(f"{folder}/audit.db") as trail:
            plain = measure(trail, ALL, 1000)
            short, long = (measure(trail, ALL + RULES, calls) for calls in (10, 1000))
            print("| µs | no such rule | after 10 calls | after 1,000 | ratio |")
            print("|---|--:|--:|--:|--:|")
            for name, few in short.items():
                many = long[name]
                print(
                    f"| {name} | {plain[name]:,.0f} | {few:,.0f} | {many:,.0f} | {many / few:.1f} |"
                )
            print()
            for text in (prose, identifiers):
                held = measure(trail, ALL + RULES, 1000, text, traced=True)
                print(f"Memory after 10 MB of {text.__name__}: {held:.0f} MB")


if __name__ == "__main__":
    main()
