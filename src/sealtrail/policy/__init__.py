"""Cedar policies: load one, and ask what it says of a call. No trail, no totals, no waiting."""

from sealtrail.policy.engine import Policy
from sealtrail.policy.rules import Evaluation, Limit, Rule
from sealtrail.policy.source import quote
from sealtrail.policy.spelling import Name
from sealtrail.policy.syntax import clock
from sealtrail.policy.values import Unknown

__all__ = ["Evaluation", "Limit", "Name", "Policy", "Rule", "Unknown", "clock", "quote"]
