"""The dashboard, as an ASGI application."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from sealtrail.trail import Trail
from sealtrail.trail.reading import Keys
from sealtrail.web import actions, inbox, metrics, pages, policies
from sealtrail.web.alerts import Sender
from sealtrail.web.guard import Guard
from sealtrail.web.render import asset
from sealtrail.web.sessions import Sessions
from sealtrail.web.site import Handler, endpoint
from sealtrail.web.sso import Proxy
from sealtrail.web.tokens import Tokens
from sealtrail.web.watch import Watch

_ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_ACTIONS = {
    "/approvals/{id}/approve": inbox.approve,
    "/approvals/{id}/reject": inbox.reject,
    "/stop": actions.stop,
    "/resume": actions.resume,
    "/integrity": actions.verify,
}
_PERIOD = "day since until zone"
_CALLS = f"agent tool outcome rule {_PERIOD} before"
# Each page, with the only parameters that it takes.
_PAGES: dict[str, tuple[Handler, str]] = {
    "/": (pages.overview, ""),
    "/runs": (pages.runs, f"name meta status {_CALLS}"),
    "/runs/{run:path}": (pages.run, "start before count"),
    "/bundles/{run:path}": (pages.bundle, "content"),
    "/records/{index}": (pages.record, ""),
    "/policies": (policies.listing, "before"),
    "/policies/{digest}": (policies.policy, ""),
    "/approvals": (inbox.approvals, "show agent tool rule start before answered"),
    "/decisions": (pages.decisions, f"run {_CALLS}"),
    "/search": (pages.search, f"q kind actor name run about {_PERIOD} before seen"),
    "/limits": (pages.limits, ""),
    "/memory": (pages.memory, "q agent tag order before skip"),
    "/memory/{id:path}": (pages.memory_item, ""),
    "/integrity": (pages.integrity, ""),
    "/stop": (pages.stop, ""),
    "/status": (pages.status, "follow"),
    "/metrics": (metrics.metrics, ""),
    "/{unknown:path}": (pages.not_found, ""),
}


def create_app(
    trail: Trail,
    tokens: Tokens,
    *,
    hosts: Iterable[str] = (),
    key: Keys | None = None,
    proxy: Proxy | None = None,
    senders: Sequence[Sender] = (),
) -> Starlette:
    """`hosts` are names to answer to besides loopback. `key` replaces the keys trusted here."""
    watch = Watch(trail, key)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        watch.start()
        for sender in senders:
            sender.start(watch)
        yield
        for sender in senders:
            sender.stop()
        watch.stop()

    app = Starlette(
        routes=[
            Route("/static/{name:path}", _static),
            Route("/healthz", _health),
            *(Route(path, endpoint(act), methods=["POST"]) for path, act in _ACTIONS.items()),
            *(Route(path, endpoint(*page)) for path, page in _PAGES.items()),
        ],
        middleware=[Middleware(Guard, Sessions(tokens), hosts, proxy)],
        lifespan=lifespan,
    )
    app.state.trail, app.state.watch = trail, watch
    app.state.senders, app.state.labels = senders, metrics.Labels()
    return app


def _health(request: Request) -> Response:
    """Whether the trail can be read. A tampered one can, and its dashboard must stay up."""
    down = request.app.state.watch.status().status == "missing"
    return PlainTextResponse("unavailable\n", 503) if down else PlainTextResponse("ok\n")


async def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        return PlainTextResponse("There is no such file.\n", 404)
    return Response(asset(name), 200, {"Cache-Control": "max-age=86400"}, _ASSETS[name])
