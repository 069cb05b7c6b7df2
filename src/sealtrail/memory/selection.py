"""Choosing memories by agent, tags and scope."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from sealtrail.capture import Capture
from sealtrail.errors import BadInput
from sealtrail.memory.item import MemoryItem, Tags
from sealtrail.memory.words import token

Match = Literal["any", "all"]
MAX_TAGS = 100
_MAX_SCOPE_DEPTH = 32


def tag_list(tags: Tags) -> list[str]:
    if tags is None:
        return []
    given = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else tags
    listed = list(islice(given, MAX_TAGS + 1))
    if not all(isinstance(tag, str) and tag.strip() for tag in listed):
        raise BadInput("Tags are texts that are not empty, such as ['style', 'billing'].")
    if len(listed) > MAX_TAGS:
        raise BadInput(f"There are too many tags. Give at most {MAX_TAGS}.")
    return list(dict.fromkeys(tag.strip() for tag in listed))


def scopes_of(scope: str) -> list[str]:
    """A scope's path and those above it, outermost first, without the root."""
    if not isinstance(scope, str):
        raise BadInput(f"A scope is a path such as '/support/billing', not {scope!r:.60}.")
    parts = [part for part in scope.split("/") if part]
    if len(parts) > _MAX_SCOPE_DEPTH:
        raise BadInput(f"A scope has at most {_MAX_SCOPE_DEPTH} levels.")
    return ["/" + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def agent_name(agent: str | None, capture: Capture) -> str | None:
    if agent is not None and not (isinstance(agent, str) and agent.strip()):
        raise BadInput(f"An agent is named by a text such as 'writer', not {agent!r:.60}.")
    return agent and capture.label(agent.strip())


def tag_token(tag: str) -> str:
    return token("t", unicodedata.normalize("NFC", tag.casefold()))


def labels_of(agent: str | None, tags: Iterable[str], scope: str) -> dict[str, str]:
    """The tokens under which a memory is filed, and the name that each stands for."""
    labels = {token("a", agent): agent} if agent else {}
    labels |= {tag_token(tag): tag for tag in tags}
    return labels | {token("s", path): path for path in scopes_of(scope)}


class Selection:
    """Clauses for the index, and the same test for what comes back from it."""

    def __init__(
        self,
        capture: Capture,
        agent: str | None = None,
        tags: Tags = None,
        match: Match = "any",
        scope: str | None = None,
    ) -> None:
        if match not in ("any", "all"):
            raise BadInput(f"`match` is 'any' or 'all', not {match!r:.60}.")
        self.clauses: list[list[str]] = []
        if name := agent_name(agent, capture):
            self.clauses.append([token("a", name)])
        if tokens := [tag_token(tag) for tag in tag_list(tags)]:
            self.clauses += [tokens] if match == "any" else [[each] for each in tokens]
        if scope is not None:
            self.clauses += [[token("s", path)] for path in scopes_of(scope)[-1:]]

    def admits(self, labels: str | dict[str, str]) -> bool:
        return all(any(each in labels for each in clause) for clause in self.clauses)

    def holds(self, item: MemoryItem) -> bool:
        return not self.clauses or self.admits(labels_of(item.agent, item.tags, item.scope))
