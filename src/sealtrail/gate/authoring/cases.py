"""A TOML file of example calls, each with the outcome that it should get."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sealtrail.errors import BadInput
from sealtrail.gate.authoring.rehearsal import CannotJudge, Circumstances, Rehearsal, explained
from sealtrail.gate.call import Call, Task
from sealtrail.gate.history import history_of
from sealtrail.gate.marks import Marks
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.policy import Policy, Unknown
from sealtrail.trail import Run

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 40
# The TOML parser's memory grows with the square of a dotted key's length.
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_NESTING}}}")

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _Spent(msgspec.Struct, forbid_unknown_fields=True):
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cost: _Dollars = 0

    def add_to(self, stats: dict[str, int]) -> None:
        stats["input_tokens"] += self.input_tokens
        stats["output_tokens"] += self.output_tokens
        stats["cost_micro_usd"] += round(self.cost * 10**6)


class _Usage(_Spent):
    tool_calls: _Count = 0
    model_calls: _Count = 0


class _Earlier(msgspec.Struct, forbid_unknown_fields=True):
    tool: str
    args: dict[str, Any] = {}
    result: Any = None


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    expect: str
    name: str = ""
    tool: str = ""
    task: str = ""
    model: str = ""
    description: str = ""
    args: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    inputs: dict[str, Any] = {}
    earlier: list[_Earlier] = []
    usage: _Usage = msgspec.field(default_factory=_Usage)
    spends: _Spent | None = None
    delegators: tuple[str, ...] = ()
    marks: list[Literal["consequential", "irreversible"]] = []
    time: datetime | None = None
    times: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 1
    policy: str | None = None
    exact: bool = False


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
    real: dict[str, set[str]] = {"Agent": set(), "Tool": set(), "Task": set()}
    for case in cases:
        for kind, name in _names(case):
            meant = policy.meant(kind, name) if case.exact else None
            real[kind].update(filter(None, (name, meant)))
    return [
        _misspelt(policy, case) or _run(Rehearsal(policy, *real.values()), case) for case in cases
    ]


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
            if not (case.tool or case.task or case.model):
                raise ValueError("it needs a `tool`, a `task` or a `model`")
            if case.model and (case.tool or case.args):
                raise ValueError("a `model` call has no `tool` and no `args`")
            if case.spends and not case.model:
                raise ValueError("`spends` is for a `model` call")
            if case.time and case.time.tzinfo is None:
                raise ValueError("`time` needs its offset, as in 2027-01-04T09:30:00+01:00")
        except (ValueError, msgspec.ValidationError) as error:
            raise BadInput(f"{path}: case {number}: {error}.") from None
        case.name = case.name or f"case {number}: {case.agent}, {_name(case)}"
        cases.append(case)
    return cases


def _name(case: _Case) -> str:
    return case.tool or case.model or case.task


def _names(case: _Case) -> list[tuple[str, str]]:
    names = [("Agent", name) for name in (case.agent, *case.delegators)]
    names += [("Tool", name) for name in (case.tool, *(each.tool for each in case.earlier))]
    return [(kind, name) for kind, name in (*names, ("Task", case.task)) if name]


def _misspelt(policy: Policy, case: _Case) -> Result | None:
    """Such a case never meets the rule that it is meant to test."""
    for kind, name in () if case.exact else _names(case):
        if meant := policy.meant(kind, name):
            reason = (
                f"No rule names the {kind.lower()} {name!r}. Did you mean {meant!r}? "
                "If not, set `exact = true`."
            )
            return Result(case.name, False, case.expect, "unknown", None, reason)
    return None


def _run(rehearsal: Rehearsal, case: _Case) -> Result:
    run = Run(MemoryTrail(), None, case.metadata, None, None, case.inputs)
    history = history_of(run)
    history.shared.keep_values()
    for each in case.earlier:
        history.begin(made := Call("tool", case.agent, each.tool, each.args))
        history.end(made, each.result, {}, {})
    case.usage.add_to(run.stats)
    run.stats.update(tool_calls=case.usage.tool_calls, model_calls=case.usage.model_calls)
    known, spent = Circumstances(case.time or Unknown("is not given: set `time`")), case.spends
    try:
        for _ in range(case.times):
            decision = rehearsal.decide(call := _call(case, run), known)
            if decision.outcome == "deny" or decision.repeats is not None:
                continue
            if case.model:
                spent = spent or _Spent()
                tokens = spent.input_tokens + spent.output_tokens
                rehearsal.charge(call, known, tokens, Decimal(str(spent.cost)))
                spent.add_to(run.stats)
                run.stats["model_calls"] += 1
            elif case.tool:
                history.begin(call)
                history.end(call, None, {}, {})
                run.stats["tool_calls"] += 1
    except CannotJudge as why:
        return Result(case.name, False, case.expect, "unknown", None, str(why))
    passed = decision.outcome == case.expect and case.policy in (None, decision.policy)
    expected = case.expect + (f" by {case.policy}" if case.policy else "")
    reason = explained(decision)
    return Result(case.name, passed, expected, decision.outcome, decision.policy, reason)


def _call(case: _Case, run: Run) -> Call:
    action = "tool" if case.tool else "model" if case.model else "task"
    marks = Marks(**dict.fromkeys(case.marks, True))
    return Call(
        action,
        case.agent,
        _name(case),
        {"description": case.description, "expected_output": ""} if action == "task" else case.args,
        run=run,
        task=Task("", case.task, case.description, marks=marks if action == "task" else Marks()),
        delegators=case.delegators,
        marks=marks,
    )
