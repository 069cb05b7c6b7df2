"""Leave to run one call, and the duty to say how it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from time import perf_counter_ns
from typing import Any, NamedTuple

import msgspec

from sealtrail.capture import Capture, mask, without_secrets
from sealtrail.errors import Denied, RecordingFailed, SealtrailError, add_note
from sealtrail.gate import once
from sealtrail.gate.call import Call
from sealtrail.gate.checks import GateCheck
from sealtrail.gate.context import Context, Entered, FrameworkState, RunningCall
from sealtrail.gate.decision import Decision
from sealtrail.gate.steps import in_thread
from sealtrail.gate.turns import Turn
from sealtrail.trail import Draft, Trail, Transaction
from sealtrail.trail.provenance import of_call
from sealtrail.trail.run import error_content


class MaskedError(SealtrailError):
    """Stands for a tool's error whose message held something that the agent may not see."""


class Started(NamedTuple):
    """What one trail holds of a call that has started."""

    trail: Trail
    check: GateCheck  # The one whose run and capture its records have.
    recorded: bool
    rows: Sequence[once.OnceRow]  # They await its fate.


_rows = attrgetter("rows")


class Permit:
    """If `repeated`, use `result`. Otherwise run the body on `args`, then `finish` or `fail`."""

    repeated = False
    result: Any = None
    is_wrapper = False  # It is for the body of a call that was admitted already.

    def __init__(
        self,
        context: Context,
        call: Call,
        decision: Decision,
        checks: Sequence[GateCheck] = (),
        started: Sequence[Started] = (),
        turn: Turn | None = None,
    ) -> None:
        self.context, self.call, self.decision, self.args = context, call, decision, call.args
        self.checks, self._started, self._turn = checks, started, turn
        self._running = RunningCall(call, decision.outcome == "approve", context.running)
        if call.action != "tool" and context.running:
            context.running.note_model()
        self._began = perf_counter_ns()

    @property
    def open(self) -> bool:
        return self._running.open

    @property
    def syncs(self) -> bool:
        """Whether its end waits for the disk, as it does where a repeat may follow."""
        return any(map(_rows, self._started))

    @property
    def note(self) -> str:
        """What the agent must be told with the result: that an approver changed the arguments."""
        if (proposed := self.call.proposed) is None:
            return ""
        changed = {k: v for k, v in self.args.items() if k not in proposed or proposed[k] != v}
        shown = msgspec.json.encode(Capture().clean(changed)).decode()
        return f"An approver changed the arguments before this call ran. It ran with: {shown}"

    def inside(self, *states: FrameworkState) -> Context:
        """The context of the body."""
        if self.is_wrapper:
            return self.context.having(*states)
        return self.context.inside(self._running, states)

    def running(self, *states: FrameworkState) -> Entered:
        """Around the body, so that all that it calls passes the same gates."""
        return Entered(self.inside(*states))

    def for_agent(self, result: Any) -> Any:
        """A result as the agent may see it: under `@mask`, and without the signing key."""
        masks = set()
        for check in self.checks if self.call.action == "tool" else ():
            if keys := check.gate.signing_keys():
                result = without_secrets(result, keys)
            for rule in () if check.shadow else check.decision.rules:
                if rule.mask:
                    masks.add(rule.mask)
        return mask(result, personal="personal" in masks) if masks else result

    def finish(
        self,
        result: Any = None,
        *,
        replayable: bool = True,
        record: Callable[[Any], object] | None = None,
        read: str = "",
    ) -> Any:
        """Record the result, or what `record` makes of it, and return it as the agent may see it.

        Where the record wraps the tool's own result, `read` is the dotted path to that, which
        rules then read. If recording fails, a governed run halts. Outside one,
        `RecordingFailed` carries the result.
        """
        seen, kept = self.for_agent(result), record(result) if record else result
        try:
            source = of_call(self.args, kept) if self.call.action == "tool" else None
            meta: dict[str, Any] = {"read": read} if read else {}
            if self._running.has_model and self.call.action == "tool":
                meta["by_model"] = True
            fate = None if replayable and kept is result else once.NOT_WHOLE
            self._end("end", kept, meta, source, fate)
        except SealtrailError as error:
            if not self.context.fail_closed(error):
                message = f"{self.call.name} ran, and its result could not be recorded: {error}"
                raise RecordingFailed(message, seen) from error
        return seen

    def fail(self, error: BaseException) -> BaseException:
        """Record the error, and return the one to raise. That is another only if it must be masked.

        If it cannot be recorded, it gets a note.
        """
        if isinstance(error, Denied) and error.halt and self.call.run:
            self.call.run.halt(error)  # A halt at a gate further in ends this run, too.
        content = error_content(error)
        try:
            meta = {"error_type": type(error).__name__}
            self._end("error", content, meta, None, once.FAILED)
        except SealtrailError as problem:
            self.context.fail_closed(problem)
            add_note(error, f"sealtrail could not record this error: {problem}")
        if isinstance(error, Exception) and not isinstance(error, SealtrailError):
            return self._masked(error, content["message"])
        return error

    def _masked(self, error: Exception, message: str) -> Exception:
        """Of the same type if it can be, as handlers choose by it. Frameworks also show `repr`."""

        def is_safe(candidate: Exception) -> bool:
            texts = [error_content(candidate)["message"]]
            with suppress(Exception):
                texts.append(repr(candidate))
            return bool(self.for_agent(texts) == texts)

        kind, seen = type(error), self.for_agent(message)
        if is_safe(error):
            return error
        with suppress(Exception):
            copy = kind.__new__(kind)
            copy.args = (seen,)
            if is_safe(copy) and seen in str(copy):
                return copy
        return MaskedError(f"{kind.__name__}: {seen}")

    def pause(self) -> None:
        """Record that the body was interrupted, and will be begun again under the same key.

        It is then not charged or asked about again, unless it was edited. Raises as `finish` does.
        """
        try:
            self._end("end", "Paused, to go on later.", {"paused": True}, None, once.PAUSED)
        except SealtrailError as error:
            if not self.context.fail_closed(error):
                message = f"{self.call.name} paused, and that could not be recorded: {error}"
                raise RecordingFailed(message) from error

    async def aend(self, end: Callable[..., Any], *args: Any) -> Any:
        """Call `finish`, `fail` or `pause`, off the event loop if it will wait for the disk."""
        return await in_thread(end, *args) if self.syncs else end(*args)

    def _end(
        self, how: str, content: object, meta: dict[str, Any], source: Any, fate: str | None
    ) -> None:
        if not self._running.open:
            return
        self._running.open, self._running.outer = False, None
        took = (perf_counter_ns() - self._began) // 1000
        failure = None
        ends: dict[str, Draft] = {}
        try:
            for started in self._started:
                try:
                    if draft := _seal_end(started, how, content, meta, took, source, fate):
                        ends[started.check.gate.trail_id] = draft
                except SealtrailError as error:  # The other trails still get theirs.
                    failure = failure or error
            for check in self.checks if self._started and self.call.action == "tool" else ():
                check.history.end(self.call, content, ends, meta)
        finally:
            if self._turn:
                self._turn.end()
        if failure:
            raise failure


def _seal_end(
    started: Started,
    how: str,
    content: object,
    meta: dict[str, Any],
    took: int,
    source: Any,
    fate: str | None,
) -> Draft | None:
    trail, check, recorded, rows = started
    if not (recorded or rows):
        return None
    # With no start of its own, the result is still kept, for a repeat.
    kind = f"{check.call.action}.{how}" if recorded else "once.result"
    draft = check.links.draft(kind, content, meta.copy(), "", source)
    draft.meta["duration_us"] = took  # Mostly all of its meta, and with nothing to redact.

    def seal(tx: Transaction) -> None:
        index = tx.append(draft)
        for row in rows:
            row.close(tx.state, row.fate_if_paused if fate == once.PAUSED else fate or index)

    if rows:
        trail.transact(seal)
    else:
        trail.queue(draft)
    return draft
