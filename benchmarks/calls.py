"""What the benchmarks of a framework's tool call share: a folder, the target and the table."""

import os
import statistics
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workload import duration, seconds
from sealtrail.trail.keys import generate

POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
"""


def refund(order: str, amount: float) -> str:
    """Refund an amount on an order."""
    return f"refunded {amount} on {order}"


def arguments(calls):
    """They differ on every call, also from round to round."""
    return [{"order": f"A-{os.urandom(3).hex()}", "amount": 19.99} for _ in range(calls)]


@contextmanager
def scratch():
    """A folder that is also the home, with a signing key in it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = folder
        Path(folder, "signing.key").touch(0o600)
        Path(folder, "signing.key").write_text(generate().export())
        yield Path(folder)


def per_call(cases, calls, rounds):
    """For each case, the median seconds of one more call. A case makes the work of so many calls.

    The cases take turns, and the first round only warms them up.
    """
    samples = [
        [(seconds(case(calls)) - seconds(case(0))) / calls for case in cases]
        for _ in range(rounds + 1)
    ]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def print_table(rows):
    """A row has the work, and the seconds that it takes bare, governed and as a guarded call."""
    print("| work | bare | with sealtrail | a guarded call | target | met |")
    print("|---|--:|--:|--:|--:|---|")
    for work, bare, governed, guarded in rows:
        target = 1.15 * bare + guarded
        met = "yes" if governed <= target else f"**no**, {governed / target:.2f}x"
        print("|", " | ".join([work, *map(duration, (bare, governed, guarded, target)), met]), "|")
    print("\nThe target is 1.15 times the bare call, plus one guarded call.")
