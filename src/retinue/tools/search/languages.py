"""Chooses between the English embedding model and the multilingual one, search by search."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from retinue.errors import InputError, needs_extra
from retinue.models.embedder import MULTILINGUAL_MODEL, open_embedder
from retinue.tools.base import Entry
from retinue.tools.search.index import Match, SearchIndex
from retinue.tools.search.text import spaced

MAX_TOOLS = 2000
"""Embedding more than this many tools again would hold up a search for minutes."""
SAMPLED_TOOLS = 200
SAMPLED_CHARACTERS = 500
FOREIGN_TOOLS_SHARE = 0.1
UNKNOWN_LETTERS_SHARE = 0.4
ODDS_AGAINST_ENGLISH = 10

_WORD = re.compile(r"[^\W\d]+")


class AnyLanguageIndex:
    """The default tool search. It loads the multilingual model once a query or the tools need it.

    That model is twenty times the size and no better at English. One thread at a time may use the index.
    """

    def __init__(self, report: Callable[[str], None]) -> None:
        self._english = SearchIndex(open_embedder())
        self._multilingual: SearchIndex | None = SearchIndex(open_embedder(MULTILINGUAL_MODEL))
        self._report = report
        self._entries: Mapping[str, Entry] = {}
        self._are_tools_foreign: bool | None = None

    def update(self, entries: Mapping[str, Entry]) -> None:
        if entries is not self._entries:
            self._english.update(entries)
            self._entries, self._are_tools_foreign = entries, None

    def search(self, query: str, count: int, scopes: frozenset[str] | None = None) -> list[Match]:
        """Like `SearchIndex.search`. If the multilingual model cannot be used, it reports why and goes on."""
        try:
            if self._multilingual and self._is_foreign(query):
                if len(self._entries) > MAX_TOOLS:
                    raise InputError(
                        f"With over {MAX_TOOLS:,} tools, other languages need "
                        f"`embedding_model: {MULTILINGUAL_MODEL}`."
                    )
                self._multilingual.update(self._entries)
                return self._multilingual.search(query, count, scopes)
        except InputError as error:
            self._multilingual = None
            self._report(f"Searching by meaning in English only. {error}")
        return self._english.search(query, count, scopes)

    def _is_foreign(self, query: str) -> bool:
        if self._are_tools_foreign is None:
            sample = list(self._entries.values())[:: len(self._entries) // SAMPLED_TOOLS + 1]
            texts = [text for entry in sample if _has_unknown_words(text := entry.description)]
            enough = FOREIGN_TOOLS_SHARE * len(sample)
            self._are_tools_foreign = len(texts) > enough and sum(map(_reads_as_foreign, texts)) > enough
        return self._are_tools_foreign or (
            _has_unknown_words(query, self._english.has_word) and _reads_as_foreign(query)
        )


def _has_unknown_words(text: str, is_jargon: Callable[[str], bool] = lambda _: False) -> bool:
    """Whether much of a text is outside the English model's vocabulary.

    This comes first since it is cheap, and since language detection is often wrong about a few words.
    """
    words = _WORD.findall(spaced(text[:SAMPLED_CHARACTERS]).casefold())
    unknown = [word for word in words if not _is_english(word) and not is_jargon(word)]
    return sum(map(len, unknown)) > UNKNOWN_LETTERS_SHARE * sum(map(len, words))


@lru_cache(maxsize=10_000)
def _is_english(word: str) -> bool:
    return word.isascii() and open_embedder().count_tokens(word) == 1


def _reads_as_foreign(text: str) -> bool:
    chances = dict(_detector().rank(spaced(text[:SAMPLED_CHARACTERS]).lower()))
    return bool(max(chances.values()) > ODDS_AGAINST_ENGLISH * chances["en"])


@cache
def _detector() -> Any:
    with needs_extra("search", "Telling languages apart"):
        from py3langid.langid import MODEL_FILE, LanguageIdentifier  # type: ignore[import-untyped]

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
