"""Mistakes that show in the text of a policy that loads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from sealtrail.policy.engine import Policy
from sealtrail.policy.plan import Clause
from sealtrail.policy.source import quote
from sealtrail.policy.syntax import IF, Node, Scope, show, texts_compared_with
from sealtrail.policy.values import Path, pattern_of

_TASK_ARGUMENTS = ("description", "expected_output")
_NAMES_OF = {
    "address": ("cc", "bcc", "email", "emails", "recipient", "recipients"),
    "link": ("url", "urls", "uri", "link", "href"),
    "path": ("path", "paths", "file", "filename", "filepath", "directory", "folder"),
}
_GETS_PAST = {
    "address": "a display name or a second address",
    "link": "a user name or a longer host",
    "path": "./, .. or a symbolic link",
}


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    level: str  # "error" or "warning"
    message: str


def findings(policy: Policy) -> Iterator[Finding]:
    yield from _permits(policy)
    for clause in policy.clauses:
        checks = _groups, _unread_tests, _distrust, _patterns, _letter_case
        for message in (message for check in checks for message in check(clause)):
            yield Finding(clause.rule.line, "warning", message)


def sources_named(clause: Clause) -> Iterator[str]:
    """The sources that a rule writes, such as "input.request"."""
    for path, text in texts_compared_with(clause.condition):
        if _is_sources(path):
            yield text


def _permits(policy: Policy) -> Iterator[Finding]:
    grants = {clause.scope for clause in policy.clauses if clause.rule.grants}
    if not grants:
        advice = "Add `permit (principal, action, resource);` or a narrower one"
        yield Finding(1, "error", f"there is no plain permit, so every call is denied. {advice}")
        return
    if not any("task" in scope.actions for scope in grants):
        advice = 'Add `permit (principal, action == Action::"task", resource);`'
        yield Finding(1, "warning", f"no task is permitted, so a crew cannot start. {advice}")
    yield from _denials_of_tasks(policy)
    for clause in policy.clauses:
        rule, scope = clause.rule, clause.scope
        if rule.effect == "forbid" or rule.grants or "model" in scope.actions:
            continue
        if not any(_meet(scope, grant) for grant in grants):
            message = f"{rule.id} only restricts, and no plain permit allows these calls"
            yield Finding(rule.line, "warning", message)


def _meet(one: Scope, other: Scope) -> bool:
    pairs = ((one.actor, other.actor), (one.name, other.name))
    return bool(one.actions & other.actions) and all(a == b or None in (a, b) for a, b in pairs)


def _denials_of_tasks(policy: Policy) -> Iterator[Finding]:
    """A rule that names no resource meets tasks too, and they lack a tool's arguments."""
    args, sources = dict.fromkeys(_TASK_ARGUMENTS, ""), dict.fromkeys(_TASK_ARGUMENTS, ())
    tried = policy.evaluate("task", "", "", {"args": args, "sources": sources})
    causes = {
        rule: f"A task has no `{rule.limit.of}` to add up"
        for rule in tried.rules
        if rule.limit and rule.limit.of
    }
    if tried.deciding and any(f": context.{part}" in tried.reason for part in ("args", "sources")):
        causes[tried.deciding] = tried.reason
    advice = 'If it is meant for tools, write `action == Action::"tool"`'
    for rule, cause in causes.items():
        yield Finding(rule.line, "warning", f"this denies tasks. {cause}. {advice}")


def _nodes(clause: Clause) -> Iterator[Node]:
    return clause.condition.walk() if clause.condition else iter(())


def _groups(clause: Clause) -> Iterator[str]:
    tested = (node.args[1] for node in _nodes(clause) if node.op == "in")
    for kind, name in (*clause.scope.groups, *(n.data for n in tested if n.op == "entity")):
        if kind != "Action":
            variable = "principal" if kind == "Agent" else "resource"
            listed = f'when {{ {variable} in [{kind}::"a", {kind}::"b"] }}'
            yield (
                f"there are no groups, so `in {kind}::{quote(name)}` matches only the "
                f"{kind.lower()} of that very name. Write ==, or list the members: {listed}"
            )


def _unread_tests(clause: Clause) -> Iterator[str]:
    """A `has` that guards a read of nearly the same name."""
    tested = {node.data for node in _nodes(clause) if node.op == "has"}
    whole = (node.data for node in _nodes(clause) if node.op in ("read", "decimal"))
    read = {path[:length] for path in whole for length in range(1, len(path) + 1)}
    for path in tested - read:
        unguarded = [other[-1] for other in read - tested if other[:-1] == path[:-1]]
        for name in get_close_matches(path[-1], unguarded, n=1, cutoff=0.82):
            meant = show((*path[:-1], name))
            yield f"the rule tests for {show(path)}, but reads {meant}. Is one misspelled?"


def _is_sources(path: Path) -> bool:
    return (len(path) == 2 and path[0] == "sources") or path == ("each", "sources")


def _distrust(clause: Clause) -> Iterator[str]:
    if clause.condition is None:
        return
    for test, allows in _tests(clause.condition, clause.rule.grants):
        for side, arg in enumerate(test.args):
            if not (arg.op == "read" and _is_sources(arg.data)):
                continue
            more_makes_true = test.op == "containsAny" or (test.op.startswith("con") and not side)
            if test.op == "isEmpty" and allows is False:
                yield (
                    f"any source at all satisfies this test of {show(arg.data)}, even an injected "
                    'text. Name those that you trust, as in containsAny(["input.request"])'
                )
            elif not (more_makes_true and allows):
                yield (
                    f"this distrusts a source in {show(arg.data)}, but a value that the model "
                    "respells has no source, and passes. Name the sources that you trust, with "
                    '`unless`, or forbid the call once context.called.contains("TOOL")'
                )


def _tests(node: Node, allows: bool | None) -> Iterator[tuple[Node, bool | None]]:
    """Each test, and whether its being true helps the call through. None if it can do either."""
    if node.op in ("&&", "||", "!"):
        flipped = allows if allows is None or node.op != "!" else not allows
        for arg in node.args:
            yield from _tests(arg, flipped)
    elif node.op == IF:
        for index, arg in enumerate(node.args):
            yield from _tests(arg, allows if index else None)
    else:
        yield node, allows


def _patterns(clause: Clause) -> Iterator[str]:
    each = clause.rule.each.kind if clause.rule.each else None
    for node in _nodes(clause):
        if node.op != "like" or node.args[0].op != "read":
            continue
        path, pattern = node.args[0].data, "*".join(pattern_of(node.data))
        if path == ("each", "host"):
            if pattern[:1] == "*" and pattern[1:2].isalnum() and "." in pattern:
                yield f"like {quote(pattern)} also matches not-{pattern[1:]}. Put a dot after the *"
        elif path == ("each", "value") and each == "link":
            if "://" in pattern and "/" not in pattern.partition("://")[2].partition("*")[0]:
                yield f"a longer host gets past like {quote(pattern)}. Test context.each.host"
        elif path[0] == "args" or (path[0], each) == ("each", "item"):
            kind = _kind_of_text(pattern, path[-1].lower().rpartition("_")[2])
            if kind:
                within = ".".join(path[1:]) if path[0] == "args" else "ARGUMENT"
                yield (
                    f"{_GETS_PAST[kind]} can get past `like` on {show(path)}. "
                    f'Use @each("{kind}") @in({quote(within)})'
                )


def _kind_of_text(pattern: str, name: str) -> str | None:
    bare = pattern.strip("*")
    if "://" in bare or bare.startswith(("http:", "https:", "www.")):
        return "link"
    if "." in bare.partition("@")[2] and " " not in bare:
        return "address"
    if pattern.startswith(("/", "*/", "~/", "./", "../")):
        return "path"
    return next((kind for kind, names in _NAMES_OF.items() if name in names), None)


def _letter_case(clause: Clause) -> Iterator[str]:
    is_address = clause.rule.each and clause.rule.each.kind == "address"
    for path, text in texts_compared_with(clause.condition):
        if path == ("each", "host") and not (text.isascii() and text == text.lower().strip(".@")):
            yield f"no host is {quote(text)}: write it in lower case and ASCII (xn--…), with no @"
        elif path == ("each", "value") and is_address and text != text.lower():
            yield f"no address is {quote(text)}: write it in lower case"
