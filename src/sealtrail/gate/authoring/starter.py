"""A first policy for what a trail has seen."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sealtrail.gate.authoring.inventory import Inventory, result_of
from sealtrail.gate.authoring.recorded_runs import KINDS, RecordedRun, RecordedRuns
from sealtrail.gate.history.recorded import stored
from sealtrail.gate.history.values import INPUT, LATER_INPUT, leaves, source_of
from sealtrail.policy import quote
from sealtrail.policy.annotations import is_argument_name
from sealtrail.policy.syntax import show
from sealtrail.trail import Record, Trail

_SHORTEST_VALUE = 4  # A shorter one is found by chance.
_PROSE_WORDS = 12
_MOST_SOURCES = 8

_HEAD = """\
// What no plain permit allows is denied. Each agent may use the tools that it was seen to have,
// and those that its delegates ran, since a delegate may do only what its delegators may.
// After an edit, run `sealtrail policy check` and `sealtrail policy replay`.

@id("tasks")
permit (principal, action == Action::"task", resource);
"""
_EXAMPLES = """\
// To tighten it, adapt these:
//
// @id("big") @approve @reason("Over 100 needs a person")
// permit (principal, action, resource == Tool::"NAME") when { context.args.amount > 100 };
//
// @id("daily") @limit("5000") @of("amount") @per("day")
// permit (principal, action, resource == Tool::"NAME");
"""
_SOURCES = """\
// On the trail, each value of these arguments came from the sources named. Any other now waits
// for a person. Keep the rules for the calls that can do harm, and in them only the sources that
// no outsider can write.
"""


@dataclass
class Origins:
    """Where the values of one argument had been read."""

    found: Counter[frozenset[str]] = field(default_factory=Counter)
    is_list: bool = False
    is_distinctive: bool = False  # Some value was too long to be found by chance.


@dataclass
class Flows:
    """The origins of each tool's arguments, and the sources that held prose."""

    origins: dict[tuple[str, str], Origins] = field(default_factory=lambda: defaultdict(Origins))
    prose: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, trail: Trail) -> Flows:
        flows, runs = cls(), RecordedRuns()
        for record in trail.query(kind=KINDS):
            flows._note(record, runs.of(record))
            runs.add(record)
        return flows

    def _note(self, record: Record, run: RecordedRun | None) -> None:
        tool = record.name or ""
        if record.kind == "tool.end":
            for source, leaf in leaves(result_of(record), source_of(tool)):
                if len(str(leaf).split(maxsplit=_PROSE_WORDS)) > _PROSE_WORDS:
                    self.prose.add(source)
        elif record.kind == "tool.start" and isinstance(args := stored(record), dict):
            for name, value in args.items():
                origins = self.origins[tool, name]
                origins.is_list |= isinstance(value, list)
                for member in _members(value):
                    origins.found[frozenset(run.sources_of(member) if run else ())] += 1
                    origins.is_distinctive |= _is_distinctive(member)


def starter(seen: Inventory, flows: Flows) -> str:
    """A policy that permits what was seen. A tool that was only ever denied is left out."""
    parts = [_HEAD]
    for number, (agent, tools) in enumerate(sorted(seen.equipped.items()), 1):
        if kept := sorted(tool for tool in tools if (agent, tool) not in seen.denied):
            listed = ",\n".join(f"  Tool::{quote(tool)}" for tool in kept)
            parts.append(
                f'@id("tools-{number}")\n'
                f'permit (principal == Agent::{quote(agent)}, action == Action::"tool", resource)\n'
                f"when {{ resource in [\n{listed}\n] }};\n"
            )
    parts += [
        f"// Left out, as it was always denied: Agent::{quote(agent)} on Tool::{quote(tool)}\n"
        for agent, tool in sorted(seen.denied)
    ]
    if rules := list(_source_rules(flows)):
        parts += [_SOURCES, *rules]
    return "\n".join([*parts, _EXAMPLES])


def _members(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_distinctive(value: Any) -> bool:
    return any(len(str(leaf)) >= _SHORTEST_VALUE for _, leaf in leaves(value, ""))


def _source_rules(flows: Flows) -> Iterator[str]:
    ids: Counter[str] = Counter()
    for (tool, name), origins in sorted(flows.origins.items()):
        sources = _fewest_sources(origins.found, flows.prose)
        if not (sources and origins.is_distinctive and is_argument_name(name)) or "." in name:
            continue
        ids[rule_id := f"known-{tool}-{name}"] += 1
        rule_id += f"-{ids[rule_id]}" * (ids[rule_id] > 1)
        reason = f"The value of `{name}` did not come from where it used to"
        head = f"@id({quote(rule_id)}) @approve @reason({quote(reason)})\n"
        trusted = f"containsAny([{', '.join(map(quote, sources))}])"
        if origins.is_list:
            head += f'@each("item") @in({quote(name)})\n'
            test = f"unless {{ context.each.sources.{trusted} }}"
        else:
            test = f"when {{ context.args has {quote(name)} }}\n"
            test += f"unless {{ {show(('sources', name))}.{trusted} }}"
        cautions = "".join(
            f"// Take care: {quote(source)} holds prose, where an injected value would stand too.\n"
            for source in sources
            if source in flows.prose
        )
        scope = f"(principal, action, resource == Tool::{quote(tool)})"
        yield f"{cautions}{head}permit {scope}\n{test};\n"


def _fewest_sources(found: Mapping[frozenset[str], int], prose: set[str]) -> list[str]:
    """Sources that cover every value, taking the safest first. Empty if a value had none."""

    def risk(source: str) -> int:
        head = source.partition(".")[0]
        return 0 if head == INPUT else 2 if head == LATER_INPUT or source in prose else 1

    left = list(found)
    chosen: list[str] = []
    while left:
        counts: Counter[str] = Counter()
        for sources in left:
            counts.update(dict.fromkeys(sources, found[sources]))
        if not counts or len(chosen) == _MOST_SOURCES:
            return []
        chosen.append(best := min(counts, key=lambda s: (risk(s), -counts[s], s)))
        left = [sources for sources in left if best not in sources]
    return sorted(chosen)
