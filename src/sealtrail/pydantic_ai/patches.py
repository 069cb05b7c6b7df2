"""Which Pydantic AI the adapter can govern, and the places where its hooks are not enough."""

from sealtrail.adapter import Patches, Releases

RELEASES = Releases(
    "Pydantic AI", "2.85", too_new="3", package="pydantic-ai-slim", extra="pydantic-ai"
)
_patches = Patches(lambda name: RELEASES.unsupported(f"The installed Pydantic AI has no {name}"))
wrap, install = _patches.wrap, _patches.install
