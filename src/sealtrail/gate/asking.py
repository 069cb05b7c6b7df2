"""Telling people about a request: the approver callback, the log and the webhook."""

from __future__ import annotations

import asyncio
import contextvars
import html
import inspect
import json
import logging
import threading
from collections.abc import Awaitable, Callable

from sealtrail.errors import BadInput
from sealtrail.gate.approvals import Answer, NotPending, Request, answer
from sealtrail.outbound import PostFailed, http_address, post
from sealtrail.trail import Trail

Approver = Callable[[Request], "bool | Answer | Awaitable[bool | Answer]"]
_WEBHOOK_TIMEOUT = 10

log = logging.getLogger("sealtrail")


class Asking(threading.Thread):
    """Runs an approver aside, so that a request expires or is stopped even if it hangs."""

    def __init__(
        self,
        trail: Trail,
        approver: Approver,
        request: Request,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        super().__init__(name="sealtrail-approver", daemon=True)
        self._trail, self._approver, self._request = trail, approver, request
        self._loop = loop
        self._variables = contextvars.copy_context()
        self.failure: Exception | None = None  # The answer could not be sealed.

    def run(self) -> None:
        self._variables.run(self._ask_and_answer)  # The context names the secrets to conceal.

    def _ask_and_answer(self) -> None:
        given = self._ask()
        if self._request.settled.is_set():
            return
        name = getattr(self._approver, "__name__", type(self._approver).__name__)
        by = given.by or ("the approver function" if name.startswith("<") else name)
        try:
            approved, reason = given.approved is True, str(given.reason)
            answer(self._trail, self._request.id, approved, by=by, reason=reason)
        except NotPending:
            pass  # Someone else answered first.
        except Exception as error:
            self.failure = error

    def _ask(self) -> Answer:
        try:
            given: object = self._approver(self._request)
            if inspect.isawaitable(given):
                work = self._until_settled(given)
                given = (
                    asyncio.run_coroutine_threadsafe(work, self._loop).result()
                    if self._loop
                    else asyncio.run(work)
                )
        except BaseException as error:
            return Answer(False, reason=f"the approver failed: {type(error).__name__}: {error}")
        if isinstance(given, Answer):
            return given
        if isinstance(given, bool):
            return Answer(given)
        return Answer(False, reason=f"the approver gave a {type(given).__name__}, not True")

    async def _until_settled(self, given: Awaitable[object]) -> object:
        task = asyncio.ensure_future(given)
        while not task.done() and not self._request.settled.is_set():
            await asyncio.wait([task], timeout=0.05)
        return False if task.cancel() else task.result()


def check_webhook(url: str) -> str:
    if (parts := http_address(url)) and not parts.username:
        return url
    raise BadInput("A webhook is an http:// or https:// address with no user name in it.")


def announce(url: str, request: Request) -> None:
    """Post the request, without its arguments, and never make the call wait for that."""
    # No daemon: a process whose graph has paused for this request may be about to exit.
    threading.Thread(target=_post, args=(url, request), name="sealtrail-hook", daemon=False).start()


def _post(url: str, request: Request) -> None:
    body = request.to_dict()
    del body["args"]
    text = f"{request.actor} asks to run {request.name}: {request.reason} (request {request.id})"
    body["text"] = html.escape(text, quote=False)  # Chat services read <...> as a mention or link.
    try:
        post(url, json.dumps(body).encode(), "application/json", _WEBHOOK_TIMEOUT)
    except PostFailed as error:
        log.warning("The webhook did not take request %s: %s", request.id, error)
