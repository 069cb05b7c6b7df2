"""How one run looks in a terminal: its summary, then its tree."""

from __future__ import annotations

from collections.abc import Iterator

from sealtrail.cli.listings import ALTERED, status, tokens, whole, work, zoned
from sealtrail.cli.screen import Column, Screen, Span
from sealtrail.text import count, dollars
from sealtrail.views import DecisionInfo, Node, RunTree
from sealtrail.views.model import texts, word
from sealtrail.views.words import (
    absence,
    answer_note,
    content_line,
    duration,
    gist,
    grounds,
    line,
    spelled,
    step_parts,
    witnessing,
)

Line = list[Span]
Row = list[Span | Line]
Detail = tuple[str, str, str]
"""What goes under a node: a label, its text, and the label's style."""

_TYPES = {"task": "magenta", "tool": "cyan"}
_DECIDED = {"deny": "denied", "flag": "flagged", "approve": "approved", "allow": "allowed"}
_IN_SHADOW = {"deny": "would be denied", "approve": "would need approval"}
_BESIDE_TREE = 26  # The columns of index, time and tokens.
_COST = 11
_FINDINGS_SHOWN = 20


def print_run(screen: Screen, tree: RunTree, *, full: bool) -> None:
    run, stats = tree.run, tree.run.stats
    took = f" in {duration(run.duration_us)}" if run.duration_us is not None else ""
    state: Line = [status(run.status), took]
    if tree.altered:
        state += ["  ", ALTERED]
    screen.title((run.name or "Run", "bold"), "  ", (run.id, "cyan"), "  ", *state)
    stopped = [f"{stats[name]:,} {name}" for name in ("denied", "flagged") if stats[name]]
    if stats["would_deny"]:
        stopped.append(f"would deny {stats['would_deny']:,} (shadow mode)")
    ending = content_line(run.end) if run.end and not full else whole(run.end)
    gone = tree.missing and f"{count(tree.missing, 'record')} deleted from this run"
    screen.fields(
        [
            ("Started", zoned(run.started)),
            ("Last seen", None if run.end else zoned(run.last_active)),
            ("Metadata", line(run.metadata, 2**20 if full else 240)),
            ("Work", None if run.records is None else work(stats)),
            ("Tokens", tokens(stats)),
            ("Gate", ", ".join(stopped)),
            ("Error", (ending, "red")) if ending and run.status == "failed" else ("Result", ending),
            ("Witnessed", witnessing(tree.witnessed)),
            ("Missing", (gone, "red") if gone else None),
        ]
    )
    if tree.nodes:
        screen.line()
        priced = any(node.cost_micro_usd for node in tree.nodes)
        columns = [
            Column("#", right=True),
            Column("TIME", right=True),
            Column("TOKENS", right=True),
            *([Column("COST", right=True)] if priced else []),
            Column("", least=20),
        ]
        draw = _Tree(screen, full, priced).rows
        rows = (row for node in tree.nodes for row in draw(node, "", "", None))
        figures = zip(*(_figures(node, priced) for _, node in tree.walk()), strict=True)
        widths = [max(map(len, column)) for column in figures]
        screen.table(columns, rows, sample=0, widths=[*widths, 0])
    if tree.findings:
        screen.line()
        screen.line(("Findings", "yellow"))
        shown = tree.findings if full else tree.findings[:_FINDINGS_SHOWN]
        screen.fields((f"#{finding.index}", finding.message) for finding in shown)
        if more := len(tree.findings) - len(shown):
            screen.line((f"and {more:,} more, which --full shows", "dim"))


class _Tree:
    """The rows of the table. A stem is what is drawn left of a node."""

    def __init__(self, screen: Screen, full: bool, priced: bool) -> None:
        self._screen, self._full, self._priced = screen, full, priced

    def rows(self, node: Node, stem: str, below: str, actor: str | None) -> Iterator[Row]:
        index, *figures = _figures(node, self._priced)
        yield [(index, "dim"), *figures, [(stem, "dim"), *_title(node, actor, self._full)]]
        margin = below + ("│  " if node.children else "  ")
        for detail in _details(node, self._full):
            yield from self._detail(margin, margin, detail)
        result = _result(node, self._full)
        for child in node.children:
            last = child is node.children[-1] and not result
            stems = ("└─ ", "   ") if last else ("├─ ", "│  ")
            yield from self.rows(child, below + stems[0], below + stems[1], node.actor or actor)
        if result:
            yield from self._detail(below + ("└─" if node.children else "  "), below + "  ", result)

    def _detail(self, stem: str, below: str, detail: Detail) -> Iterator[Row]:
        label, text, style = detail
        taken = _BESIDE_TREE + _COST * self._priced + len(stem) + len(label) + 1
        for piece in self._screen.wrapped(text, taken) if self._full else [text]:
            yield [
                *[""] * (3 + self._priced),
                [(stem, "dim"), (f"{label} ", style or "dim"), piece],
            ]
            stem, label = below, " " * len(label)


def _figures(node: Node, priced: bool) -> list[str]:
    cost = [dollars(node.cost_micro_usd) if node.cost_micro_usd else ""] if priced else []
    tokens = f"{node.tokens:,}" if node.tokens else ""
    return [str(node.index), duration(node.duration_us), tokens, *cost]


def _title(node: Node, actor: str | None, full: bool) -> Line:
    record = node.start
    kind = record.kind if record and node.type == "record" else node.type
    title: Line = [ALTERED, " "] if node.altered else []
    title.append((kind, _TYPES.get(node.type, "dim")))
    if node.name and node.type != "approval":
        title.append((f" {node.name}", "bold" if node.type in _TYPES else ""))
    if node.actor and node.actor != actor:
        title.append(f" · {node.actor}")
    if node.status not in (None, "finished") and not (node.status == "denied" and node.decision):
        title += [" ", status(node.status)]
    if node.continued:
        title.append((" (continued)", "dim"))
    if node.type == "approval" and node.end and (by := word(node.end.meta, "by")):
        title.append(f" by {by}")
    if record and node.type == "record" and record.outcome:
        title += [" ", status(record.outcome)]
    if not full and (said := _brief(node)) and said != node.name:
        title.append((f"  {said}", "" if node.type in ("step", "record") else "dim"))
    return title


def _brief(node: Node) -> str:
    if node.type == "approval":
        if node.end:
            return answer_note(node.end)
        return gist(node.start) if node.start else ""
    if node.start:
        return gist(node.start)
    if node.decision is None:
        return ""
    args = node.decision.args
    if node.type == "task" and isinstance(args, dict):
        args = args.get("description")
    return absence(node.decision.record) or "" if args is None else line(args)


def _details(node: Node, full: bool) -> Iterator[Detail]:
    if full:
        yield from ((f"{label}:", text, "") for label, text in _inputs(node) if text)
    if (decision := node.decision) and (full or decision.outcome != "allow"):
        yield _decided(decision)
        yield from (("because", sentence, "") for sentence in decision.why)
    elif node.status == "waiting" and node.start:
        yield from (("because", sentence, "") for sentence in texts(node.start.meta, "why"))


def _result(node: Node, full: bool) -> Detail | None:
    if node.end is None or (node.type == "approval" and not full):
        return None
    text = whole(node.end) if full else content_line(node.end)
    return ("→", text, "red" if node.status == "failed" else "") if text else None


def _inputs(node: Node) -> Iterator[tuple[str, str]]:
    record = node.start
    if record and node.type == "step" and (parts := step_parts(record)):
        yield from ((part, spelled(value)) for part, value in parts.items())
    elif record and node.type in ("step", "model", "record"):
        yield "content", whole(record)
        yield "meta", line(record.meta, 2**20)
    elif record:
        yield "input", whole(record)
    elif node.decision and node.decision.args is not None:
        yield "input", spelled(node.decision.args)
    for each in (record, node.end):
        if each and each.provenance:
            yield "source", line(each.provenance.to_dict(), 2**20)


def _decided(decision: DecisionInfo) -> Detail:
    outcome = decision.outcome or "decided"
    verb = (decision.shadow and _IN_SHADOW.get(outcome)) or _DECIDED.get(outcome, outcome)
    reason = ": ".join(filter(None, (decision.reason, decision.detail)))
    style = "yellow" if decision.shadow else status(outcome)[1]
    return verb, grounds(decision.policy, reason), style
