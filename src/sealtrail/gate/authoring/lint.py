"""Mistakes in a policy that loads, with those that only a trail can show."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from sealtrail.gate.authoring.inventory import Inventory, Shape
from sealtrail.gate.history.values import INPUT, LATER_INPUT, source_of
from sealtrail.policy import Policy, quote
from sealtrail.policy.lint import Finding, findings, sources_named
from sealtrail.policy.plan import Clause
from sealtrail.policy.syntax import show
from sealtrail.policy.values import Path


def check(policy: Policy, seen: Inventory | None = None) -> list[Finding]:
    """With `seen`, the policy's names and fields are also compared with those on a trail."""
    found = {*findings(policy), *(_names(policy, seen) if seen else _spellings(policy))}
    tools = seen.tools if seen else _permitted_tools(policy)
    for clause in policy.clauses:
        messages = [
            *_sources(clause, policy, tools, seen),
            *(_fields(clause, seen) if seen else ()),
        ]
        found.update(Finding(clause.rule.line, "warning", message) for message in messages)
    return sorted(found)


def _spellings(policy: Policy) -> Iterator[Finding]:
    for kind, name in policy.spelling.written:
        for miss in policy.spelling.misses(kind, name):
            message = f"{kind}::{quote(miss.written)} is spelled {quote(name)} in another rule"
            yield Finding(miss.rule.line, "warning", message)


def _names(policy: Policy, seen: Inventory) -> Iterator[Finding]:
    misses = policy.misses(seen.agents, seen.tools, seen.tasks)
    for miss in misses:
        yield Finding(miss.rule.line, "error", str(miss))
    told = policy.real_names(seen.agents, seen.tools, seen.tasks)
    told |= {(miss.kind, miss.written) for miss in misses}
    real = {"Agent": seen.agents, "Tool": seen.tools, "Task": seen.tasks, "Model": seen.models}
    known = {f"{kind}::{quote(name)}": name for kind in real for name in real[kind]}
    for rule, names in policy.spelling.uses:
        for kind, name in names.keys() - told:
            if name not in real[kind]:
                close = get_close_matches(name, set(known.values()), n=1)
                hint = "".join(f"; it has {full}" for full in known if known[full] in close)
                message = f"the trail has not seen {kind}::{quote(name)}{hint}"
                yield Finding(rule.line, "warning", message)


def _permitted_tools(policy: Policy) -> set[str] | None:
    """The tools that a policy names, if it permits no others."""
    for clause in policy.clauses:
        if clause.rule.grants and "tool" in clause.scope.actions and clause.scope.name is None:
            tree = clause.condition
            if not (tree and tree.op in ("in", "==") and tree.args[0].data == "resource"):
                return None
    return {name for kind, name in policy.spelling.written if kind == "Tool"}


def _sources(
    clause: Clause, policy: Policy, tools: set[str] | None, seen: Inventory | None
) -> Iterator[str]:
    heads = {INPUT, LATER_INPUT, *map(source_of, tools or ())}
    for source in sources_named(clause):
        head = source.partition("]")[0] + "]" if source[:1] == "[" else source.partition(".")[0]
        start = f"the source {quote(source)}"
        if source == INPUT or (head not in heads and head.lower() in ("input", "inputs")):
            yield f'{start} is no input. An input is written as in "input.request"'
        elif "*" in source:
            yield f"{start} has a wildcard, which matches nothing. List the fields"
        elif head in heads:
            if seen and (real := seen.sources.get(head)) and source not in real:
                yield f"the trail has not seen {start}{_hint(source, real, listed=True)}"
        elif tools is not None:
            where = "the trail has not seen" if seen else "no rule permits"
            yield f"{start} names a tool that {where}{_hint(head, heads)}"
        elif meant := policy.meant("Tool", head):
            yield f"{start} names a tool that is spelled {quote(meant)} in another rule"


def _fields(clause: Clause, seen: Inventory) -> Iterator[str]:
    """A misspelled name behind `has`, or in `@in`, makes a rule match nothing, with no error."""
    scope = clause.scope
    tools = {scope.name} if scope.name else seen.tools
    arguments = Shape.union(seen.arguments.get(tool) for tool in tools if "tool" in scope.actions)
    if "task" in scope.actions and not scope.name and arguments and arguments.fields:
        arguments.add({"description": "", "expected_output": ""})
    whose = f" in a call of {quote(scope.name)}" if scope.name else ""
    for path in sorted(_paths(clause)):
        match path:
            case ("args" | "sources", *_):
                yield from _unseen(("args",), path[1:], arguments, whose)
            case ("metadata", *_):
                yield from _unseen(path[:1], path[1:], seen.metadata)
            case ("earlier", tool, "args", *_):
                yield from _unseen(path[:3], path[3:], seen.arguments.get(tool))
            case ("earlier", tool, "result", *_):
                yield from _unseen(path[:3], path[3:], seen.results.get(tool))
            case ("each", "value", *_) if arguments and clause.rule.each:
                items = Shape.union(arguments.at(name) for name in clause.rule.each.within)
                yield from _unseen(path[:2], path[2:], items, whose)


def _paths(clause: Clause) -> set[Path]:
    """What a rule reads, in its condition and its annotations."""
    each, limit = clause.rule.each, clause.rule.limit
    dotted = [f"args.{name}" for name in each.within] if each else []
    if limit and "model" not in clause.scope.actions:
        dotted += filter(None, [limit.by, limit.of and f"args.{limit.of}"])
    return {*clause.paths, *(tuple(name.split(".")) for name in dotted)}


def _unseen(start: Path, path: Path, shape: Shape | None, whose: str = "") -> Iterator[str]:
    for depth, name in enumerate(path):
        if shape is None or shape.is_open or not shape.fields:
            return
        if name not in shape.fields:
            missing = show((*start, *path[: depth + 1]))
            yield f"the trail has not seen {missing}{whose}{_hint(name, shape.fields, listed=True)}"
            return
        shape = shape.fields[name]


def _hint(name: str, known: Collection[str], *, listed: bool = False) -> str:
    close: Iterable[str] = get_close_matches(name, known, n=1)
    names = ", ".join(map(quote, close or (sorted(known)[:10] if listed else ())))
    return f". Did you mean {names}?" if close else f". It has {names}" if names else ""
