"""Which CrewAI the adapter can govern."""

from __future__ import annotations

from sealtrail.adapter import Releases

_RELEASES = Releases("CrewAI", "1.15", 22)
unsupported = _RELEASES.unsupported


def require_crewai() -> None:
    try:
        from crewai import __version__ as found
    except ModuleNotFoundError as error:
        if error.name != "crewai":
            raise
        raise _RELEASES.absent() from None
    _RELEASES.require(found)
