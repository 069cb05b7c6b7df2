"""Follows CrewAI's events inside a gate, as they are emitted.

The bus runs its handlers late and out of order. A sink runs inline, and in one context only.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from crewai.events.stream_context import _stream_sinks, add_stream_sink, reset_stream_sinks

from sealtrail.adapter import Context, current_context

Observer = Callable[[Context, Any], None]
_observers: dict[str, Observer] = {}


def on_event(kind: str) -> Callable[[Observer], Observer]:
    """`kind` is an event's `type`."""
    return lambda observer: _observers.setdefault(kind, observer)


def observe(observer: Observer, subject: Any) -> None:
    """If what has happened cannot be recorded, nothing more may start."""
    if context := current_context():
        with context.recording():
            observer(context, subject)


@contextmanager
def listening() -> Iterator[None]:
    token = None if _sink in _stream_sinks.get() else add_stream_sink(_sink)
    try:
        yield
    finally:
        if token:
            reset_stream_sinks(token)


def _sink(source: Any, event: Any) -> None:
    if observer := _observers.get(event.type):
        observe(observer, event)
