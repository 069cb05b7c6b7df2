"""Records in, spans out. Only work that has begun and not ended is held."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from sealtrail.jsondata import mapping
from sealtrail.trail import Record
from sealtrail.trail.record import BODY
from sealtrail.views.model import number, word

MAX_HELD = 32 * 2**20  # Bytes, roughly, of spans that wait for their end.
ROOT = -1
_SPAN_BYTES = 2048
_OPERATIONS = {"run": "invoke_workflow", "task": "invoke_agent", "tool": "execute_tool"}
_NAMES = {"run": "gen_ai.workflow.name", "task": "sealtrail.task.name", "tool": "gen_ai.tool.name"}
_INPUTS = {"tool": "gen_ai.tool.call.arguments"}
_OUTPUTS = {"tool": "gen_ai.tool.call.result"}
# The gate's own reasons for these denials name a person.
_IMPERSONAL = {"approval": "The call was not approved", "stop": "The agent was stopped"}

Key = tuple[str, str]  # What a span is of, such as "tool", and its id there.


@dataclass(slots=True)
class Span:
    trace: str
    key: Key
    id: int  # The index of its first record, or ROOT.
    parent: int | None
    name: str
    start: int  # Microseconds, as is `end`.
    end: int
    attributes: dict[str, Any] = field(default_factory=dict)
    client: bool = False
    error: str | None = None  # The status message of a span that failed.
    begun: bool = True  # False while only its decision is known.
    size: int = _SPAN_BYTES

    def fail(self, error_type: str, message: str = "") -> None:
        self.attributes["error.type"], self.error = error_type, message


def trace_id(trace: str) -> bytes:
    return sha256(trace.encode()).digest()[:16]


def span_id(trace: str, id: int) -> bytes:
    return sha256(f"{trace}/{id}".encode()).digest()[:8]


class Spans:
    """Takes records in the trail's order, and gives each span when it is complete."""

    def __init__(self, content: bool, is_run: Callable[[str], bool]) -> None:
        self._content, self._is_run = content, lru_cache(1024)(is_run)
        self._open: dict[str, dict[Key, Span]] = {}  # By trace, oldest first.
        self._latest: dict[str, int] = {}  # The time of each such trace's last record.
        self._held = 0
        self.unfinished = 0

    def add(self, record: Record) -> Iterator[Span]:
        trace = record.run or record.task or record.call
        if trace is None:
            return
        yield from self._place(trace, record)
        if trace in self._open:
            self._latest[trace] = max(self._latest.get(trace, 0), record.row[1])
        while self._held > MAX_HELD:
            oldest = next(iter(self._open.values()))
            yield self._abandon(next(iter(oldest.values())))

    def rest(self) -> Iterator[Span]:
        """What has no end yet."""
        for trace in list(self._open):
            yield from map(self._abandon, list(self._open[trace].values()))

    def _place(self, trace: str, record: Record) -> Iterator[Span]:
        family, _, phase = record.kind.partition(".")
        if record.kind == "decision":
            family, phase = word(record.meta, "action") or "", "decision"
        links = {"run": record.run, "task": record.task, "tool": record.call}
        link = word(record.meta, "request") if family == "approval" else links.get(family)
        key = family, link or ""
        span = self._open.get(trace, {}).get(key)
        if not link:
            yield self._single(trace, record)
        elif family == "approval":
            if phase == "request" and not span:
                self._hold(self._span_for(trace, key, record, f"approval {record.name}"))
            elif phase == "answer" and span:
                yield self._answer(span, record)
            else:
                yield self._single(trace, record)
        elif phase == "decision" and family != "run":
            yield from self._decide(span or self._hold(self._work(trace, key, record)), record)
        elif phase == "start" and not (span and span.begun):
            self._begin(span or self._hold(self._work(trace, key, record)), record)
        elif phase in ("end", "error") and span:
            self._end(span, record, failed=phase == "error")
            if family == "run":
                self._latest[trace] = max(self._latest.get(trace, 0), span.end)
                yield from map(self._abandon, list(self._open.get(trace, {}).values()))
            yield span
        else:
            yield self._single(trace, record)

    def _span_for(self, trace: str, key: Key, record: Record, name: str) -> Span:
        """A span of no length, under the nearest of its record's links that is under way."""
        delegator = word(record.meta, "parent_task") if key[0] == "task" else None
        links = ("tool", record.call or ""), ("task", delegator or record.task or "")
        held = self._open.get(trace, {})
        parent = next((held[link].id for link in links if link != key and link in held), None)
        if parent is None and record.run and key[0] != "run":
            # Anyone can log under an id that no run had, and which has no span to hang from.
            parent = ROOT if record.seq is not None or self._is_run(trace) else None
        attributes = {
            "sealtrail.index": record.index,
            "sealtrail.kind": record.kind,
            "sealtrail.run.id": record.run,
            "gen_ai.agent.name": record.actor,
            "gen_ai.tool.call.id": record.call,
        }
        own = ROOT if key[0] == "run" else record.index
        return Span(trace, key, own, parent, name, record.row[1], record.row[1], attributes)

    def _work(self, trace: str, key: Key, record: Record) -> Span:
        family = key[0]
        subject = record.actor if family == "task" else record.name
        span = self._span_for(trace, key, record, f"{_OPERATIONS[family]} {subject or ''}".rstrip())
        span.attributes |= {
            "gen_ai.operation.name": _OPERATIONS[family],
            _NAMES[family]: record.name,
        }
        span.begun = False
        return span

    def _begin(self, span: Span, record: Record) -> None:
        span.begun, span.start = True, record.row[1]
        span.attributes |= {"sealtrail.index": record.index, "sealtrail.kind": record.kind}
        if span.key[0] == "task":  # Only its start says which task delegated it.
            span.parent = self._span_for(span.trace, span.key, record, "").parent
        elif span.key[0] == "run":
            span.attributes["sealtrail.framework"] = word(record.meta, "framework")
            span.attributes["sealtrail.run.parent"] = word(record.meta, "parent_run")
            self._show(span, "sealtrail.run.metadata", record.meta.get("metadata") or None)
        if self._content:
            self._show(span, _INPUTS.get(span.key[0], "sealtrail.input"), record.content)
            span.size += len(record.row[BODY])
            self._held += len(record.row[BODY])

    def _decide(self, span: Span, record: Record) -> Iterator[Span]:
        meta, shadow = record.meta, record.meta.get("shadow") is True
        cause, reason = word(meta, "cause"), word(meta, "reason")
        if record.outcome == "deny" and not self._content:
            reason = _IMPERSONAL.get(cause or "", reason)
        span.attributes |= {
            "sealtrail.decision.index": record.index,
            "sealtrail.decision.outcome": record.outcome,
            "sealtrail.decision.shadow": shadow or None,
            "sealtrail.decision.resumed": meta.get("resumed") is True or None,
            "sealtrail.decision.repeats": number(meta, "repeats"),
            "sealtrail.decision.policy": word(meta, "policy"),
            "sealtrail.decision.cause": cause,
            "sealtrail.decision.reason": reason,
        }
        denied = record.outcome == "deny" and not shadow
        if not span.begun and (denied or "repeats" in meta):
            if denied:
                span.fail("Denied", reason or "")
            if self._content:
                arguments = mapping(record.content).get("args")
                self._show(span, _INPUTS.get(span.key[0], "sealtrail.input"), arguments)
            yield self._release(span)

    def _end(self, span: Span, record: Record, *, failed: bool) -> None:
        span.end = max(span.start, record.row[1])
        span.attributes["sealtrail.end_index"] = record.index
        paused = span.attributes["sealtrail.paused"] = record.meta.get("paused") is True or None
        content = record.content if self._content and not paused else None
        if failed:
            message = word(mapping(content), "message") or ""
            span.fail(word(record.meta, "error_type") or "_OTHER", message)
        else:
            self._show(span, _OUTPUTS.get(span.key[0], "sealtrail.output"), content)
        self._release(span)

    def _answer(self, span: Span, record: Record) -> Span:
        span.attributes["sealtrail.approval.verdict"] = word(record.meta, "verdict")
        self._end(span, record, failed=False)
        return span

    def _single(self, trace: str, record: Record) -> Span:
        meta, kind = record.meta, record.kind
        span = self._span_for(trace, ("record", str(record.index)), record, kind)
        took = number(meta, "duration_us") or 0
        span.start = max(0, span.end - took)  # It is sealed at its end.
        if kind == "model.call":
            provider, slash, _ = (record.name or "").partition("/")
            span.name, span.client = f"chat {record.name or ''}".rstrip(), True
            span.attributes |= {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": record.name,
                "gen_ai.provider.name": word(meta, "provider") or (provider if slash else None),
                "gen_ai.usage.input_tokens": number(meta, "input_tokens"),
                "gen_ai.usage.output_tokens": number(meta, "output_tokens"),
            }
        else:
            span.attributes |= {"sealtrail.name": record.name, "sealtrail.outcome": record.outcome}
            if kind == "finding":
                span.attributes["sealtrail.finding"] = word(meta, "finding")
        if meta.get("failed") is True or kind.endswith(".error"):
            span.fail(word(meta, "error_type") or "_OTHER")
        if self._content:
            self._show(span, "sealtrail.content", record.content)
        return span

    def _show(self, span: Span, attribute: str, content: object) -> None:
        if self._content and content is not None:
            text = content if isinstance(content, str) else msgspec.json.encode(content).decode()
            span.attributes[attribute] = text

    def _hold(self, span: Span) -> Span:
        self._open.setdefault(span.trace, {})[span.key] = span
        self._held += span.size
        return span

    def _release(self, span: Span) -> Span:
        spans = self._open[span.trace]
        del spans[span.key]
        self._held -= span.size
        if not spans:
            del self._open[span.trace]
            self._latest.pop(span.trace, None)
        return span

    def _abandon(self, span: Span) -> Span:
        if span.begun:  # Otherwise a decision is all that was recorded.
            span.end = max(span.start, self._latest.get(span.trace, 0))
            span.attributes["sealtrail.unfinished"] = True
            self.unfinished += 1
        return self._release(span)
