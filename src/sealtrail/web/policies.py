"""The policies in a trail, each with its rules' lines and how often they matched."""

from __future__ import annotations

from functools import lru_cache

from starlette.exceptions import HTTPException

from sealtrail import views
from sealtrail.errors import PolicyError
from sealtrail.policy import Policy
from sealtrail.views.policies import in_force, policy_record
from sealtrail.web.site import Show, Visit

ROWS = 25


def listing(visit: Visit) -> Show:
    wanted = views.Selection(("policy", "policy.publish"))
    page = views.list_records(visit.trail, wanted, limit=ROWS, before=visit.index("before"))
    return Show("policies.html", {"page": page, "published": in_force(visit.trail)})


def policy(visit: Visit) -> Show:
    trail, digest = visit.trail, visit.request.path_params["digest"]
    if (record := policy_record(trail, digest)) is None:
        raise HTTPException(404, "The text of that policy is not in this trail.")
    matched: dict[str, dict[str, int]] = {}
    for (rule, outcome), times in sorted(trail.rule_totals().items()):
        matched.setdefault(rule, {})[outcome] = times
    published = [each for each in in_force(trail) if each.meta.get("policy_digest") == digest]
    parts = _parts(record.content if isinstance(record.content, str) else "")
    shown = {"record": record, "parts": parts, "matched": matched, "published": published}
    return Show("policy.html", shown)


@lru_cache(maxsize=4)
def _parts(text: str) -> list[tuple[list[str], int, list[str]]]:
    """The text cut where each rule begins: the ids that begin there, the line, and the lines."""
    starts: dict[int, list[str]] = {1: []}
    try:
        for rule in Policy(text).rules:
            starts.setdefault(rule.line, []).append(rule.id)
    except PolicyError:  # Redaction may have broken it. The text is still worth showing.
        pass
    lines = text.rstrip().split("\n") if text else []
    ends = [*list(starts)[1:], len(lines) + 1]
    return [
        (ids, start, lines[start - 1 : end - 1])
        for (start, ids), end in zip(starts.items(), ends, strict=True)
    ]
