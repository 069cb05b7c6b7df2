"""Time a decision under each sort of rule, and the loading of a policy.

    python -m benchmarks.decision_rules

Arguments differ on every call. The figures are CPU time, the median of five batches. "First" is
the first call under a policy that was just loaded, when no answer is remembered.
"""

import random
import time
from dataclasses import dataclass
from statistics import median

from benchmarks.workload import CORPUS
from sealtrail import Gate
from sealtrail.policy import Policy, resolve_path

ALL = "permit (principal, action, resource);\n"
CALLS, BATCHES = 300, 5


@dataclass
class Payee:
    country: str
    rating: int


def arguments(rng):
    start = rng.randrange(100_000)
    return {
        "price": rng.randint(1, 90_000) / 100,
        "fee": rng.random(),
        "seats": rng.randint(1, 99),
        "city": rng.choice(["Zürich", "Lyon", "Porto", "Kraków"]) + str(start),
        "tags": [f"tag-{rng.randrange(999)}" for _ in range(4)],
        "payee": Payee(rng.choice(["PT", "FR", "DE"]), rng.randint(1, 5)),
        "flags": {f"f{n}": rng.random() < 0.5 for n in range(20)},
        "lines": [{"count": rng.randint(1, 9)} for _ in range(10)],
        "to": f"Someone <user{start}@example.com>",
        "url": f"https://example.com/orders/{start}",
        "body": f"{CORPUS[start : start + 1000]}. See https://example.com/{start}.",
        "path": f"/srv/docs/{start}/report.txt",
        "host": f"10.0.{start % 256}.{start % 251}",
    }


def rules(*conditions, head="forbid"):
    rule = '{} (principal, action, resource == Tool::"book") when {{ {} }};\n'
    return ALL + "".join(rule.format(head, c.replace("$", "context.args.")) for c in conditions)


def each(kind, within, condition):
    return rules(f"context.each.{condition}", head=f'@each("{kind}") @in("{within}") forbid')


MIXED = [
    '$price > decimal("999.99") || $seats >= 100',
    '$city like "Os*lo" && $seats > 2',
    '$tags.containsAny(["banned", "held"])',
    'context.args has coupon && $coupon != "WELCOME"',
    '!(["PT", "FR", "DE"].contains($payee.country)) || $payee.rating < 1',
]
POLICIES = {
    "no condition": ALL,
    "5 mixed rules": rules(*MIXED),
    "100 mixed rules": rules(*(f"({c}) && $seats != {n}" for c in MIXED for n in range(20))),
    "a sum of floats": rules("$price * $seats + $fee > 100000"),
    "20 rules that match at random": rules(
        *(f"$flags.f{n}" for n in range(20)), head="@flag permit"
    ),
    "an IP range": rules('!ip($host).isInRange(ip("10.0.0.0/8"))'),
    "each of 10 lines": each("item", "lines", "value.count > 9"),
    "an address": each("address", "to", 'host != "example.com"'),
    "a link": each("link", "url", 'host != "example.com"'),
    "links in 1 KB of prose": each("link", "body", 'host != "example.com"'),
    "a path": each("path", "path", 'value like "/etc/*"'),
}


def cpu_seconds(work, *args):
    started = time.process_time()
    work(*args)
    return time.process_time() - started


def microseconds_each(decide, rng):
    def work(batch):
        if any(decide(args).outcome == "deny" for args in batch):
            raise SystemExit("A call was denied, so this measured something else.")

    batches = ([arguments(rng) for _ in range(CALLS)] for _ in range(BATCHES))
    return median(cpu_seconds(work, batch) for batch in batches) / CALLS * 1e6


def row(text, rng):
    def evaluate(args):
        context = {"args": args, "resolve_path": resolve_path}
        return policy.evaluate("tool", "agent", "book", context)

    policy, gate = Policy(text), Gate(None, Policy(text))
    checked = microseconds_each(lambda args: gate.check("agent", "book", args), rng)
    first = cpu_seconds(evaluate, arguments(rng)) * 1e6
    return checked, microseconds_each(evaluate, rng), first


def main():
    rng = random.Random(0)
    print("| rules | `Gate.check` | of which the policy | first |\n|---|--:|--:|--:|")
    for name, text in POLICIES.items():
        print(f"| {name} |", *(f"{figure:,.1f} µs |" for figure in row(text, rng)))
    print("\n| rules | time to load |\n|--:|--:|")
    for count in (20, 1_000, 10_000):
        text = rules(*(f"({MIXED[n % 5]}) && $seats != {n}" for n in range(count)))
        print(f"| {count:,} | {cpu_seconds(Policy, text) * 1e3:,.0f} ms |")


if __name__ == "__main__":
    main()
