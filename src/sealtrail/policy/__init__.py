"""Cedar policies: load one, and ask what it says of a call. No trail, no totals, no waiting."""

from sealtrail.policy.engine import Policy, Published
from sealtrail.policy.items import find_items, resolve_path, texts_in
from sealtrail.policy.rules import Each, Evaluation, Item, Limit, Match, Rule
from sealtrail.policy.source import quote
from sealtrail.policy.spelling import Name
from sealtrail.policy.syntax import clock
from sealtrail.policy.values import Unavailable, Unfit, Unknown

__all__ = [
    "Each",
    "Evaluation",
    "Item",
    "Limit",
    "Match",
    "Name",
    "Policy",
    "Published",
    "Rule",
    "Unavailable",
    "Unfit",
    "Unknown",
    "clock",
    "find_items",
    "quote",
    "resolve_path",
    "texts_in",
]
