"""Measures tool search: recall on public sets, speed at 100,000 tools, and the cost of a sandboxed call.

    python benchmarks/search.py DATA

DATA holds a folder for each set, with tools.jsonl and queries.jsonl (`query`, `tools`).
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from retinue.models.embedder import open_embedder
from retinue.tools.sandbox.jail import Grants
from retinue.tools.sandbox.pool import SandboxedCall
from retinue.tools.sandbox.worker import Program
from retinue.tools.search import index as ranking
from retinue.tools.search.index import Match, SearchIndex
from retinue.tools.search.keywords import KeywordIndex
from retinue.tools.search.languages import AnyLanguageIndex
from retinue.tools.search.text import spaced, terms
from retinue.tools.sources.listing import Listing
from retinue.tools.sources.registry import Registry

REPORTED = 500


def read_queries(folder):
    lines = (folder / "queries.jsonl").read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


def recalls(index, cases):
    """For each query, the share of its tools that are among the first five."""
    found = ({match.name for match in index.search(case["query"], 5)} for case in cases)
    return np.array(
        [
            np.mean([tool in names for tool in set(case["tools"])])
            for names, case in zip(found, cases, strict=True)
        ]
    )


class PlainHybrid:
    """The baseline: BM25 and cosines over each tool's name and description, with nothing tuned.

    It has the same stems and the same English model, and its BM25 also reads the parameters.
    """

    def __init__(self, scale):
        self._scale = scale

    def update(self, entries):
        self._names, self._keywords = list(entries), KeywordIndex()
        texts = [f"{spaced(name)}: {entry.description}" for name, entry in entries.items()]
        self._vectors = open_embedder().embed_cached(texts)
        for text, entry in zip(texts, entries.values(), strict=True):
            self._keywords.add(terms(f"{text} {ranking._parameter_text(entry.parameters)}"))

    def search(self, query, count):
        keywords = self._keywords.scores([query], np.ones(len(self._names), bool))[0]
        meanings = self._vectors @ open_embedder().embed_cached([query])[0]
        scores = self._scale(keywords) * (keywords > 0) + self._scale(meanings)
        return [Match(self._names[row], 0, 0) for row in np.argsort(-scores)[:count]]


def reciprocal_rank(scores):
    return 1 / (61 + np.argsort(np.argsort(-scores)))


def zero_to_one(scores):
    return (scores - scores.min()) / (np.ptp(scores) or 1)


SEARCHES = {
    "plain hybrid, by rank": lambda: PlainHybrid(reciprocal_rank),
    "plain hybrid, by score": lambda: PlainHybrid(zero_to_one),
    "keywords": lambda: SearchIndex(None),
    "English model": lambda: SearchIndex(open_embedder()),
    "default": lambda: AnyLanguageIndex(print),
}


def report_recall(sets, part):
    """Prints each search's recall, and the default's lead with its 95% interval."""
    for folder in sets:
        if not (cases := read_queries(folder)[part]):
            continue
        entries, found = Listing(folder / "tools.jsonl").entries, {}
        print(f"{folder.name}: Recall@5 of {len(cases)} queries over {len(entries):,} tools")
        for label, make in SEARCHES.items():
            index = make()
            index.update(entries)
            found[label] = recalls(index, cases)
        for label, each in found.items():
            lead = found["default"] - each
            margin = 1.96 * lead.std() / len(lead) ** 0.5
            print(f"  {label:24}{each.mean():.3f}   default leads by {lead.mean():+.3f} ± {margin:.3f}")


class BorrowedVectors:
    """Embeds queries for real. A tool's vector is a real tool's with noise, which is as slow to search."""

    def __init__(self, descriptions):
        self.embed = open_embedder().embed
        self._real = open_embedder().embed_cached(descriptions)
        self._random = np.random.default_rng(0)
        self.texts_embedded = 0

    def embed_cached(self, texts):
        self.texts_embedded += len(texts)
        vectors = self._real[self._random.integers(len(self._real), size=len(texts))]
        return vectors + self._random.standard_normal(vectors.shape, np.float32) / 50


def timed(action, *arguments, clock=time.process_time):
    start = clock()
    action(*arguments)
    return (clock() - start) * 1000


def spread(times):
    return f"median {statistics.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms"


def report_speed(sets, size, folder):
    """Times a look for changes and a search, as CPU, in a registry folder of copies of the sets' tools."""
    tools = [entry for each in sets for entry in Listing(each / "tools.jsonl").entries.values()]
    queries = [case["query"] for each in sets for case in read_queries(each)[:50]]
    (folder / "code.py").touch()

    def write(number):
        tool = tools[number % len(tools)]
        manifest = {"description": tool.description, "parameters": tool.parameters}
        manifest |= {"name": f"{tool.name}_{number}", "function_code_path": "code.py"}
        (folder / f"{number}.json").write_text(json.dumps(manifest), encoding="utf-8")

    def search(query):
        registry.scan()
        index.update(registry.entries)
        index.search(query, 5)

    for number in range(size):
        write(number)
    embedder = BorrowedVectors([tool.description for tool in tools])
    registry, index = Registry(folder), SearchIndex(embedder)
    first = timed(search, queries[0])
    print(f"\n{len(registry.entries):,} tools: first search {first / 1000:.0f} s, without embedding them")
    print(f"Warm search: {spread([timed(search, query) for query in queries])}")
    embedder.texts_embedded = 0
    write(size)
    print(
        f"After adding a tool: {timed(search, queries[0]):.0f} ms, {embedder.texts_embedded} texts embedded"
    )


def report_shortlist(folder):
    """What the shortcut for large catalogues costs, measured by forcing it on the largest set."""
    index = SearchIndex(open_embedder())
    entries = Listing(folder / "tools.jsonl").entries
    index.update(entries)
    usual = ranking.EXACT_UP_TO, ranking.SHORTLIST
    ranking.EXACT_UP_TO, ranking.SHORTLIST = 0, max(5, ranking.SHORTLIST * len(entries) // 100_000)
    figure = recalls(index, read_queries(folder)[:REPORTED]).mean()
    print(f"{folder.name}, shortlisting the same share as of 100,000 tools: {figure:.3f}")
    ranking.EXACT_UP_TO, ranking.SHORTLIST = usual


def report_sandbox():
    program = Program("add", b"def add(a, b): return a + b", Path("add.py"), Grants(), 10, 256)
    times = [
        timed(SandboxedCall(program, {"a": a, "b": 1}, {}).run_sync, clock=time.perf_counter)
        for a in range(201)
    ]
    print(f"\nSandbox: first call {times[0]:.0f} ms; repeat calls {spread(times[1:])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--tuning", action="store_true", help="only recall, on the queries after the first 500"
    )
    parser.add_argument("--recall", action="store_true", help="only recall")
    parser.add_argument(
        "--tools", type=int, default=100_000, help="the size of the timed catalogue; 0 skips it"
    )
    options = parser.parse_args()
    sets = sorted(path.parent for path in options.data.glob("*/queries.jsonl"))
    if not sets:
        parser.error(f"{options.data} has no folder with queries.jsonl")
    report_recall(sets, slice(REPORTED, None) if options.tuning else slice(REPORTED))
    if options.tuning or options.recall:
        return
    report_shortlist(max(sets, key=lambda folder: (folder / "tools.jsonl").stat().st_size))
    report_sandbox()
    if options.tools:
        with tempfile.TemporaryDirectory() as folder:
            report_speed(sets, options.tools, Path(folder))


if __name__ == "__main__":
    main()
