import os

import pytest
from huggingface_hub import try_to_load_from_cache

from retinue.errors import InputError
from retinue.models.embedder import MULTILINGUAL_MODEL, open_embedder
from retinue.tools.base import Entry
from retinue.tools.search import languages
from retinue.tools.sources.catalogue import Catalogue
from tests.support import needs

ENGLISH = {
    "company_news": "Get the latest news about a company.",
    "forecast": "Rain, wind and temperature for a city.",
    "scale": "Resize a deployment in Kubernetes.",
    "send_email": "Deliver a message to an address.",
}
GERMAN = {
    "firmennachrichten": "Liefert aktuelle Nachrichten über ein Unternehmen.",
    "vorhersage": "Regen, Wind und Temperatur für eine Stadt abrufen.",
}


def catalogue(tools, model=None):
    made = Catalogue([], embedding_model=model)
    made.entries = {name: Entry(name, text, {}) for name, text in tools.items()}
    return made


@pytest.fixture
def asked(monkeypatch):
    """The queries that reach the multilingual model, for which the English one stands in."""
    queries, multilingual = [], open_embedder(MULTILINGUAL_MODEL)
    monkeypatch.setattr(multilingual, "embed_cached", open_embedder().embed_cached)
    monkeypatch.setattr(
        multilingual, "embed", lambda texts: queries.extend(texts) or open_embedder().embed(texts)
    )
    return queries


@pytest.mark.parametrize("query", ["Unternehmensnachrichten", "noticias de empresas", "天气", "погода\ud800"])
def test_another_language_goes_to_the_multilingual_model(asked, query):
    catalogue(ENGLISH).search(query, 1)
    assert asked == [query]


@pytest.mark.parametrize("query", ["news about Volkswagen", "kubernetes", "geocode", "send_email", "42", ""])
def test_english_and_jargon_do_not(asked, query):
    catalogue(ENGLISH).search(query, 1)
    assert asked == []


def test_tools_in_another_language_do_once_they_are_added(asked):
    tools = catalogue(ENGLISH)
    tools.search("rain", 1)
    tools.entries = catalogue(ENGLISH | GERMAN).entries
    tools.search("wind", 1)
    assert asked == ["wind"]


def test_a_named_model_is_the_only_one(asked):
    catalogue(GERMAN, open_embedder().model).search("Unternehmensnachrichten", 1)
    assert asked == []


def test_a_large_catalogue_is_not_embedded_twice_unasked(asked, monkeypatch):
    monkeypatch.setattr(languages, "MAX_TOOLS", 3)
    tools = catalogue(ENGLISH)
    assert tools.search("Unternehmensnachrichten", 1)
    assert asked == []
    assert f"embedding_model: {MULTILINGUAL_MODEL}" in tools.faults[0]


def test_a_failed_download_is_reported_once_and_english_goes_on(monkeypatch):
    def offline(texts):
        raise InputError("No network.")

    monkeypatch.setattr(open_embedder(MULTILINGUAL_MODEL), "embed_cached", offline)
    tools = catalogue(ENGLISH)
    assert tools.search("Unternehmensnachrichten", 1) and tools.search("天气", 1)
    assert tools.search("Will I need an umbrella?", 1)[0].name == "forecast"
    assert tools.faults == ["Searching by meaning in English only. No network."]


def test_the_real_model_finds_tools_across_languages():
    is_cached = isinstance(try_to_load_from_cache(MULTILINGUAL_MODEL, "tokenizer.json"), str)
    needs(is_cached or os.environ.get("CI"), "the multilingual model, which only CI downloads")
    assert catalogue(ENGLISH).search("Unternehmensnachrichten", 1)[0].name == "company_news"
    assert catalogue(ENGLISH).search("明天会下雨吗", 1)[0].name == "forecast"
    assert catalogue(GERMAN).search("company news", 1)[0].name == "firmennachrichten"
