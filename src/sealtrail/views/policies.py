"""The policies that judged a trail's calls."""

from __future__ import annotations

from sealtrail.gate.policies import publications
from sealtrail.trail import Record, Trail
from sealtrail.views.model import Page, page_of, word


def policy_record(trail: Trail, digest: str) -> Record | None:
    """The record that holds the text of the policy with this digest."""
    found = trail.query("policy", text=digest, newest_first=True)  # An older may be erased.
    return next((each for each in found if each.meta.get("policy_digest") == digest), None)


def in_force(trail: Trail) -> list[Record]:
    """The latest `policy.publish` record of each name."""
    return [trail.get(each.index) for each in publications(trail)]


def policies_of_run(trail: Trail, run: str, limit: int) -> Page[Record]:
    """Those that decided on any of a run's calls, or asked about one, the latest first."""
    judged = trail.query(("decision", "approval.request"), run=run, newest_first=True)
    digests = dict.fromkeys(word(record.meta, "policy_digest") for record in judged)
    found = (policy_record(trail, digest) for digest in digests if digest)
    return page_of(((record.index, record) for record in found if record), limit)
