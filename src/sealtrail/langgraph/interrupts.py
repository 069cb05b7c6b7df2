"""A request for approval as a LangGraph interrupt, and the value that resumes it as the answer.

`interrupt()` hands out answers by position, so with parallel calls one could reach another call,
or the user's own question. Here each interrupt has an id made from its request's, and only a value
given for that id answers it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from langgraph._internal._constants import INTERRUPT, NULL_TASK_ID, RESUME
from langgraph.types import Command, Interrupt

from sealtrail.gate import Answer, Request
from sealtrail.gate.approvals.requests import without_real_names
from sealtrail.langgraph.states import is_addressed

TYPE = "sealtrail.approval"
_YES = frozenset({"y", "yes", "approve", "approved"})
_NO = frozenset({"n", "no", "reject", "rejected"})
_KEYS = frozenset({"approved", "by", "reason", "roles", "args"})
_UNCLEAR = "the answer was not a clear yes"


def interrupt_id(request_id: object) -> str:
    return hashlib.sha256(f"{TYPE}/{request_id}".encode()).hexdigest()[:32]


def interrupt_for(request: Request, refused: str | None = None) -> Interrupt[Any]:
    """`refused` says why the last answer did not count."""
    shown = without_real_names(request).to_dict()  # The checkpointer keeps it.
    fields = {k: list(v) if isinstance(v, tuple) else v for k, v in shown.items()}
    return Interrupt({"type": TYPE, **fields, "refused": refused}, interrupt_id(request.id))


def is_request(interrupt: Interrupt[Any]) -> bool:
    value = interrupt.value
    return isinstance(value, dict) and interrupt.id == interrupt_id(value.get("id"))


def address_answer(loop: Any) -> None:
    """Turn `Command(resume=value)` into `{id: value}` if all that is pending is one request."""
    writes = loop.checkpoint_pending_writes
    pending = loop._pending_interrupts() if writes else ()
    requests = {
        each.id
        for _, channel, interrupts in writes
        if channel == INTERRUPT and isinstance(interrupts, list | tuple)
        for each in interrupts
        if each.id in pending and is_request(each)
    }
    if not requests:
        return
    # LangGraph keeps the last bare answer until the next replaces it. As this one will not, the
    # node's next question would be given the answer to its last.
    writes[:] = [write for write in writes if tuple(write[:2]) != (NULL_TASK_ID, RESUME)]
    given = loop.input
    bare = isinstance(given, Command) and given.resume is not None
    if bare and not is_addressed(given.resume) and len(pending) == 1:  # Else LangGraph refuses.
        loop.input = replace(given, resume={requests.pop(): given.resume})


def answer_in(given: Any) -> Answer:
    """Anything but a clear yes is a no."""
    given = vars(given) if isinstance(given, Answer) else given
    value = given if isinstance(given, Mapping) else {"approved": given}
    said = value.get("approved")
    if isinstance(said, str):
        word = said.strip().lower()
        said = True if word in _YES else False if word in _NO else None
    # Any other key may be a condition, which would not be met.
    clear = said is False or (said is True and value.keys() <= _KEYS)
    reason = str(value.get("reason") or "") if clear else _UNCLEAR
    by, roles = str(value.get("by") or ""), value.get("roles")
    roles = roles if isinstance(roles, Iterable) else ()
    return Answer(clear and said is True, by, reason, roles, value.get("args"))
