"""Decides each call, waits for a person if need be, and seals the decision before the call runs."""

from sealtrail.gate.accounts import Series
from sealtrail.gate.approvals.requests import (
    Answer,
    AnswerRefused,
    ApprovalPending,
    NotPending,
    Request,
    answer,
    pending,
)
from sealtrail.gate.approvals.states import current_user
from sealtrail.gate.approvals.terminal import ask_in_terminal
from sealtrail.gate.call import Call, Task
from sealtrail.gate.counters import Usage, usage
from sealtrail.gate.decision import AlreadyRan, Decision
from sealtrail.gate.gate import Gate
from sealtrail.gate.marks import Marks, mark, marks_of
from sealtrail.gate.permit import Permit
from sealtrail.gate.policies import publish
from sealtrail.gate.stop_switch import Stop, has_acted, resume, stop, stops

__all__ = [
    "AlreadyRan",
    "Answer",
    "AnswerRefused",
    "ApprovalPending",
    "Call",
    "Decision",
    "Gate",
    "Marks",
    "NotPending",
    "Permit",
    "Request",
    "Series",
    "Stop",
    "Task",
    "Usage",
    "answer",
    "ask_in_terminal",
    "current_user",
    "has_acted",
    "mark",
    "marks_of",
    "pending",
    "publish",
    "resume",
    "stop",
    "stops",
    "usage",
]
