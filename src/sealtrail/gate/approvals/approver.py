"""Asking the `approver` function."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from sealtrail.errors import StorageError
from sealtrail.gate.approvals import states
from sealtrail.gate.approvals.requests import (
    Answer,
    AnswerRefused,
    NotPending,
    Request,
    answer,
    still_waits,
)
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.text import visible
from sealtrail.trail import Trail, Transaction

Approver = Callable[[Request], "bool | Answer | Awaitable[bool | Answer]"]
_RETRY_AFTER = 1.0

log = logging.getLogger("sealtrail")


class ApproverThread(threading.Thread):
    """Runs an approver aside, so that a request expires or is stopped even if it hangs.

    Under a quorum it is asked again, for as long as its answers count. `done` is called at the end.
    """

    def __init__(
        self,
        trail: Trail,
        approver: Approver,
        request: Request,
        loop: asyncio.AbstractEventLoop | None,
        done: Callable[[], None],
    ) -> None:
        super().__init__(name="sealtrail-approver", daemon=True)
        self._trail, self._approver, self._request = trail, approver, request
        self._loop, self._done = loop, done
        self._variables = contextvars.copy_context()  # They name the secrets to conceal.
        self._awaiting: Future[object] | None = None
        self.failure: Exception | None = None  # The answer could not be sealed.

    def run(self) -> None:
        try:
            while self._variables.run(self._ask_and_answer):
                pass
        except NotPending:
            pass  # Someone else answered first.
        except AnswerRefused as refusal:
            self._refused(refusal)
        except Exception as error:
            self.failure = error
        self._done()

    def cancel(self) -> None:
        """The call has stopped waiting."""
        self._request.settled.set()
        if self._awaiting:
            self._awaiting.cancel()

    def _refused(self, refusal: AnswerRefused) -> None:
        if isinstance(self._trail, MemoryTrail):  # Nobody else can answer, so it need not wait.
            self._reject("The gate", str(refusal).removesuffix(still_waits(self._request.id)))
        else:
            log.warning("The approver's answer does not count. %s", visible(str(refusal)))

    def _reject(self, by: str, reason: str) -> None:
        self._trail.transact(lambda tx: reject(self._trail, tx, self._request.id, by, reason))

    def _ask_and_answer(self) -> bool:
        """Whether more people must approve."""
        given, settled = self._ask(), self._request.settled
        while not settled.is_set():
            try:
                return self._answer(given)
            except StorageError:  # The answer outlasts an outage, as the call does.
                settled.wait(_RETRY_AFTER)
        return False

    def _answer(self, given: Answer | str) -> bool:
        trail, request = self._trail, self._request
        name = getattr(self._approver, "__name__", type(self._approver).__name__)
        name = "the approver function" if name.startswith("<") else name
        if isinstance(given, str):
            self._reject(name, given)
            return False
        now = answer(
            trail,
            request.id,
            given.approved is True,
            by=given.by or name,
            reason=str(given.reason),
            roles=given.roles,
            args=given.args,
            via="callback",
        )
        self._request = dataclasses.replace(now, settled=request.settled)
        return not now.is_answered

    def _ask(self) -> Answer | str:
        """Its answer, or why the gate rejects in its place. That needs no role."""
        try:
            given: object = self._approver(self._request)
            if inspect.isawaitable(given):
                given = self._await(given)
        except AnswerRefused:  # It leaves the request to others.
            raise
        except BaseException as error:
            return f"the approver failed: {type(error).__name__}: {error}"
        if isinstance(given, Answer):
            return given
        if isinstance(given, bool):
            return Answer(True) if given else ""
        return f"the approver gave a {type(given).__name__}, not True"

    def _await(self, given: Awaitable[object]) -> object:
        future = self._awaiting = Future()

        async def until_cancelled() -> object:
            task = asyncio.ensure_future(given)
            if not self._request.settled.is_set():
                ends: list[asyncio.Future[object]] = [task, asyncio.wrap_future(future)]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            return False if task.cancel() else task.result()

        if self._loop:
            return asyncio.run_coroutine_threadsafe(until_cancelled(), self._loop).result()
        return asyncio.run(until_cancelled())


def reject(trail: Trail, tx: Transaction, request_id: str, by: str, reason: str) -> None:
    if (request := states.load(tx.state, request_id)) and request.is_open(tx.now):
        states.settle(trail, tx, request, "rejected", by, reason, via="callback")
