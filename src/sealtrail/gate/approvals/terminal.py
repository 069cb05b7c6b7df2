"""An approver that asks at the terminal."""

from __future__ import annotations

import json
import os
import select
import sys
import threading

from sealtrail.gate.approvals.requests import Answer, Request
from sealtrail.gate.approvals.states import current_user
from sealtrail.text import utc, visible

_one_prompt = threading.Lock()


def ask_in_terminal(request: Request) -> Answer:
    """Show the call and take `y` or `yes` as approval. With no terminal, deny."""
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return Answer(False, "terminal", "there is no terminal to ask at")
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
    return Answer(typed in (b"y", b"yes"), current_user(), "answered at the terminal")


def describe(request: Request) -> str:
    """A request as lines of text. The arguments are JSON, so that none can pose as a line."""
    lines = [
        f"Request {request.id}: {request.actor} asks to run the {request.action} {request.name}"
    ]
    if request.delegators:
        lines.append(f"  delegated by: {', '.join(request.delegators)}")
    lines += [f"  why: {request.reason}", f"  expires: {utc(request.expires)}"]
    shown = json.dumps(request.args, indent=2, ensure_ascii=False)
    lines += [f"  {line}" for line in f"arguments: {shown}".split("\n")]
    if request.args is None:
        lines.append("  The arguments were erased.")
    elif request.hidden or request.cut or request.redacted:
        how = " and ".join(word for word in ("redacted", "cut") if getattr(request, word))
        lines.append(f"  NOT SHOWN WHOLE ({how or 'changed'}): {', '.join(request.hidden)}")
    return "\n".join(map(visible, lines))
