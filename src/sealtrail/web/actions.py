"""What a person can do from the dashboard. Each is sealed under their token's name."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, RedirectResponse, Response

from sealtrail import gate
from sealtrail.errors import BadInput
from sealtrail.web.site import Visit


def approve(visit: Visit) -> Response:
    return _answer(visit, True)


def reject(visit: Visit) -> Response:
    return _answer(visit, False)


def _answer(visit: Visit, approved: bool) -> Response:
    by, request_id = _actor(visit), visit.request.path_params["id"]
    gate.answer(visit.trail, request_id, approved, by=by, reason=_field(visit, "reason"))
    if visit.scripted:
        return JSONResponse(
            {"message": f"{'Approved' if approved else 'Rejected'} by {by}.", "settled": True}
        )
    return _onward(visit, "/approvals")


def stop(visit: Visit) -> Response:
    agent = _field(visit, "agent") or None
    gate.stop(visit.trail, agent, by=_actor(visit), reason=_field(visit, "reason"))
    return _onward(visit, "/stop")


def resume(visit: Visit) -> Response:
    agent = _field(visit, "agent") or None
    gate.resume(visit.trail, agent, by=_actor(visit), reason=_field(visit, "reason"))
    return _onward(visit, "/stop")


def verify(visit: Visit) -> Response:
    if visit.person.read_only:
        raise HTTPException(403, "Your token is read-only, so it cannot start a check.")
    visit.watch.check_again(1.0)
    return _onward(visit, "/integrity")


def _actor(visit: Visit) -> str:
    if why := visit.why_read_only():
        raise HTTPException(403, why)
    # Ignored, a misspelt `agent` would mean every agent.
    if not set(visit.request.state.form) <= {"agent", "reason"}:
        raise BadInput("Nothing was done. The only fields are `agent` and `reason`, in the body.")
    return visit.person.name


def _field(visit: Visit, name: str) -> str:
    return str(visit.request.state.form.get(name, "")).strip()


def _onward(visit: Visit, path: str) -> Response:
    if visit.scripted:
        return JSONResponse({"message": "Done."})
    return RedirectResponse(visit.request.state.base + path, 303)
