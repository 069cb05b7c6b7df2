"""The stop switch and the check, and what all actions share. Each is sealed under a person."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, RedirectResponse, Response

from sealtrail import gate
from sealtrail.errors import BadInput
from sealtrail.views.pseudonyms import follow_pseudonyms
from sealtrail.web.site import Visit, parse_indexes
from sealtrail.web.tokens import OPERATOR, Person

NOT_AN_OPERATOR = f"Only someone with the role {OPERATOR} can resume."


def stop(visit: Visit) -> Response:
    by, agent = acting(visit, "agent", "reason").name, field(visit, "agent") or None
    gate.stop(visit.trail, agent, by=by, reason=field(visit, "reason"))
    return done(visit, "/stop", message="Stopped.")


def resume(visit: Visit) -> Response:
    """The page names the stops that it shows as `only`, so a later one is never lifted unseen."""
    person, form = acting(visit, "agent", "reason", "only"), visit.request.state.form
    if not person.may_resume:
        raise HTTPException(403, NOT_AN_OPERATOR)
    only = parse_indexes("only", form["only"]) if "only" in form else None
    agent, reason = field(visit, "agent") or None, field(visit, "reason")
    gate.resume(visit.trail, agent, by=person.name, reason=reason, only=only)
    return done(visit, "/stop", message="Resumed.")


def verify(visit: Visit) -> Response:
    if visit.person.read_only:
        raise HTTPException(403, "Your token is read-only, so it cannot start a check.")
    visit.watch.check_again(1.0)
    return done(visit, "/integrity", message="Checking…")


def acting(visit: Visit, *fields: str) -> Person:
    """The person, if they may change the trail and sent no other fields than these."""
    if why := visit.why_read_only():
        raise HTTPException(403, why)
    # Ignored, a misspelt `agent` would mean every agent.
    if unknown := sorted(set(visit.request.state.form) - set(fields)):
        raise BadInput(f"Nothing was done. There is no field `{unknown[0][:40]}` here.")
    follow_pseudonyms(visit.trail)
    return visit.person


def field(visit: Visit, name: str) -> str:
    return str(visit.request.state.form.get(name, "")).strip()


def done(visit: Visit, onward: str, **told: object) -> Response:
    if visit.scripted:
        return JSONResponse(told)
    return RedirectResponse(visit.request.state.base + onward, 303)
