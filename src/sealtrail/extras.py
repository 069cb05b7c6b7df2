"""Optional dependencies, and what to say when one is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sealtrail.errors import MissingExtra


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Put this around the imports of a feature. If one fails, the error names the extra."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the `{extra}` extra ({error}). Run: {installing(extra)}"
        ) from None


def installing(extra: str) -> str:
    return f"pip install 'sealtrail[{extra}] @ {source()}'"


def source() -> str:
    """Where this sealtrail was installed from. It is on no index, so its name alone will not do."""
    import json
    from importlib import metadata
    from pathlib import Path

    if (checkout := Path(__file__).parents[2]).joinpath("src", "sealtrail").is_dir():
        return checkout.as_uri()
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("sealtrail").read_text("direct_url.json") or "{}")
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        if "url" in origin:
            return str(origin["url"])
    return "file:///PATH/OF/SEALTRAIL"
