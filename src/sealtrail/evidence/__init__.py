"""Evidence that leaves the machine: bundles, manifests, handoffs, timestamps and findings."""

from sealtrail.evidence.attesting import EvidenceFailed, attest, checked_options
from sealtrail.evidence.authority import TimestampFailed
from sealtrail.evidence.bundles import Bundle
from sealtrail.evidence.content import matches
from sealtrail.evidence.cosignatures import with_witnesses
from sealtrail.evidence.loading import is_document
from sealtrail.evidence.options import Handoff, Manifest
from sealtrail.evidence.proving import bundle
from sealtrail.evidence.reconciling import Finding, findings, reconcile
from sealtrail.evidence.timestamps import (
    check_timestamps,
    timestamp,
    wait_for_timestamps,
    with_timestamps,
)
from sealtrail.evidence.verifying import read_bundle, verify_file

__all__ = [
    "Bundle",
    "EvidenceFailed",
    "Finding",
    "Handoff",
    "Manifest",
    "TimestampFailed",
    "attest",
    "bundle",
    "check_timestamps",
    "checked_options",
    "findings",
    "is_document",
    "matches",
    "read_bundle",
    "reconcile",
    "timestamp",
    "verify_file",
    "wait_for_timestamps",
    "with_timestamps",
    "with_witnesses",
]
