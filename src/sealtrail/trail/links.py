"""How content and meta become a draft: redacted, salted and tied to their run, task and call."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.trail.provenance import Provenance
from sealtrail.trail.record import Draft, new_salt


class Links(msgspec.Struct):
    """The fields that the records of one call share, as they are stored. See `Trail.links`."""

    capture: Capture
    run: str
    task: str
    call: str
    actor: str
    name: str

    def draft(
        self,
        kind: str,
        content: object,
        meta: dict[str, Any],
        outcome: str = "",
        provenance: Provenance | None = None,
        about: int = -1,
    ) -> Draft:
        """`kind` and `outcome` are stored as they are. `meta` is JSON data, and is taken over."""
        capture, salt, body, status = self.capture, b"", b"", ""
        if content is not None or provenance is not None:
            salt = new_salt()
            body = capture.body(content, salt)
            if provenance is not None:
                body, status = _with_provenance(body, provenance, capture)
        if meta and not capture.keeps(meta):
            meta = clean_meta(meta, capture)
        if capture.redactor_id:
            meta = {**meta, "redactor_id": capture.redactor_id}
        return Draft(
            time.time_ns() // 1000,
            kind,
            self.run,
            self.task,
            self.call,
            about,
            self.actor,
            self.name,
            outcome,
            status,
            meta,
            salt,
            body,
        )


def clean_meta(meta: Mapping[str, Any], capture: Capture) -> dict[str, Any]:
    """Any mapping, as redacted JSON data."""
    if type(meta) is not dict and not isinstance(meta, Mapping):
        raise BadInput(f"`meta` is a dict, not a {type(meta).__name__}.")
    cleaned = capture.clean(meta) if meta else {}
    return cleaned if isinstance(cleaned, dict) else {"meta": cleaned}


def _with_provenance(body: bytes, provenance: Provenance, capture: Capture) -> tuple[bytes, str]:
    """Provenance can name a person, so it goes where erasure reaches."""
    if not isinstance(provenance, Provenance):
        raise BadInput(f"`provenance` is a Provenance, not a {type(provenance).__name__}.")
    if (status := provenance.status) == "missing":
        return body, ""
    if provenance.inferred and capture.mode != "full":  # It was taken from content.
        stated = {"inferred": True}
    else:
        stated = capture.clean(provenance.to_dict(), max_bytes=16 * 1024)
    return b'%b,"provenance":%b}' % (body[:-1], msgspec.json.encode(stated)), status
