"""The command and the dashboard have no capture of their own, so they follow the workers'."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from sealtrail.capture import Capture
from sealtrail.errors import StorageError, Tampered
from sealtrail.trail import Trail
from sealtrail.views.model import word

_KINDS_READ = 100


def follow_pseudonyms(trail: Trail) -> None:
    """Store personal data as pseudonyms from now on, if the trail's other writers do.

    Call it before sealing what a person typed: their name is permanent, and may be an address.
    """
    if trail.capture.redactor_id:
        return
    personal = Capture(personal=True)
    if any(each == personal.redactor_id for each in _redactors(trail)):
        trail.capture = personal.keyed(trail.keyed_digest)


def _redactors(trail: Trail) -> Iterator[str]:
    """Those of the newest record of each kind, as the very newest may be a witness's.

    What cannot be read is passed over: damage must not keep anyone from stopping the agents.
    """
    commonest = []
    with suppress(StorageError, Tampered):
        commonest = sorted(trail.totals(), key=lambda total: -total.records)
    for kind in list(dict.fromkeys(total.kind for total in commonest))[:_KINDS_READ]:
        with suppress(StorageError, Tampered):
            for record in trail.query(kind, limit=1, newest_first=True):
                yield from (word(record.meta, "redactor_id") or "").split("+")
