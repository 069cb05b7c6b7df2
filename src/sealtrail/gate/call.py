"""What an adapter asks the gate about."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from sealtrail.errors import BadInput
from sealtrail.gate.identity import fingerprint, object_identity
from sealtrail.gate.marks import UNMARKED, Marks
from sealtrail.trail import Run, new_id

Arguments = Mapping[str, Any]


@dataclass(slots=True)
class Task:
    id: str
    name: str  # What policies call it.
    description: str = ""
    expected_output: str = ""
    marks: Marks = UNMARKED
    label: str = ""  # What records call it, if `name` is free text that must stay erasable.


class Call(Struct):
    """One execution of a tool, a task or a model that has not begun."""

    action: str  # "tool", "task" or "model"
    actor: str
    name: str
    args: Arguments = field(default_factory=dict)  # As the body will get them.
    # Give the rest by keyword.
    run: Run | None = None
    task: Task | None = None  # The task that is starting, or that the tool is called for.
    delegators: tuple[str, ...] = ()  # Those who handed the work down, outermost first.
    marks: Marks = UNMARKED
    changed: bool = False  # The tool's definition differs from the one first seen.
    provider: str | None = None  # Of a model.
    via: str | None = None  # The id of the call that delegated this task.
    parent_task: str | None = None
    record: bool = True  # If False, nothing is sealed unless something decided.
    start: bool = True  # If False, only the decision is sealed: another gate seals the start.
    key: str | None = None  # The caller's name for this call, the same when it is sent again.
    replay: bool = True  # If False, a key is remembered only while its call is paused or refused.
    waits: bool = False  # If True, it waits for approval even where a keyed call would leave.
    wanted: Callable[[], bool] | None = None  # A wait for approval ends once this is false.
    # Checks and converts arguments as the tool would. Without it, an approver cannot edit them.
    validate: Callable[[dict[str, Any]], Arguments] | None = None
    proposed: Arguments | None = None  # The agent's own arguments, once an approver has edited.
    receiver: object = None  # The object whose method this is.
    tool: object = None  # What will run, to tell a tool that calls itself from its own wrapper.
    defaulted: Collection[str] = ()  # The arguments that the caller left to their defaults.
    id: str = field(default_factory=new_id)

    def __post_init__(self) -> None:
        if self.action not in ("tool", "task", "model"):
            raise BadInput(f'The action is "tool", "task" or "model", not {self.action!r:.60}.')
        if not (isinstance(self.actor, str) and isinstance(self.name, str)):
            raise BadInput("A call needs the agent's name and the tool's name, both as text.")
        if type(self.args) is not dict and not isinstance(self.args, Mapping):
            raise BadInput(f"A call's arguments are a dict, not a {type(self.args).__name__}.")

    @property
    def label(self) -> str:
        """Its name in records, which is permanent."""
        return (self.action == "task" and self.task and self.task.label) or self.name

    @property
    def links(self) -> dict[str, Any]:
        """The fields that tie a record to this call."""
        return {
            "name": self.label,
            "actor": self.actor,
            "run": self.run,
            "task": self.task.id if self.task else None,
            "call": self.via if self.action == "task" else self.id,
        }

    @property
    def agents(self) -> tuple[str, ...]:
        """All who answer for it."""
        return self.actor, *self.delegators

    def is_wanted(self) -> bool:
        """Whether there is still a reason to wait."""
        return not (self.run and self.run.has_ended) and (self.wanted is None or self.wanted())

    def fingerprint(self, args: Arguments | None = None, *, receiver: bool = True) -> bytes:
        """The same for the same call, with its own arguments or with `args`."""
        parts = self.action, self.actor, self.name, self.args if args is None else args
        if receiver and self.receiver is not None:
            return fingerprint((*parts, object_identity(self.receiver)))
        return fingerprint(parts)
