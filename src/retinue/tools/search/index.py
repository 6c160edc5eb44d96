"""Ranks a changing set of tools for a request."""

from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from retinue.models.embedder import Vectors
from retinue.tools.base import Entry
from retinue.tools.search.keywords import KeywordIndex, Mask, Scores
from retinue.tools.search.text import readings, spaced, terms
from retinue.tools.search.vectors import Rows, VectorIndex

MAX_INDEXED_CHARACTERS = 4000
EXACT_UP_TO = 10_000
SHORTLIST = 300

# These five were tuned together; benchmarks/search.py --tuning measures a change to them.
NAME_REPEATS = 3
KEYWORD_SHARE = 0.3
WHOLE_REQUEST_SHARE = 0.15
CLAUSE_LEVELLING = 0.7
CLAUSE_HANDICAP = 0.03


class Embeds(Protocol):
    def embed(self, texts: Sequence[str]) -> Vectors: ...

    def embed_cached(self, texts: Sequence[str]) -> Vectors: ...


class Match(NamedTuple):
    name: str
    score: float
    """Orders the matches of one search."""
    closeness: float
    """How well it fits the whole request, from about 0 to 1. Comparable between searches."""


class SearchIndex:
    """Without an embedder it compares keywords alone. One thread at a time may use it."""

    def __init__(self, embedder: Embeds | None) -> None:
        self._embedder = embedder
        self._clear()

    def _clear(self) -> None:
        self._indexed: Mapping[str, Entry] = {}
        self._names: list[str] = []
        self._rows: dict[str, int] = {}
        self._keywords = KeywordIndex()
        self._vectors: VectorIndex | None = None
        # Tools that need the same scopes share a group. A removed tool's row stays, in group 0.
        self._groups: dict[frozenset[str], int] = {}
        self._group_of_row = array("q")

    def update(self, entries: Mapping[str, Entry]) -> None:
        """Index what differs from last time. Pass a new mapping for a change: the same one is skipped."""
        if entries is self._indexed:
            return
        if len(self._names) > 2 * len(entries) + 100:
            self._clear()
        fresh = {
            name: entry
            for name, entry in entries.items()
            if (old := self._indexed.get(name)) is not entry and old != entry
        }
        if fresh and self._embedder:
            vectors = _embed(self._embedder, list(fresh.values()))
            self._vectors = self._vectors or VectorIndex(vectors.shape[1])
            self._vectors.add(vectors)
        for name in [name for name in self._rows if name in fresh or name not in entries]:
            self._group_of_row[self._rows.pop(name)] = 0
        for name, entry in fresh.items():
            self._rows[name] = len(self._names)
            self._names.append(name)
            self._group_of_row.append(self._groups.setdefault(entry.scopes, len(self._groups) + 1))
            self._keywords.add(_terms_of(name, entry))
        self._indexed = entries

    def search(self, query: str, count: int, scopes: frozenset[str] | None = None) -> list[Match]:
        """The best matches among the tools that `scopes` allow. None allows all."""
        open_groups = np.array([False, *(scopes is None or needed <= scopes for needed in self._groups)])
        allowed = open_groups[np.array(self._group_of_row)]
        if not allowed.any() or not query.strip():
            return []
        rows, scores = self._score(readings(query), allowed, count)
        if not len(rows):
            return []
        fused = _fuse(scores)
        if (named := self._rows.get(query.strip())) is not None:
            fused[rows == named] += 1
        best = np.lexsort((-rows, -fused))[:count]  # Of two equals, the newer comes first.
        return [Match(self._names[rows[at]], float(fused[at]), float(scores[0, at])) for at in best]

    def has_word(self, word: str) -> bool:
        """Whether keyword search would find the word in some tool."""
        return all(term in self._keywords for term in terms(word))

    def _score(self, asked: list[str], allowed: Mask, count: int) -> tuple[Rows, Scores]:
        """The rows worth ranking, and a line of their scores for each reading of the request."""
        keywords = self._keywords.scores(asked, allowed)
        # The added 1 keeps the best of several weak matches from counting as a strong one.
        keywords /= keywords.max(axis=1, keepdims=True) + 1
        if not (self._embedder and self._vectors):
            rows = np.flatnonzero(keywords.any(axis=0))
            if len(rows) > EXACT_UP_TO:
                rows = _shortlist(keywords, rows, count)
            return rows, keywords[:, rows]
        queries = self._embedder.embed(asked)
        rows = np.flatnonzero(allowed)
        if len(rows) > EXACT_UP_TO:
            rows = _shortlist(_blend(keywords, self._vectors.estimates(queries)), rows, count)
        return rows, _blend(keywords[:, rows], self._vectors.similarities(queries, rows))


def _blend(keywords: Scores, meanings: Scores) -> Scores:
    return KEYWORD_SHARE * keywords + (1 - KEYWORD_SHARE) * meanings


def _fuse(scores: Scores) -> Scores:
    """A tool ranks by the reading that it suits best, so each clause brings its own tools."""
    levelled = scores - CLAUSE_LEVELLING * scores.max(axis=1, keepdims=True)
    levelled[1:] -= CLAUSE_HANDICAP
    fused: Scores = (1 - WHOLE_REQUEST_SHARE) * levelled.max(axis=0) + WHOLE_REQUEST_SHARE * levelled[0]
    return fused


def _shortlist(scores: Scores, rows: Rows, count: int) -> Rows:
    keep = min(max(SHORTLIST, count), len(rows) - 1)
    best: Rows = np.unique([np.argpartition(-line[rows], keep)[:keep] for line in scores])
    return rows[best]


def _embed(embedder: Embeds, entries: list[Entry]) -> Vectors:
    """Name and description weigh the same. Embedded as one text, a long description drowns the name."""
    names = [spaced(entry.name) for entry in entries]
    descriptions = [entry.description[:MAX_INDEXED_CHARACTERS] or spaced(entry.name) for entry in entries]
    vectors = embedder.embed_cached(names) + embedder.embed_cached(descriptions)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def _terms_of(name: str, entry: Entry) -> list[str]:
    text = f"{entry.description} {_parameter_text(entry.parameters)}"
    return terms(name) * NAME_REPEATS + terms(text[:MAX_INDEXED_CHARACTERS])


def _parameter_text(schema: dict[str, Any]) -> str:
    properties = schema.get("properties")
    words = []
    for name, parameter in properties.items() if isinstance(properties, dict) else ():
        details = parameter if isinstance(parameter, dict) else {}
        words += [name, details.get("description", ""), details.get("enum", "")]
    return " ".join(map(str, words))
