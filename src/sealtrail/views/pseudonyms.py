"""The command and the dashboard have no capture of their own, so they follow the workers'."""

from __future__ import annotations

from sealtrail.capture import Capture
from sealtrail.errors import Tampered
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
    try:
        is_used = _is_in_use(trail, personal)
    except Tampered:  # Damage must not keep anyone from stopping the agents, nor give away a name.
        is_used = True
    if is_used:
        trail.capture = personal.keyed(trail.keyed_digest)


def _is_in_use(trail: Trail, capture: Capture) -> bool:
    # The newest record may be a witness's, or another command's, so read that of each kind.
    commonest = sorted(trail.totals(), key=lambda total: -total.records)
    return any(
        capture.redactor_id in (word(record.meta, "redactor_id") or "").split("+")
        for kind in list(dict.fromkeys(total.kind for total in commonest))[:_KINDS_READ]
        for record in trail.query(kind, limit=1, newest_first=True)
    )
