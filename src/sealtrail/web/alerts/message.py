"""A burst of events as one message, for programs and for chat services."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

import msgspec

from sealtrail.text import chat_code, count
from sealtrail.web.alerts.events import Event

MAX_GROUPS = 50
"""Past this many, events are counted by their type and rule, and past twice that by type."""
MAX_LINES = 10
# The gravest first, each with its sentence and the page that shows more.
_TYPES = {
    "tampered": ("The trail was tampered with", "/integrity"),
    "witness_conflict": ("The witness {name} holds another history", "/integrity"),
    "untrusted": ("The trail's key is not trusted", "/integrity"),
    "unreadable": ("The trail cannot be read", "/integrity"),
    "witness_silent": ("The witness {name} is silent", "/integrity"),
    "stop": ("{agents} stopped{by}", "/stop"),
    "halt": ("{calls} denied{rule}, which halts the run{what}", None),
    "limit": ("{calls} denied at a limit{rule}{what}", None),
    "denial": ("{calls} denied{rule}{what}", None),
    "waiting": ("{calls} waiting for approval{rule}{what}", "/approvals"),
    "blocked": ("{calls} denied by the stop switch{what}", "/stop"),
    "resume": ("A stop was lifted{by}", "/stop"),
    "cleared": ("Cleared: {name}", "/integrity"),
}
_GRAVITY = list(_TYPES)


@dataclass
class _Group:
    first: int | None
    last: int | None
    count: int = 0


class Burst:
    def __init__(self) -> None:
        self._groups: dict[Event, _Group] = {}
        self.events = 0

    def add(self, event: Event, index: int | None = None) -> None:
        if event not in self._groups and len(self._groups) >= MAX_GROUPS and _names_call(event):
            event = Event(event.type, event.rule)
            if event not in self._groups and len(self._groups) >= 2 * MAX_GROUPS:
                event = Event(event.type)
        group = self._groups.setdefault(event, _Group(index, index))
        group.last, group.count = index, group.count + 1
        self.events += 1

    def body(self, trail_name: str, site: str) -> str:
        """`site` is the dashboard's address, without a final slash."""
        groups = sorted(self._groups.items(), key=lambda pair: _GRAVITY.index(pair[0].type))
        links = [site + (_TYPES[e.type][1] or f"/records/{group.first}") for e, group in groups]
        lines = [_sentence(event, group.count) for event, group in groups[:MAX_LINES]]
        if more := sum(group.count for _, group in groups[MAX_LINES:]):
            lines.append(f"And {more:,} more.")
        listed = [
            {**event._asdict(), **vars(group), "url": link}
            for (event, group), link in zip(groups, links, strict=True)
        ]
        message = {
            "type": "sealtrail.alert",
            "timestamp": datetime.now(timezone.utc),
            "text": f"sealtrail {chat_code(trail_name)}: {' '.join(lines)} {links[0]}",
            "data": {"trail": trail_name, "events": listed},
        }
        return msgspec.json.encode(message).decode()


def _names_call(event: Event) -> bool:
    return "{calls}" in _TYPES[event.type][0]


def _sentence(event: Event, times: int) -> str:
    who = f" by {chat_code(event.agent)}" if event.agent else ""
    sentence = _TYPES[event.type][0].format(
        calls=count(times, "call"),
        rule=f" under the rule {chat_code(event.rule)}" if event.rule else "",
        what=f": {chat_code(event.name)}{who}" if event.name else "",
        name=chat_code(event.name or ""),
        agents=f"The agent {chat_code(event.agent)} was" if event.agent else "All agents were",
        by=f" by {chat_code(event.by)}" if event.by else "",
    )
    return f"{sentence}."
