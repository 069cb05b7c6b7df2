"""Keeps LangGraph's numbering right when a call that ran before a pause is not run again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.config import get_config
from langgraph.types import interrupt

from sealtrail.adapter import current_context
from sealtrail.langgraph.invocations import state_of

_COUNTERS = ("interrupt_counter", "subgraph_counter", "call_counter")


class _Tallied:
    """LangGraph numbers a node's interrupts, subgraphs and tasks. This notes who took a number."""

    def __init__(self, name: str, counter: Callable[[], int]) -> None:
        self._name, self._counter = name, counter

    def __call__(self) -> int:
        for tally in state_of(context).tallies if (context := current_context()) else ():
            tally[self._name] += 1
        return self._counter()


def tally_numbers(config: Any) -> None:
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    for name in _COUNTERS:
        if not isinstance(counter := getattr(scratchpad, name), _Tallied):
            object.__setattr__(scratchpad, name, _Tallied(name, counter))


def take_numbers(tally: dict[str, int]) -> None:
    """Use up the numbers that a call took before, as it is not run again.

    Otherwise the next call would get them, and with them its answers and its subgraphs' state.
    """
    for name, count in tally.items():
        for _ in range(count):
            if name == "interrupt_counter":
                interrupt(None)  # Also keeps the answer in the checkpoint.
            else:
                getattr(get_config()["configurable"][CONFIG_KEY_SCRATCHPAD], name)()
