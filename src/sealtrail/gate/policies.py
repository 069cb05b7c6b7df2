"""Policies on the trail: their sealed text, the counters of their limits, and publishing."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealtrail.capture import Capture
from sealtrail.errors import BadInput, PolicyError
from sealtrail.gate.approvals.states import AnyState, current_user
from sealtrail.gate.stop_switch import LEASE
from sealtrail.text import visible
from sealtrail.trail import Draft, Trail, Transaction

if TYPE_CHECKING:
    from sealtrail.policy import Name, Policy, Rule
    from sealtrail.policy.syntax import Scope

_SEALED = "policy"  # digest -> the index of its record, and its limits
_IN_FORCE = "policy.live"  # "digest" -> the last one enforced; "from <source>" -> that source's
PUBLISHED = "policy.published"  # name -> digest, and the index of the `policy.publish` record
_UNNAMED = re.compile("limit-[0-9a-f]{8}")
_LOOK_EVERY = 0.001  # Seconds, at least, between looks at a policy's file.
Definition = dict[str, Any]

log = logging.getLogger("sealtrail")


class PolicyOnTrail:
    """One text of a policy, as one gate uses it on one trail."""

    def __init__(self, policy: Policy, trail: Trail, *, shadow: bool = False) -> None:
        self.policy, self._trail, self._shadow = policy, trail, shadow
        self.real_names: frozenset[Name] = frozenset()
        self.is_sealed = False  # Set once a commit that `seal` took part in has succeeded.
        self.origin = ""  # Of the trail, at its last decision.
        self._limits = [_define(c.rule, c.scope) for c in policy.clauses if c.rule.limit]
        self._counters: dict[str, str] = {}

    def draft(self, capture: Capture | None = None) -> Draft:
        trail, policy = self._trail, self.policy
        capture = _whole(capture or trail.capture, policy)
        meta = {"policy_digest": policy.digest}
        return trail.draft("policy", policy.text, run=None, meta=meta, capture=capture)

    def seal(self, tx: Transaction, draft: Draft | None = None) -> None:
        """Seal the text if the trail lacks it. The caller appends a record."""
        digest = self.policy.digest
        if tx.state.get(_SEALED, digest) is None:
            limits = _inherit(self._limits, digest, tx.state)
            index = tx.append(draft or self.draft())
            tx.state.put(_SEALED, digest, {"index": index, "limits": limits})
        source = self._trail.capture.label(os.path.basename(self.policy.source))
        for key in () if self._shadow else ("digest", f"from {source}"):
            if tx.state.get(_IN_FORCE, key) != digest:
                tx.state.put(_IN_FORCE, key, digest)

    def counter_of(self, state: AnyState, rule: Rule) -> str:
        if self._counters:
            return self._counters[rule.id]
        digest = self.policy.digest
        sealed = state.get(_SEALED, digest)
        limits = sealed["limits"] if sealed else _inherit(self._limits, digest, state)
        counters: dict[str, str] = {each["id"]: each["counter"] for each in limits}
        if sealed and self.is_sealed:
            self._counters = counters
        return counters[rule.id]


@dataclass(frozen=True)
class Publication:
    name: str
    digest: str
    by: str
    time: datetime
    index: int  # Of its record, whose content is the reason.

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "time": self.time.isoformat()}


def check_publishable(name: str, policy: Policy) -> None:
    if not (isinstance(name, str) and name and name == name.strip() == Capture().label(name)):
        raise BadInput(f"A policy's name is a short text such as 'payments', not {name!r:.60}.")
    if not policy.rules:  # Most likely a file that was not saved whole.
        raise PolicyError(
            f"{policy.source} has no rules, so it would deny every call. "
            "To do that, use `sealtrail stop`."
        )
    if _whole(Capture(), policy).clean(policy.text) != policy.text:
        raise PolicyError(
            f"{policy.source} holds something that looks like a secret, so the trail would store "
            "other rules than these. Take it out of the policy."
        )


def publish(
    trail: Trail,
    name: str,
    policy: Policy | str | os.PathLike[str],
    *,
    by: str | None = None,
    reason: str = "",
) -> int:
    """Have every gate that follows `name` use `policy`. Returns the index of that record."""
    from sealtrail.policy import Policy

    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
    check_publishable(name, policy)
    sealing = PolicyOnTrail(_parse(policy.text, name), trail)
    # Workers read the text from this record, so no redactor or pseudonym may change it.
    text = sealing.draft(Capture())
    meta = {"policy_digest": policy.digest, "by": by or current_user()}
    content, full = {"reason": reason} if reason else None, trail.capture.full()
    draft = trail.draft("policy.publish", content, name=name, run=None, meta=meta, capture=full)

    def seal(tx: Transaction) -> int:
        sealing.seal(tx, text)
        # Earlier records of this text may have been erased, or redacted by a worker's rules.
        index = tx.state.get(_SEALED, policy.digest)["index"]
        draft.about = index if tx.drafts else tx.append(text)
        index = tx.append(draft)
        row = {"digest": policy.digest, "text": draft.about, "index": index}
        tx.state.put(PUBLISHED, name, row)
        return index

    index = trail.transact(seal)
    time.sleep(LEASE)
    return index


def published(trail: Trail, name: str) -> Policy:
    """The policy that was last published under this name."""
    text = row = None
    if trail.size:
        with trail.snapshot() as snapshot:
            if row := snapshot.state.get(PUBLISHED, name):
                text = snapshot.record(row["text"]).content
    if row is None:
        others = ", ".join(each.name for each in publications(trail))
        raise BadInput(
            f"No policy is published as {name!r} on {trail.location}"
            + (f", which has {others}" if others else "")
            + ". Run `sealtrail policy publish TRAIL FILE`."
        )
    if not isinstance(text, str) or (policy := _parse(text, name)).digest != row["digest"]:
        raise PolicyError(f"The text of the policy {name!r} was erased. Publish it again.")
    return policy


def publications(trail: Trail) -> list[Publication]:
    """What is in force under each name."""
    if not trail.size:
        return []
    with trail.snapshot() as snapshot:
        rows = sorted(snapshot.state.items(PUBLISHED))
        found = [(name, row["digest"], snapshot.record(row["index"])) for name, row in rows]
    return [Publication(n, digest, r.meta.get("by", ""), r.time, r.index) for n, digest, r in found]


class PolicyFile:
    """Says once that a policy file has changed. It is never reloaded, as a tool may write it."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._path = policy, os.path.abspath(os.path.expanduser(policy.source))
        self._next_look = 0.0 if os.path.isfile(self._path) else math.inf
        self._version: object = None

    def warn_if_changed(self) -> None:
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY
        with suppress(OSError, PolicyError):  # It may be in the middle of being replaced.
            status = os.stat(self._path)
            if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._version:
                self._compare()
                self._version = version

    def _compare(self) -> None:
        from sealtrail.policy.source import read

        if read(Path(self._path)).removeprefix("\ufeff") == self._policy.text:
            return
        self._next_look = math.inf
        if _warned.setdefault((self._path, self._policy.digest), self) is self:
            log.warning(
                "The policy file %s has changed on disk, and this process still uses the text that "
                "it loaded. Restart it, or use `sealtrail policy publish` and Policy.published().",
                visible(self._path),
            )


_warned: dict[tuple[str, str], PolicyFile] = {}  # Several gates may share one file.


@lru_cache(8)  # After a publication, every call under way asks for the new text.
def _parse(text: str, name: str) -> Policy:
    from sealtrail.policy import Policy

    return Policy(text, name)


def _whole(capture: Capture, policy: Policy) -> Capture:
    return capture.full(room=8 * len(policy.text))  # Escapes take room.


def limits_in_force(state: AnyState) -> Iterator[Definition]:
    for digest in dict.fromkeys(digest for _, digest in state.items(_IN_FORCE)):
        yield from state.get(_SEALED, digest)["limits"]


def all_limits(state: AnyState) -> Iterator[Definition]:
    """Those of every policy on the trail, newest first."""
    for _, policy in sorted(state.items(_SEALED), key=lambda item: -item[1]["index"]):
        yield from policy["limits"]


def _inherit(limits: list[Definition], digest: str, state: AnyState) -> list[Definition]:
    """Give each limit the counter that it had in earlier texts, so that no edit refills it.

    Limits are the same if they have the same id. If either has none, the same text will do, and
    then the same scope.
    """
    mine, taken = [dict(each) for each in limits], set()
    earlier = list(all_limits(state)) if mine else []
    for likeness in ("id", "text", "scope"):
        if not (wanting := [new for new in mine if "counter" not in new]):
            break
        alike: dict[object, list[Definition]] = {}
        for old in earlier:
            alike.setdefault(_trait(old, likeness), []).append(old)
        for new in wanting:
            for old in alike.get(_trait(new, likeness), ()):
                both_named = new["named"] and old["named"]
                if both_named == (likeness == "id") and old["counter"] not in taken:
                    taken.add(new.setdefault("counter", old["counter"]))
                    break
    for new in mine:
        new.setdefault("counter", _short(digest + new["id"]))
    return mine


def _trait(limit: Definition, likeness: str) -> object:
    return limit[likeness], limit["of"], limit["per"], limit.get("by")


def _define(rule: Rule, scope: Scope) -> Definition:
    assert rule.limit
    return {
        "id": rule.id,
        "named": not _UNNAMED.fullmatch(rule.id),
        "text": _short(rule.condition),
        "scope": _short(repr((sorted(scope.actions), scope.actor, scope.name))),
        "limit": str(rule.limit.amount),
        "of": rule.limit.of,
        "per": rule.limit.per,
        **({"by": rule.limit.by} if rule.limit.by else {}),
    }


def _short(text: str) -> str:
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
