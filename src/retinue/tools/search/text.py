"""Splits requests into clauses, and text into the terms that keyword search compares."""

import re
import unicodedata
from functools import lru_cache

from Stemmer import Stemmer  # type: ignore[import-not-found]

MAX_QUERY_CHARACTERS = 2000
MAX_CLAUSES = 10

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_./-]")
_SENTENCE_END = r"(?<=[.?!;])\s|[\n\u3002\uff1b\uff1f]"
_JOINING_WORDS = r",?\s(?:and also|and then|as well as|along with|and|then|also)\s"
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han and Hangul
_INDIC = r"\u0900-\u0963\u0966-\u0dff"  # With their vowel signs, which `\w` leaves out.
_WORD = re.compile(rf"([{_UNSPACED}]+)|([{_INDIC}]+|[^\W{_UNSPACED}{_INDIC}]+)")
_NOT_LETTERS = re.compile(rf"[^\w{_UNSPACED}{_INDIC}]+")
_ACCENTS = re.compile(r"[\u0300-\u036f\u064b-\u065f]")  # Latin, Greek and Cyrillic; Arabic
_FILLER = """
    a about above after again all also am an and any are as at be because been before being between both but
    by can could d did do does doing during each few for from further had has have having he her here him his
    how i if in into is it its just ll m me more most my myself no nor not of on once only or other our own
    please re s same she should so some such t than that the their them then there these they this those
    through to too until ve very was we were what when where which while who whom why will with would you your
"""
_STOP_WORDS = frozenset(_FILLER.split())


def spaced(name: str) -> str:
    """`getHTTPStatus` and `get_http.status` as separate words."""
    return " ".join(_WORD_BREAK.sub(" ", name).split())


def plain(text: str) -> str:
    """Without case or accents."""
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))


def letters(text: str) -> str:
    """Plain text with one space in place of each run of punctuation and spaces."""
    return _NOT_LETTERS.sub(" ", plain(text))


def terms(text: str) -> list[str]:
    """Stems without case or accents. Scripts that have no spaces give their pairs of characters."""
    found = []
    for run, word in _WORD.findall(plain(spaced(text))):
        if run:
            found += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
        elif word not in _STOP_WORDS:
            found.append(_stem(word))
    return found


def may_be_english(text: str) -> bool:
    """Goes by the script, and by fillers such as "the", which are about a quarter of English prose."""
    if len(text.encode("ascii", "ignore")) < 0.7 * len(text):
        return False
    words = text.casefold().split()
    return len(words) < 50 or sum(len(word) > 2 and word in _STOP_WORDS for word in words) > 0.05 * len(words)


def readings(query: str) -> list[str]:
    """The whole request, then its sentences and clauses, each of which may need a tool of its own."""
    query = query[:MAX_QUERY_CHARACTERS]
    pieces = [*re.split(_SENTENCE_END, query), *re.split(f"{_SENTENCE_END}|{_JOINING_WORDS}", query)]
    clauses = [piece.strip() for piece in pieces if len(piece.split()) > 1 or len(terms(piece)) > 1]
    return list(dict.fromkeys([query.strip(), *clauses]))[: 1 + MAX_CLAUSES]


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    return str(Stemmer("english", 0).stemWord(word))  # A stemmer cannot be shared between threads.
