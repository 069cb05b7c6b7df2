"""Records in, spans out. Only work that has begun and not ended is held."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from sealtrail.jsondata import mapping
from sealtrail.otel.providers import provider_name
from sealtrail.trail import Record
from sealtrail.trail.calls import PHASES, Key, Pairing, is_final, key_of
from sealtrail.trail.record import BODY
from sealtrail.views.model import ends_wait, number, word

MAX_HELD = 32 * 2**20  # Bytes, roughly, of spans that wait for their end.
ROOT = -1
_SPAN_BYTES = 2048
_OPERATIONS = {"run": "invoke_workflow", "task": "invoke_agent", "tool": "execute_tool"}
_NAMES = {"run": "gen_ai.workflow.name", "task": "sealtrail.task.name", "tool": "gen_ai.tool.name"}
_INPUTS = {"tool": "gen_ai.tool.call.arguments"}
_OUTPUTS = {"tool": "gen_ai.tool.call.result"}
# The gate's own reasons for these denials name a person.
_IMPERSONAL = {"approval": "The call was not approved", "stop": "The agent was stopped"}


@dataclass(slots=True)
class Span:
    trace: str
    key: Key  # Also for a run, an approval or a lone record.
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


def _trace_of(record: Record) -> str:
    return record.run or record.task or record.call or ""


class Spans:
    """Takes records in the trail's order, and gives each span when it is complete."""

    def __init__(self, content: bool, is_run: Callable[[str], bool]) -> None:
        self._content, self._is_run = content, lru_cache(1024)(is_run)
        self._open: dict[str, dict[int, Span]] = {}  # By trace and id, oldest first.
        self._pairing = Pairing(self._hold_work)
        self._requests: dict[Key, Span] = {}
        self._latest: dict[str, int] = {}  # The time of each such trace's last record.
        self._held = 0
        self.unfinished = 0

    def add(self, record: Record) -> Iterator[Span]:
        if not (trace := _trace_of(record)):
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
        kind, run = record.kind, record.run or ""
        root = self._open.get(trace, {}).get(ROOT)
        request = word(record.meta, "request") if kind.startswith("approval.") else None
        asked = run, "approval", request or ""
        if kind == "approval.request" and request and asked not in self._requests:
            span = self._span_for(trace, asked, record, f"approval {record.name}")
            self._requests[asked] = self._hold(span)
        elif kind == "approval.answer" and asked in self._requests and ends_wait(record):
            yield self._answer(self._requests[asked], record)
        elif kind == "run.start" and run and not root:
            self._begin(self._hold(self._work(trace, (run, "run", run), record)), record)
        elif kind in ("run.end", "run.error") and root:
            self._end(root, record, failed=kind == "run.error")
            self._latest[trace] = max(self._latest.get(trace, 0), root.end)
            yield from map(self._abandon, list(self._open.get(trace, {}).values()))
            yield root
        elif not (self._is_work(record) and (work := self._pairing.add(record))):
            yield self._single(trace, record)
        elif kind == "decision":
            yield from self._decide(work, record)
        elif PHASES[kind] == "start":
            self._begin(work, record)
        else:
            self._end(work, record, failed=kind.endswith(".error"))
            yield work

    def _is_work(self, record: Record) -> bool:
        """A request has a span of its own, as has an end whose beginning is not held."""
        key = key_of(record)
        if key is None or record.kind == "approval.request":
            return False
        return PHASES[record.kind] != "end" or self._pairing.get(key) is not None

    def _hold_work(self, record: Record) -> Span:
        key = key_of(record)
        assert key
        return self._hold(self._work(_trace_of(record), key, record))

    def _span_for(self, trace: str, key: Key, record: Record, name: str) -> Span:
        """A span of no length, under the nearest of its record's links that is under way."""
        run, family, _ = key
        delegator = word(record.meta, "parent_task") if family == "task" else None
        links = (run, "tool", record.call or ""), (run, "task", delegator or record.task or "")
        above = (self._pairing.get(link) for link in links if link != key)
        parent = next((span.id for span in above if span and span.trace == trace), None)
        if parent is None and run and family != "run":
            # Anyone can log under an id that no run had, and which has no span to hang from.
            parent = ROOT if record.seq is not None or self._is_run(trace) else None
        attributes = {
            "sealtrail.index": record.index,
            "sealtrail.kind": record.kind,
            "sealtrail.run.id": record.run,
            "gen_ai.agent.name": record.actor,
            "gen_ai.tool.call.id": record.call,
        }
        own = ROOT if family == "run" else record.index
        return Span(trace, key, own, parent, name, record.row[1], record.row[1], attributes)

    def _work(self, trace: str, key: Key, record: Record) -> Span:
        family = key[1]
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
        if span.key[1] == "task":  # Only its start says which task delegated it.
            span.parent = self._span_for(span.trace, span.key, record, "").parent
        elif span.key[1] == "run":
            span.attributes["sealtrail.framework"] = word(record.meta, "framework")
            span.attributes["sealtrail.run.parent"] = word(record.meta, "parent_run")
            self._show(span, "sealtrail.run.metadata", record.meta.get("metadata") or None)
        if self._content:
            self._show(span, _INPUTS.get(span.key[1], "sealtrail.input"), record.content)
            span.size += len(record.row[BODY])
            self._held += len(record.row[BODY])

    def _note_decision(self, span: Span, record: Record) -> None:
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
        if record.outcome == "deny" and not shadow:
            span.fail("Denied", reason or "")

    def _decide(self, span: Span, record: Record) -> Iterator[Span]:
        self._note_decision(span, record)
        if is_final(record):
            if self._content:
                arguments = mapping(record.content).get("args")
                self._show(span, _INPUTS.get(span.key[1], "sealtrail.input"), arguments)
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
            self._show(span, _OUTPUTS.get(span.key[1], "sealtrail.output"), content)
        self._release(span)

    def _answer(self, span: Span, record: Record) -> Span:
        span.attributes["sealtrail.approval.verdict"] = word(record.meta, "verdict")
        self._end(span, record, failed=False)
        return span

    def _single(self, trace: str, record: Record) -> Span:
        meta, kind = record.meta, record.kind
        span = self._span_for(trace, (record.run or "", "record", ""), record, kind)
        took = number(meta, "duration_us") or 0
        span.start = max(0, span.end - took)  # It is sealed at its end.
        if kind == "model.call":
            prefix, slash, _ = (record.name or "").partition("/")
            provider = word(meta, "provider") or (prefix if slash else None)
            span.name, span.client = f"chat {record.name or ''}".rstrip(), True
            span.attributes |= {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": record.name,
                "gen_ai.provider.name": provider and provider_name(provider),
                "gen_ai.usage.input_tokens": number(meta, "input_tokens"),
                "gen_ai.usage.output_tokens": number(meta, "output_tokens"),
                "sealtrail.cost_micro_usd": number(meta, "cost_micro_usd"),
            }
        else:
            span.attributes |= {"sealtrail.name": record.name, "sealtrail.outcome": record.outcome}
            if kind == "finding":
                span.attributes["sealtrail.finding"] = word(meta, "finding")
            elif kind == "decision":
                self._note_decision(span, record)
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
        self._open.setdefault(span.trace, {})[span.id] = span
        self._held += span.size
        return span

    def _release(self, span: Span) -> Span:
        spans = self._open[span.trace]
        del spans[span.id]
        self._requests.pop(span.key, None)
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
        self._pairing.forget(span.key, span)
        return self._release(span)
