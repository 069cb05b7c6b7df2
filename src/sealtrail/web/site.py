"""What the dashboard's pages share: the trail, its state, and one way to become a response."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone, tzinfo
from functools import wraps
from hashlib import sha256
from typing import Any
from zoneinfo import ZoneInfo

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from sealtrail import gate
from sealtrail.errors import BadInput, KeyProblem, NoTrail, SealtrailError, Tampered
from sealtrail.trail import Trail
from sealtrail.views import NoSuchRun, parse_time
from sealtrail.views.approvals import open_rows
from sealtrail.web.render import render, title_of
from sealtrail.web.shown import any_part_altered, records_in
from sealtrail.web.tokens import Person
from sealtrail.web.watch import Watch

_WITHOUT_DATABASE = ("/status", "/integrity", "/metrics")
_CLOCK = re.compile(r"(?<![+\d-])\d\d?:\d\d(:\d\d)?")
_FAILURES: list[tuple[type[SealtrailError], int, str]] = [
    (Tampered, 409, "This part of the trail is damaged"),
    (NoTrail, 409, "The trail is no longer there"),
    (gate.NotPending, 409, "That request is no longer open"),
    (gate.AnswerRefused, 403, "That answer does not count"),
    (NoSuchRun, 404, "There is no such run"),
    (BadInput, 400, "That did not work"),
    (KeyProblem, 403, "This server cannot sign"),
    (SealtrailError, 503, "The trail cannot be read just now"),
]


def parse_indexes(name: str, text: str) -> list[int]:
    return [_index(name, each.strip()) for each in text.split(",")]


def _index(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise BadInput(f"`{name}` is the number of a record, not {text[:40]!r}.")
    return int(text)


@dataclass(frozen=True)
class Show:
    template: str
    views: dict[str, Any] = field(default_factory=dict)
    status: int = 200


@dataclass(frozen=True)
class Visit:
    """One admitted request."""

    request: Request
    trail: Trail
    watch: Watch
    person: Person

    def text(self, name: str) -> str | None:
        return self.request.query_params.get(name, "").strip() or None

    def index(self, name: str) -> int | None:
        text = self.request.path_params.get(name) or self.text(name)
        return _index(name, text) if text else None

    def number(self, name: str) -> int:
        text = self.text(name) or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise BadInput(f"`{name}` is a whole number, not {text[:40]!r}.")
        return int(text)

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        text = (self.text(name) or "").lower()
        if text and text not in choices:
            raise BadInput(f"`{name}` is one of {', '.join(choices)}, not {text[:40]!r}.")
        return text or None

    def period(self) -> tuple[datetime | None, datetime | None]:
        """From `since` to `until`, or the one `day`. Both ends are included, as they are shown."""
        day, since, until = map(self.text, ("day", "since", "until"))
        if day and (since or until):
            raise BadInput("Give either `day`, or `since` and `until`.")
        since, until = day or since, day or until
        start = parse_time(since, zone=self._zone()) if since else None
        end = parse_time(until, zone=self._zone(), end=True) if until else None
        if end and (clock := _CLOCK.search(until or "")) and not end.microsecond:
            end += timedelta(seconds=1 if clock[1] else 60) if end.year < 9999 else timedelta()
        return start, end

    def _zone(self) -> tzinfo:
        """A page's script shows times in the reader's zone, and names it. Otherwise it is UTC."""
        name = self.text("zone")
        try:
            return ZoneInfo(name) if name else timezone.utc
        except (KeyError, ValueError, OSError):
            raise BadInput(f"`zone` is a name such as Europe/Paris, not {name!r:.60}.") from None

    def require_only(self, known: Sequence[str]) -> None:
        """Were a misspelt filter ignored, the whole list would pass for the answer."""
        given = self.request.query_params
        for name in given:
            if name not in known:
                takes = f"It takes {', '.join(known)}." if known else "It takes none."
                raise BadInput(f"This address has no parameter `{name[:40]}`. {takes}")
            if len(given.getlist(name)) > 1:
                raise BadInput(f"Give `{name}` only once.")

    @property
    def scripted(self) -> bool:
        """The page's own script asks, and no person waits for the answer to be drawn."""
        return "x-live" in self.request.headers

    def why_read_only(self) -> str | None:
        if self.person.read_only:
            return "Your token is read-only. Ask for one that can answer."
        if self.trail.readonly:
            return "This server was started with --read-only."
        if not self.trail.keys.signer_for(self.trail.checkpoint().signer):
            return (
                "This server does not hold the trail's signing key, so it cannot seal anything."
                " Start it with SEALTRAIL_KEY set to that key, or where the key is kept."
            )
        return None

    def frame(self) -> dict[str, Any]:
        """What surrounds every page. It can be had however damaged the trail is."""
        size, waiting, stops = 0, [], []
        integrity = self.watch.status(fresh=not self.scripted)
        try:
            if integrity.status != "missing":  # Each read of a database that is down is slow.
                size, stops = self.trail.size, gate.stops(self.trail)
                waiting = open_rows(self.trail)
        except SealtrailError as error:
            self.watch.take_note(error)
            integrity = self.watch.status()
        state = size, len(waiting), integrity.status, int(time.time() / 60)  # Limits ebb with time.
        return {
            "base": self.request.state.base,
            "path": self.request.scope["path"],
            "given": dict(self.request.query_params),
            "person": self.person,
            "trail_name": title_of(self.trail.location),
            "location": self.trail.location,
            "integrity": integrity,
            "waiting": len(waiting),
            "stops": stops,
            "stamp": sha256(repr(state).encode()).hexdigest()[:16],
        }

    def respond(self, show: Show) -> Response:
        self.watch.prove(records_in(show.views))
        if any_part_altered(show.views):  # Each record that is there was just proved.
            self.watch.condemn("records of a run are missing")
        return HTMLResponse(render(show.template, **self.frame(), **show.views), show.status)

    def explain(self, status: int, heading: str, message: str) -> Response:
        if self.scripted and self.request.method == "POST":
            return JSONResponse({"message": message, "settled": status == 409}, status)
        return self.respond(Show("error.html", {"heading": heading, "message": message}, status))


Handler = Callable[[Visit], Show | Response]


def endpoint(page: Handler, parameters: str = "") -> Callable[[Request], Response]:
    @wraps(page)
    def handle(request: Request) -> Response:
        shared = request.app.state
        visit = Visit(request, shared.trail, shared.watch, request.state.person)
        try:
            visit.require_only(parameters.split())
            if request.scope["path"] not in _WITHOUT_DATABASE:
                visit.watch.require_database()
            result = page(visit)
            return visit.respond(result) if isinstance(result, Show) else result
        except HTTPException as error:
            heading = "Not found" if error.status_code == 404 else "Not allowed"
            return visit.explain(error.status_code, heading, error.detail)
        except SealtrailError as error:
            visit.watch.take_note(error)
            _, status, heading = next(each for each in _FAILURES if isinstance(error, each[0]))
            return visit.explain(status, heading, str(error))

    return handle
