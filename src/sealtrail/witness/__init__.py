"""A witness of our own, for an auditor or another team to run. It sees sizes and hashes alone."""

from sealtrail.witness.folder import WitnessFolder
from sealtrail.witness.server import WitnessServer

__all__ = ["WitnessFolder", "WitnessServer"]
