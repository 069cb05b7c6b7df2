"""Whether the witnesses that a reader trusts have seen the very history that is being verified."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from sealtrail.errors import BadInput, Tampered
from sealtrail.evidence.bundles import Proved
from sealtrail.proof.cosignature import Cosignature, WitnessKey
from sealtrail.proof.note import NoteError
from sealtrail.text import count, utc
from sealtrail.trail import Problem, Snapshot, Trail, Verdict
from sealtrail.trail.verdict import Status
from sealtrail.trail.witness_client import (
    WitnessFailed,
    newest_checkpoint,
    parse_witness_key,
    parse_witness_url,
    root_at,
)
from sealtrail.trail.witnesses import (
    TIMEOUT_SECONDS,
    GivenKey,
    first_waiting,
    newest_cosignature,
    removed_since,
    witnessed,
)

WitnessKeys = GivenKey | Iterable[GivenKey]
_UNCHECKED = " Only the owner vouches for that witness: give its key to check it."
_USUAL_DELAY = timedelta(minutes=1)


class Reach(NamedTuple):
    """What one witness's cosignature leaves open about a trail."""

    asked: bool
    """If it was not, the trail may have been cut back."""
    unwitnessed: int


@dataclass(frozen=True)
class WitnessedVerdict(Verdict):
    """A verdict, with the cosignatures that verify under the keys that the reader gave."""

    cosignatures: list[Cosignature] = field(default_factory=list)
    reach: dict[WitnessKey, Reach] = field(default_factory=dict)
    """Empty for a bundle, whose every record must be covered."""

    def to_dict(self) -> dict[str, Any]:
        witnesses = [
            {"key": str(each.witness), "size": each.head.size, "time": each.time.isoformat()}
            | (self.reach[each.witness]._asdict() if each.witness in self.reach else {})
            for each in self.cosignatures
        ]
        return {**super().to_dict(), "witnesses": witnesses}


def parse_witness_keys(given: WitnessKeys) -> list[WitnessKey]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    each: Any = given if several else [given]
    return list(dict.fromkeys(map(parse_witness_key, each)))


class _Served(NamedTuple):
    """A witness's newest checkpoint of one origin."""

    cosignature: Cosignature
    closed: bool


class _Findings:
    """What is added to a verdict."""

    def __init__(self) -> None:
        self.contradictions: list[str] = []
        self.gaps: list[str] = []
        self.notes: list[str] = []
        self.cosignatures: list[Cosignature] = []
        self.reach: dict[WitnessKey, Reach] = {}

    def added_to(self, verdict: Verdict) -> WitnessedVerdict:
        status: Status = "untrusted" if self.gaps else verdict.status
        return WitnessedVerdict(
            "tampered" if self.contradictions else status,
            verdict.records,
            list(map(Problem, self.contradictions))
            or [*verdict.problems, *map(Problem, self.gaps)],
            verdict.notes + self.notes,
            verdict.checkpoint,
            self.cosignatures,
            self.reach,
        )


def with_witnesses(
    verdict: Verdict, trail: Trail, witness: WitnessKeys = (), url: str | Iterable[str] = ()
) -> Verdict:
    """A trail's verdict, and if its records are sound, that of these witnesses as well.

    With `url`, the witness there is asked for its newest checkpoint, which the trail must hold.
    Only that shows a trail that was cut back to an older cosignature.
    """
    keys = parse_witness_keys(witness)
    urls = list(map(parse_witness_url, [url] if isinstance(url, str) else url))
    if urls and not keys:
        raise BadInput("A witness's answer is checked with its key. Give that beside its address.")
    if verdict.status in ("tampered", "missing") or not verdict.checkpoint:
        return verdict
    found = _Findings()
    try:
        with trail.snapshot() as snapshot:
            origins = [snapshot.checkpoint.origin, *snapshot.follows()]
        # Before the trail is read again, as it may grow and be cosigned meanwhile.
        served = {each: _served(each, origins, keys) for each in urls}
        with trail.snapshot() as snapshot:
            if fault := snapshot.difference_from(verdict.checkpoint):
                raise Tampered(f"the trail changed while it was being verified: {fault}")
            newest = [c for each in urls for c in _held(snapshot, each, served[each], found)]
            for key in keys:
                _check_trail(snapshot, key, [c for c in newest if c.witness == key], found)
            asked = {each.cosignature.witness for answer in served.values() for each in answer}
            found.notes += [
                f"{each.witness.name} was not asked, so this may be an older copy:"
                " give its address to check."
                for each in found.cosignatures
                if each.witness not in asked and not found.gaps
            ]
            for other in witnessed(snapshot):
                if other.key not in keys:
                    found.notes.append(f"{other}{_UNCHECKED if other.size else ''}")
                    found.notes += [other.failure.message] if other.failure else []
    except Tampered as fault:
        found.contradictions.append(str(fault))
    return found.added_to(verdict)


def _served(url: str, origins: list[str], keys: list[WitnessKey]) -> list[_Served]:
    """A witness's newest checkpoint of a trail, and of each whose place that one took."""
    served = []
    for origin in origins:
        note, closed = newest_checkpoint(url, origin, TIMEOUT_SECONDS)
        if note is not None:
            try:
                served.append(_Served(Cosignature.open(note, keys), closed))
                if served[-1].cosignature.head.origin != origin:
                    raise NoteError("it is of another trail")
            except NoteError as error:
                raise WitnessFailed(
                    f"The checkpoint at {url} is not cosigned by a witness that you gave: {error}."
                    " Check the address and the key."
                ) from None
    return served


def _held(
    snapshot: Snapshot, url: str, served: list[_Served], found: _Findings
) -> list[Cosignature]:
    """Those of a witness's checkpoints that are of this trail and part of it."""
    own = [each for each, _ in served if each.head.origin == snapshot.checkpoint.origin]
    for each, closed in served:
        if each in own and closed:
            found.gaps.append(f"{each.witness.name} has let in another trail in this one's place")
        elif own and each not in own and not closed:
            found.notes.append(
                f"{each.witness.name} has not closed {each.head.origin}, whose place this trail"
                " took, so the owner can go back to it. See `sealtrail witness allow --help`."
            )
        if _holds(snapshot, each):
            continue
        seen = (
            f"{each.witness.name} cosigned {count(each.head.size, 'record')} of {each.head.origin}"
            f" at {utc(each.time)}"
        )
        if own and each not in own:
            found.notes.append(
                f"{seen}. This trail lacks some of those; the witness let it in as a new history."
            )
        else:
            lack = "were cut off" if each.head.size > snapshot.size else "were changed"
            found.contradictions.append(f"{seen}, and some of those {lack}")
    if not own:
        found.gaps.append(f"the witness at {url} serves no checkpoint of this trail")
    return [each for each in own if _holds(snapshot, each)]


def _holds(snapshot: Snapshot, cosignature: Cosignature) -> bool:
    head = cosignature.head
    return head.size <= snapshot.size and root_at(snapshot, head.size) == head.root


def _check_trail(
    snapshot: Snapshot, key: WitnessKey, served: list[Cosignature], found: _Findings
) -> None:
    status = next((each for each in witnessed(snapshot, removed=True) if each.key == key), None)
    kept = newest_cosignature(snapshot, key)
    if kept and not _holds(snapshot, kept):
        found.contradictions.append(f"its records are not those that {key.name} cosigned")
        return
    newest = max([*served, *filter(None, [kept])], key=lambda each: each.head.size, default=None)
    if newest is None:
        restored = ", which is new since a restore" if snapshot.follows() else ""
        found.gaps.append(f"it has no cosignature by {key} under its origin{restored}")
        return
    size = newest.head.size
    found.cosignatures.append(newest)
    found.notes.append(f"Witnessed up to record {size - 1} by {key.name} at {utc(newest.time)}.")
    waiting = first_waiting(snapshot, size)
    unwitnessed = snapshot.size - waiting.index if waiting else 0
    found.reach[key] = Reach(bool(served), unwitnessed)
    if waiting is None:
        return
    # Records that no witness has seen yet are usual in a live trail, but not after these.
    if any(change.lost and change.size >= size for change in snapshot.key_changes()):
        found.gaps.append(f"{key.name} has cosigned nothing since its key was declared lost")
    elif not status or not status.url or removed_since(snapshot, key, size):
        found.gaps.append(f"{key.name} was dropped, and saw nothing from record {size} on")
    elif status.failure and status.failure.cause != "unreachable" and status.size == size:
        found.gaps.append(f"{key.name} refused to cosign its records from {size} on")
    else:
        found.notes.append(
            f"Not witnessed by {key.name}, so the key's holder can still rewrite them:"
            f" {count(unwitnessed, 'record')}, the first dated {utc(waiting.time)}."
        )


def with_cosignatures(verdict: Verdict, proved: Proved, keys: Sequence[WitnessKey]) -> Verdict:
    """A sound bundle's verdict, with how far its cosignatures cover its records."""
    found, cosignatures = _Findings(), proved.cosignatures
    indexes = [record.index for record in proved.records]
    for key in dict.fromkeys([*keys, *(each.witness for each in cosignatures)]):
        its = [each for each in cosignatures if each.witness == key]
        found.notes += [
            coverage(each, indexes) + ("" if key in keys else _UNCHECKED) for each in its
        ]
        if key in keys:
            found.cosignatures += its
            found.notes += _delays(its, proved, indexes)
            reach = max((each.head.size for each in its), default=0)
            if left := len(indexes) - bisect_left(indexes, reach):
                found.gaps.append(f"no cosignature by {key} covers {left:,} of its records")
            elif unseen := [each.index for each in proved.erasures if each.index >= reach]:
                found.gaps.append(f"no cosignature by {key} covers its erasure, record {unseen[0]}")
    return found.added_to(verdict)


def _delays(cosignatures: list[Cosignature], proved: Proved, indexes: list[int]) -> Iterator[str]:
    """A late cosignature is all that shows of records that were written again, or backdated."""
    earlier = 0
    for each in sorted(cosignatures, key=lambda each: each.head.size):
        if (covered := bisect_left(indexes, each.head.size)) > earlier:
            earlier, last = covered, proved.records[covered - 1]
            if each.time - last.time > _USUAL_DELAY:
                yield (
                    f"Witnessed late: record {last.index} is dated {utc(last.time)}, and the key's"
                    f" holder could have written it until {utc(each.time)}."
                )


def coverage(cosignature: Cosignature, indexes: Sequence[int]) -> str:
    """Which of a bundle's records a cosignature covers, and when it was made."""
    size = cosignature.head.size
    covered = bisect_left(indexes, size)
    which = "all" if covered == len(indexes) else f"the first {covered:,}"
    return (
        f"Witnessed up to record {size - 1} by {cosignature.witness.name} at"
        f" {utc(cosignature.time)}, which covers {which} of its records."
    )
