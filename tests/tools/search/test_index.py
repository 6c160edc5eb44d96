import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.errors import InputError
from retinue.models.embedder import DEFAULT_MODEL, Embedder, open_embedder
from retinue.tools.base import Entry
from retinue.tools.search import index as ranking
from retinue.tools.search.index import SearchIndex
from retinue.tools.search.text import readings

TOOLS = {
    "getWeatherForecast": "Rain, wind and temperature for a city.",
    "stock.quote": "The share price of a listed company.",
    "stock.history": "Past share prices of a listed company.",
    "send_email": "Deliver a message to an address.",
    "zaehler": "Zählt die Wörter eines Textes.",
    "fanyi": "把中文翻译成英文",
    "kitab": "किताब खोजें",
    "taqs": "الطَّقْس اليوم",
}


def entries(tools=TOOLS, **scopes):
    return {name: Entry(name, text, {}, frozenset(scopes.get(name, ()))) for name, text in tools.items()}


def indexed(found, embedder=None):
    index = SearchIndex(embedder)
    index.update(found)
    return index


def names(index, query, count=1, scopes=None):
    return [match.name for match in index.search(query, count, scopes)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("weather forecasts", ["getWeatherForecast"]),
        ("WORTER", ["zaehler"]),
        ("请翻译这个", ["fanyi"]),
        ("किताब", ["kitab"]),
        ("कुतुब", []),
        ("الطقس", ["taqs"]),
        ("stock.history", ["stock.history"]),
        ("the of and", []),
        ("", []),
    ],
)
def test_keywords(query, expected):
    assert names(indexed(entries()), query) == expected


def test_each_clause_brings_its_own_tool():
    query = "Get the past share price of a listed company and then send a note"
    assert set(names(indexed(entries()), query, 2)) == {"stock.history", "send_email"}


def test_tools_out_of_scope_take_no_place():
    index = indexed(entries(**{"stock.quote": ["a", "b"]}))
    assert names(index, "stock quote", 1, frozenset("a")) == ["stock.history"]
    assert names(index, "stock quote", 1, frozenset("ab")) == ["stock.quote"]


words = st.lists(st.sampled_from(["red", "green", "blue", "cyan"]), min_size=1, max_size=4).map(" ".join)


@given(st.lists(st.dictionaries(st.sampled_from(["p1", "p2", "p3", "p4"]), words), min_size=1), words)
def test_an_updated_index_scores_like_a_new_one(versions, query):
    index = SearchIndex(None)
    for tools in versions:
        index.update(entries(tools))
    scores = [
        {m.name: m.score for m in each.search(query, 9)} for each in (index, indexed(entries(versions[-1])))
    ]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("exact_up_to", [100, 0])
def test_embeddings_find_a_tool_that_shares_no_word(monkeypatch, exact_up_to):
    monkeypatch.setattr(ranking, "EXACT_UP_TO", exact_up_to)
    monkeypatch.setattr(ranking, "SHORTLIST", 3)
    query = "Will I need an umbrella tomorrow?"
    assert names(indexed(entries()), query) == []
    assert names(indexed(entries(), open_embedder()), query) == ["getWeatherForecast"]


class Counting(Embedder):
    def __init__(self, cache_file):
        super().__init__(DEFAULT_MODEL, cache_file)
        self.computed = []

    def embed(self, texts):
        self.computed += texts
        return open_embedder().embed(texts)


def test_only_new_texts_are_embedded_even_by_a_new_process(tmp_path):
    indexed(entries(), Counting(tmp_path / "cache.db"))
    later = Counting(tmp_path / "cache.db")
    index = indexed(entries(), later)
    assert later.computed == []
    index.update(entries(TOOLS | {"roll_dice": "Throw some dice."}))
    assert later.computed == ["roll dice", "Throw some dice."]


def test_a_damaged_cache_costs_only_time(tmp_path):
    (tmp_path / "cache.db").write_text("not a database" * 100)
    assert Counting(tmp_path / "cache.db").embed_cached(["hello"]).shape == (1, 384)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match="has no onnx/"):
        indexed(entries(), Embedder(str(tmp_path), tmp_path / "cache.db"))


def test_only_the_start_of_a_query_counts():
    index = indexed(entries())
    assert names(index, "zz " * 600 + "weather") == ["getWeatherForecast"]
    assert names(index, "zz " * 700 + "weather") == []
    _, *clauses = readings(" ".join(f"Find thing {number}." for number in range(30)))
    assert len(clauses) == 10


def test_only_the_start_of_a_description_is_indexed():
    index = indexed(entries({"near": "zz " * 1300 + "tide", "far": "zz " * 1400 + "tide"}))
    assert names(index, "tide", 2) == ["near"]
    sea, money = open_embedder().embed(["word " * 128 + end for end in ("sea", "money")])
    assert sea == pytest.approx(money, abs=1e-5)
