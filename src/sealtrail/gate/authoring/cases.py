"""A TOML file of example calls, each with the outcome that it should get."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sealtrail.errors import BadInput
from sealtrail.gate.authoring.rehearsal import CannotJudge, Rehearsal
from sealtrail.gate.call import Call, Task
from sealtrail.gate.marks import Marks
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Run

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 40
# The TOML parser's memory grows with the square of a dotted key's length.
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_NESTING}}}")

_Usage = Literal["input_tokens", "output_tokens", "tool_calls", "model_calls"]


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    expect: str
    name: str = ""
    tool: str = ""
    task: str = ""
    description: str = ""
    args: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    usage: dict[_Usage, int] = {}
    delegators: tuple[str, ...] = ()
    marks: list[Literal["consequential", "irreversible"]] = []
    time: datetime | None = None
    times: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 1
    policy: str | None = None


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    expected: str
    outcome: str
    policy: str | None
    reason: str


def run_cases(policy: Policy, path: Path) -> list[Result]:
    """Each case starts afresh, with nothing charged to any limit."""
    cases = _load(path)
    names = [c.agent for c in cases], [c.tool for c in cases], [c.task for c in cases]
    return [_run(Rehearsal(policy, *names), case) for case in cases]


def _read(path: Path) -> Any:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} has more than {MAX_CHARACTERS:,} characters. Split it.")
    too_deep = BadInput(f"{path} is nested more than {MAX_NESTING} deep. Simplify the case.")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        return msgspec.toml.decode(text)
    except RecursionError:
        raise too_deep from None
    except (msgspec.DecodeError, ValueError) as error:  # The latter is for an endless number.
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


def _load(path: Path) -> list[_Case]:
    document = _read(path)
    if list(document) != ["case"] or not isinstance(document["case"], list) or not document["case"]:
        raise BadInput(f"{path} must hold one or more [[case]] tables, and nothing else.")
    cases = []
    for number, table in enumerate(document["case"], 1):
        try:
            case = msgspec.convert(table, _Case)
            case.expect = case.expect.strip().lower()
            if case.expect not in ("allow", "flag", "approve", "deny"):
                raise ValueError("`expect` is allow, flag, approve or deny")
            if not (case.tool or case.task):
                raise ValueError("it needs a `tool` or a `task`")
            if case.time and case.time.tzinfo is None:
                raise ValueError("`time` needs its offset, as in 2027-01-04T09:30:00+01:00")
        except (ValueError, msgspec.ValidationError) as error:
            raise BadInput(f"{path}: case {number}: {error}.") from None
        case.name = case.name or f"case {number}: {case.agent}, {case.tool or case.task}"
        cases.append(case)
    return cases


def _run(rehearsal: Rehearsal, case: _Case) -> Result:
    run = Run(MemoryTrail(), None, case.metadata, None, None)
    run.stats.update({str(name): count for name, count in case.usage.items()})
    marks = Marks(**dict.fromkeys(case.marks, True))
    task = Task("", case.task, case.description, marks=Marks() if case.tool else marks)
    call = Call(
        "tool" if case.tool else "task",
        case.agent,
        case.tool or case.task,
        case.args if case.tool else {"description": case.description, "expected_output": ""},
        run=run,
        task=task,
        delegators=case.delegators,
        marks=marks,
    )
    when = case.time or Unknown("is not given: set `time`")
    try:
        for _ in range(case.times):
            decision = rehearsal.decide(call, when)
    except CannotJudge as why:
        return Result(case.name, False, case.expect, "unknown", None, str(why))
    passed = decision.outcome == case.expect and case.policy in (None, decision.policy)
    expected = case.expect + (f" by {case.policy}" if case.policy else "")
    return Result(case.name, passed, expected, decision.outcome, decision.policy, decision.reason)
