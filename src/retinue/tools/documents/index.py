"""Ranks passages for a question, with the keyword and vector indexes of tool search."""

import re
from array import array
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from retinue.errors import needs_extra
from retinue.models.embedder import Vectors
from retinue.tools.documents.readers import Passage
from retinue.tools.search.index import Embeds
from retinue.tools.search.keywords import KeywordIndex, Scores
from retinue.tools.search.text import MAX_QUERY_CHARACTERS, letters, may_be_english, spaced, terms
from retinue.tools.search.vectors import VectorIndex

with needs_extra("documents", "`documents`"):
    from semantic_text_splitter import TextSplitter

EXACT_UP_TO = 10_000
SHORTLIST = 300
RERANKED = 30
WINDOW_CHARACTERS = 500
"""About as much as the embedder reads of a text."""
PREFIX_LETTERS = 5
PIECE_LETTERS = 4

# Chosen on the even-numbered articles of XQuAD, in English and Spanish. See benchmarks/documents.py.
MEANING_WEIGHT = 1.5
COVERAGE_WEIGHT = 0.5

_FIRST_UNSPACED = "\u0e00"  # From Thai on, scripts may have no spaces between words.
_SENTENCE_END = re.compile(r"(?<=[.?!])\s|[\n\u3002\uff01\uff1f\u0964]")


class PassageIndex:
    """Without an embedder it compares keywords alone. One thread at a time may use it."""

    def __init__(self, embedder: Embeds | None, *, embeds_only_english: bool = False) -> None:
        self._embedder = embedder
        self._embeds_only_english = embeds_only_english
        self._clear()

    def _clear(self) -> None:
        self._passages: list[Passage] = []
        self._is_current = bytearray()
        self._rows: dict[str, range] = {}
        self._keywords = KeywordIndex(_terms)
        self._vectors: VectorIndex | None = None
        self._row_of_vector = array("q")

    def __len__(self) -> int:
        return self._is_current.count(1)

    def put(self, source: str, passages: Sequence[Passage]) -> None:
        """Replace a file's passages. With none, the file is removed."""
        old = self._rows.get(source, range(0))
        if self._passages[old.start : old.stop] == passages:
            return
        if passages and self._embedder and self._can_embed(passages):
            vectors = _embed(self._embedder, passages)
            self._vectors = self._vectors or VectorIndex(vectors.shape[1])
            self._vectors.add(vectors)
            self._row_of_vector.extend(range(len(self._passages), len(self._passages) + len(passages)))
        self._is_current[old.start : old.stop] = bytes(len(old))
        self._rows[source] = range(len(self._passages), len(self._passages) + len(passages))
        self._passages += passages
        self._is_current += b"\1" * len(passages)
        for passage in passages:
            self._keywords.add(_terms(f"{_title(passage)}\n{passage.text}"))

    def _can_embed(self, passages: Sequence[Passage]) -> bool:
        return not self._embeds_only_english or may_be_english(" ".join(each.text for each in passages))

    def compact(self) -> None:
        """Free the rows of replaced passages, once they are the majority."""
        if len(self._passages) > 2 * len(self) + 1000:
            files = {source: self._passages[rows.start : rows.stop] for source, rows in self._rows.items()}
            self._clear()
            for source, passages in files.items():
                self.put(source, passages)

    def search(self, query: str, count: int) -> list[Passage]:
        """The best passages, best first."""
        current, query = np.array(self._is_current, dtype=bool), query[:MAX_QUERY_CHARACTERS]
        if not current.any() or not query.strip():
            return []
        scores = self._keywords.scores([query], current)[0]
        # The added 1 keeps the best of several weak matches from counting as a strong one.
        scores /= scores.max() + 1
        if self._embedder and self._vectors:
            asked, row_of = self._embedder.embed([query]), np.array(self._row_of_vector)
            if len(compared := np.flatnonzero(current[row_of])) > EXACT_UP_TO:
                rough = scores[row_of] + MEANING_WEIGHT * self._vectors.estimates(asked)[0]
                compared = _best(rough, compared, max(SHORTLIST, count))
            scores[row_of[compared]] += MEANING_WEIGHT * self._vectors.similarities(asked, compared)[0]
        rows = _best(scores, np.flatnonzero(scores), max(RERANKED, count))
        if not (found := [self._passages[row] for row in rows]):
            return []
        final = scores[rows] + COVERAGE_WEIGHT * _coverage(query, found)
        ranked = sorted(zip(-final, found, strict=True))  # Equals go by file and position, not by age.
        return [passage for _, passage in ranked[:count]]


def _coverage(query: str, passages: list[Passage]) -> Scores:
    """How much of the question each passage holds, plus how much its best sentence does, from 0 to 2.

    It compares pieces of words, which finds inflections and compounds in any language. A piece counts
    for more the fewer of these passages have it.
    """
    words = [f" {term}" if term[0] < _FIRST_UNSPACED else term for term in terms(query)]
    starts = ((word, start) for word in words for start in range(max(len(word) - PIECE_LETTERS, 0) + 1))
    pieces = sorted({word[start : start + PIECE_LETTERS] for word, start in starts})
    held = []
    for passage in passages:
        title, sentences = _searchable(_title(passage)), _SENTENCE_END.split(passage.text)
        texts = [title + _searchable(sentence) for sentence in sentences]
        held.append(np.array([[piece in text for piece in pieces] for text in texts], dtype=bool))
    having = sum(each.any(axis=0) for each in held)
    weights = np.log(1 + (len(passages) - having + 0.5) / (having + 0.5))
    weights /= weights.sum()
    shares: list[float] = [each.any(axis=0) @ weights + (each @ weights).max() for each in held]
    return np.array(shares, np.float32)


def _searchable(text: str) -> str:
    return letters(f" {text} ")


def _terms(text: str) -> list[str]:
    """The stemmer is English. A word's first letters do its work for other languages."""
    stems = terms(text)
    return stems + [f"{stem[:PREFIX_LETTERS]}*" for stem in stems]


def _title(passage: Passage) -> str:
    return f"{spaced(PurePosixPath(passage.source).stem)} {passage.topic}".strip()


def _best(scores: Scores, rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.argpartition(-scores[rows], count)[:count]] if len(rows) > count else rows


def _embed(embedder: Embeds, passages: Sequence[Passage]) -> Vectors:
    """A passage is longer than the embedder reads, so its vector is the mean of its parts'."""
    split = TextSplitter(WINDOW_CHARACTERS).chunks
    parts = [[f"{_title(passage)}: {part}" for part in split(passage.text)] for passage in passages]
    texts = [text for each in parts for text in each]
    weighted = embedder.embed_cached(texts) * np.array([[len(text)] for text in texts], np.float32)
    sums: Vectors = np.add.reduceat(weighted, np.cumsum([0, *map(len, parts[:-1])]))
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums
