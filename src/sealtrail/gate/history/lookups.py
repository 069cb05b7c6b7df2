"""What one judgement asks of a history: the answers, their sealed form, and why in plain words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision
from sealtrail.gate.history.earlier import EarlierCall, Forgotten
from sealtrail.gate.history.fields import sealable
from sealtrail.gate.history.recorded import holds_unknown
from sealtrail.gate.history.runs import RunHistory
from sealtrail.gate.history.sources import Found, RecordRef
from sealtrail.gate.history.values import keep
from sealtrail.policy import Policy, Unavailable, quote

SEALED = 20  # Sources of a value, items of a call, and sentences.
_SEALED_TOOLS = 100
_NAMED = 3


class _Asked(Mapping[str, Any]):
    """A record whose fields are found when a rule asks for them."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Any:
        if (found := self._find(name)) is None:
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        raise Unavailable("can be read only by a name in it")

    def __len__(self) -> int:
        raise Unavailable("can be read only by a name in it")


class Lookups:
    """Each answer is found once, so that the rules, the record and the reasons agree."""

    def __init__(
        self, history: RunHistory, call: Call, policy: Policy, trail_id: str, *, is_sealed: bool
    ) -> None:
        self._is_sealed = is_sealed  # Whether what it says goes into a record.
        self.history, self._shared = history, history.shared
        self._call, self._policy, self._trail_id = call, policy, trail_id
        self._arguments: dict[str, Found] = {}
        self._items: dict[str, Found] = {}
        self._earlier: dict[str, EarlierCall | None] = {}
        self._has_queued = False
        with self._shared.lock:
            self._version = self._shared.version
            self._called = frozenset(self._shared.called)

    def context(self) -> dict[str, Any]:
        return {
            "called": self.called(),
            "sources": _Asked(self._of_argument),
            "sources_of": self._of_item,
            "earlier": _Asked(self._of_tool),
        }

    @property
    def is_stale(self) -> bool:
        """Whether the history has changed. One of its records may also have got its index."""
        return self._version != self._shared.version or self._has_queued

    def called(self) -> object:
        return self._called

    def argument(self, name: str) -> object:
        return self._call.args.get(name)

    def sources(self, value: object, argument: str | None) -> Found:
        """Those of an argument, or else of the next item."""
        kept = keep(value)
        with self._shared.lock:
            return self._shared.sources.of(kept.value, self.history.sees) if kept else {}

    def earlier(self, tool: str) -> EarlierCall | None:
        shared, args = self._shared, self._call.args
        kept = {name: None if holds_unknown(v) else keep([v]) for name, v in args.items()}
        values = {name: each and each.value[0] for name, each in kept.items()}
        try:
            with shared.lock:
                if tool in shared.called and not shared.keeps:
                    raise Unavailable("is kept only in a run that is under way")
                return shared.earlier.agreeing(tool, values, [n for n in kept if not kept[n]])
        except Forgotten:
            raise Unavailable("was forgotten") from None

    def sealed(self) -> dict[str, Any]:
        """The sources and records that were read, and no value."""
        items = list(self._items.values())
        read: dict[str, Any] = {
            "sources": [{"argument": k, **self._listed(v)} for k, v in self._arguments.items()],
            "items": [self._listed(found) for found in items[:SEALED]],
            "earlier": [
                {"tool": tool, **(self._record(call.record) if call else {"absent": True})}
                for tool, call in self._earlier.items()
            ],
        }
        if len(items) > SEALED:
            read["more_items"] = len(items) - SEALED
        read = {part: found for part, found in read.items() if found}
        if self.history.is_shared:
            read["shared"] = True
            if "called" in self._policy.reads and len(self._called) <= _SEALED_TOOLS:
                read["called"] = sorted(self._called)
        if (self._arguments or items) and not self._shared.sources.is_whole:
            read["forgot"] = True
        return read

    def why(self, decision: Decision) -> tuple[str, ...]:
        """What the rules that hold a call back found. It quotes no value."""
        rules = [rule for rule in (*decision.rules, decision.rule) if rule and not rule.grants]
        if decision.rule is None or decision.rule.grants:
            # No permit matched, so all that was asked is to the point.
            rules = list(self._policy.rules)
        said = [
            f"`{name}` {self._where(found)}"
            for name, found in self._arguments.items()
            if any(name in rule.sources for rule in rules)
        ]
        matches = [match for each in decision.evaluations for match in each.items]
        for match in [each for each in matches if each.rule in rules and not each.failed][:SEALED]:
            found = self._items.get(_key(match.item.written))
            if found is not None and match.rule.reads_item_sources:
                item = str(match.item)
                said.append(f"{item[0].upper()}{item[1:]} {self._where(found)}")
            else:
                said.append(f"Policy {match.rule.id} matched {match.item}")
        paths = {path for c in self._policy.clauses if c.rule in rules for path in c.paths}
        for tool, call in self._earlier.items():
            if any(path[:2] == ("earlier", tool) for path in paths):
                said.append(self._which(tool, call))
        if ("called",) in paths:
            trees = [c.condition for c in self._policy.clauses if c.rule in rules and c.condition]
            texts = {node.data for tree in trees for node in tree.walk() if node.op == "Value"}
            named = sorted(self._called & texts)
            said += [f"`{tool}` was called earlier in this run" for tool in named]
        return tuple(f"{sentence}." for sentence in dict.fromkeys(said))[:SEALED]

    def _of_argument(self, name: str) -> set[str] | None:
        if name not in self._arguments:
            if (value := self.argument(name)) is None:
                return None
            self._arguments[name] = self._noted(self.sources(value, name))
        return set(self._arguments[name])

    def _of_item(self, value: object) -> set[str]:
        if (key := _key(value)) not in self._items:
            self._items[key] = self._noted(self.sources(value, None))
        return set(self._items[key])

    def _of_tool(self, tool: str) -> dict[str, Any] | None:
        if tool not in self._earlier:
            call = self._earlier[tool] = self.earlier(tool)
            self._noted({tool: call.record if call else None})
        call = self._earlier[tool]
        return {"args": call.args, "result": call.result} if call else None

    def _noted(self, found: Found) -> Found:
        self._has_queued |= any(ref and ref.is_queued(self._trail_id) for ref in found.values())
        return found

    def _record(self, ref: RecordRef | None) -> dict[str, int]:
        index = ref.index(self._trail_id) if ref else None
        return {} if index is None else {"record": index}

    def _listed(self, found: Found) -> dict[str, Any]:
        """The sources that the policy names come first, so that none of them is left out."""
        ordered = sorted(found, key=lambda source: not self._is_named(source))
        read = [{"source": self._shown(s), **self._record(found[s])} for s in ordered[:SEALED]]
        return {"in": read, **({"more": len(found) - SEALED} if len(found) > SEALED else {})}

    def _is_named(self, source: str) -> bool:
        return quote(source) in self._policy.text

    def _shown(self, source: str) -> str:
        if self._is_named(source) or not self._is_sealed:
            return source
        return sealable(source, self._policy.text)

    def _where(self, found: Found) -> str:
        if self._shared.trail is None:
            return "has no source, as this call is outside any run"
        places = [
            f"`{self._shown(source)}`{self._at(found[source])}" for source in list(found)[:_NAMED]
        ]
        if len(found) > _NAMED:
            places.append(f"{len(found) - _NAMED} more")
        if not self._shared.sources.is_whole:
            rest = f", it was read only in {'; '.join(places)}" if places else ", it is in nothing"
            return f"may be in what this run has forgotten. Of the rest{rest}"
        if not places:
            return "is in nothing that this run read"
        return f"was read only in {'; '.join(places)}"

    def _at(self, ref: RecordRef | None) -> str:
        return "".join(f", record {index}" for index in self._record(ref).values())

    def _which(self, tool: str, call: EarlierCall | None) -> str:
        if call is None:
            return f"No earlier call of `{tool}` agrees with this one"
        return f"It was compared with an earlier call of `{tool}`{self._at(call.record)}"


def _key(value: object) -> str:
    kept = keep([value])
    return repr(kept and kept.value)
