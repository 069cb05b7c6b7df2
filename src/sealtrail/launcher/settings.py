"""What `sealtrail run` was asked for, in a form that it can hand to other processes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sealtrail.adapter import Options
from sealtrail.gate import Gate
from sealtrail.policy import Policy, Published
from sealtrail.trail import Trail


@dataclass(frozen=True)
class Settings:
    """Paths are absolute. The policy is here as text, so a later edit of its file does nothing."""

    trail: str
    policy_text: str | None
    policy_source: str | None  # Its file, or with no text the name that it is published under.
    capture: str
    gate: dict[str, Any]  # Keywords of `Gate`.
    run: dict[str, Any]  # Keywords of `Options`.

    def options(self) -> Options:
        policy: Policy | Published | None = None
        if (source := self.policy_source) is not None:
            text = self.policy_text
            policy = Published(source) if text is None else Policy(text, source)
        trail = Trail(self.trail, self.capture)
        return Options(trail, Gate(trail, policy, **self.gate), **self.run)
