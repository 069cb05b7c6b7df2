"""Telling a webhook of a request."""

from __future__ import annotations

import html
import json
import logging
import threading

from sealtrail.errors import BadInput
from sealtrail.gate.approvals.requests import Request, without_real_names
from sealtrail.outbound import PostFailed, http_address, post
from sealtrail.text import chat_code

_TIMEOUT = 10

log = logging.getLogger("sealtrail")


def check_webhook(url: str) -> str:
    if (parts := http_address(url)) and not parts.username:
        return url
    raise BadInput("A webhook is an http:// or https:// address with no user name in it.")


def announce(url: str, request: Request) -> None:
    """Post the request, without its arguments, and never make the call wait for that."""
    # No daemon: a process whose graph has paused for this request may be about to exit.
    threading.Thread(target=_post, args=(url, request), name="sealtrail-hook", daemon=False).start()


def _post(url: str, request: Request) -> None:
    body = without_real_names(request).to_dict()
    del body["args"], body["context"], body["left_out"]
    asks = f"{chat_code(request.actor)} asks to run {chat_code(request.name)}"
    reason = html.escape(request.reason, quote=False)  # Chat services read <...> as a link.
    body["text"] = f"{asks}: {reason} (request {request.id})"
    try:
        post(url, json.dumps(body).encode(), "application/json", _TIMEOUT)
    except PostFailed as error:
        log.warning("The webhook did not take request %s: %s", request.id, error)
