"""Turning what people type into the tokens of the index, the same on every store."""

from __future__ import annotations

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import Stemmer

from sealtrail.errors import BadInput
from sealtrail.trail.search import REPEATS

_MAX_TOKENS = 75_000  # PostgreSQL's text vectors hold little more.
MAX_QUERY_WORDS = 2_000
MAX_QUERY_CHARACTERS = 1_000_000
_MAX_LENGTH = 1_000_000
_MAX_PHRASES, _MAX_PHRASE_WORDS = 8, 64

_HAN = "\u3005\u3400-\u9fff\U00020000-\U000323af"
# Thai, Lao, Burmese, Khmer, kana, Hangul and Han: spaces do not show where their words end.
_UNSPACED = f"\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3{_HAN}"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs.
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_WORD = re.compile(
    rf"([{_UNSPACED}]+)|([a-z](?:\+\+|#)|(?:[^\W_{_UNSPACED}]|[{_INDIC}])+|[{_EMOJI}])(?:'s\b)?"
)
_LONE_HAN = re.compile(f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])")
# Accents, Hebrew and Arabic vowel points, and characters that are drawn as nothing.
_DROPPED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u0640\u064b-\u0655\u00ad\u200c\u200d\u2060\ufeff]"
    "(?<!\u0438\u0306)"  # Russian endings depend on the short i.
)
_QUOTED = re.compile('["“„«「]([^"“”„«»「」]+)["”“»」]')
_ACRONYM = re.compile(r"\b(?!AND\b|OR\b)[A-Z]{2,}\b")
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "\u2019": "'"}
)
_FILLERS = frozenset(
    "a about an and are as at be by did do does for from has have how i in is it me my of on or"  # noqa: SIM905
    " our that the their this to was we were what when where which who why with you your".split()
)
_english, _russian = Stemmer.Stemmer("english", 0), Stemmer.Stemmer("russian", 0)
_stemming = threading.Lock()


def token(kind: str, text: str) -> str:
    """The token of a word's stem (`w`), an agent (`a`), a tag (`t`) or a scope (`s`)."""
    return kind + blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


@lru_cache(maxsize=16384)
def word_token(word: str) -> str:
    stemmer = _russian if "\u0430" <= word[0] <= "\u044f" else _english
    with _stemming:
        return token("w", stemmer.stemWord(word))


def fold(text: str) -> str:
    """Without letter case, accents and differences of width."""
    if text.isascii():
        return text.lower()
    bare = _DROPPED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare.translate(_PLAIN))


def _pairs(run: str) -> Iterator[str]:
    return map(str.__add__, run, run[1:])


def index_terms(text: str) -> tuple[str, int]:
    """The tokens of a text's words, in order, and its length."""
    words: list[str] = []
    for run, word in _WORD.findall(fold(text)):
        words += [*run, *_pairs(run)] if run else [word]
    tokens = list(map(word_token, words))
    if len(tokens) > _MAX_TOKENS // 2:  # Each word also has a token for each count that it reaches.
        counts = Counter(tokens).values()
        if sum(1 + sum(n <= count for n in REPEATS) for count in counts) > _MAX_TOKENS:
            raise BadInput("This memory has too many different words to index. Save it in parts.")
    return " ".join(tokens), min(len(tokens), _MAX_LENGTH)


class Query(NamedTuple):
    terms: list[str]
    """The tokens to look for. Words such as "the" count only where there are no others."""
    phrases: list[str]
    """The runs of tokens that put a memory first: what is in quotes, or else the whole query."""
    quoted: bool


def _words(query: str) -> list[str]:
    words: list[str] = []
    for run, word in _WORD.findall(fold(query)):
        words += ([*_pairs(run), *_LONE_HAN.findall(run)] or [run]) if run else [word]
    return words


def _phrases(texts: list[str]) -> list[str]:
    runs = ([word_token(word) for word in _words(text)[:_MAX_PHRASE_WORDS]] for text in texts)
    return [" ".join(run) for run in runs if len(run) > 1]


def parse(query: str) -> Query:
    if not isinstance(query, str):
        raise BadInput(f"A query is a text, not a {type(query).__name__}.")
    if len(query) > MAX_QUERY_CHARACTERS:
        raise BadInput(f"A query has at most {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    words = dict.fromkeys(_words(query))
    if len(words) > MAX_QUERY_WORDS:
        raise BadInput(f"A query has at most {MAX_QUERY_WORDS:,} different words. Shorten it.")
    # "IT" and "WHO" are names, unless everything is in capitals.
    names = [] if query.isupper() else _ACRONYM.findall(query)
    fillers = _FILLERS.difference(map(str.lower, names))
    telling = [word for word in words if word not in fillers] or words
    quoted = _phrases(_QUOTED.findall(query)[:_MAX_PHRASES])
    terms = list(dict.fromkeys(map(word_token, telling)))
    return Query(terms, quoted or _phrases([query]), bool(quoted))
