"""A request as text, and an approver that asks at the terminal."""

from __future__ import annotations

import json
import os
import select
import shlex
import sys
import threading
from collections.abc import Iterable

from sealtrail.gate.approvals.requests import Answer, AnswerRefused, Request, still_waits
from sealtrail.gate.approvals.states import Need, current_user
from sealtrail.text import utc, visible

_one_prompt = threading.Lock()


def ask_in_terminal(
    request: Request, *, by: str | None = None, roles: Iterable[str] = ()
) -> Answer:
    """Show the call and take `y` or `yes` as approval. With no terminal, deny.

    The answer is that of `by`, or else of this machine's user. Nobody is asked in vain.
    """
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return Answer(False, "terminal", "there is no terminal to ask at")
    by = by or current_user()
    if refusal := request.refusal(by, roles):
        if not any(each.by == by for each in request.approvals):
            print(f"\n{describe(request)}", file=sys.stderr, flush=True)
        raise AnswerRefused(refusal + still_waits(request.id))
    import termios

    with _one_prompt:
        if request.settled.is_set():
            return Answer(False)
        keyboard = sys.stdin.fileno()
        termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before answers nothing.
        print(f"\n{describe(request)}\nApprove? [y/N] ", end="", file=sys.stderr, flush=True)
        while not select.select([keyboard], [], [], 0.1)[0]:
            if request.settled.is_set():
                print("\nThis request is no longer open.", file=sys.stderr, flush=True)
                return Answer(False)
        typed = os.read(keyboard, 4096).strip().lower()
    return Answer(typed in (b"y", b"yes"), by, "answered at the terminal", roles)


def describe(request: Request) -> str:
    """A request as lines of text. The arguments are JSON, so that none can pose as a line."""
    lines = [
        f"Request {request.id}: {request.actor} asks to run the {request.action} {request.name}"
    ]
    if request.delegators:
        lines.append(f"  delegated by: {', '.join(request.delegators)}")
    for part, value in request.context.items():
        lines.append(f"  {part}: {json.dumps(value, ensure_ascii=False)}")
    lines.append(f"  why: {request.reason}")
    lines += [f"       {sentence}" for sentence in request.why]
    if request.roles or request.quorum > 1:
        lines.append(f"  needs: {in_words(request.missing)}")
    if request.approvals:
        lines.append(f"  approved so far: {', '.join(each.by for each in request.approvals)}")
    lines.append(f"  expires: {utc(request.expires)}")
    title = "arguments, as an approver edited them" if request.edited else "arguments"
    shown = json.dumps(request.args, indent=2, ensure_ascii=False)
    lines += [f"  {line}" for line in f"{title}: {shown}".split("\n")]
    if request.args is None:
        lines.append("  The arguments were erased or withheld.")
    elif request.hidden or request.cut or request.redacted:
        how = " and ".join(word for word in ("redacted", "cut") if getattr(request, word))
        how = f" ({how})" if how and not request.left_out else ""
        lines.append(f"  NOT SHOWN WHOLE{how}: {', '.join(request.hidden)}")
    if request.left_out:
        lines.append(f"  LEFT OUT: {', '.join(request.left_out)}")
    return "\n".join(map(visible, lines))


def in_words(needs: list[Need]) -> str:
    """As in "2 approvals from finance and 1 approval from legal"."""
    named = [need for need in needs if need.role]
    anyone = max((need.quorum for need in needs), default=0) - sum(need.quorum for need in named)
    needs = named + [Need(None, anyone)] * (anyone > 0)
    return " and ".join(f"{n} approval{'s' * (n > 1)} from {role or 'anyone'}" for role, n in needs)


def how_to_answer(request: Request, location: str) -> str:
    """For a worker's log, which must not hold the arguments."""
    role = next((["--role", need.role] for need in request.missing if need.role), [])
    command = shlex.join(["sealtrail", "approvals", "approve", location, request.id, *role])
    lines = [
        f"{request.actor} waits for approval to run {request.name} ({request.reason}). "
        f"Answer before {utc(request.expires)} with",
        f"  {command}    (or reject; `approvals list` shows the call)",
    ]
    return "\n".join(map(visible, lines))
