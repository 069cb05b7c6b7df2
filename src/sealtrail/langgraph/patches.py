"""Which LangGraph the adapter can govern, and the places where it is wrapped.

Callbacks see a tool's arguments before they are coerced, and cannot give a result in place of a
call. So the adapter wraps functions. Outside a governed run a wrapper just calls the original.
"""

from __future__ import annotations

import sys

from sealtrail.adapter import Patches, Releases
from sealtrail.errors import MissingExtra

_RELEASES = Releases("LangGraph", "1.3", 6)
unsupported = _RELEASES.unsupported


def require_langgraph() -> None:
    if sys.version_info < (3, 11):  # There LangGraph's async tasks lose their context.
        raise MissingExtra(
            "sealtrail can only govern LangGraph on Python 3.11 or later. Install sealtrail there, "
            "with its langgraph extra."
        )
    _RELEASES.require()


_patches = Patches(lambda name: unsupported(f"The installed LangGraph has no {name}"))
wrap, install = _patches.wrap, _patches.install
