"""In a Python under `sealtrail run`: governs each framework as it is loaded."""

from __future__ import annotations

from functools import cache, partial

from sealtrail.gate import frameworks
from sealtrail.launcher.startup.sealtrail_startup import GOVERNED, Launch


def follow(launch: Launch) -> None:
    frameworks.on_loaded = partial(_govern, launch)
    frameworks.follow()


def _govern(launch: Launch, package: str) -> None:
    try:
        _open_gate(launch)
        frameworks.install(package)
    except Exception as error:
        launch.cannot_govern(package, error)
    launch.report(GOVERNED, "")


@cache
def _open_gate(launch: Launch) -> None:
    from sealtrail.adapter import govern_process
    from sealtrail.launcher.settings import Settings

    govern_process(Settings(**launch.settings()["gate"]).options())
