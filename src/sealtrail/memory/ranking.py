"""The best matches by BM25, without visiting every match as the databases' own ranking does.

A score rises with each word's repeats and falls with the memory's length. The index can list the
memories that repeat given words at least so often, shortest first. So a group of memories, such
as "has `refund` twice or more, and no `voucher`", has a ceiling on its scores. This is a branch
and bound over such groups: a small one is scored, a large one is split by the repeats of one
word, and one whose ceiling cannot beat the best so far is dropped. The result is exact.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from itertools import pairwise
from math import log
from typing import NamedTuple

from sealtrail.memory.item import stale_index
from sealtrail.memory.words import Query
from sealtrail.store.search import Clauses, SearchIndex
from sealtrail.trail import Snapshot
from sealtrail.trail.search import (
    LIVING,
    REPEATS,
    SAMPLE,
    Census,
    census_of,
    filtering,
    index_of,
    repeated,
    sampled,
)

_K1, _B = 1.2, 0.75
_SOUND_SAMPLE = 512  # A word with fewer sampled memories is counted exactly.
_COMMON = 100  # The count of a word that so many memories hold is worth keeping.
_PHRASE_REACH = 100  # A phrase without quotes is sought in so many of the shortest memories.
_FEW = 24  # Reading so many rows is quicker than having the index check one more common word.
_CHUNK = 500
_UNBOUNDED = 2**40
_NEXT_REPEATS = dict(pairwise([0, *REPEATS, _UNBOUNDED + 1]))
_ROUNDING = 1 + 1e-9

_Found = list[tuple[int, int]]
"""The length and `idx` of some rows, shortest first."""
WordCounts = dict[str | None, dict[str, int]]
"""The counts that were slow to make, under the digest of the memories that they are of."""


def rank(
    snapshot: Snapshot, query: Query, labels: Clauses, limit: int, counts: WordCounts
) -> dict[int, float]:
    """The best rows with their scores, best first."""
    census = census_of(snapshot.state)
    if not (limit and query.terms and census.words):
        return {}
    if (digest := snapshot.state.digest(LIVING)) not in counts:
        counts.clear()
    index, known = index_of(snapshot.session), counts.setdefault(digest, {})
    try:
        holders = _holders(index, query.terms, census.memories, known)
        search = _Search(index, census, holders, query, labels, limit)
        search.run()
        return {idx: score for score, _, idx in sorted(search.best, reverse=True)}
    except (TypeError, AttributeError, ArithmeticError, ValueError):  # A cell was edited.
        raise stale_index() from None


def _holders(
    index: SearchIndex, terms: Sequence[str], total: int, known: dict[str, int]
) -> dict[str, int]:
    """How many memories hold each word. A word that none holds is left out."""
    holders = {term: known[term] for term in terms if term in known}
    if total > SAMPLE * _SOUND_SAMPLE:
        new = [term for term in terms if term not in holders]
        samples = zip(new, index.counts([sampled(term) for term in new]), strict=True)
        holders |= {term: min(total, n * SAMPLE) for term, n in samples if n >= _SOUND_SAMPLE}
    rarer = [term for term in terms if term not in holders]
    holders |= zip(rarer, index.counts(rarer), strict=True)
    known |= {term: n for term, n in holders.items() if n >= _COMMON}
    return {term: holders[term] for term in terms if holders[term]}


class _Group(NamedTuple):
    """The memories that repeat each word from `fewest` to `most` times."""

    fewest: dict[str, int]
    most: dict[str, int]
    length: int
    """None that is yet to be scored is shorter."""
    large: bool
    """Whether it is known to be too large to score, so that it must be split."""


class _Search:
    def __init__(
        self,
        index: SearchIndex,
        census: Census,
        holders: dict[str, int],
        query: Query,
        labels: Clauses,
        limit: int,
    ) -> None:
        self.index, self.query, self.limit, self.total = index, query, limit, census.memories
        self.filters = [[filtering(token) for token in clause] for clause in labels]
        self.holders = holders
        # The most that each word can add to a score.
        self.weights = {
            term: (_K1 + 1) * log((self.total + 1) / (n + 0.5)) for term, n in self.holders.items()
        }
        # A phrase outweighs all the words. It counts even if it is made of fillers alone.
        self.bonus = sum(self.weights.values()) or 1.0
        self.per_word = _K1 * _B * census.memories / census.words
        self.best: list[tuple[float, float, int]] = []  # A heap of score, importance and `idx`.
        self.seen: set[int] = set()

    def run(self) -> None:
        unbounded = dict.fromkeys(self.weights, _UNBOUNDED)
        for phrase in self.query.phrases:
            self._score_contenders(self._may_hold(phrase), unbounded, self.query.phrases)
        # Work is counted in rows scored. A group is split if that is less work than scoring it.
        lookup = self.index.lookup_cost(self.total)
        small, work = self.limit + lookup * min(len(unbounded), 32), 0
        groups = [_Group({}, unbounded, 1, large=not self.filters)]
        while groups:
            fewest, most, length, large = groups.pop()
            if not self._could_win(most, length):
                continue
            if work > self.total + 100 * lookup:  # Scoring every match would have been as quick.
                self._score_contenders(self._shortest([list(unbounded)], self.total), unbounded)
                return
            if not large:
                found = self._repeating(fewest, small)
                work += lookup * len(fewest) + len(found) // 8 + len(most) // 8
                if len(found) < small:
                    self._score_contenders(found, most)
                else:  # Its shortest few set a score for the other groups to beat.
                    self._score(found[: self.limit])
                    groups.append(_Group(fewest, most, found[self.limit][0], large=True))
            elif term := self._word_to_split_by(fewest, most, length):
                cut = _NEXT_REPEATS[fewest.get(term, 0)]
                groups.append(_Group(fewest, most | {term: cut - 1}, length, large=True))
                groups.append(_Group(fewest | {term: cut}, most, length, large=False))
            else:
                self._score_contenders(self._repeating(fewest, self.total), most)

    def _shortest(self, words: Clauses, limit: int, phrase: str = "") -> _Found:
        return self.index.shortest([*words, *self.filters], limit, phrase)

    def _repeating(self, fewest: dict[str, int], limit: int) -> _Found:
        return self._shortest([[repeated(*pair)] for pair in fewest.items()], limit)

    def _may_hold(self, phrase: str) -> _Found:
        """A phrase in quotes is sought in every memory; a bare one in the shortest."""
        words = dict.fromkeys(phrase.split())
        if self.query.quoted:
            return self._shortest([[word] for word in words], self.total, phrase)
        if len(self.holders) < len(self.query.terms):
            return []
        # The index is slow to check a common word, and the rarest words often leave few rows.
        rarest: list[list[str]] = []
        expected = float(self.total)
        for word in sorted(words, key=lambda word: self.holders.get(word, self.total)):
            if expected > _FEW or not rarest:
                rarest.append([word])
                expected *= self.holders.get(word, self.total) / self.total
        found = self._shortest(rarest, _PHRASE_REACH)
        if len(found) == _PHRASE_REACH and len(rarest) < len(words):
            return self._shortest([[word] for word in words], _PHRASE_REACH)
        return found

    def _damping(self, length: int) -> float:
        return _K1 * (1 - _B) + self.per_word * length

    def _could_win(self, most: dict[str, int], length: int, bonus: float = 0.0) -> bool:
        damping = self._damping(length)
        ceiling = bonus + sum([self.weights[term] * n / (n + damping) for term, n in most.items()])
        return ceiling > (self.best[0][0] * _ROUNDING if len(self.best) == self.limit else 0)

    def _word_to_split_by(
        self, fewest: dict[str, int], most: dict[str, int], length: int
    ) -> str | None:
        """The word whose repeats leave a group's score most in doubt, if the index can say more."""
        damping = self._damping(length)
        doubts = [
            (self.weights[term] * (high / (high + damping) - low / (low + damping)), term)
            for term, high in most.items()
            if _NEXT_REPEATS[low := fewest.get(term, 0)] <= high
        ]
        return max(doubts)[1] if doubts else None

    def _score_contenders(
        self, found: _Found, most: dict[str, int], phrases: Sequence[str] = ()
    ) -> None:
        """Score rows in growing chunks, until the rest are too long to win."""
        start, bonus = 0, self.bonus * len(phrases)
        while start < len(found) and self._could_win(most, found[start][0], bonus):
            end = start + min(start + 16, _CHUNK)
            self._score(found[start:end], phrases)
            start = end

    def _score(self, found: _Found, phrases: Sequence[str] = ()) -> None:
        new = {idx for _, idx in found} - self.seen
        self.seen |= new
        for idx, importance, length, terms, _ in self.index.rows(new):
            score, damping = 0.0, self._damping(length)
            for term, weight in self.weights.items():
                if count := terms.count(term):
                    score += weight * count / (count + damping)
            for phrase in phrases:
                score += self.bonus * (phrase in terms)
            if score:
                push = heapq.heappush if len(self.best) < self.limit else heapq.heappushpop
                push(self.best, (score, importance, idx))
