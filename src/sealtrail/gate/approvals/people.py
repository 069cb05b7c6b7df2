"""Telling whether two names are one person's, without storing either."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from sealtrail.gate.approvals.states import name_digest
from sealtrail.text import visible

_WITH_ADDRESS = re.compile(r"([^<>]*)<([^<>]+)>")


def spellings(name: str) -> set[str]:
    """The name without case, spacing or unseen characters. `Name <address>` gives both parts."""
    seen = "".join(c for c in name if visible(c) == c)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", seen).casefold())
    # Turkish has two letters i, whose capitals do not fold back to them.
    folded = "".join(folded.split()).replace("i\u0307", "i").replace("\u0131", "i")
    both = _WITH_ADDRESS.fullmatch(folded)
    return {part.strip("\"'") for part in (both.groups() if both else [folded])} - {""}


def person_digests(salt: str, who: object) -> str:
    """A digest for each spelling. Metadata may name a person by a number, a list or a record."""
    if isinstance(who, Mapping):
        who = list(who.values())
    if isinstance(who, list | tuple | set | frozenset):
        return " ".join(person_digests(salt, each) for each in who)
    names = () if who is None else sorted(spellings(str(who)))
    return " ".join(name_digest(salt, name) for name in names)


def is_same(one: str, other: str) -> bool:
    """Whether two results of `person_digests` have a spelling in common."""
    return not set(one.split()).isdisjoint(other.split())
