"""Policies on the trail: their sealed text, the counters of their limits, and publishing."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sealtrail.errors import BadInput, PolicyError
from sealtrail.gate.approvals.states import AnyState, current_user
from sealtrail.trail import Draft, Trail, Transaction

if TYPE_CHECKING:
    from sealtrail.policy import Name, Policy, Rule
    from sealtrail.policy.syntax import Scope

_SEALED = "policy"  # digest -> the index of its record, and its limits
_IN_FORCE = "policy.live"  # "digest" -> the last one enforced; "from <source>" -> that source's
PUBLISHED = "policy.published"  # name -> digest, and the index of the `policy.publish` record
_UNNAMED = re.compile("limit-[0-9a-f]{8}")
Definition = dict[str, Any]


class PolicyOnTrail:
    """One text of a policy, as one gate uses it on one trail."""

    def __init__(self, policy: Policy, trail: Trail, *, shadow: bool = False) -> None:
        self.policy, self._trail, self._shadow = policy, trail, shadow
        self.real_names: frozenset[Name] = frozenset()
        self.is_sealed = False  # Set once a commit that `seal` took part in has succeeded.
        self._limits = [_define(c.rule, c.scope) for c in policy.clauses if c.rule.limit]
        self._counters: dict[str, str] = {}

    def draft(self) -> Draft:
        trail, policy = self._trail, self.policy
        capture = trail.capture.full(room=8 * len(policy.text))  # Escapes take room.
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


def publish(trail: Trail, name: str, policy: Policy, *, by: str | None = None) -> int:
    """Have every gate that follows `name` use `policy`. Returns the index of that record."""
    from sealtrail.policy import Policy

    sealing = PolicyOnTrail(Policy(policy.text, name), trail)
    text = sealing.draft()
    if trail.capture.full(room=8 * len(policy.text)).clean(policy.text) != policy.text:
        raise PolicyError(
            f"{policy.source} holds something that looks like a secret, so the trail would store "
            "other rules than these. Take it out of the policy."
        )
    meta = {"policy_digest": policy.digest, "by": by or current_user()}
    draft = trail.draft("policy.publish", name=name, run=None, meta=meta)

    def seal(tx: Transaction) -> int:
        sealing.seal(tx, text)
        # Earlier records of this text may have been erased, or redacted by a worker's rules.
        index = tx.state.get(_SEALED, policy.digest)["index"]
        draft.about = index if text in tx.drafts else tx.append(text)
        row = {"digest": policy.digest, "text": draft.about, "index": tx.append(draft)}
        tx.state.put(PUBLISHED, name, row)
        return int(row["index"])

    return trail.transact(seal)


def published(trail: Trail, name: str) -> Policy:
    """The policy that was last published under this name."""
    from sealtrail.policy import Policy

    with trail.signed_state() as view:
        row, others = view.state.get(PUBLISHED, name), dict(view.state.items(PUBLISHED))
    if row is None:
        raise BadInput(
            f"No policy is published as {name!r} on {trail.location}"
            + (f", which has {', '.join(sorted(others))}" if others else "")
            + ". Run `sealtrail policy publish TRAIL FILE`."
        )
    text = trail.get(row["text"]).content
    if not isinstance(text, str) or (policy := Policy(text, name)).digest != row["digest"]:
        raise PolicyError(f"The text of the policy {name!r} was erased. Publish it again.")
    return policy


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
