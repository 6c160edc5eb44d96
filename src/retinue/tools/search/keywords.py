"""BM25 over an index that grows one document at a time, which the libraries' fixed matrices cannot."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from retinue.tools.search.text import terms

SATURATION = 1.2
LENGTH_WEIGHT = 0.6

Scores = NDArray[np.float32]
Mask = NDArray[np.bool_]


class KeywordIndex:
    def __init__(self, terms_of: Callable[[str], list[str]] = terms) -> None:
        self._terms_of = terms_of
        self._postings: dict[str, tuple[array[int], array[float]]] = {}
        self._lengths = array("f")

    def __contains__(self, term: str) -> bool:
        return term in self._postings

    def add(self, words: Iterable[str]) -> None:
        """Give a document the next row."""
        counts = Counter(words)
        for term, count in counts.items():
            if term not in self._postings:
                self._postings[term] = array("q"), array("f")
            rows, frequencies = self._postings[term]
            rows.append(len(self._lengths))
            frequencies.append(count)
        self._lengths.append(counts.total())

    def scores(self, queries: Sequence[str], among: Mask) -> Scores:
        """A line of scores per query, as if only the rows in `among` existed.

        The unit is one match of a word that a single document has, whatever the size of the index.
        """
        lengths = np.array(self._lengths)
        mean_length = max(float(lengths.mean(where=among)), 1)
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths / mean_length)
        documents = int(np.count_nonzero(among))
        asked = [set(self._terms_of(query)) for query in queries]
        scores = np.zeros((len(queries), len(lengths)), np.float32)
        for term in sorted(term for term in set().union(*asked) if term in self._postings):
            rows, frequencies = map(np.array, self._postings[term])
            present = among[rows]
            rows, frequencies = rows[present], frequencies[present]
            rarity = _rarity(len(rows), documents) / _rarity(1, documents)
            weights = rarity * (SATURATION + 1) * frequencies / (frequencies + damping[rows])
            for line, wanted in zip(scores, asked, strict=True):
                if term in wanted:
                    line[rows] += weights
        return scores


def _rarity(having: int, documents: int) -> float:
    return math.log(1 + (documents - having + 0.5) / (having + 0.5))
