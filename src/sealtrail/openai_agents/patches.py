"""The places where the SDK is wrapped. Outside a gate, a wrapper just calls the original.

A tool guardrail sees the model's JSON, not the arguments that the body gets. It cannot change them
or see an error either, and handoffs and shell tools have none. So the adapter wraps functions.
"""

from sealtrail.adapter import Patches, Releases
from sealtrail.errors import MissingExtra

RELEASES = Releases("openai-agents", "0.20", too_new="0.31")


def unsupported(name: str) -> MissingExtra:
    return RELEASES.unsupported(f"The installed openai-agents has no {name}")


_patches = Patches(unsupported)
wrap, install = _patches.wrap, _patches.install
