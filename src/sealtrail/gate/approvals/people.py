"""Telling whether two names may be one person's, without storing either.

Two names are one person's if they share a spelling. They may be if they share a login: `ann` may be
`ann@a.example`, and may be `ann@b.example`, though those two are different people.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping

from sealtrail.gate.approvals.states import name_digest
from sealtrail.text import visible

_WITH_ADDRESS = re.compile(r"([^<>]*)<([^<>]+)>|([^()@]*)\(([^()@]+@[^()]+)\)")
_MAILBOX = re.compile(r"(?:mailto:)?([^@+]+)(?:\+[^@]*)?(@.+)")
_PUNCTUATION = re.compile(r"[._'-]")
# In a list that is one text. A display name in quotes may hold a comma.
_LISTED = re.compile(r'(?:"[^"]*"\s*<|[^,;|/&\r\n])+')
_AND = re.compile(r"\sand\s", re.IGNORECASE)
_WORD = re.compile(r'[^\s,;|/&<>()\[\]"]+')
_BARE = "bare"


def spellings(name: str) -> list[str]:
    """The name without case, spacing or unseen characters. `Name <address>` gives both parts."""
    seen = "".join(c for c in name if visible(c) == c)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", seen).casefold())
    # Turkish has two letters i, whose capitals do not fold back to them.
    folded = "".join(folded.split()).replace("i\u0307", "i").replace("\u0131", "i")
    both = _WITH_ADDRESS.fullmatch(folded)
    parts = (part.strip("\"'") for part in (both.groups("") if both else [folded]))
    return [part for part in parts if part]


def person_digests(salt: str, name: str) -> str:
    """A digest for each spelling, and one for the login, marked with how it was qualified."""
    if not (spelled := spellings(name)):
        return ""
    qualifier, login = _BARE, spelled[-1]
    if mailbox := _MAILBOX.fullmatch(login):
        qualifier, login = "address", mailbox[1]
        spelled.append(mailbox[1] + mailbox[2])
    elif "\\" in login:
        qualifier, login = "domain", login.rpartition("\\")[2]
    digests = sorted({name_digest(salt, each) for each in spelled})
    return " ".join([*digests, f"{qualifier}:{name_digest(salt, _PUNCTUATION.sub('', login))}"])


def requester_digests(salt: str, named: object) -> str:
    """Those of everyone whom `requested_by` may name."""
    return " ".join(person_digests(salt, name) for name in dict.fromkeys(_names_in(named)))


def is_same(one: str, other: str) -> bool:
    """Whether two sets of digests have a spelling in common."""
    return any(":" not in shared for shared in set(one.split()) & set(other.split()))


def may_be_same(one: str, other: str) -> bool:
    """The same, or with a login in common that no two domains tell apart."""
    theirs = _logins(other)
    return is_same(one, other) or any(
        login == their_login and (qualifier == _BARE or qualifier != their_qualifier)
        for qualifier, login in _logins(one)
        for their_qualifier, their_login in theirs
    )


def _logins(digests: str) -> list[list[str]]:
    return [each.split(":") for each in digests.split() if ":" in each]


def _names_in(named: object) -> Iterator[str]:
    """A text may be one name, as `Lee, Ann` is, or several, so it counts as both."""
    if isinstance(named, Mapping):
        named = list(named.values())
    if isinstance(named, list | tuple | set | frozenset):
        for each in named:
            yield from _names_in(each)
    elif named is not None:
        yield (text := unicodedata.normalize("NFKC", str(named)))
        yield from (part.strip(" []()") for part in _LISTED.findall(_AND.sub(",", text)))
        yield from (word for word in _WORD.findall(text) if "@" in word)
