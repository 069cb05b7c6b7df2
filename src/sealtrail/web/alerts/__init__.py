"""Telling people what happened on a trail, by posting to addresses that the operator named."""

from sealtrail.web.alerts.sender import Sender, signing_secret

__all__ = ["Sender", "signing_secret"]
