"""Moved. Import from `sealtrail.capture`."""

from sealtrail.capture.rules.names import is_secret_name

__all__ = ["is_secret_name"]
