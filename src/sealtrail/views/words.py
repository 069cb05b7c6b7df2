"""Short plain text for what a record holds, the same in every format. Escape it for yours."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec

from sealtrail.jsondata import mapping
from sealtrail.text import count, dollars
from sealtrail.trail import Record
from sealtrail.views.model import number, texts, word

_STEP_PARTS = ("thought", "action", "input", "observation", "answer")
_MOST_INDENTATION = 100_000


def duration(microseconds: int | None) -> str:
    if microseconds is None:
        return ""
    if microseconds < 999_500:
        return f"{microseconds / 1000:.0f}ms" if microseconds >= 1000 else "<1ms"
    if microseconds < 59_950_000:
        return f"{microseconds / 1e6:.1f}s"
    minutes, seconds = divmod(round(microseconds / 1e6), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def cost(stats: Mapping[str, int]) -> str:
    """Nothing if no price is known. A plus says that some calls had none."""
    spent = stats["cost_micro_usd"]
    return dollars(spent) + "+" * bool(stats["unpriced"]) if spent else ""


def json_text(value: Any, indent: int = 0) -> str:
    """JSON for people. It stays on one line if it is so deep that indentation would drown it."""
    compact = msgspec.json.encode(value)
    text = msgspec.json.format(compact, indent=indent)
    if len(text) > 4 * len(compact) + _MOST_INDENTATION:
        text = msgspec.json.format(compact, indent=0)
    return text.decode()


def spelled(value: Any, indent: int = 0) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json_text(value, indent)


def line(value: Any, limit: int = 240) -> str:
    """A value on one line, with a mapping as `key=value`, cut to about `limit` characters."""
    if isinstance(value, dict):
        text = " ".join(f"{key}={json_text(item)}" for key, item in islice(value.items(), limit))
    else:
        text = spelled(value)
    short = " ".join(filter(None, text[: limit * 4].replace("\n", " ").split(" ")))
    return short if len(short) <= limit and len(text) <= limit * 4 else f"{short[:limit]}…"


def absence(record: Record) -> str | None:
    """Why a record's content is not there, if it had any."""
    if record.erased:
        return "(erased)"
    if record.content is None and record.capture.get("mode"):
        size = number(record.capture, "size")
        return "(not stored)" if size is None else f"(not stored, {count(size, 'byte')})"
    return None


def content_line(record: Record, limit: int = 240) -> str:
    content = record.content
    if content is None:
        return absence(record) or ""
    if record.kind.endswith(".error") and (error := word(mapping(content), "type")):
        return line(f"{error}: {word(content, 'message') or ''}".rstrip(": "), limit)
    if record.kind == "task.start":
        content = word(mapping(content), "description") or content
    elif record.kind == "step" and (parts := step_parts(record)):
        acted = " → ".join(line(parts[p], limit) for p in ("action", "observation") if p in parts)
        content = parts.get("thought") or parts.get("answer") or acted or parts
    return line(content, limit)


def step_parts(record: Record) -> dict[str, Any]:
    """Those of thought, action, input, observation and answer that a step has, in that order."""
    content = mapping(record.content)
    return {part: content[part] for part in _STEP_PARTS if content.get(part) not in (None, "")}


def grounds(policy: str | None, reason: str | None) -> str:
    """Why something was decided, naming the policy once."""
    if not policy or (reason and reason.endswith(f"policy {policy}")):
        return reason or ""
    return f"[{policy}] {reason or ''}".rstrip()


def changes(answers: list[Record], limit: int = 240) -> str:
    """What these answers edited. A trail may keep only the arguments' names."""
    values: dict[str, Any] = {}
    for answer in answers:
        values |= mapping(mapping(answer.content).get("args"))
    names = {name: None for answer in answers for name in texts(answer.meta, "edited")}
    return line(values, limit) if values or not names else f"a new {', '.join(names)}"


def answer_note(answer: Record, limit: int = 240) -> str:
    """An answer's roles, the arguments that it changed, and its author's note."""
    content, roles = mapping(answer.content), ", ".join(texts(answer.meta, "roles"))
    edits = changes([answer], limit)
    note = line(word(content, "reason") or absence(answer) or "", limit)
    parts = roles and f"as {roles}", edits and f"with {edits}", note
    return " · ".join(filter(None, parts))


def witnessing(witnessed: dict[str, bool]) -> str:
    """As in "by A; not yet by B"."""
    done = ", ".join(name for name, whole in witnessed.items() if whole)
    due = ", ".join(name for name, whole in witnessed.items() if not whole)
    return "; ".join(filter(None, (done and f"by {done}", due and f"not yet by {due}")))


def gist(record: Record, limit: int = 240) -> str:
    """The one line that says most about a record, beyond its kind, actor, name and outcome."""
    kind, meta = record.kind, record.meta
    content = content_line(record, limit)
    parts: list[str | None] = [content]
    if kind in ("decision", "approval.request"):
        shadow = "(shadow)" if meta.get("shadow") is True else None
        parts = [shadow, grounds(word(meta, "policy"), word(meta, "reason"))]
    elif kind == "approval.answer":
        verdict = word(meta, "verdict")
        verdict = "approved in part" if verdict == "partial" else verdict
        parts = [verdict, (by := word(meta, "by")) and f"by {by}"]
        if note := answer_note(record, limit):
            parts.append(f"· {note}")
    elif kind == "policy.publish":
        digest, by = word(meta, "policy_digest") or "", word(meta, "by")
        parts = [f"the text {digest[:12]}", by and f"by {by}"]
    elif kind == "witness.cosign" and (size := number(meta, "size")):
        parts = [f"up to #{size - 1}"]
    elif kind == "model.call" and (read := number(meta, "input_tokens")) is not None:
        cost = number(meta, "cost_micro_usd")
        price = "" if cost is None else f", {dollars(cost)}"
        parts.insert(0, f"{read:,} in, {number(meta, 'output_tokens') or 0:,} out{price}")
    elif kind == "run.start":
        parts = [line(mapping(meta.get("metadata")), limit) or content]
    elif kind == "run.end" and not content:
        parts = [(took := duration(number(meta, "duration_us"))) and f"after {took}"]
    elif kind == "annotation" and record.about is not None:
        source = line(record.provenance.to_dict(), limit) if record.provenance else None
        parts = [f"on #{record.about}:", *parts, source]
    said = " ".join(filter(None, parts))
    return line(said or (meta if kind != "run.start" else "") or content, limit)
