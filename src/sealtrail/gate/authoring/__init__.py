"""Help with writing a policy: start one, check it, test it, and try it on recorded calls."""

from sealtrail.gate.authoring.cases import run_cases
from sealtrail.gate.authoring.inventory import Inventory
from sealtrail.gate.authoring.lint import check
from sealtrail.gate.authoring.replay import replay

__all__ = ["Inventory", "check", "replay", "run_cases"]
