"""Ties the runs that resume one another together, so that a pause refills no limit.

The checkpoint names its series' account. A thread's id would not do: two graphs with their own
checkpointers may use the same one. The name is an empty entry in `versions_seen`, which is the one
part of a checkpoint that every saver stores and that `update_state` and forks pass on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RESUMING
from langgraph.types import Command

from sealtrail.adapter import record_resume
from sealtrail.gate.identity import fingerprint
from sealtrail.langgraph.invocations import state_of
from sealtrail.langgraph.runs import GraphRun

_PREFIX = "__sealtrail__"


@contextmanager
def joining_series(governed: GraphRun | None, loop: Any) -> Iterator[None]:
    """Around the loop's first step, which applies its input to the checkpoint."""
    if governed is None or not loop.checkpointer:
        # Inside a node that has a checkpoint, it begins again with that node.
        if governed and (rerun := state_of(governed.outer).rerun):
            account = fingerprint(rerun.key("graph", governed.run.name)).hex()[:32]
            governed.join(account)
        yield
        return
    seen = loop.checkpoint["versions_seen"]
    earlier = next((name.removeprefix(_PREFIX) for name in seen if name.startswith(_PREFIX)), None)
    resumes = _resumes(loop)
    # A checkpoint that no governed run wrote may be resumed twice with no new one between.
    account = (earlier or loop.checkpoint["id"]) if resumes else governed.run.id
    seen.pop(f"{_PREFIX}{earlier}", None)
    seen[_PREFIX + account] = {}
    yield
    governed.join(account, replaces=None if resumes else earlier)
    if resumes and earlier:
        record_resume(governed.context, earlier)


def _resumes(loop: Any) -> bool:
    """As LangGraph is about to decide it."""
    run_id = loop.config.get("metadata", {}).get("run_id")
    retried = not loop.is_nested and run_id and run_id == loop.checkpoint_metadata.get("run_id")
    asked = loop.input is None or isinstance(loop.input, Command) or retried
    resuming = loop.config["configurable"].get(CONFIG_KEY_RESUMING, asked)
    return bool(loop.checkpoint["channel_versions"] and resuming)
