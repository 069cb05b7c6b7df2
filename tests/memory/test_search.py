import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail import Memory
from sealtrail.memory import Note, ranking
from sealtrail.memory.words import index_terms, parse
from sealtrail.store.search import SearchIndex

TYPED = {
    "She prefers short answers": ["preferences", "ANSWER", '"short', "what is the preference?"],
    "Café in Łódź, Straße 5": ["cafe", "cafe\u0301", "LODZ", "strasse", "\uff43\uff41\uff46\uff45"],
    "O'Brien's e-mail is ob@example.com": ["brien", "O\u2019Brien\u2019s", "mail", "example.com"],
    "Writes C++ NOT Rust": ["c++", "NOT", "rust*", "(rust OR", "terms:rust", "!rust & |"],
    "用户喜欢简短的回答": ["简短", "喜欢简短", "答"],
    "東京タワーで猫を見た": ["東京", "タワー", "ﾀﾜｰ", "猫が好き"],
    "고객은 환불을 원합니다": ["환불"],
    "ग्राहक हिंदी बोलता है": ["हिंदी"],
    "Ёлка для Жени": ["елка", "ЖЕНИ"],
    "Клиент любит короткие новые ответы": ["короткий", "новый", "ответ"],
    "يفضل الإجابات": ["الاجابات"],
    "To be or to be": ["to be"],
}


def test_it_takes_what_people_type(trail):
    memory = Memory(trail)
    memory.save_many(list(TYPED))
    for text, queries in TYPED.items():
        for query in queries:
            assert [item.content for item in memory.search(query)] == [text], query
    for query in ("", "  ", '"', "*", "%_\\", "\0", "\ud800", "京都", "c#", "'; DROP TABLE x"):
        assert memory.search(query) == [], query


@given(st.text())
def test_a_text_holds_every_token_that_it_would_look_for(text):
    assert set(parse(text).terms) <= set(index_terms(text)[0].split())


def test_filters_apply_before_the_limit(trail):
    memory = Memory(trail)
    wanted = memory.save("a refund, long ago and at length", "ann", ["x", "y"])
    memory.save_many([Note("refund", "bob", ["x"])] * 250)
    assert memory.search("refund", 1, "ann") == memory.search("refund", 1, tags="y") == [wanted]
    assert memory.search("refund", tags=["x", "y"], match="all") == [wanted]
    assert memory.search("ann") == []
    assert len(memory.search("refund", 300)) == 251


def test_an_acronym_is_not_a_filler(trail):
    memory = Memory(trail)
    wanted, _ = memory.save_many(["The IT budget is frozen", "Travel budget"])
    assert memory.search("budget of IT", 1) == [wanted]


def bm25(documents, query):
    mean, scores = sum(map(len, documents)) / len(documents), [0.0] * len(documents)
    for word in set(query):
        counts = [words.count(word) for words in documents]
        holders = sum(map(bool, counts))
        weight = math.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
        for n, count in enumerate(counts):
            damping = 1.2 * (0.25 + 0.75 * len(documents[n]) / mean)
            scores[n] += weight * count * 2.2 / (count + damping)
    return scores


@pytest.mark.parametrize(("words", "skew"), [(1000, 1), (25, 0), (4, 0)])
def test_the_ranking_is_exact_bm25(trail, monkeypatch, words, skew):
    rng = random.Random(3)

    def draw(count):
        weights = [rank**-skew for rank in range(1, words + 1)]
        return [f"w{n}" for n in rng.choices(range(words), weights, k=count)]

    documents = [draw(1 + int(rng.lognormvariate(2.5, 0.8))) for _ in range(1000)]
    memory = Memory(trail)
    memory.save_many(Note(" ".join(d), f"agent{n % 3}") for n, d in enumerate(documents))
    for trial in range(24):
        if trial == 12:  # So that groups are split as finely as they are among millions.
            for kind in SearchIndex.__subclasses__():
                monkeypatch.setattr(kind, "lookup_cost", lambda *_: 1)
        query, limit = draw(rng.choice([1, 2, 3, 5, 12])), rng.choice([1, 5, 30])
        agent = rng.choice([None, None, "agent0"])
        scores = bm25(documents, query)
        best = sorted(filter(None, scores[:: 3 if agent else 1]), reverse=True)[:limit]
        found = memory.search(" or ".join(query), limit, agent)  # Not a phrase of any.
        assert [item.score for item in found] == pytest.approx(best)
        assert [scores[item.index] for item in found] == pytest.approx(best)


def test_a_common_word_is_weighed_from_a_sample(trail, monkeypatch):
    monkeypatch.setattr(ranking, "_SOUND_SAMPLE", 4)
    memory = Memory(trail)
    memory.save_many(["north", "south", "south", "south"] * 1000)
    assert memory.search("north", 1)[0].score == pytest.approx(math.log(4), abs=1.2)
    assert memory.search("south north", 1)[0].content == "north"


def test_old_memories_are_found_behind_many_newer_matches(trail):
    memory = Memory(trail)
    short, rare, stressed = memory.save_many(["blue red", "red zebra", "blue " * 40 + "thing"])
    memory.save_many(["red thing and blue thing", "blue blue blue blue sky"] * 300)
    assert memory.search("red blue", 1) == memory.search("blue unknown red", 1) == [short]
    assert memory.search("zebra red", 1) == [rare]
    assert memory.search("blue", 1) == [stressed]


def test_the_words_as_typed_come_first(trail):
    memory = Memory(trail)
    bare, long = memory.save_many(["payment failed twice", "A card was lost, " + "or so " * 20])
    memory.save_many(["twice twice failed failed payment payment", "lost was card"] * 200)
    assert memory.search("payment failed twice", 1) == [bare]
    for query in ('"card was lost"', "“Cards was LOST” payment"):
        first, second = memory.search(query, 2)
        assert first == long != second


def test_a_quoted_phrase_of_fillers_is_found_beside_an_unknown_word(trail):
    memory = Memory(trail)
    wanted, _ = memory.save_many(["To be, or not", "Be nice to them"])
    assert memory.search('"to be" zebra') == [wanted]


def test_a_bare_phrase_is_found_where_its_rarest_words_often_meet(trail):
    memory = Memory(trail)
    wanted = memory.save("The late fee applies, as the terms have always said")
    memory.save_many(["fee late"] * 110 + ["applies"] * 1000)
    assert memory.search("late fee applies", 1) == [wanted] != memory.search("applies fee late", 1)


def test_scores_follow_every_change_of_the_memories(trail, location):
    memory = Memory(trail)
    documents = [["tea"]] * 150 + [["milk"]] * 150
    memory.save_many(words[0] for words in documents)
    assert memory.search("tea", 1)[0].score == pytest.approx(bm25(documents, ["tea"])[0])
    with Memory(location) as other:  # As many memories and words as before, but other ones.
        other.save_many(Note("tea", id=item.id) for item in other.recent(40))
    documents[-40:] = [["tea"]] * 40
    assert memory.search("tea", 1)[0].score == pytest.approx(bm25(documents, ["tea"])[0])


def test_few_of_many_matches_are_read(path, monkeypatch):
    read, rows = [], SearchIndex.rows
    monkeypatch.setattr(
        SearchIndex, "rows", lambda self, some: rows(self, read.extend(some) or some)
    )
    with Memory(path) as memory:
        memory.save_many(["north wind", "south wind"] * 2000)
        assert len(memory.search("north south wind")) == 10
    assert 10 <= len(read) < 200


def test_ties_go_to_the_more_important_and_then_the_newer(trail):
    memory = Memory(trail)
    major, older, newer = memory.save_many(Note("tea", importance=i) for i in (0.9, 0.5, 0.5))
    assert memory.search("tea") == [major, newer, older]
