"""Measures document search: how often the right passage is among the first five, and how long a search takes.

    python benchmarks/documents.py SET.json ... [--model off] [--passages 100000]

Each set is in SQuAD's format. Its articles are written out as Markdown files and searched as a folder. A
passage is right if it holds the marked answer with the text around it. The peer is SQLite's BM25 over the
set's own paragraphs, given the same stems and stop words. Only the odd-numbered articles' questions are
asked, since the ranking was tuned on the others of XQuAD. A set of one article is asked whole.
"""

import argparse
import json
import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from retinue.models.embedder import open_embedder
from retinue.tools.documents.collection import Collection
from retinue.tools.documents.index import PassageIndex
from retinue.tools.documents.readers import Passage
from retinue.tools.search.text import terms

AROUND = 15


def read_set(path, folder, most, translated):
    """Writes the articles, and returns all paragraphs and a fixed sample of (question, before, after)."""
    paragraphs, questions = [], []
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    for number, article in enumerate(articles):
        texts = [" ".join(paragraph["context"].split()) for paragraph in article["paragraphs"]]
        (folder / f"{number}.md").write_text("\n\n".join(texts), encoding="utf-8")
        paragraphs += texts
        for paragraph in article["paragraphs"]:
            for case in paragraph["qas"] if number % 2 or len(articles) == 1 else ():
                text, answer = paragraph["context"], case["answers"][0]
                start = max(answer["answer_start"], 0)
                end = start + len(answer["text"])
                sides = text[max(start - AROUND, 0) : end], text[start : end + AROUND]
                marks = [" ".join(side.split()) for side in sides if len(side) >= end - start + AROUND]
                asked = translated[case["id"]] if translated else case["question"]
                questions.append((asked, marks or [" ".join(text.split())]))
    return paragraphs, random.Random(0).sample(questions, min(most, len(questions)))


def bm25(paragraphs):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE t USING fts5(words, text UNINDEXED, tokenize='ascii')")
    database.executemany(
        "INSERT INTO t VALUES (?, ?)", [(" ".join(terms(text)), text) for text in paragraphs]
    )

    def search(question):
        wanted = " OR ".join(f'"{term}"' for term in set(terms(question))) or '""'
        return [text for (text,) in database.execute("SELECT text FROM t(?) ORDER BY rank LIMIT 5", [wanted])]

    return search


def found(search, questions):
    """The share of questions with the right passage first, and among the first five."""
    hits = [[any(mark in text for mark in marks) for text in search(asked)] for asked, marks in questions]
    return " ".join(f"{statistics.mean(any(each[:count]) for each in hits):.3f}" for count in (1, 5))


def translations(path):
    """Each question of a set by its id, which XQuAD keeps the same in every language."""
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    return {
        case["id"]: case["question"]
        for each in articles
        for part in each["paragraphs"]
        for case in part["qas"]
    }


def measure(path, model, most, asked_in):
    with tempfile.TemporaryDirectory() as folder:
        paragraphs, questions = read_set(path, Path(folder), most, translations(asked_in) if asked_in else {})
        collection = Collection(Path(folder), model)
        ours = found(lambda asked: [passage.text for passage in collection.search(asked, 5)], questions)
    peer = found(bm25(paragraphs), questions)
    print(f"{path.stem}: {len(paragraphs)} paragraphs, {len(questions)} questions: {ours}, BM25 {peer}")
    return paragraphs, questions


class RandomPassages:
    """Embeds queries for real. Passages get random vectors, which take as long to search."""

    def __init__(self):
        self.embed = open_embedder().embed
        self._random = np.random.default_rng(0)

    def embed_cached(self, texts):
        return self._random.standard_normal((len(texts), 384), dtype=np.float32)


def speed(paragraphs, questions, count, model):
    index, began = PassageIndex(None if model == "off" else RandomPassages()), time.process_time()
    for file in range(count // 100):
        texts = (paragraphs[(file * 100 + number) % len(paragraphs)] for number in range(100))
        index.put(f"{file}.md", [Passage(f"{file}.md", n, "", text) for n, text in enumerate(texts, 1)])
    print(f"{len(index):,} passages indexed in {time.process_time() - began:.0f} s of CPU, without embedding")
    times = []
    for asked, _ in questions[:201]:
        began = time.process_time()
        index.search(asked, 5)
        times.append((time.process_time() - began) * 1000)
    cuts = statistics.quantiles(times[1:], n=20)
    print(f"a warm search: median {cuts[9]:.1f} ms of CPU, 95th percentile {cuts[18]:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--model", help="an embedding model, or off")
    parser.add_argument("--questions", type=int, default=600, help="at most this many from each set")
    parser.add_argument("--asked-in", type=Path, help="take the questions from this translation of the set")
    parser.add_argument("--passages", type=int, help="also time a search of this many, from the last set")
    options = parser.parse_args()
    for each in options.sets:
        last = measure(each, options.model, options.questions, options.asked_in)
    if options.passages:
        speed(*last, options.passages, options.model)
