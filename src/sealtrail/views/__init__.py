"""What the command, the report and the dashboard read: plain typed views of a trail.

A view costs about the same however long the trail is, so it does not verify the trail. It does
check each record against its own hashes, and says `altered` where they differ. All text in a
view is untrusted.
"""

from sealtrail.views.decisions import DecisionInfo, list_decisions
from sealtrail.views.exports import FORMATS, Exported, export
from sealtrail.views.model import Page, as_data
from sealtrail.views.nodes import Node
from sealtrail.views.overview import Overview, Usage, UsageRow, overview, usage
from sealtrail.views.records import Selection, follow, list_records
from sealtrail.views.runs import (
    RUN_STATUSES,
    NoSuchRun,
    RunInfo,
    every_run,
    find_run,
    get_run,
    list_runs,
    parse_metadata,
)
from sealtrail.views.tasks import TaskInfo, every_task, list_tasks
from sealtrail.views.times import parse_time
from sealtrail.views.tree import RunTree, run_tree
from sealtrail.views.verified import VerifiedReading

__all__ = [
    "FORMATS",
    "RUN_STATUSES",
    "DecisionInfo",
    "Exported",
    "NoSuchRun",
    "Node",
    "Overview",
    "Page",
    "RunInfo",
    "RunTree",
    "Selection",
    "TaskInfo",
    "Usage",
    "UsageRow",
    "VerifiedReading",
    "as_data",
    "every_run",
    "every_task",
    "export",
    "find_run",
    "follow",
    "get_run",
    "list_decisions",
    "list_records",
    "list_runs",
    "list_tasks",
    "overview",
    "parse_metadata",
    "parse_time",
    "run_tree",
    "usage",
]
