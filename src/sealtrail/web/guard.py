"""What every request must pass before it reaches a page."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sealtrail.errors import BadInput
from sealtrail.web.render import render
from sealtrail.web.sessions import COOKIE, PREFIX, Sessions, ending_cookie
from sealtrail.web.sso import Proxy
from sealtrail.web.tokens import Person

MAX_BODY = 64 * 1024
MAX_ADDRESS = 8 * 1024
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_FORM = "application/x-www-form-urlencoded"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be "null".
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def host_name(host: str) -> str:
    """A `Host` header without its port, which a tunnel may have changed."""
    name, colon, port = host.strip().lower().rpartition(":")
    return (name if colon and port.isdigit() else name + colon + port).strip("[]")


class Guard:
    """Admits a request with `state.person`, `state.base` and `state.form` set, or answers it."""

    def __init__(
        self, app: ASGIApp, sessions: Sessions, hosts: Iterable[str], proxy: Proxy | None
    ) -> None:
        self._app, self._sessions, self._proxy = app, sessions, proxy
        self._hosts = {*LOOPBACK, *map(host_name, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["path"] == "/healthz":  # A load balancer's probe may name any host.
            return await self._app(scope, receive, send_guarded)
        request = Request(scope, receive)
        try:
            answer = self._refusal(request) or await _read_form(request) or self._door(request)
        except BadInput as error:
            answer = _plain(400, str(error))
        except ClientDisconnect:
            return None
        return await (answer or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        scope, headers = request.scope, request.headers
        host = headers.get("host", "")
        own_address = (scope.get("server") or [None])[0]
        if host_name(host) not in {*self._hosts, own_address}:
            return _plain(400, "This host name is not served here. See `serve --allow-host`.")
        if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_ADDRESS:
            return _plain(414, f"An address may be at most {MAX_ADDRESS // 1024} KiB long.")
        if headers.get("origin", f"//{host}").partition("//")[2].lower() != host.lower():
            return _plain(403, "Requests from other sites are refused.")
        followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        if _from_elsewhere(request) and not followed_link:
            return _plain(403, "Requests from other sites are refused.")
        return None

    def _door(self, request: Request) -> Response | None:
        scope = request.scope
        if scope["path"].startswith("/static/"):
            return None
        base = found[0] if (found := PREFIX.match(scope["path"])) else ""
        path = scope["path"][len(base) :] or "/"
        if (request.method, path) == ("POST", "/sign-in"):
            form = request.state.form
            return self._sign_in(request, form.get("token", ""), form.get("next", "/"))
        if request.method == "GET" and "token" in request.query_params:
            return self._sign_in(request, request.query_params["token"], _address(request, path))
        if (request.method, path) == ("POST", "/sign-out"):
            return self._sign_out(request, base)

        if (person := self._person(request, base)) is None:
            given = request.query_params
            onward = _address(request, path) if request.method == "GET" else "/"
            page = render(
                "sign_in.html",
                next=given.get("refused", onward),
                refused="refused" in given,
                from_elsewhere=_from_elsewhere(request),
            )
            return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})
        scope["path"] = path
        request.state.person, request.state.base = person, base
        return None

    def _person(self, request: Request, base: str) -> Person | None:
        # The proxy comes first, as it may pass on a bearer token of its own.
        if self._proxy and (person := self._proxy.person(request.headers)):
            return person
        if _from_elsewhere(request):
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._sessions.bearer(token)
        return self._sessions.person(base, request.headers.get("cookie", ""))

    def _sign_in(self, request: Request, token: str, onward: str) -> Response:
        """Always a redirect, so that no page has a token in its address to pass on."""
        if (session := self._sessions.begin(token)) is None:
            return RedirectResponse(f"/?{urlencode({'refused': onward})}", 303)
        base, cookie = session
        response = RedirectResponse(f"{base}/{onward.lstrip('/')}", 303)
        secure = request.scope["scheme"] == "https"
        for name, value, path in (COOKIE, cookie, base), (ending_cookie(base), "1", "/sign-out"):
            response.set_cookie(
                name, value, path=path, secure=secure, httponly=True, samesite="strict"
            )
        return response

    def _sign_out(self, request: Request, base: str) -> Response:
        if base:
            ended = [base] if self._person(request, base) else []
            response = RedirectResponse("/sign-out", 307)  # Only there are the others named.
        else:
            response, ended = RedirectResponse("/", 303), self._sessions.named_by(request.cookies)
        for prefix in ended:
            self._sessions.end(prefix)
            response.delete_cookie(COOKIE, prefix)
            response.delete_cookie(ending_cookie(prefix), "/sign-out")
        return response


def _address(request: Request, path: str) -> str:
    """Where a request was going, without its token."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"{quote(path)}?{query}" if query else quote(path)


def _from_elsewhere(request: Request) -> bool:
    """Another port of this host is `same-site`, and no more to be trusted."""
    return request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


async def _read_form(request: Request) -> Response | None:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            return _plain(413, f"A request may be at most {MAX_BODY // 1024} KiB. Shorten it.")
    # A field that was dropped unread could be `agent`, and to name no agent means all of them.
    if body and not request.headers.get("content-type", "").startswith(_FORM):
        return _plain(415, f"Send the fields as {_FORM}.")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    request.state.form = dict(fields)
    return _plain(400, "Send each field once.") if len(request.state.form) < len(fields) else None


def _plain(status: int, message: str) -> Response:
    return PlainTextResponse(f"{message}\n", status)
