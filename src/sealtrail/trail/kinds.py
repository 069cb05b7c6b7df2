"""The kinds of record that only sealtrail writes, as readers take them for its own word."""

from __future__ import annotations

import unicodedata
from functools import lru_cache

from sealtrail.errors import BadInput

KEY_KINDS = ("key.rotate", "key.lost")
RUN_ENDS = ("run.end", "run.error")
_RUN_KINDS = frozenset({"run.start", *RUN_ENDS})
_OWN_KINDS = frozenset(
    {
        *("decision", "once.result", "stop", "resume", "policy", "policy.publish"),
        *("mcp.server", "mcp.tool", "mcp.accept"),
        *("erasure", "manifest", "handoff", "timestamp"),
        *("memory.save", "memory.update", "memory.delete", "memory.read"),
        *("trail.start", "trail.restore", "trail.lost", "run.abandon", "run.inputs", *KEY_KINDS),
    }
)
_OWN_FAMILIES = ("approval.", "witness.")


@lru_cache(maxsize=1024)
def require_users_own(kind: str, in_run: bool) -> None:
    """Refuse a kind that is sealtrail's, or that looks the same on a page."""
    plain = unicodedata.normalize("NFKD", kind).casefold()
    # Without spaces, marks and characters that do not show.
    seen = "".join(c for c in plain if unicodedata.category(c)[0] not in "CMZ")
    if seen in _OWN_KINDS or seen.startswith(_OWN_FAMILIES) or (in_run and seen in _RUN_KINDS):
        raise BadInput(f"Only sealtrail writes {seen!r} records. Use another kind.")
