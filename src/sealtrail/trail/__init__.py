"""The sealed log: one append path, queries, verification and keys."""

from sealtrail.trail.links import Links
from sealtrail.trail.provenance import Provenance
from sealtrail.trail.record import Draft, Record, new_id
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.state import PendingState, State
from sealtrail.trail.trail import Run, Trail
from sealtrail.trail.transaction import Transaction
from sealtrail.trail.verdict import Problem, Verdict

__all__ = [
    "Draft",
    "Links",
    "PendingState",
    "Problem",
    "Provenance",
    "Record",
    "Run",
    "Snapshot",
    "State",
    "Trail",
    "Transaction",
    "Verdict",
    "new_id",
]
