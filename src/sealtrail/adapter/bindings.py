"""What `instrument` leaves on an agent or a graph."""

from __future__ import annotations

from dataclasses import dataclass, field

from sealtrail.adapter.options import Options
from sealtrail.errors import BadInput
from sealtrail.trail import Run

_BINDING = "_sealtrail_binding"


@dataclass(eq=False)
class Binding:
    """Copies of its owner share it."""

    options: Options
    last_run: Run | None = field(default=None, init=False)

    def __deepcopy__(self, memo: object) -> Binding:
        return self

    def attach(self, owner: object) -> None:
        vars(owner)[_BINDING] = self


def binding_of(owner: object) -> Binding | None:
    return getattr(owner, "__dict__", {}).get(_BINDING)


def last_run_of(owner: object, kind: str) -> Run | None:
    if (binding := binding_of(owner)) is None:
        raise BadInput(f"That {kind} is not instrumented. Call instrument({kind}, trail) first.")
    return binding.last_run
