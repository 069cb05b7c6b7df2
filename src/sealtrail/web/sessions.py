"""Browsers that have signed in.

A browser sends a host's cookies to every port of it. So each session lives under a random path,
and its cookie is bound to that path: another server on this host cannot name the path, and the
path alone, as in a shared link, opens nothing.

A second cookie, sent only to /sign-out, can do nothing but end its session. With those, signing
out ends every session that the browser has.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Container
from dataclasses import dataclass

from sealtrail.web.tokens import Person, Tokens, digest

COOKIE = "sealtrail"
PREFIX = re.compile(r"/s/[0-9a-f]{24}(?=/|$)")
_PER_TOKEN = 50


@dataclass(frozen=True)
class _Session:
    token: str
    cookie: str
    """Both are digests."""


class Sessions:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._open: dict[str, _Session] = {}

    def bearer(self, token: str) -> Person | None:
        return self._tokens.person(digest(token))

    def begin(self, token: str) -> tuple[str, str] | None:
        """A new session's path and cookie, if the token is good."""
        if not self.bearer(token):
            return None
        prefix, cookie = f"/s/{secrets.token_hex(12)}", secrets.token_hex(24)
        session = self._open[prefix] = _Session(digest(token), digest(cookie))
        same = [path for path, each in self._open.items() if each.token == session.token]
        for oldest in same[:-_PER_TOKEN]:
            self.end(oldest)
        return prefix, cookie

    def person(self, prefix: str, cookies: str) -> Person | None:
        """Another port can plant a cookie of the same name, so each one in the header is tried."""
        session = self._open.get(prefix)
        offered = re.findall(rf"(?:^|;)\s*{COOKIE}=(\w+)", cookies)
        if session and session.cookie in map(digest, offered):
            return self._tokens.person(session.token)
        return None

    def end(self, prefix: str) -> None:
        self._open.pop(prefix, None)

    def named_by(self, cookies: Container[str]) -> list[str]:
        """The paths of the sessions whose ending cookies are among these."""
        return [prefix for prefix in self._open if ending_cookie(prefix) in cookies]


def ending_cookie(prefix: str) -> str:
    return f"{COOKIE}-end-{digest(prefix)[:24]}"
