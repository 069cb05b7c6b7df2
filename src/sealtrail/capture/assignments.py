"""Moved. Import from `sealtrail.capture`."""

from sealtrail.capture.rules.values import MARK

__all__ = ["MARK"]
