"""Calls that end badly, in frameworks that give the model an error as the call's result."""

from sealtrail.errors import Denied


class ToolFailed(Exception):
    """How an error that a tool returned, and did not raise, is recorded."""


def denied(denial: Denied) -> str:
    """What the model reads in place of a result."""
    return f"This call was denied: {denial.reason}"
