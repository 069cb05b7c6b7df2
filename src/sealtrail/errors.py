"""What can go wrong, sorted by what the caller does next."""

from __future__ import annotations


class SealtrailError(Exception):
    """The base of every error that sealtrail raises."""


class BadInput(SealtrailError, ValueError):
    """An argument or a file is wrong. Correct it and call again."""


class PolicyError(BadInput):
    """A policy cannot be loaded. Correct its text."""


class MissingExtra(SealtrailError, ImportError):
    """An optional dependency is absent or unsupported. Install it."""


class StorageError(SealtrailError):
    """The trail cannot be reached or written just now. Fix the cause and call again."""


class NoTrail(StorageError):
    """There is no trail at that location. Check the path."""

    def __init__(self, message: str, *, occupied: bool = False, foreign: bool = False) -> None:
        super().__init__(message)
        self.occupied = occupied or foreign
        """There is a file, if only an empty one."""
        self.foreign = foreign
        """There is something else, so no trail can be made there."""


class KeyProblem(SealtrailError):
    """The key that this trail needs is missing or unusable. Supply it."""


class Tampered(SealtrailError):
    """What is stored is not what was signed. Keep it as evidence, and run `sealtrail verify`."""


class RecordingFailed(SealtrailError):
    """The work succeeded, and recording it then failed. Do not repeat it: use `output`."""

    def __init__(self, message: str, output: object = None) -> None:
        super().__init__(message)
        self.output = output


class Denied(SealtrailError, PermissionError):
    """The gate refused a call before it had any effect."""

    def __init__(
        self,
        message: str,
        *,
        policy: str | None = None,
        reason: str = "",
        condition: str | None = None,
        halt: bool = False,
        why: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)
        self.policy = policy
        self.reason = reason or message
        self.condition = condition
        self.halt = halt
        self.why = why
        """Where the call's values were read. It is not in the message, which the agent is told:
        an injected instruction could otherwise try guesses until it learnt where one stands."""


def add_note(error: BaseException, note: str) -> None:
    """`BaseException.add_note`, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)
