"""How much of a source's name can be sealed in `meta`, which erasure does not reach.

Nothing tells the key `alice` from the key `body`. So a key is sealed only if it is made of words
that are usual in fields' names, or that the policy has.
"""

from __future__ import annotations

import re
from functools import lru_cache

_USUAL = """
    account accounts action address addresses amount answer args article articles attachment
    attachments attendees author bank bcc bic billing body branch by caption category cc channel
    channels city code comment comments company contact contacts content contents country created
    currency customer customers data date description detail details doc docs document documents
    domain email emails end entries entry error event events excerpt field fields file filename
    files first folder from full header headers headline hit hits host href html iban id ids info
    input invoice invoices issue issues item items key label labels last line lines link links
    list location mail markdown match matches member members memo message messages meta metadata
    name names note notes number order orders organizer output owner page pages participants path
    payee payload payment payments phone post posts preview price product products quantity query
    rating raw reason recipient recipients record records ref reference replies reply request
    response result results review reviews row rows sender shared sku snippet source start status
    stderr stdout subject summary supplier suppliers tag tags text thread ticket tickets time title
    to topic total transaction transactions type uri url urls user username users value values
    vendor website with
"""
_words = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|[^_]").findall
_PARTS = re.compile(r"((?:(?:later_)?input\.)?(?:\[.*\]|[^.]*))(.*)", re.DOTALL)


def sealable(source: str, policy_text: str) -> str:
    """The name, with `*` for each key that may be data. The program names its tools and inputs."""
    parts, known = _PARTS.fullmatch(source), _known(policy_text)
    assert parts
    keys = parts[2].split(".")[1:]
    return ".".join([parts[1], *(key if _is_known(key, known) else "*" for key in keys)])


def _is_known(key: str, known: frozenset[str]) -> bool:
    return key in known or all(word.isalpha() and word.lower() in known for word in _words(key))


@lru_cache(maxsize=16)
def _known(policy_text: str) -> frozenset[str]:
    return frozenset([*_USUAL.split(), *re.findall(r"\w+", policy_text)])
