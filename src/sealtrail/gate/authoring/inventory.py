"""The agents, tools and tasks that a trail has seen, and the fields of their values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sealtrail.gate.history.recorded import why_not_stored
from sealtrail.gate.history.values import INPUT, input_source, keep, leaves, part_of, source_of
from sealtrail.trail import Record, Trail

_MAX_FIELDS = 500
_MAX_DEPTH = 8
_MAX_SOURCES = 5_000
_NAMING = ("run.start", "task.start", "tool.start", "decision")


@dataclass
class Shape:
    """The fields that some values had, at any depth. A list adds nothing."""

    fields: dict[str, Shape] = field(default_factory=dict)
    is_open: bool = False  # There were more fields than are kept.

    def add(self, value: Any, depth: int = 0) -> None:
        if isinstance(value, list):
            for member in value:
                self.add(member, depth)
        elif isinstance(value, dict):
            for name, inner in value.items():
                if depth < _MAX_DEPTH and (name in self.fields or len(self.fields) < _MAX_FIELDS):
                    self.fields.setdefault(name, Shape()).add(inner, depth + 1)
                else:
                    self.is_open = True

    def at(self, dotted: str) -> Shape | None:
        head, dot, tail = dotted.partition(".")
        inner = self.fields.get(head)
        return inner.at(tail) if inner and dot else inner

    @staticmethod
    def union(shapes: Iterable[Shape | None]) -> Shape | None:
        if not (found := list(filter(None, shapes))):
            return None
        inner = defaultdict(list)
        for name, shape in (pair for each in found for pair in each.fields.items()):
            inner[name].append(shape)
        fields = {name: Shape.union(same) or Shape() for name, same in inner.items()}
        return Shape(fields, any(shape.is_open for shape in found))


@dataclass
class Inventory:
    agents: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)
    equipped: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Each agent's tools: given to it, or run by it or its delegates; not only asked for."""
    denied: set[tuple[str, str]] = field(default_factory=set)
    # These are filled only `in_detail`, and from content that was stored.
    models: set[str] = field(default_factory=set)
    arguments: dict[str, Shape] = field(default_factory=dict)
    results: dict[str, Shape] = field(default_factory=dict)
    metadata: Shape = field(default_factory=Shape)
    sources: dict[str, set[str] | None] = field(default_factory=dict)
    """By their first part. None where there are more than are kept."""

    @classmethod
    def of(cls, trail: Trail, *, in_detail: bool = False, start: int = 0) -> Inventory:
        seen, ran = cls(), set()
        above: dict[str | None, list[str]] = {}
        kinds = (*_NAMING, "run.inputs", "tool.end", "model.call") if in_detail else _NAMING
        for record in trail.query(kind=kinds, start=start):
            if in_detail:
                seen._add_details(record)
            if record.kind not in _NAMING or record.meta.get("action") == "model":
                continue
            if record.kind == "run.start":
                seen._add_crew(record.content)
                continue
            actor, name = record.actor or "", record.name or ""
            is_task = record.kind == "task.start" or record.meta.get("action") == "task"
            seen.agents.add(actor)
            (seen.tasks if is_task else seen.tools).add(name)
            if record.kind == "tool.start":
                # A delegate may do only what those who delegated may do.
                for agent in (actor, *record.meta.get("delegators", above.pop(record.call, ()))):
                    ran.add((agent, name))
                    seen.equipped[agent].add(name)
            elif record.outcome == "deny" and not is_task:
                seen.denied.add((actor, name))
            elif not is_task and "delegators" in record.meta:
                above[record.call] = record.meta["delegators"]
        seen.denied -= ran
        return seen

    def _add_details(self, record: Record) -> None:
        kind, name, content = record.kind, record.name or "", record.content
        if kind == "model.call" or record.meta.get("action") == "model":
            self.models.add(name)
        elif kind in ("run.start", "run.inputs"):
            self.metadata.add(record.meta.get("metadata"))
            inputs = part_of(content, "inputs")
            for key, value in inputs.items() if isinstance(inputs, dict) else ():
                self._add_sources(INPUT, input_source(INPUT, key), value)
        elif kind == "tool.end":
            self.results.setdefault(name, Shape()).add(result := result_of(record))
            self._add_sources(source_of(name), source_of(name), result)
        elif kind != "task.start" and record.meta.get("action") != "task":
            args = (
                content.get("args") if kind == "decision" and isinstance(content, dict) else content
            )
            self.arguments.setdefault(name, Shape()).add(args)

    def _add_sources(self, head: str, source: str, value: Any) -> None:
        if (known := self.sources.setdefault(head, set())) is not None:
            known.update(inner for inner, _ in leaves(value, source))
            if len(known) > _MAX_SOURCES:
                self.sources[head] = None

    def _add_crew(self, content: Any) -> None:
        agents = content.get("agents") if isinstance(content, dict) else None
        for agent in agents if isinstance(agents, list) else ():
            match agent:
                case {"role": str(role), "tools": list(tools)}:
                    self.agents.add(role)
                    self.tools.update(map(str, tools))
                    self.equipped[role].update(map(str, tools))


def result_of(end: Record) -> Any:
    """A recorded result as rules read it, or None if it was not stored."""
    kept = None if why_not_stored(end) else keep(part_of(end.content, end.meta.get("read", "")))
    return kept.value if kept else None
